from tfthaw.graph import builder, ops
from tfthaw.graph.passes.simplify import simplify
from tfthaw.graph.types import TensorType
from tfthaw.kernels.dtypes import STRING


def test_nodes_on_equal_strings_are_shared():
    def tests(x):
        return [ops.apply("not_equal", x, ops.constant(text, STRING)) for text in (b"ab", b"ac", bytes([97, 98]))]

    first, other, again = simplify(builder.trace(tests, [TensorType(STRING, (None,))])).outputs
    assert first is again and first is not other
