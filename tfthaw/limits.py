"""Limits that keep a small hostile file from taking the machine. They are above what real models need."""

import contextlib
import functools
import gc
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from numbers import Real
from pathlib import Path, PurePosixPath

from tfthaw.errors import InputError, LimitError

MAX_NESTING = 64  # of calls, branches and loops
MAX_LOOP_NESTING = 8  # lower, since typing a loop takes a few passes over its body
MAX_BRANCHES = 4096  # of one _SwitchN
MAX_INLINED_NODES = 2_000_000  # that calls add to a graph
MAX_ARGUMENT_TENSORS = 2**16  # in one input or output of a node
MAX_DATASET_SOURCES = 1024  # that one element of a tf.data pipeline is zipped or chosen from
MAX_RANK = 32
MAX_LAYER_CALLS = 100_000  # in a Keras model, with those of its inner models
MAX_EXPANSION = 1100  # of a compressed file, which is just above what deflate can reach
MAX_IMAGE_PIXELS = 2**28  # in all the frames that a file declares
MAX_ARCHIVE_MEMBERS = 10_000
MAX_UNPACKED_RATIO = 100  # of an archive's contents to its own size, beyond the allowance
UNPACKED_ALLOWANCE = 2**28  # bytes

_ALWAYS_FITS = 2**26  # bytes, up to which the system is not asked


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """Those of the process's control groups and of all above them, in either version of the interface."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = PurePosixPath(group.lstrip("/"))
            base = root / "sys/fs/cgroup" / (controllers and controller)
            yield from (base / folder for folder in (path, *path.parents))


def cgroup_limits(root: Path) -> Iterator[int]:
    """The limits on the process's memory."""
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                yield int((folder / name).read_text())


def thread_limits(root: Path = Path("/")) -> Iterator[int]:
    """The most threads that OMP_NUM_THREADS asks for, and that each CPU quota of the process can keep busy."""
    with contextlib.suppress(ValueError):
        if (count := int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0])) > 0:
            yield count
    for folder in _cgroup_folders(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


@functools.cache
def _machine_memory() -> int:
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_limits(Path("/"))])


def memory_limit() -> int:
    """The most bytes that this process may have."""
    if sys.platform == "win32":
        return _machine_memory()
    import resource

    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _machine_memory() if address_space == resource.RLIM_INFINITY else min(_machine_memory(), address_space)


def check_memory(size: int, user: str) -> None:
    if size > _ALWAYS_FITS and size > memory_limit():
        raise LimitError(
            f"{user} needs {size / 2**30:,.1f} GiB, "
            f"more than the {memory_limit() / 2**30:,.1f} GiB of memory that this process may have"
        )


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise LimitError(f"a tensor of rank {rank} exceeds the limit of {MAX_RANK} axes")


def check_tensor_size(shape: Sequence[int], itemsize: int) -> None:
    check_rank(len(shape))
    size = math.prod(shape) * itemsize
    if size > _ALWAYS_FITS:
        check_memory(size, f"a tensor of shape {list(shape)}")
    # NumPy refuses even an empty array if its other sizes overflow, and the strides of kernels would too.
    elif not size and math.prod(filter(None, shape)) * itemsize >= 2**63:
        raise LimitError(f"the sizes of an empty tensor of shape {list(shape)} are too large")


def check_image_size(height: int, width: int, frames: int = 1) -> None:
    if frames * height * width > MAX_IMAGE_PIXELS:
        raise LimitError(
            f"{frames} frames of {height} by {width} pixels exceed the limit of {MAX_IMAGE_PIXELS:,} pixels"
        )
    check_tensor_size((frames, height, width), itemsize=16)  # four channels of float32


class _TimeIsUp(BaseException):
    """Like KeyboardInterrupt, it passes the handlers that would take an Error for a fault of the model, and keep it."""


_end: ContextVar[float | None] = ContextVar("end", default=None)


def check_time() -> None:
    """For long work in Python, to call now and then."""
    if (end := _end.get()) is not None and time.monotonic() > end:
        raise _TimeIsUp


def seconds_left() -> float:
    """For a wait, after which to call check_time."""
    return math.inf if (end := _end.get()) is None else end - time.monotonic()


class Deadline:
    """One timeout for several stages. As a context, it gives the seconds that are left for a stage, or None."""

    def __init__(self, timeout: float | None) -> None:
        if timeout is not None and not (isinstance(timeout, Real) and timeout >= 0):
            raise InputError(f"the timeout must be a number of seconds or None, not {timeout!r}")
        self._timeout = timeout
        self._end = math.inf if timeout is None else time.monotonic() + timeout

    def left(self) -> float | None:
        if (seconds := self._end - time.monotonic()) <= 0:
            raise LimitError(f"the work was stopped at its timeout of {self._timeout} s") from None
        return None if self._timeout is None else seconds

    def __enter__(self) -> float | None:
        left = self.left()
        self._token = _end.set(_end.get() if left is None else min(self._end, _end.get() or math.inf))
        return left

    def __exit__(self, kind: type | None, *details: object) -> None:
        _end.reset(self._token)
        if kind in (_TimeIsUp, LimitError):  # the latter names only the stage's share of the time
            self.left()


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """For work whose many new objects mostly live on: Python would search them for cycles again and again."""
    usual, rare = gc.get_threshold()[0], 100_000
    if 0 < usual < rare:  # or else the program, or another thread, has seen to it
        gc.set_threshold(rare)
    try:
        yield
    finally:
        if 0 < usual < rare == gc.get_threshold()[0]:
            gc.set_threshold(usual)


@contextlib.contextmanager
def constructing() -> Iterator[None]:
    """While a graph is read, built or planned, running out of memory or of stack is a LimitError."""
    try:
        with collecting_rarely():
            yield
    except MemoryError:
        raise LimitError("there is not enough memory to prepare the model") from None
    except RecursionError:
        raise LimitError("calls, branches and loops are together nested too deep for Python's stack") from None
