"""One set of feeds and fetches, with all that is kept from run to run for it."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from tfthaw.contexts import setting
from tfthaw.errors import Error, InputError, ShapeError
from tfthaw.executor.backend import PlanContext
from tfthaw.executor.caches import BoundedCache
from tfthaw.executor.program import Program
from tfthaw.graph import ops
from tfthaw.graph.frontend.model_graph import ModelGraph
from tfthaw.graph.frontend.names import TensorName
from tfthaw.graph.frontend.nodes import node_named
from tfthaw.graph.frontend.reuse import lowered
from tfthaw.graph.ir import Graph
from tfthaw.graph.ops.equality import may_keep_rank
from tfthaw.graph.types import TensorType, Type, shapes_agree
from tfthaw.kernels import dtypes

RANKS_KEPT = 8


def _comparing_any_shapes() -> AbstractContextManager[None]:
    return setting(may_keep_rank, False)


class Request:
    def __init__(
        self, graph: ModelGraph, fetches: Sequence[str | TensorName], feeds: Sequence[TensorName], context: PlanContext
    ) -> None:
        """A fetch that is a plain string is an op, which is run for its effect."""
        frontend = graph.frontend
        if len(set(feeds)) < len(feeds):
            raise InputError(f"{next(name for name in feeds if feeds.count(name) > 1)} is fed twice")
        self.graph, self.context = graph, context
        self.feeds = {name: frontend.feed_type(name) for name in feeds}
        self.conversions = [(type.dtype, f"the feed {name}") for name, type in self.feeds.items()]
        self.tensors = [fetch for fetch in fetches if isinstance(fetch, TensorName)]
        self.targets = [node_named(graph.nodes, fetch).name for fetch in fetches if isinstance(fetch, str)]
        self.gaps = [position for position, fetch in enumerate(fetches) if isinstance(fetch, str)]
        for tensor in self.tensors:
            frontend.dtype_of(tensor)  # raises if there is no such tensor
        # A program is lowered with the ranks of its feeds, which is what most ops need to know.
        self._unranked = [k for k, type in enumerate(self.feeds.values()) if type.shape is None]
        self._programs: BoundedCache[tuple[int, ...], Program] = BoundedCache(RANKS_KEPT)

    def convert(self, values: Iterable[Any]) -> list[Any]:
        return self.context.backend.convert(values, self.conversions)

    def program(self, arrays: Sequence[Any]) -> Program:
        ranks = tuple([len(arrays[k].shape) for k in self._unranked]) if self._unranked else ()
        program = self._programs.get(ranks)
        if program is None:
            return self._programs.keep(ranks, self._new_program([len(array.shape) for array in arrays]))
        if program.versions and (current := program.current()) is not program:
            return self._programs.keep(ranks, current)
        return program

    def _new_program(self, ranks: Sequence[int]) -> Program:
        program = Program(self.lower(ranks), self.context, [role for _, role in self.conversions])
        if program.writes and not program.comparisons.follow_from_inputs:
            with suppress(Error), _comparing_any_shapes():  # a graph that cannot be built so needs the rank
                return Program(self.lower(ranks), self.context, program.roles)
        return program

    def writing_program(self, arrays: Sequence[Any]) -> Program:
        """A run that writes cannot be started again `after` an error, so its comparisons are tested first."""
        program = self.program(arrays)
        is_unfit = program.comparisons.pairs and program.comparisons.would_fail(arrays)
        return self._for_shapes(program, arrays) if is_unfit else program

    def after(self, error: ShapeError, failed: Program, arrays: Sequence[Any]) -> Program:
        """Raises the error, unless a comparison caused it, which may be one that gives a scalar for these shapes."""
        if not any(node.op is ops.compare and node.origin.name == error.node for node in failed.source.walk()):
            raise error
        return self._for_shapes(failed, arrays)

    def _for_shapes(self, general: Program, arrays: Sequence[Any]) -> Program:
        pairs = list(zip(self.feeds.items(), arrays, strict=True))
        if not all(shapes_agree(type.shape, array.shape) for (_, type), array in pairs):
            return general  # which refuses them
        with _comparing_any_shapes():
            graph = self._lower({name: TensorType(type.dtype, tuple(array.shape)) for (name, type), array in pairs})
        return Program(graph, self.context, general.roles)

    def lower(self, ranks: Sequence[int]) -> Graph:
        types: dict[TensorName, Type] = {
            name: TensorType(type.dtype, (None,) * rank) if type.shape is None else type
            for (name, type), rank in zip(self.feeds.items(), ranks, strict=True)
        }
        return self._lower(types)

    def _lower(self, types: dict[TensorName, Type]) -> Graph:
        graph = lowered(self.graph.frontend, types, self.tensors, self.targets, self.graph.seed)
        for name, value in zip(self.tensors, graph.outputs, strict=True):
            if not isinstance(value.type, TensorType):
                raise InputError(f"{name} is a {dtypes.name_of(value.dtype)}, which cannot be fetched")
        return graph
