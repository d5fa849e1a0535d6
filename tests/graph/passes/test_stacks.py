import numpy as np
import pytest

from tests.programs import LateProgram, program_of
from tfthaw import Error
from tfthaw.executor.program import Program
from tfthaw.graph import ops
from tfthaw.graph.builder import trace
from tfthaw.graph.ops import lists
from tfthaw.graph.passes import optimise
from tfthaw.graph.passes.stacks import type_stacks
from tfthaw.graph.types import TensorType
from tfthaw.importer.tensorflow.lowering.stateful.lists import TensorListPopBack
from tfthaw.kernels.dtypes import FLOAT32, INT32

ITEMS = {  # what is pushed in step k, in the graph and in NumPy, and whether it needs a list
    "constant": (lambda x, k: ops.constant([1, 2]), lambda x, k: [1, 2], False),
    "shape": (lambda x, k: ops.shape(x * 2), lambda x, k: x.shape, False),
    "changing shape": (lambda x, k: ops.shape(x[:k]), lambda x, k: x[:k].shape, True),
    "counter": (lambda x, k: k, lambda x, k: k, True),
    "row": (lambda x, k: x[k], lambda x, k: x[k], True),
    "rows": (lambda x, k: x[:k], lambda x, k: x[:k], True),
}


def there_and_back(item, capacity=-1, element_shape=-1, extra_pops=0, kind=Program):
    """Pushes an item for each row, and then pops them into the digits of a number."""

    def build(x):
        count, zero, dtype = ops.cast(ops.shape(x)[0], dtype=INT32), ops.constant(0, INT32), []

        def forward(k, stack):
            pushed = item(x, k)
            dtype.append(pushed.dtype)
            return [k + 1, lists.list_push(stack, pushed)]

        def backward(k, stack, total):
            rest, popped = TensorListPopBack(stack, ops.constant(-1), element_dtype=dtype[0])
            flat = ops.reshape(ops.cast(popped, dtype=FLOAT32), [-1])
            return [k + 1, rest, total * 10 + ops.reduce(flat, reduction="sum", axes=(0,))]

        empty = lists.list_new(ops.constant(element_shape), 0, capacity, dtype=None)
        _, full = ops.loop(lambda k, _: k < count, forward, [zero, empty])
        return ops.loop(lambda k, *_: k < count + extra_pops, backward, [zero, full, ops.constant(0, FLOAT32)])[2:]

    return program_of(trace(build, [TensorType(FLOAT32, (None, None))]), kind=kind)


@pytest.mark.parametrize("kind", [Program, LateProgram])
@pytest.mark.parametrize("name", ITEMS)
def test_what_is_popped_is_what_was_pushed(name, kind, monkeypatch):
    item, expected, needs_list = ITEMS[name]
    typed = []
    monkeypatch.setattr(optimise, "type_stacks", lambda graph: typed.append(type_stacks(graph)) or typed[-1])
    program = there_and_back(item, kind=kind)
    for shape in [(3, 2), (2, 4), (0, 2), (4, 1), (1, 0)]:
        x = np.arange(np.prod(shape), dtype=FLOAT32).reshape(shape)
        assert program.run([x])[0] == sum(np.sum(expected(x, k)) * 10**k for k in range(len(x)))
    if kind is Program:
        assert any(node.op is lists.list_push for node in typed[0].walk()) == needs_list


@pytest.mark.parametrize("name", ["constant", "shape", "row"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [({"capacity": 2}, "list is full"), ({"extra_pops": 1}, "empty list"), ({"element_shape": [3]}, "shape")],
)
def test_a_stack_keeps_its_errors(name, fault, message):
    with pytest.raises(Error, match=message):
        there_and_back(ITEMS[name][0], **fault).run([np.ones((3, 2), FLOAT32)])
