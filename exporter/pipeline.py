"""The passes that take a core graph to ONNX steps, in order."""

from collections.abc import Collection, Sequence

from tfthaw.errors import Error
from tfthaw.exporter.assembly import Block, assemble
from tfthaw.exporter.converters.networks.windows import channels_first, channels_last
from tfthaw.exporter.passes.assertions import drop_messages
from tfthaw.exporter.passes.channels import move_channels_first
from tfthaw.exporter.passes.complex_numbers import split_complex
from tfthaw.exporter.passes.fusion import fuse
from tfthaw.exporter.passes.precision import relax_precision
from tfthaw.exporter.passes.quantisation import pair_quantisation
from tfthaw.exporter.passes.quantised_weights import transpose_quantised_weights
from tfthaw.exporter.passes.ranks import wrap_unranked
from tfthaw.exporter.passes.sequences import flatten_sequences
from tfthaw.exporter.passes.tables import freeze_tables
from tfthaw.exporter.protos import model_proto
from tfthaw.exporter.recurrence.layers import recognise_recurrence
from tfthaw.exporter.refusals import check_ops
from tfthaw.exporter.target import targeting
from tfthaw.graph import builder, ops
from tfthaw.graph.ir import Graph, Value
from tfthaw.graph.passes.affine import fold_affine
from tfthaw.graph.passes.dilated_convolutions import fold_dilated_convolutions
from tfthaw.graph.passes.portable.deferred import has_deferred, resolve_deferred
from tfthaw.graph.passes.portable.optionals import open_optionals
from tfthaw.graph.passes.portable.portability import make_portable
from tfthaw.graph.passes.portable.ragged import unpack_ragged
from tfthaw.graph.passes.portable.unrolling import unroll_loops
from tfthaw.graph.passes.portable.variables import Carried, thread_variables
from tfthaw.graph.passes.simplify import simplify
from tfthaw.graph.resources import Resources
from tfthaw.graph.rewriter import Rewriter


def with_channels_first(graph: Graph, inputs: Collection[int], outputs: Collection[int]) -> Graph:
    """The graph with the inputs and outputs at these positions as NCHW instead of NHWC."""

    def first(value: Value) -> Value:
        return channels_first(ops.with_rank(value, 4, "an NCHW input or output"))

    def build(*given: Value) -> Sequence[Value]:
        results = Rewriter().inline(graph, *(channels_last(x) if k in inputs else x for k, x in enumerate(given)))
        return [first(result) if k in outputs else result for k, result in enumerate(results)]

    return builder.trace(build, [first(x).type if k in inputs else x.type for k, x in enumerate(graph.inputs)])


def convert_graph(graph: Graph, resources: Resources) -> tuple[Block, list[Carried]]:
    """The block has further inputs and outputs for the variables that the graph changes."""
    graph, carried = thread_variables(make_portable(graph), lambda resource: resources[resource].snapshot())
    graph = pair_quantisation(unpack_ragged(open_optionals(freeze_tables(graph, resources.__getitem__))))
    graph = simplify(fold_dilated_convolutions(drop_messages(graph)))
    if has_deferred(graph):
        graph = simplify(resolve_deferred(graph))
    graph = unroll_loops(recognise_recurrence(split_complex(graph)))
    check_ops(graph)
    graph = transpose_quantised_weights(move_channels_first(fold_affine(graph)))
    graph = relax_precision(fuse(graph))
    return wrap_unranked(flatten_sequences(assemble(graph))), carried


def exportable(graph: Graph, resources: Resources | None = None, opset: int = 20) -> bool:
    """Whether a core graph converts. `resources` are those of its model, if it reads variables or tables."""
    try:
        with targeting(opset):
            block, _ = convert_graph(graph, resources or Resources())
        model_proto(block, opset)
    except Error:
        return False
    return True
