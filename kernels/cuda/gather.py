"""Gather on the GPU. A bad index raises what it raises on the CPU."""

import math
from functools import partial

from tfthaw.kernels.cuda.indices import new_status, read_status, tuple_fields
from tfthaw.kernels.cuda.runtime import DeviceArray, download, launch, perform
from tfthaw.kernels.indexing import check_indices

UNITS = {16: "Pack<u32, 4>", 8: "u64", 4: "u32", 2: "u16", 1: "u8"}


def gather(params: DeviceArray, indices: DeviceArray, out: DeviceArray, *, axis: int, batch_dims: int) -> None:
    batch_rank = len(indices.shape[:batch_dims])
    outer, count = math.prod(params.shape[batch_rank:axis]), math.prod(indices.shape[batch_rank:])
    status = _copy_rows(params, indices, out, slice(axis, axis + 1), outer, count, "error")
    perform(partial(read_status, status, lambda: check_indices(download(indices), params.shape[axis])))


def gather_nd(params: DeviceArray, indices: DeviceArray, out: DeviceArray, *, out_of_range: str) -> None:
    axes = slice(0, indices.shape[-1])
    status = _copy_rows(params, indices, out, axes, 1, math.prod(indices.shape[:-1]), out_of_range)
    if out_of_range == "error":
        perform(partial(read_status, status, lambda: check_indices(download(indices), params.shape[axes])))


def _copy_rows(
    params: DeviceArray, indices: DeviceArray, out: DeviceArray, axes: slice, outer: int, count: int, out_of_range: str
) -> DeviceArray:
    bounds, row_bytes = params.shape[axes], math.prod(params.shape[axes.stop :]) * params.dtype.itemsize
    unit = math.gcd(max(UNITS), row_bytes, params.address, out.address)
    status = new_status()
    fields = [status.address, params.address, out.address, outer, count, row_bytes // unit]
    launch(
        f"Gather<{UNITS[unit]}, {len(bounds)}>",
        out.nbytes // unit,
        tuple_fields(indices, bounds, out_of_range) + fields,
    )
    return status
