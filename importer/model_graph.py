"""A model's graph as its user sees it: TensorFlow's names, with the types that can be inferred for them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tfthaw.errors import Error, InputError, nearest
from tfthaw.graph.ir import Graph
from tfthaw.graph.types import HandleType, Shape, Type, describe_shape
from tfthaw.importer import support
from tfthaw.importer.endpoints import dtype_of, feed_type, node_named
from tfthaw.importer.outputs import find_outputs
from tfthaw.importer.source import Signature, SourceModel, SourceNode, TensorName
from tfthaw.importer.translator import Translator
from tfthaw.importer.variables import VARIABLE_OPS, resource_name
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType
from tfthaw.kernels.locks import cached_property

DEFAULT_SIGNATURE = "serving_default"


@dataclass(frozen=True)
class TensorInfo:
    name: str  # "node:0"
    dtype: DType | None  # None for the output of a custom op
    shape: Shape | None  # None for an unknown rank, with None for an unknown size
    key: str  # the signature's name for it, or else the node's

    def __str__(self) -> str:
        return f"{self.name} {'?' if self.dtype is None else dtypes.name_of(self.dtype)}{describe_shape(self.shape)}"


def _key(tensor: TensorName) -> str:
    return str(tensor) if tensor.output else tensor.node


class ModelGraph:
    def __init__(self, source: SourceModel, signature: str | None = None, seed: int | None = None) -> None:
        self.source = source
        self.translator = Translator(source, seed)
        if signature is not None and signature not in source.signatures:
            known = ", ".join(source.signatures) or "none"
            raise InputError(
                f"there is no signature {signature!r}{nearest(signature, source.signatures)} (it has {known})"
            )
        if signature is None and source.signatures:
            signature = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in source.signatures else min(source.signatures)
        self.signature_name = signature
        self._types: dict[TensorName, Type] = {}

    @property
    def nodes(self) -> Mapping[str, SourceNode]:
        return self.source.graph.nodes

    @cached_property
    def signature(self) -> Signature:
        """The model's own or, if it has none, that of the tensors which nothing uses and the inputs that they need."""
        if self.signature_name is not None:
            return self.source.signatures[self.signature_name]
        outputs = find_outputs(self.source.graph)
        inputs = self.translator.unfed_inputs((), outputs)
        return Signature({_key(tensor): tensor for tensor in inputs}, {_key(tensor): tensor for tensor in outputs})

    @cached_property
    def inputs(self) -> list[TensorInfo]:
        types = {key: feed_type(self.source.graph, tensor) for key, tensor in self.signature.inputs.items()}
        return [TensorInfo(str(self.signature.inputs[key]), t.dtype, t.shape, key) for key, t in types.items()]

    @cached_property
    def outputs(self) -> list[TensorInfo]:
        self._infer(list(self.signature.outputs.values()), self.signature.inputs.values())
        return [self._info(tensor, key) for key, tensor in self.signature.outputs.items()]

    def feed_name(self, name: str) -> TensorName:
        """The tensor that a feed's name means: a tensor, a node's first output, or a key of the signature."""
        return self._resolve(name, self.signature.inputs if self.signature_name else {})

    def fetch_name(self, name: str) -> TensorName | str:
        """As `feed_name`, but the name of an op that has no outputs, or "^op", gives that op's name."""
        if isinstance(name, str) and name.startswith("^"):
            return node_named(self.source.graph, name[1:]).name
        tensor = self._resolve(name, self.signature.outputs if self.signature_name else {})
        node = self.nodes[tensor.node]
        return name if name == node.name and node.definition is not None and not node.output_dtypes() else tensor

    def _resolve(self, name: str, keys: Mapping[str, TensorName]) -> TensorName:
        if not isinstance(name, str):
            raise InputError(f"feeds and fetches are named by strings, not by {name!r}")
        # A key goes first: a SavedModel's graph often has an inner node of the same name.
        if name in keys:
            return keys[name]
        tensor = TensorName.parse(name)
        if tensor.node not in self.nodes:
            raise InputError(f"the graph has no node named {tensor.node!r}{nearest(tensor.node, [*keys, *self.nodes])}")
        return tensor

    def tensor(self, name: str) -> TensorInfo:
        """A tensor's dtype, and as much of its shape as follows from the declared shapes of the inputs."""
        tensor = self._resolve(name, {})
        if tensor not in self._types:
            self.outputs  # noqa: B018  (one pass types most of a graph)
        if tensor not in self._types:
            self._infer([tensor])
        return self._info(tensor, _key(tensor))

    def _info(self, tensor: TensorName, key: str) -> TensorInfo:
        type = self._types.get(tensor)
        if type is None:
            return TensorInfo(str(tensor), dtype_of(self.source.graph, tensor), None, key)
        return TensorInfo(str(tensor), type.dtype, type.shape, key)

    def _infer(self, tensors: Sequence[TensorName], feeds: Iterable[TensorName] = ()) -> None:
        """A fault leaves shapes unknown here, and is reported by the run that needs the node."""
        try:
            self.lower(tensors, dict.fromkeys(feeds), types=self._types)
        except Error:
            return

    def lower(
        self,
        fetches: Sequence[TensorName],
        feeds: Mapping[TensorName, Type | None],
        targets: Sequence[str] = (),
        types: dict[TensorName, Type] | None = None,
    ) -> tuple[Graph, list[TensorName]]:
        """The core graph, and the names of its inputs: the feeds (None for their declared type), then the rest."""
        names = [*feeds, *self.translator.unfed_inputs(list(feeds), fetches, targets)]
        inputs = {name: feeds.get(name) or feed_type(self.source.graph, name) for name in names}
        return self.translator.translate(inputs, fetches, targets, types), names

    @cached_property
    def variables(self) -> dict[str, HandleType]:
        """By the name under which TensorFlow keeps each."""
        nodes = [node for node in self.nodes.values() if node.op in VARIABLE_OPS]
        nodes += [self.nodes[name] for name in self.translator.frozen_variables]
        handles = {}
        for node in nodes:
            try:
                handles[resource_name(node, node.name)] = self.translator.handle(node)
            except Error:  # reported by the run that needs it
                continue
        return handles

    def needed_nodes(self, fetches: Sequence[TensorName], feeds: Sequence[TensorName] = ()) -> list[SourceNode]:
        """Those of the functions that they call included."""
        return support.with_functions(self.source.graph, self.translator.needed_nodes(feeds, fetches).values())
