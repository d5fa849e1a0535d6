"""Index tuples as the kernels take them, and the flags by which kernels report on them."""

import math
from collections.abc import Callable, Sequence

from tfthaw.errors import InputError
from tfthaw.kernels.cuda.runtime import DeviceArray, download, empty, launch
from tfthaw.kernels.dtypes import INT32

# The faults that are errors, as bits of `Fault` in source/indexed.cuh.
_REFUSED = {"error": 3, "drop_negative": 2, "drop": 0, "zero": 0}


def index_fields(indices: DeviceArray | None) -> list[int]:
    if indices is None:
        return [0, 0]
    return [indices.address, indices.dtype.itemsize * (-1 if indices.dtype.kind == "i" else 1)]


def tuple_fields(indices: DeviceArray | None, bounds: Sequence[int], out_of_range: str) -> list[int]:
    return [*index_fields(indices), math.prod(bounds), _REFUSED[out_of_range], *(bounds or [0])]


def new_status() -> DeviceArray:
    status = empty((2,), INT32)
    launch("Clear", status.size, [status.address])
    return status


def read_status(status: DeviceArray, explain: Callable[[], object]) -> bool:
    """Wait for the kernels, and say whether the indices were unsorted. On a fault, `explain` raises the CPU's error."""
    fault, unsorted = download(status).tolist()
    if fault:
        explain()
        raise InputError("the indices or the updates changed while they were being used")
    return bool(unsorted)
