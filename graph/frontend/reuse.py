"""Lets an export and its check, which ask a front end for the same graph four times, have it lowered once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tfthaw.contexts import setting
from tfthaw.graph.frontend.names import TensorName
from tfthaw.graph.frontend.protocol import Frontend
from tfthaw.graph.ir import Graph
from tfthaw.graph.ops import control
from tfthaw.graph.ops.equality import may_keep_rank
from tfthaw.graph.ops.neural.fake_quantisation import is_marking, on_grid
from tfthaw.graph.types import Type

_latest: ContextVar[dict[Frontend, tuple[object, Graph]] | None] = ContextVar("latest graphs", default=None)


@contextmanager
def reusing_graphs() -> Iterator[None]:
    with setting(_latest, {}):
        yield


def lowered(
    frontend: Frontend,
    feeds: Mapping[TensorName, Type],
    fetches: Sequence[TensorName],
    targets: Sequence[str],
    seed: int | None,
) -> Graph:
    """As `Frontend.lower`."""
    latest, request = _latest.get(), (list(feeds.items()), list(fetches), list(targets), may_keep_rank.get())
    if latest and frontend in latest and latest[frontend][0] == request and not is_marking():
        return latest[frontend][1]
    graph = frontend.lower(feeds, fetches, targets, seed=seed)
    if latest is not None and fetches and _serves_again(graph):
        latest[frontend] = request, graph
    return graph


def _serves_again(graph: Graph) -> bool:
    """Whether neither the seed nor an export's markers can show in it."""
    from tfthaw.graph.ops.stateful.random import random  # which most models never load

    return all(node.op not in (random, on_grid, control.deferred) for node in graph.walk())
