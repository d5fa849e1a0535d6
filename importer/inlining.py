"""Opens up a call, so that the parts of its function can be run one by one."""

from dataclasses import replace

from tfthaw.importer.pruning import function_targets
from tfthaw.importer.source import SourceModel, SourceNode, TensorName

CALL_OPS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})


def with_call_inlined(source: SourceModel, call: SourceNode) -> tuple[SourceModel, list[str]]:
    """A model that also has the nodes of the function, and the names of those which the call runs."""
    body = source.graph.function(call.attrs["f"])
    arguments = dict(zip(body.arguments, call.inputs, strict=False))

    def outer(tensor: TensorName) -> TensorName:
        return arguments.get(tensor.node) or TensorName(f"{body.name}/{tensor.node}", tensor.output)

    def outer_node(name: str) -> str:
        return outer(TensorName(name)).node

    nodes = dict(source.graph.nodes)
    for node in body.nodes.values():
        controls = (*map(outer_node, node.controls), *call.controls)
        name = outer_node(node.name)
        nodes[name] = SourceNode(name, node.op, tuple(map(outer, node.inputs)), controls, node.attrs)
    parts = [*function_targets(body), *(result.node for result in body.results if result.node in body.nodes)]
    return replace(source, graph=replace(source.graph, nodes=nodes)), list(map(outer_node, parts))
