"""Keeps the threads of NumPy's BLAS within a model's limit and out of a fork's way, and cleans up after its calls."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tfthaw.kernels.cpu.runtime import pool
from tfthaw.kernels.cpu.runtime.dispatch import clear_upper_halves
from tfthaw.locks import new_lock

# One model's limit would hold back another's, so calls that have one take turns.
_turn = new_lock(delays_fork=True)


class _Caller(threading.local):
    """OpenBLAS's own locks stay held in a child that is forked during a call."""

    def __init__(self) -> None:
        self.lock = new_lock(delays_fork=True)


_caller = _Caller()
_limits: list[int] = []  # of the calls under way; the lowest holds
_counting = new_lock()
_unlimited: dict[str, int] = {}  # the threads that each library gets back after the last of those calls
_applied: dict[str, int] = {}  # and those that it has meanwhile
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_limits.clear)


@functools.cache
def _find_libraries(_has_scipy: bool) -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _libraries() -> list[Any]:
    """SciPy brings a second BLAS."""
    return _find_libraries("scipy.linalg" in sys.modules)


def _set_threads(library: Any, threads: int) -> None:
    library.set_num_threads(threads)
    if hasattr(library, "clear_controlling_thread"):  # or threadpoolctl would ignore all other threads from now on
        library.clear_controlling_thread()


def _apply_limits() -> None:
    """Setting a number takes longer than a small product, so it is done only for a change."""
    for library in _libraries():
        path = library.filepath
        if path not in _unlimited:
            _unlimited[path] = _applied[path] = library.num_threads
        if (threads := min(_limits, default=_unlimited[path])) != _applied[path]:
            _set_threads(library, threads)
            _applied[path] = threads
    if not _limits:
        _unlimited.clear()


@contextlib.contextmanager
def limit(threads: int) -> Iterator[None]:
    """For the whole process. Limits may nest, and overlap with those of other threads."""
    with _counting:
        _limits.append(threads)
        _apply_limits()
    try:
        yield
    finally:
        with _counting:
            _limits.remove(threads)
            _apply_limits()


def _surplus_limit() -> int | None:
    """The default number of threads, if the BLAS has more: it knows no quota, and counts cores only as it loads."""
    threads = pool.default_threads()
    if threads < (os.cpu_count() or 1) and threads < _own_threads():
        return threads
    return None


@functools.cache
def _own_threads() -> int:
    with _counting:
        return max((_unlimited.get(each.filepath, each.num_threads) for each in _libraries()), default=1)


def limited(function: Callable[..., Any], threads: int | None) -> Callable[..., Any]:
    threads = threads or _surplus_limit()

    def call(*operands: Any) -> Any:
        assert threads
        with _turn, limit(threads):
            results = function(*operands)
        clear_upper_halves()
        return results

    def call_with_all_threads(*operands: Any) -> Any:
        with _caller.lock:
            results = function(*operands)
        clear_upper_halves()
        return results

    return call if threads else call_with_all_threads
