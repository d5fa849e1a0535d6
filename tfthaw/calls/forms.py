"""Nested fetches, feeds keyed by tensors, and values given by position."""

import keyword
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tfthaw.calls import composites
from tfthaw.errors import InputError
from tfthaw.graph.frontend.model_graph import ModelGraph, TensorInfo
from tfthaw.limits import MAX_NESTING
from tfthaw.locks import cached_property

Rebuild = Callable[[Iterator[Any]], Any]


def flatten_fetches(fetches: Any) -> tuple[tuple[str, ...] | None, Rebuild]:
    """The names, and what puts their results into the structure that the names had."""
    if fetches is None:
        return None, list
    if type(fetches) is tuple and all(isinstance(each, str) for each in fetches):
        return fetches, list  # as for any other flat sequence of names
    names: list[str] = []
    rebuild = _collect(fetches, names, depth=0)
    return tuple(names), rebuild


def _collect(fetches: Any, names: list[str], depth: int) -> Rebuild:
    if isinstance(fetches, str | bytes) or not isinstance(fetches, Iterable):
        names.append(_name_of(fetches))
        return next
    if depth >= MAX_NESTING:
        raise InputError(f"the fetches are nested more than {MAX_NESTING} deep")
    parts = [
        _collect(each, names, depth + 1) for each in (fetches.values() if isinstance(fetches, Mapping) else fetches)
    ]

    def rebuild(results: Iterator[Any]) -> Any:
        items = [part(results) for part in parts]
        if isinstance(fetches, Mapping):
            return dict(zip(fetches, items, strict=True))
        if isinstance(fetches, tuple):
            return type(fetches)(*items) if hasattr(fetches, "_fields") else tuple(items)
        return items

    return rebuild


def _name_of(tensor: Any) -> str:
    if isinstance(tensor, TensorInfo):
        return tensor.name
    if not isinstance(tensor, str):
        raise InputError(f"feeds and fetches are named by strings or by a model's own tensors, not by {tensor!r:.80}")
    return tensor


def plain_feeds(graph: ModelGraph, feeds: Any) -> dict[str, Any]:
    """By name, with each ragged or sparse value split into its components."""
    if not isinstance(feeds, Mapping):
        raise InputError(f"feeds are a dict from names to values, not {type(feeds).__name__}")
    plain: dict[str, Any] = {}
    for tensor, value in feeds.items():
        for name, part in _parts(graph, tensor, value, feeds):
            if name in plain:
                raise InputError(f"{name} is fed twice")
            plain[name] = part
    return plain


def is_plain_key(graph: ModelGraph, key: str) -> bool:
    """Whether it names an input that is surely no composite."""
    return key in graph.signature.inputs and f"{key}_1" not in graph.signature.inputs


def _parts(graph: ModelGraph, tensor: Any, value: Any, feeds: Mapping[Any, Any]) -> Iterable[tuple[str, Any]]:
    name = _name_of(tensor)
    if graph.signature_name is None:
        return [(name, value)]
    key = tensor.key if isinstance(tensor, TensorInfo) else name
    known = graph.signature.inputs
    if is_plain_key(graph, key):
        return [(name, value)]
    fed = [each.key if isinstance(each, TensorInfo) else each for each in feeds]
    parts = composites.components({info.key: info for info in graph.inputs}, key, fed)
    if not parts or (isinstance(tensor, TensorInfo) and name != parts[0].name):
        return [(name, value)]
    if key in known and not composites.is_composite(value, parts[0]):
        # Not under its key, or the model would take the key for a plain input's from then on.
        return [(parts[0].name, value)]
    return zip([part.name for part in parts], composites.split(key, value, parts), strict=True)


class Arguments:
    """What a call's arguments mean for one signature."""

    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph

    def named(self, values: tuple[Any, ...], feeds: dict[str, Any]) -> dict[Any, Any]:
        """The feeds of a call that has a dict, or the value of the one input that is left, by position."""
        graph = self._graph
        if feeds.get("training") is False and not ("training" in graph.signature.inputs or "training" in graph.nodes):
            del feeds["training"]  # as Keras is told to do what a loaded model always does
        if len(values) == 1 and isinstance(values[0], Mapping):
            if twice := feeds.keys() & values[0].keys():
                raise InputError(f"{min(twice)} is fed twice")
            return {**values[0], **feeds}
        left = [name for name in self._names if name not in feeds] if feeds else self._names
        if len(left) > 1:
            left = [name for name in left if name not in self._optional] or left
        if not left:
            raise InputError("no input is left for a value given by position")
        if len(left) > 1 or len(values) > 1:
            # Files do not keep the order in which a function took its arguments, and a guess could swap two.
            call = ", ".join(f"{name}=..." for name in left)
            if not all(name.isidentifier() and not keyword.iskeyword(name) for name in left):
                call = "{" + ", ".join(f"{name!r}: ..." for name in left) + "}"
            raise InputError(f"give the inputs by name, as in model({call})")
        return {left[0]: values[0], **feeds}

    @cached_property
    def _names(self) -> list[str]:
        """The keys of the inputs, with one name for all the components of a composite."""
        inputs = {info.key: info for info in self._graph.inputs}
        names = {key: key for key in inputs}
        if self._graph.signature_name is not None:
            for key in inputs:
                for whole in (key, key.rpartition(".")[0]):
                    names |= dict.fromkeys((part.key for part in composites.components(inputs, whole)), whole)
        return list(dict.fromkeys(names.values()))

    @cached_property
    def _optional(self) -> set[str]:
        return optional_inputs(self._graph)


def optional_inputs(graph: ModelGraph) -> set[str]:
    """The keys of the inputs that have a default."""
    inputs = graph.signature.inputs
    optional = graph.frontend.optional_inputs(graph.nodes[each.node] for each in inputs.values())
    return {key for key, tensor in inputs.items() if tensor in optional}
