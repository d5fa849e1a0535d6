"""The element types of tensors, as NumPy dtypes."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
STRING = np.dtype(object)  # every element is `bytes`

# No array has these: they stand for handles and lists wherever TensorFlow names a dtype.
RESOURCE = np.dtype([("resource", object)])
VARIANT = np.dtype([("variant", object)])


def bfloat16() -> DType:
    import ml_dtypes  # slow to import, and few models need it

    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def kind_of(dtype: DType) -> str:
    """NumPy's letter, with "f" for bfloat16 too: "b", "i", "u", "f" or "c", and "O" for strings."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def is_byte(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def finite_range(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the largest finite value of a real dtype."""
    if is_bfloat16(dtype):
        import ml_dtypes

        limits: Any = ml_dtypes.finfo(dtype)
    else:
        limits = np.iinfo(dtype) if is_integer(dtype) else np.finfo(dtype)
    return limits.min, limits.max


def zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    """Zeros as TensorFlow has them: empty for strings."""
    if dtype != STRING:
        return np.zeros(shape, dtype)
    strings = np.empty(shape, STRING)
    strings.fill(b"")  # np.full would make a new object for each element
    return strings


def name_of(dtype: DType) -> str:
    return {STRING: "string", RESOURCE: "resource", VARIANT: "variant"}.get(dtype) or dtype.name


def from_name(name: str) -> DType:
    if name == "bfloat16":
        return bfloat16()
    return STRING if name == "string" else np.dtype(name)
