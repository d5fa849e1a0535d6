"""A loaded model: its graph, its state, and the programs that have been made to run it."""

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, overload

from tfthaw.errors import InputError
from tfthaw.executor.caches import BoundedCache
from tfthaw.executor.planner import Setting
from tfthaw.executor.program import Program
from tfthaw.executor.request import Request
from tfthaw.executor.resources import Resources
from tfthaw.executor.startup import start_up
from tfthaw.graph.types import Resource
from tfthaw.importer.formats import read_model
from tfthaw.importer.model_graph import ModelGraph, TensorInfo
from tfthaw.importer.source import SourceModel
from tfthaw.kernels.dtypes import Array

REQUESTS_KEPT = 32


class Model:
    """Made by `load`. One model serves many threads."""

    def __init__(
        self,
        source: SourceModel,
        device: str = "cpu",
        threads: int | None = None,
        signature: str | None = None,
        seed: int | None = None,
        optimise: bool = True,
    ) -> None:
        if device != "cpu":
            raise InputError(f"the device must be 'cpu', not {device!r}")
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise InputError(f"threads must be a positive integer or None, not {threads!r}")
        self.graph = ModelGraph(source, signature, seed)
        self.resources = Resources()
        self._arguments = source, device, threads, signature, seed, optimise
        self._setting = Setting(self.resources, threads, optimise)
        self._requests: BoundedCache[tuple[Any, ...], Request] = BoundedCache(REQUESTS_KEPT)
        # Runs that change state take turns, so that a read, a computation and an assignment lose no update either.
        self._writing = threading.Lock()
        start_up(self.graph.translator, Setting(self.resources, threads, compiled=False))
        self._loaded = self.resources.snapshot()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is loaded anew, and then given whatever state has changed since."""
        with self._writing:
            return type(self), self._arguments, self.resources.changes_since(self._loaded)

    def with_source(self, source: SourceModel) -> "Model":
        """Another graph, loaded with the same settings."""
        return type(self)(source, *self._arguments[1:])

    def __setstate__(self, changes: dict[Resource, Any]) -> None:
        self.resources.restore(self._loaded | changes)

    @property
    def inputs(self) -> list[TensorInfo]:
        return self.graph.inputs

    @property
    def outputs(self) -> list[TensorInfo]:
        return self.graph.outputs

    @overload
    def run(self, fetches: str, feeds: Mapping[str, Any] | None = None, *, timeout: float | None = None) -> Any: ...

    @overload
    def run(
        self,
        fetches: Iterable[str] | None = None,
        feeds: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Any]: ...

    def run(
        self,
        fetches: str | Iterable[str] | None = None,
        feeds: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> Any:
        """Compute the named tensors, by default the model's outputs. An op that has no outputs gives None.

        `timeout` is in seconds, and is looked at between the steps of a run.
        """
        if isinstance(fetches, str):
            return self.run((fetches,), feeds, timeout=timeout)[0]
        feeds = feeds or {}
        key = (None if fetches is None else tuple(fetches), *feeds)
        request = self._requests.get(key) or self._requests.keep(key, self.request(key[0], key[1:]))
        arrays = request.convert(feeds.values())
        shapes = tuple([array.shape for array in arrays])
        program = request.program(shapes)
        if program.writes:
            with self._writing:
                results = request.program(shapes).plan(shapes).run(arrays, timeout)
        else:
            results = program.plan(shapes).run(arrays, timeout)
        for position in request.gaps:
            results.insert(position, None)
        return results

    def request(self, fetches: Sequence[str] | None, feeds: Sequence[str]) -> Request:
        graph = self.graph
        wanted = list(graph.signature.outputs.values()) if fetches is None else list(map(graph.fetch_name, fetches))
        prepare = partial(Program, setting=self._setting)
        return Request(graph.translator, wanted, [graph.feed_name(name) for name in feeds], prepare)

    def __call__(self, /, **feeds: Any) -> dict[str, Array]:
        """The model's outputs, by signature key or node name, from inputs that are named in the same way."""
        return dict(zip(self.graph.signature.outputs, self.run(None, feeds), strict=True))

    def reset(self) -> None:
        """Put variables, tables and random generators back as they were loaded."""
        with self._writing:
            self.resources.restore(self._loaded)


def load(
    source: str | os.PathLike[str] | bytes,
    device: str = "cpu",
    threads: int | None = None,
    signature: str | None = None,
    tags: Iterable[str] | str | None = None,
    *,
    seed: int | None = None,
    optimise: bool = True,
) -> Model:
    """Load a GraphDef, SavedModel, MetaGraph or checkpoint, and restore and initialise what it says to.

    `threads` caps the cores of one run. `seed` makes random ops repeatable. Without `optimise`, each core op runs
    by itself in NumPy, which is slower and serves as a check.
    """
    return Model(read_model(source, tags), device, threads, signature, seed, optimise)
