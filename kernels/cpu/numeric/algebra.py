"""Products in NumPy, but for stacks of tiny complex matrices."""

import math

import numpy as np

from tfthaw.kernels.cpu.numeric.complex_products import ComplexProducts
from tfthaw.kernels.cpu.numeric.elementwise import widen
from tfthaw.kernels.cpu.runtime.operands import plain
from tfthaw.kernels.dtypes import INT64, Array

MOST_TINY = 400  # multiplications in a product of two matrices
FEWEST_CONVERTED = 20_000  # multiplications that repay a look at the operands


def with_one_batch(*stacks: Array) -> tuple[Array, ...]:
    batch = np.broadcast_shapes(*(stack.shape[:-2] for stack in stacks))
    return tuple(x if x.shape[:-2] == batch else np.broadcast_to(x, batch + x.shape[-2:]) for x in stacks)


def _tiny_products(a: Array, b: Array) -> Array:
    a, b = map(plain, with_one_batch(a, b))
    *batch, rows, depth = a.shape
    result = np.empty((*batch, rows, b.shape[-1]), a.dtype)
    ComplexProducts(a.itemsize, math.prod(batch), rows, depth, b.shape[-1])(a, b, result)
    return result


def _is_exact_in_float64(a: Array, b: Array) -> bool:
    if min(a.size * b.shape[-1], b.size * a.shape[-2]) < FEWEST_CONVERTED:
        return False
    return math.prod(max(int(x.max()), -int(x.min())) for x in (a, b)) * a.shape[-1] <= 2**53


def matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    a, b = widen(a.mT if transpose_a else a), widen(b.mT if transpose_b else b)
    if a.dtype == b.dtype == INT64 and _is_exact_in_float64(a, b):  # NumPy has no BLAS for integers
        return matmul(a.astype(float), b.astype(float), transpose_a=False, transpose_b=False).astype(INT64)
    if b.ndim == 2 and a.ndim > 2:  # one large product instead of a batch of small ones
        return (a.reshape(math.prod(a.shape[:-1]), a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    if b.ndim > 2 and a.dtype.kind == "c" and a.dtype == b.dtype:
        rows, depth = a.shape[-2:]
        if depth == b.shape[-2] and 0 < rows * depth * b.shape[-1] <= MOST_TINY:
            return _tiny_products(a, b)
    return a @ b
