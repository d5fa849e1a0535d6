"""A model's graph as its user sees it: one signature, and names with the types that can be inferred for them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tfthaw.errors import Error, InputError, nearest
from tfthaw.graph import sizes
from tfthaw.graph.frontend.names import DEFAULT_SIGNATURE, Signature, TensorName
from tfthaw.graph.frontend.nodes import NamedNode, node_named
from tfthaw.graph.frontend.protocol import Frontend
from tfthaw.graph.frontend.reuse import lowered
from tfthaw.graph.ir import Graph, Value
from tfthaw.graph.sizes import Symbol
from tfthaw.graph.types import HandleType, Shape, Type, describe_shape
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import DType
from tfthaw.locks import cached_property

_NAMES_SHOWN = 20


@dataclass(frozen=True)
class TensorInfo:
    name: str  # "node:0"
    dtype: DType | None  # None for the output of a custom op
    shape: Shape | None  # None for an unknown rank, with None for an unknown size
    key: str  # the signature's name for it, or else the node's
    # The shape with a formula for each free size. s0, s1... are sizes of inputs, and u0, u1... depend on data.
    sizes: tuple[int | str, ...] | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.name} {'?' if self.dtype is None else dtypes.name_of(self.dtype)}{describe_shape(self.shape)}"


class ModelGraph:
    def __init__(self, frontend: Frontend, signature: str | None = None, seed: int | None = None) -> None:
        if not frontend.signatures if signature is None else signature not in frontend.signatures:
            frontend = frontend.with_function(signature)
        self.frontend = frontend
        self.seed = seed
        signatures = frontend.signatures
        if signature is not None and signature not in signatures:
            names = [*signatures, *frontend.functions()]
            known = ", ".join(names[:_NAMES_SHOWN]) + " and more" * (len(names) > _NAMES_SHOWN) or "none"
            raise InputError(f"there is no signature {signature!r}{nearest(signature, names)} (it has {known})")
        if signature is None and signatures:  # a TF1 Hub module calls its own "default"
            signature = next((name for name in (DEFAULT_SIGNATURE, "default") if name in signatures), min(signatures))
        self.signature_name = signature
        self._types: dict[TensorName, Type] = {}
        self._feed_types: dict[TensorName, Type] = {}  # with the same symbols for every question
        self._names: dict[Symbol, str] = {}
        self._numbers = {"s": itertools.count(), "u": itertools.count()}

    @property
    def nodes(self) -> Mapping[str, NamedNode]:
        return self.frontend.nodes

    @property
    def variables(self) -> Mapping[str, HandleType]:
        return self.frontend.variables

    @cached_property
    def signature(self) -> Signature:
        if self.signature_name is None:
            return self.frontend.find_signature()
        return self.frontend.signatures[self.signature_name]

    @cached_property
    def inputs(self) -> list[TensorInfo]:
        return [self._described(tensor, self._feed_type(tensor), key) for key, tensor in self.signature.inputs.items()]

    @cached_property
    def outputs(self) -> list[TensorInfo]:
        self._infer(list(self.signature.outputs.values()), self.signature.inputs.values())
        return [self._info(tensor, key) for key, tensor in self.signature.outputs.items()]

    def feed_name(self, name: str) -> TensorName:
        """The tensor that a feed's name means: a tensor, a node's first output, or a key of the signature."""
        return self._resolve(name, self.signature.inputs if self.signature_name else {})

    def fetch_name(self, name: str) -> TensorName | str:
        """As `feed_name`, but the name of an op that has no outputs, or "^op", gives that op's name."""
        keys = self.signature.outputs if self.signature_name else {}
        if isinstance(name, str) and name.startswith("^") and name not in keys:
            return node_named(self.nodes, name[1:]).name
        if keys and isinstance(name, str) and name in self.signature.inputs and name not in self.nodes:
            keys = self.signature.inputs | keys
        tensor = self._resolve(name, keys)
        node = self.nodes[tensor.node]
        return name if name == node.name and node.is_known and not node.output_dtypes() else tensor

    def _resolve(self, name: str, keys: Mapping[str, TensorName]) -> TensorName:
        if not isinstance(name, str):
            raise InputError(f"feeds and fetches are named by strings, not by {name!r}")
        # A key goes first: a SavedModel's graph often has an inner node of the same name.
        if name in keys:
            return keys[name]
        tensor = self.frontend.aliases.get(name) or TensorName.parse(name)
        if tensor.node not in self.nodes:
            if tensor.node in keys and not tensor.output:  # as tf2onnx spells a key
                return keys[tensor.node]
            if full := self.frontend.full_name(tensor.node, self.signature if self.signature_name else None):
                return TensorName(full, tensor.output)
            raise InputError(f"the graph has no node named {tensor.node!r}{nearest(tensor.node, [*keys, *self.nodes])}")
        return tensor

    def tensor(self, name: str) -> TensorInfo:
        """A tensor's dtype, and as much of its shape as follows from the declared shapes of the inputs."""
        tensor = self._resolve(name, {})
        if tensor not in self._types:
            self.outputs  # noqa: B018  (one pass types most of a graph)
        if tensor not in self._types:
            self._infer([tensor])
        return self._info(tensor, tensor.key)

    def _info(self, tensor: TensorName, key: str) -> TensorInfo:
        type = self._types.get(tensor)
        if type is None:
            return TensorInfo(str(tensor), self.frontend.dtype_of(tensor), None, key)
        return self._described(tensor, type, key)

    def _described(self, tensor: TensorName, type: Type, key: str) -> TensorInfo:
        formulas = (
            None
            if type.sizes is None
            else tuple(
                size if isinstance(size, int) else sizes.describe(size or sizes.new_size(), self._name)
                for size in type.sizes
            )
        )
        return TensorInfo(str(tensor), type.dtype, type.shape, key, formulas)

    def _name(self, symbol: Symbol, letter: str = "u") -> str:
        if symbol not in self._names:
            self._names[symbol] = f"{letter}{next(self._numbers[letter])}"
        return self._names[symbol]

    def _feed_type(self, tensor: TensorName) -> Type:
        if tensor not in self._feed_types:
            self._feed_types[tensor] = type = Value(self.frontend.feed_type(tensor)).type
            for symbol in sorted(sizes.symbols_of(type.sizes or ()), key=lambda symbol: symbol.serial):
                self._name(symbol, "s")
        return self._feed_types[tensor]

    def _infer(self, tensors: Sequence[TensorName], feeds: Iterable[TensorName] = ()) -> None:
        """A fault leaves shapes unknown here, and is reported by the run that needs the node."""
        try:
            names = [*feeds, *self.frontend.unfed(list(feeds), tensors)]
            inputs = {name: self._feed_type(name) for name in names}
            self.frontend.lower(inputs, tensors, seed=self.seed, types=self._types)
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
        names = [*feeds, *self.frontend.unfed(list(feeds), fetches, targets)]
        inputs = {name: feeds.get(name) or self.frontend.feed_type(name) for name in names}
        if types is None:
            return lowered(self.frontend, inputs, fetches, targets, self.seed), names
        return self.frontend.lower(inputs, fetches, targets, seed=self.seed, types=types), names

    def needed_nodes(self, fetches: Sequence[TensorName], feeds: Sequence[TensorName] = ()) -> Sequence[NamedNode]:
        """Those that run inside them included."""
        return self.frontend.with_inner_nodes(self.frontend.needed_nodes(feeds, fetches).values())
