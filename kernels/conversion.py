"""Converts a caller's values to a tensor's dtype as TensorFlow does, but never truncates or overflows."""

import itertools
import operator
import sys
from typing import Any

import numpy as np

from tfthaw.errors import InputError, ShapeError
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array, DType
from tfthaw.kernels.host.textual.buffers import encoded
from tfthaw.kernels.indexing import check_index_dtype
from tfthaw.limits import MAX_RANK

_DLPACK_GPU_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged

_SAFE_RANGES = {"f": ((int, float), -65504, 65504), "i": ((int,), -128, 127)}


def is_on_gpu(value: Any) -> bool:
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_GPU_MEMORY
    return hasattr(value, "__cuda_array_interface__")


def to_array(value: Any, dtype: DType, role: str) -> Array:
    """`value` itself if it is already such an array. `role` names it in an error."""
    if type(value) is np.ndarray and value.dtype == dtype:
        return _strings(value, role) if dtype.hasobject else value
    if _surely_fits(value, dtype):
        return np.array(value, dtype)
    _refuse_masks(value, role)
    if dtype == dtypes.STRING:
        return _strings(value, role)
    try:
        given = _numbers(value, dtype)
    except OverflowError:
        raise InputError(f"{role} must be {dtypes.name_of(dtype)}, but holds a number beyond its range") from None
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


def _numbers(value: Any, dtype: DType) -> Array:
    """NumPy makes floats of a list that mixes kinds of numbers, which would round the large integers in it."""
    given = np.asarray(value)
    if given.dtype == object:  # Python ints beyond 64 bits, or numbers in an object array
        given = np.array(value := given.tolist())
    if given.dtype == object and all(isinstance(item, int | float) for item in given.flat):
        if dtype.kind in "iu":
            raise OverflowError
        return given.astype(np.float64)
    is_mixed = dtype.kind in "iu" and given.dtype.kind in "fc" and isinstance(value, list | tuple)
    if is_mixed and (abs(given) >= 2**53).any() and (np.isfinite(given) & (given == given.real.round())).all():
        return np.array([int(item.real) for item in np.array(value, object).flat], dtype).reshape(given.shape)
    return given


def _refuse_masks(value: Any, role: str) -> None:
    """NumPy would hand over whatever lies under the mask."""
    masked = sys.modules.get("numpy.ma")  # slow to import, and nothing is masked until it is
    level = [value]
    for _ in range(MAX_RANK + 1):
        if not masked or not any(issubclass(kind, list | tuple | masked.MaskedArray) for kind in set(map(type, level))):
            return
        if any(masked.is_masked(item) for item in level if isinstance(item, masked.MaskedArray)):
            raise InputError(f"{role} has masked elements, which a tensor cannot have: give them values with .filled()")
        lists = {id(item): item for item in level if isinstance(item, list | tuple)}
        level = list(itertools.chain.from_iterable(lists.values()))


def _surely_fits(value: Any, dtype: DType) -> bool:
    """Whether it is a few Python numbers that any dtype of this kind holds, which need no costly check."""
    items = value if type(value) is list else (value,)
    if len(items) > 16 or dtype.kind not in _SAFE_RANGES:
        return False
    types, lowest, largest = _SAFE_RANGES[dtype.kind]
    for item in items:  # noqa: SIM110  (a generator takes twice as long)
        if type(item) not in types or not lowest <= item <= largest:
            return False
    return True


def to_tensor(value: Any, role: str, dtype: Any = None) -> Array:
    """As `to_array`, but by default an array keeps its dtype, and Python's numbers become float32 or int32."""
    if dtype is not None:
        return to_array(value, to_dtype(dtype), role)
    if type(value) is np.ndarray and value.dtype.kind in "biufc" and value.dtype.isnative:
        return value
    given = _as_array(value, role)
    if given.dtype == object and given.size and not isinstance(given.flat[0], bytes | bytearray | str):
        raise InputError(f"{role} must hold strings or numbers that NumPy has a dtype for, not {_sample(given)}")
    if given.dtype.kind in "OSUT":
        return _strings(value if isinstance(value, list | tuple | bytes | str) else given, role)
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if type(first) in (bool, int, float, list, tuple):
        if given.dtype == dtypes.FLOAT64:
            if (abs(given) >= 2**63).any() and all(type(item) is int for item in np.array(value, object).flat):
                raise InputError(f"{role} holds integers that no one dtype can hold")
            return to_array(given, dtypes.FLOAT32, role)
        if given.dtype == dtypes.INT64 and (given.astype(dtypes.INT32) == given).all():
            return given.astype(dtypes.INT32)
    return to_array(given, to_dtype(given.dtype), role)


def to_dtype(dtype: Any) -> DType:
    """From a NumPy dtype or its name, "string" and "bfloat16" included."""
    try:
        found = dtypes.from_name(dtype) if isinstance(dtype, str) else np.dtype(dtype)
    except TypeError:
        raise InputError(f"{dtype!r} is not a dtype") from None
    if found.kind in "OSUT":
        return dtypes.STRING
    if found.kind not in "biufc" and not dtypes.is_float(found):
        raise ShapeError(f"tensors hold numbers, bools or strings, not {found}")
    return found if found.isnative else found.newbyteorder("=")


def to_indices(value: Any, vectors: bool = False) -> Array:
    """An empty list means no indices, even where they are tuples."""
    indices = _as_array(value, "indices")
    if not indices.size and isinstance(value, list | tuple | range):
        return np.empty((0, 1) if vectors and not value else indices.shape, dtypes.INT64)
    if indices.dtype.kind != "i":
        if indices.dtype == object:
            raise ShapeError(f"indices must be integers of at most 64 bits, not {_sample(indices)}")
        check_index_dtype(indices.dtype)
    return indices


def to_scatter_operands(indices: Any, updates: Any, dtype: DType, vectors: bool) -> tuple[Array, Array]:
    values = to_array(updates, dtype, "updates")
    if isinstance(indices, list | tuple) and not indices and not values.size:
        values = np.ones((), dtype)  # an empty list cannot spell the shape of its rows, and a scalar fits any
    return to_indices(indices, vectors), values


def to_integer(value: Any, role: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{role} must be an integer, not {value!r}") from None


def to_shape(value: Any, unknown_sizes: bool = False) -> tuple[Any, ...]:
    sizes = tuple(value) if np.iterable(value) else (value,)
    shape = tuple(None if size is None and unknown_sizes else to_integer(size, "a size") for size in sizes)
    if any(size is not None and size < 0 for size in shape):
        raise ShapeError(f"sizes cannot be negative, but the shape is {list(shape)}")
    return shape


def _as_array(value: Any, role: str) -> Array:
    if type(value) is np.ndarray:
        return value
    _refuse_masks(value, role)
    try:
        return np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InputError(f"{role} is not an array: {error}") from None


def _sample(array: Array) -> str:
    return repr(array.ravel()[:1].tolist())[1:-1]


def _strings(value: Any, role: str) -> Array:
    # Through an object array, since NumPy's fixed-width strings would drop trailing zero bytes.
    given = value if isinstance(value, np.ndarray) else np.array(value, dtypes.STRING)
    try:
        return encoded(given, role)
    except UnicodeEncodeError as error:
        raise InputError(f"{role} holds a string that has no UTF-8 form: {error}") from None
