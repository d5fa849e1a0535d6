"""Converts a caller's values to a tensor's dtype as TensorFlow does, but never truncates or overflows."""

from typing import Any

import numpy as np

from tfthaw.errors import InputError
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array, DType


def to_array(value: Any, dtype: DType, role: str) -> Array:
    """`value` itself if it is already such an array. `role` names it in an error."""
    if type(value) is np.ndarray and value.dtype == dtype and dtype != dtypes.STRING:
        return value
    if dtype == dtypes.STRING:
        return _strings(value, role)
    try:
        given = np.asarray(value)
        if given.dtype == object:  # Python ints beyond 64 bits, or numbers in an object array
            given = np.array(given.tolist())
    except (ValueError, TypeError) as error:
        raise InputError(f"{role} is not an array of numbers: {error}") from None
    if given.dtype.kind not in "biufc" and not dtypes.is_float(given.dtype):
        raise InputError(f"{role} must be {dtypes.name_of(dtype)}, but holds {given.dtype}: {_sample(given)}")
    with np.errstate(all="ignore"):
        converted = (given if dtypes.is_complex(dtype) else given.real).astype(dtype, copy=False)
        if np.can_cast(given.dtype, dtype):
            return converted
        if dtypes.is_float(dtype) or dtypes.is_complex(dtype):
            lost = np.isinf(converted) & np.isfinite(given)
            lost = lost | (given.imag != 0) if dtypes.is_complex(given.dtype) and dtypes.is_float(dtype) else lost
        else:
            # Compared as floats, the largest integer rounds up to the first float that is too large.
            lost = (converted != given) | (converted.astype(given.dtype) != given)
    if lost.any():
        raise InputError(f"{role} must be {dtypes.name_of(dtype)}, which cannot hold {_sample(given[lost])}")
    return converted


def _sample(array: Array) -> str:
    return repr(array.ravel()[:1].tolist())[1:-1]


def _strings(value: Any, role: str) -> Array:
    # Through an object array, since NumPy's fixed-width strings would drop trailing zero bytes.
    given = value if isinstance(value, np.ndarray) else np.array(value, dtypes.STRING)
    items = given.ravel().tolist()
    wrong = [item for item in items if not isinstance(item, bytes | bytearray | str)]
    if wrong:
        raise InputError(f"{role} must be strings, but holds {wrong[0]!r}")
    encoded = (item.encode(errors="surrogateescape") if isinstance(item, str) else bytes(item) for item in items)
    return np.fromiter(encoded, dtypes.STRING, len(items)).reshape(given.shape)
