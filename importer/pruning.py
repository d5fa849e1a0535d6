"""Finds the TensorFlow nodes that some fetches need. Nothing else in a graph is ever looked at."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from tfthaw.errors import GraphError, nearest
from tfthaw.importer.source import FunctionRef, SourceFunction, SourceNode, TensorName

# Queues and iterators stand for data that comes from outside, as placeholders do.
PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2"})
INPUT_OPS = PLACEHOLDER_OPS | {
    "IteratorGetNext",
    "IteratorGetNextSync",
    *(f"QueueDequeue{kind}{version}" for kind in ("", "Many", "UpTo") for version in ("", "V2")),
}
# What those ops take their data from. Since their outputs are fed, a run never needs these.
INPUT_SOURCE_OPS = frozenset(
    {
        "OneShotIterator",
        *(f"{name}{version}" for name in ("Iterator", "IteratorFromStringHandle") for version in ("", "V2")),
        *(f"{kind}Queue{version}" for kind in ("FIFO", "PaddingFIFO", "RandomShuffle") for version in ("", "V2")),
    }
)


def prune(
    nodes: Mapping[str, SourceNode],
    given: Collection[TensorName],
    tensors: Iterable[TensorName],
    targets: Iterable[str] = (),
) -> dict[str, SourceNode]:
    """The needed nodes in the order of `nodes`. The search stops at given tensors and at input nodes."""
    outside = {tensor.node for tensor in given if tensor.node not in nodes}
    pending: list[tuple[str, SourceNode | None]] = [(tensor.node, None) for tensor in tensors if tensor not in given]
    pending += [(name, None) for name in targets]
    needed: set[str] = set()
    while pending:
        name, user = pending.pop()
        if name in needed or name in outside:
            continue
        if name not in nodes:
            error = GraphError(f"the graph has no node named {name!r}{nearest(name, nodes)}")
            raise error.at(user.name, user.op) if user else error
        needed.add(name)
        node = nodes[name]
        if node.op not in INPUT_OPS:
            pending += [(tensor.node, node) for tensor in node.inputs if tensor not in given]
            pending += [(control, node) for control in node.controls]
    return {name: node for name, node in nodes.items() if name in needed}


def function_targets(function: SourceFunction) -> tuple[str, ...]:
    """The nodes that run for their effect alone. A function that lists none runs all that have state and no output."""
    return function.control_results or tuple(
        name
        for name, node in function.nodes.items()
        if node.definition is not None and node.definition.stateful and not node.definition.outputs
    )


def called_functions(node: SourceNode) -> Iterator[FunctionRef]:
    if node.definition is None:
        return
    for name, attribute in node.definition.attrs.items():
        if attribute.kind == "func":
            yield node.attrs[name]
        elif attribute.kind == "list(func)":
            yield from node.attrs[name]
