"""Joins concurrent requests into one run."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfthaw.errors import Error, InputError
from tfthaw.serve.config import Batching
from tfthaw.serve.refusals import log
from tfthaw.serve.running import Runner, size_of
from tfthaw.serve.servable import Endpoint, Tensors

BATCH_BYTES = 64 << 20
LINE_PATIENCE = 1  # second, after which the next batch no longer waits for the one before it


class _NoRowsError(InputError):
    """The first axis of an output is not that of the inputs."""


class _Waiting(NamedTuple):
    feeds: Tensors
    rows: int
    deadline: float
    share: "asyncio.Future[Tensors | None]"  # None tells it to run alone

    def give(self, results: Tensors | None) -> None:
        if not self.share.done():
            self.share.set_result(results)


class Batcher:
    """Requests that differ only in their number of rows wait in one line, while the batch before them runs.

    Nothing is padded. If a batch fails, each of its requests runs alone, so that only the one at fault is refused.
    """

    def __init__(self, runner: Runner, settings: Batching, count_batch: Callable[[int], None]) -> None:
        self._runner, self._settings, self._count_batch = runner, settings, count_batch
        self._lines: dict[tuple[Any, ...], tuple[deque[_Waiting], asyncio.Event, asyncio.Task[None]]] = {}
        self._running: set[asyncio.Task[None]] = set()  # the loop itself holds tasks only weakly

    async def run(self, endpoint: Endpoint, outputs: tuple[str, ...], feeds: Tensors, deadline: float) -> Tensors:
        sizes = {len(array) if array.ndim else 0 for array in feeds.values()}
        rows = sizes.pop() if len(sizes) == 1 else 0
        if endpoint.may_join and len(feeds) == len(endpoint.inputs) and 0 < rows < self._settings.rows:
            key = endpoint, outputs, *[feeds[name].shape[1:] for name in endpoint.inputs]
            if key not in self._lines:
                self._lines[key] = deque(), asyncio.Event(), asyncio.create_task(self._serve_line(key))
            line, full, _ = self._lines[key]
            line.append(waiting := _Waiting(feeds, rows, deadline, asyncio.get_running_loop().create_future()))
            if self._settings.seconds and sum(each.rows for each in line) >= self._settings.rows:
                full.set()
            if (results := await waiting.share) is not None:
                return results
        return await self._runner.run(endpoint, outputs, feeds, deadline)

    async def _serve_line(self, key: tuple[Any, ...]) -> None:
        line, full, _ = self._lines[key]
        try:
            if self._settings.seconds:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(full.wait(), self._settings.seconds)
            while batch := self._take(line):
                self._running.add(task := asyncio.create_task(self._run_batch(key[0], key[1], batch)))
                task.add_done_callback(self._running.discard)
                await asyncio.wait([task], timeout=LINE_PATIENCE)
        finally:
            del self._lines[key]
            _release(line)

    def _take(self, line: deque[_Waiting]) -> list[_Waiting]:
        batch: list[_Waiting] = []
        rows = size = 0
        while line and rows + line[0].rows <= self._settings.rows and size < BATCH_BYTES:
            if not (waiting := line.popleft()).share.done():  # its client may have given up
                batch.append(waiting)
                rows, size = rows + waiting.rows, size + size_of(waiting.feeds)
        return batch

    async def _run_batch(self, endpoint: Endpoint, outputs: tuple[str, ...], batch: Sequence[_Waiting]) -> None:
        try:
            if len(batch) == 1:
                await self._run_alone(endpoint, outputs, batch[0])
            elif endpoint.may_join:
                with contextlib.suppress(Error, TimeoutError, MemoryError):
                    await self._run_together(endpoint, outputs, batch)
        finally:
            _release(batch)

    async def _run_alone(self, endpoint: Endpoint, outputs: tuple[str, ...], waiting: _Waiting) -> None:
        try:
            waiting.give(await self._runner.run(endpoint, outputs, waiting.feeds, waiting.deadline))
        except Exception as error:
            if not waiting.share.done():
                waiting.share.set_exception(error)

    async def _run_together(self, endpoint: Endpoint, outputs: tuple[str, ...], batch: Sequence[_Waiting]) -> None:
        feeds = {name: np.concatenate([each.feeds[name] for each in batch]) for name in endpoint.inputs}
        # Half of the time is kept for running alone, in case one of the requests is slow.
        deadline = (time.monotonic() + min(each.deadline for each in batch)) / 2
        results = await self._runner.run(endpoint, outputs, feeds, deadline, partial(_run_and_probe, endpoint))
        self._count_batch(len(batch))
        start = 0
        for each in batch:
            each.give({name: array[start : start + each.rows] for name, array in results.items()})
            start += each.rows


def _run_and_probe(endpoint: Endpoint, outputs: tuple[str, ...], feeds: Tensors, timeout: float) -> Tensors:
    """Raises, and ends the endpoint's batching, if the results are not those that each row would have had alone."""
    deadline = time.monotonic() + timeout

    def run(rows: Tensors, keys: tuple[str, ...] = endpoint.output_keys) -> Tensors:
        results = endpoint.run(keys, rows, max(0, deadline - time.monotonic()))
        if any(array.shape[:1] != next(iter(rows.values())).shape[:1] for array in results.values()):
            raise _NoRowsError
        return results

    results = None
    try:
        results = run(feeds, outputs)
        endpoint.probe.check(run, feeds, results, endpoint.model.resources)
    except InputError as error:
        # Once the whole batch has run, a fault in some of its rows also means that they need one another.
        if endpoint.may_join and (results is not None or isinstance(error, _NoRowsError)):
            endpoint.may_join = False
            log.warning("the signature %s does not keep rows apart, so its requests are not joined", endpoint.name)
        raise
    return results


def _release(batch: Iterable[_Waiting]) -> None:
    for each in batch:
        each.give(None)
