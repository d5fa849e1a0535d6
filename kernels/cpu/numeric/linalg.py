"""Decompositions and solvers for stacks of matrices: compiled for small ones, and otherwise through LAPACK.

One table row is one function.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfthaw.errors import InputError
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.numeric.algebra import with_one_batch
from tfthaw.kernels.cpu.numeric.bands import BandedSystems
from tfthaw.kernels.cpu.numeric.complex_elimination import ComplexElimination
from tfthaw.kernels.cpu.numeric.elementwise import widen
from tfthaw.kernels.cpu.runtime.dispatch import clear_upper_halves
from tfthaw.kernels.cpu.runtime.operands import plain
from tfthaw.kernels.cpu.runtime.parts import in_stacks
from tfthaw.kernels.cpu.simd.products import factorisations
from tfthaw.kernels.cpu.simd.products.small_matrices import COMPILED, LARGEST, SmallMatrices
from tfthaw.kernels.dtypes import Array
from tfthaw.locks import new_lock

# The most rows or columns of a complex matrix that is quicker compiled. For LU, LAPACK would pick other pivots.
LARGEST_COMPLEX = {
    **dict.fromkeys(["inverse", "qr", "full_qr"], 16),
    **dict.fromkeys(["determinant", "log_determinant", "cholesky", "solve"], 32),
    **dict.fromkeys(["lower_solve", "upper_solve"], 64),
    "lu": math.inf,
}
MOST_COLUMNS_WIDENED = 32  # of a banded system; with more, double precision would take twice as long
ROWS_PER_CALL = 16  # of substitution in NumPy, which take as long as a call of the BLAS
# Beyond these sizes, a single matrix takes far longer in a lane than alone or in LAPACK.
LARGEST_BY_SCHUR = 20
MOST_COMPLEX_ROTATED = 12  # singular values of a complex matrix

_silencing = new_lock()  # the filters of warnings belong to the whole process


def _adjoint(x: Array) -> Array:
    return x.mT.conj()


def _shared(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return partial(in_stacks, partial(function, **options))


def _one_by_one(function: Callable[..., Any], *stacks: Array) -> Array:
    """For functions of single matrices, whose result is like their last operand."""
    stacks = with_one_batch(*stacks)
    result = np.empty_like(stacks[-1])
    for index in np.ndindex(result.shape[:-2]) if result.size else ():
        result[index] = function(*(stack[index] for stack in stacks))
    return result


def _nan_on_failure(function: Callable[..., Any], *matrices: Array) -> Any:
    try:
        return function(*matrices)
    except np.linalg.LinAlgError:
        return np.nan


def _cholesky(x: Array) -> Array:
    try:
        return np.linalg.cholesky(x)
    except np.linalg.LinAlgError:  # only those that are not positive definite become NaN
        return np.tril(_one_by_one(partial(_nan_on_failure, np.linalg.cholesky), x))


def _triangular_solve(matrix: Array, rhs: Array, *, lower: bool) -> Array:
    """Substitution, a row at a time for the whole stack at once, unless there are fewer matrices than rows."""
    size = rhs.shape[-2]
    if max(math.prod(each.shape[:-2]) for each in (matrix, rhs)) * ROWS_PER_CALL < size:
        import scipy.linalg

        solve = scipy.linalg.get_blas_funcs("trsm", (matrix, rhs))
        return _one_by_one(lambda a, b: solve(1, a.T, b.T, side=1, lower=not lower).T, matrix, rhs)
    solution = np.empty(np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2]) + rhs.shape[-2:], rhs.dtype)
    for k in range(size) if lower else reversed(range(size)):
        row, known = slice(k, k + 1), slice(k) if lower else slice(k + 1, size)
        rest = rhs[..., row, :] - matrix[..., row, known] @ solution[..., known, :]
        solution[..., row, :] = rest / matrix[..., row, row]
    return solution


def _ridge_solve(matrix: Array, rhs: Array, penalty: Array) -> Array:
    """By the smaller of the two systems of normal equations."""
    adjoint, ridge = _adjoint(matrix), penalty * np.eye(min(matrix.shape[-2:]), dtype=matrix.dtype)
    if matrix.shape[-2] >= matrix.shape[-1]:
        return _computed("solve", adjoint @ matrix + ridge, adjoint @ rhs)[0]
    return adjoint @ _computed("solve", matrix @ adjoint + ridge, rhs)[0]


def _inverse_norm(upper: Array) -> Array:
    """An estimate from below, by a step of inverse iteration. It is the closer, the nearer to singular a matrix is."""
    size = upper.shape[-1]
    start = np.sin(np.arange(1.0, size + 1) ** 2).astype(upper.dtype)[:, None]  # like no pattern that a matrix may have
    (first,) = _computed("upper_solve", upper, start)
    (second,) = _computed("lower_solve", upper.mT, first.conj() / np.linalg.norm(first, axis=-2, keepdims=True))
    return np.linalg.norm(second, axis=(-2, -1))


def _solved_without_q(matrix: Array, rhs: Array) -> tuple[Array, Array]:
    """The right-hand sides are reflected along with the matrix. The second result is about the norm of R's inverse."""
    size = matrix.shape[-1]
    both = in_stacks(partial(np.linalg.qr, mode="raw"), np.concatenate([matrix, rhs], -1))[0].mT
    r = plain(both[..., :size, :size])
    return _computed("upper_solve", r, both[..., :size, size:])[0], 2 * _inverse_norm(r)  # with room for its error


def _solved_by_qr(matrix: Array, rhs: Array) -> tuple[Array, Array]:
    """The second result is the norm of R's inverse."""
    is_wide = matrix.shape[-2] < matrix.shape[-1]
    q, r = _computed("qr", _adjoint(matrix) if is_wide else matrix)
    (inverse,) = _computed("upper_solve", r, np.eye(r.shape[-1], dtype=r.dtype))
    solution = q @ (_adjoint(inverse) @ rhs) if is_wide else inverse @ (_adjoint(q) @ rhs)
    return solution, np.linalg.norm(inverse, axis=(-2, -1))


def _where_finite(function: Callable[[Array], Any], x: Array) -> Array:
    """A matrix that is not finite gives NaN, without spoiling the others."""
    is_finite = np.isfinite(x).all((-2, -1), keepdims=True)
    return np.where(is_finite, function(np.where(is_finite, x, np.eye(*x.shape[-2:], dtype=x.dtype))), np.nan)


def _least_squares(matrix: Array, rhs: Array) -> Array:
    """By QR, but by singular values for a matrix that may not have full rank."""
    matrix, rhs = with_one_batch(matrix, rhs)
    m, n = matrix.shape[-2:]
    tolerance = min(m, n) * np.finfo(matrix.dtype).eps
    is_q_slow = matrix.dtype.kind == "c" and max(LARGEST_COMPLEX["qr"], rhs.shape[-1]) < n <= m
    solution, inverse_norm = (_solved_without_q if is_q_slow else _solved_by_qr)(matrix, rhs)
    condition = np.linalg.norm(matrix, axis=(-2, -1)) * inverse_norm
    if (left := ~((condition > 0) & (condition * tolerance < 1))).any():
        solution[left] = _where_finite(partial(np.linalg.pinv, rtol=tolerance), matrix[left]) @ rhs[left]
    return solution


def _banded(form: str, bands: Array, rhs: Array, *, adjoint: bool = False) -> Array:
    is_wide = form != "tridiagonal" and rhs.dtype.kind == "f" and rhs.shape[-1] > MOST_COLUMNS_WIDENED
    dtype = rhs.dtype if is_wide else np.result_type(rhs, np.float64)
    bands, rhs = with_one_batch(bands.conj() if adjoint else bands, rhs)
    solution, sizes = rhs.astype(dtype, "C"), (math.prod(rhs.shape[:-2]), *bands.shape[-2:], rhs.shape[-1])
    if rhs.size:
        BandedSystems(form, adjoint, dtype.itemsize, *sizes)(bands.astype(dtype, "C"), solution)
    return solution


def _banded_solve(bands: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    return _banded("lower" if lower else "upper", bands, rhs, adjoint=adjoint)


def _lu(x: Array) -> tuple[Array, Array]:
    """Both factors in one matrix, and the order of the rows of `x` that they multiply to."""
    import scipy.linalg

    if not x.size:
        return x, np.zeros(x.shape[:-1], np.int64)
    places, lower, upper = scipy.linalg.lu(x, p_indices=True, check_finite=False)
    if not np.linalg.diagonal(upper).all():
        raise np.linalg.LinAlgError("Singular matrix")
    return np.tril(lower, -1) + upper, np.argsort(places).reshape(x.shape[:-1])


def _svd(x: Array, *, full: bool = False, vectors: bool = True) -> tuple[Array, ...]:
    """A matrix that is not finite gives NaN, without spoiling the others."""
    spoilt = np.where(np.isfinite(x).all((-2, -1), keepdims=True), 0, np.nan).astype(x.real.dtype)
    x = np.where(spoilt, 0, x)
    if not vectors:
        return (np.linalg.svdvals(x) + spoilt[..., 0],)
    left, values, right = np.linalg.svd(x, full)
    return values + spoilt[..., 0], left + spoilt, _adjoint(right) + spoilt


def _by_schur(function: str, general: Callable[..., Any], x: Array, *, is_alone: bool = False) -> tuple[Array, ...]:
    """Each way takes the matrices that the one before leaves: in lanes, alone, and `general`."""
    *batch, size, _ = x.shape
    rest = general if is_alone else partial(_by_schur, function, general, is_alone=True)
    if not 0 < size <= (factorisations.LARGEST_ALONE[function] if is_alone else LARGEST_BY_SCHUR):
        return _as_tuple(rest(x))
    stack = x.reshape(-1, size, size)
    ranks = map(len, FUNCTIONS[function].signature.partition("->")[2].split(","))
    results = [np.empty(stack.shape[: 1 + rank], np.complex128) for rank in ranks]
    if is_alone:
        factorisations.SchurAlone(function, len(stack), size, x.dtype)(plain(stack), *results)
    else:
        factorisations.Schur(function, len(stack), size)(stack.astype(np.complex128, "C"), *results)
    if (is_left := np.isnan(results[-1].view(np.float64))).any():
        _fill_in(results, np.flatnonzero(is_left.reshape(len(stack), -1).any(1)), rest, stack)
    return tuple(result.reshape(*batch, *result.shape[1:]) for result in results)


def _fill_in(results: list[Array], left: Array, general: Callable[..., Any], stack: Array) -> None:
    for result, part in zip(results, _as_tuple(general(stack[left])), strict=True):
        result[left] = part


def _settle_real_values(values: Array) -> Array:
    """Complex arithmetic leaves a real eigenvalue a little off the axis, but with no partner across it.

    The result tells in which matrices one was so far off that its vector no longer fits.
    """
    largest, before = abs(values).max(-1, keepdims=True, initial=0), values.imag.copy()
    places = np.nonzero((before != 0) & (abs(before) < 1e-6 * largest))
    near = values[places][:, None]
    has_partner = (abs(near.conj() - values[places[:-1]]) < abs(near.imag)).any(-1)
    values.imag[places] = np.where(has_partner, near.imag[:, 0], 0)
    return (abs(values.imag - before) > 1e-13 * largest).any(-1)


def _eig(function: str, general: Callable[..., Any], x: Array) -> tuple[Array, ...]:
    """In order of magnitude. Of a conjugate pair, the one above the real axis comes first whatever the rounding."""
    values, *vectors = _by_schur(function, general, x)
    if values.dtype.kind != "c" or x.dtype.kind != "f":
        return _in_order(abs(values), values, *vectors)
    if (left := _settle_real_values(values)).any():  # alone, a real matrix is reduced in real numbers
        _fill_in([values, *vectors], left, partial(_by_schur, function, general, is_alone=True), x)
    return _in_order(abs(values) - 1e-10 * values.imag, values, *vectors)


def _eigh(general: Callable[..., Any], x: Array) -> Any:
    """It fails as TensorFlow does for a lower triangle that is not finite. LAPACK may not.

    TensorFlow divides by the largest magnitude, which leaves NaN for an infinity and zeros around it. That is already
    diagonal, with values of NaN, unless a reflection spreads the NaN. None touches the first row, or a matrix of two.
    """
    size = x.shape[-1]
    if size < 2 or np.isfinite(x).all():
        return in_stacks(general, x)
    diagonal = np.linalg.diagonal(x).real
    is_infinite = np.isinf(diagonal)
    if np.isnan(diagonal).any() or np.tril(~np.isfinite(x), -1).any() or (size > 2 and is_infinite[..., 1:].any()):
        raise np.linalg.LinAlgError("the matrix is not finite")
    is_spoilt = is_infinite.any(-1, keepdims=True)
    values, *vectors = _as_tuple(in_stacks(general, np.where(is_spoilt[..., None], 0, x)))
    return np.where(is_spoilt, np.nan, values), *vectors


def _in_order(keys: Array, values: Array, *vectors: Array) -> tuple[Array, ...]:
    order = np.argsort(keys, kind="stable")
    return np.take_along_axis(values, order, -1), *(np.take_along_axis(v, order[..., None, :], -1) for v in vectors)


def _root_or_logarithm(function: str, general: Callable[[Array], Any], x: Array) -> Array:
    (result,) = _by_schur(function, partial(_matrix_function, partial(_one_by_one, general)), x)
    result = result if dtypes.is_complex(x.dtype) else result.real
    return np.where(np.isinf(result), np.nan, result) if function == "square_root" else result


def _scale_of(x: Array) -> Any:
    """The power of four near the largest magnitude. SciPy's products of elements may overflow or underflow."""
    return 4.0 ** np.clip(np.frexp(abs(x).max())[1] // 2, -511, 511)


def _square_root(x: Array) -> Any:
    import scipy.linalg

    scale = _scale_of(x)
    root = scipy.linalg.sqrtm(x / scale) * np.sqrt(scale)
    return root if root.dtype == x.dtype or not root.imag.any() else np.nan


def _logarithm(x: Array) -> Any:
    """NaN for a singular matrix, as in TensorFlow. SciPy would take roots for ever once one of them overflows."""
    import scipy.linalg

    scale = _scale_of(x)
    t, q = scipy.linalg.schur(x / scale, "complex")
    if not np.isfinite(_triangular_solve(t, np.diag(t.diagonal()), lower=False)).all():
        return np.nan
    try:
        return q @ scipy.linalg.logm(t) @ _adjoint(q) + np.log(scale) * np.eye(len(x))
    except ValueError:  # SciPy checks its result by an exponential, which has overflowed
        return np.nan


def _exponential(x: Array) -> Any:
    import scipy.linalg

    return scipy.linalg.expm(x)


def _matrix_function(function: Callable[[Array], Any], x: Array) -> Array:
    with _silencing, warnings.catch_warnings(action="ignore"):
        return _where_finite(function, x.astype(np.result_type(x, np.float64))) if x.size else x


class Row(NamedTuple):
    """A signature has a letter for each of the last axes of the operands and results; the axes before broadcast.

    p is the smaller of m and n. A result has the operands' dtype, unless `kinds` has "c" (complex) or "i" for it.
    """

    signature: str
    function: Callable[..., Any]
    kinds: str = ""


FUNCTIONS = {
    "banded_solve": Row("bn,nk->nk", _banded_solve),
    "cholesky": Row("nn->nn", _shared(_cholesky)),
    "determinant": Row("nn->", _shared(np.linalg.det)),
    "eig": Row("nn->n,nn", partial(_eig, "eig", _shared(np.linalg.eig)), "cc"),
    "eig_values": Row("nn->n", partial(_eig, "eig_values", _shared(np.linalg.eigvals)), "c"),
    "eigh": Row("nn->n,nn", partial(_eigh, np.linalg.eigh)),
    "eigh_values": Row("nn->n", partial(_eigh, np.linalg.eigvalsh)),
    "exponential": Row("nn->nn", partial(_matrix_function, _exponential)),
    "full_qr": Row("mn->mm,mn", _shared(np.linalg.qr, mode="complete")),
    "full_svd": Row("mn->p,mm,nn", _shared(_svd, full=True)),
    "inverse": Row("nn->nn", _shared(np.linalg.inv)),
    "least_squares": Row("mn,mk->nk", _least_squares),
    "log_determinant": Row("nn->,", _shared(np.linalg.slogdet)),
    "logarithm": Row("nn->nn", partial(_root_or_logarithm, "logarithm", _logarithm)),
    "lower_solve": Row("nn,nk->nk", partial(_triangular_solve, lower=True)),
    "lu": Row("nn->nn,n", _lu, "-i"),
    "qr": Row("mn->mp,pn", _shared(np.linalg.qr)),
    "ridge_solve": Row("mn,mk,->nk", _ridge_solve),
    "solve": Row("nn,nk->nk", _shared(np.linalg.solve)),
    "square_root": Row("nn->nn", partial(_root_or_logarithm, "square_root", _square_root)),
    "svd": Row("mn->p,mp,np", _shared(_svd)),
    "svd_values": Row("mn->p", _shared(_svd, vectors=False)),
    "tridiagonal_solve": Row("bn,nk->nk", partial(_banded, "tridiagonal")),
    "upper_solve": Row("nn,nk->nk", partial(_triangular_solve, lower=False)),
}


def _of_small_matrices(function: str, matrices: Array, *rhs: Array) -> Any:
    """None for those that another way serves better."""
    size = matrices.shape[-1]
    columns = rhs[0].shape[-1] if rhs else {"inverse": size, "lu": 1}.get(function, 0)
    if not 0 < size <= LARGEST or (columns > LARGEST and function == "solve"):
        return None
    matrices, last = with_one_batch(matrices, *rhs) if rhs else (matrices, matrices)
    batch, has_two = matrices.shape[:-2], function in ("lu", "log_determinant")
    result = np.empty(batch if "determinant" in function else last.shape, matrices.dtype)
    if function == "lu":
        second = np.empty((*batch, size), dtypes.INT64)
    elif function == "log_determinant":
        second = np.empty_like(result)
    else:
        second = plain(last)
    SmallMatrices(function, matrices.itemsize, math.prod(batch), size, columns)(plain(matrices), second, result)
    return (result, second) if has_two else result


def _eliminated(function: str, matrices: Array, *rhs: Array) -> Any:
    """Complex matrices. None for those that LAPACK serves better."""
    m, n = matrices.shape[-2:]
    width = {"inverse": n, "qr": min(m, n), "full_qr": m}.get(function, 0)
    if max(m, n, rhs[0].shape[-1] if function == "solve" else 0) > LARGEST_COMPLEX[function]:
        return None
    matrices, *columns = with_one_batch(matrices, *rhs)
    batch = matrices.shape[:-2]
    dtype = matrices.dtype if function in ("lu", "lower_solve", "upper_solve") else np.dtype(np.complex128)
    first = plain(matrices) if function in ("lower_solve", "upper_solve") else matrices.astype(dtype, "C")
    if function == "lu":
        second = np.empty((*batch, n), dtypes.INT64)
    elif "determinant" in function:
        second = np.empty((*batch, 1 + (function == "log_determinant")), dtype)
    else:
        second = columns[0].astype(dtype, "C") if rhs else np.full((*batch, m, width), np.eye(m, width), dtype)
    clear_upper_halves()  # an operand may come straight from a product
    ComplexElimination(function, first.itemsize, math.prod(batch), m, n, second.shape[-1])(first, second)
    if "determinant" in function:
        return tuple(second[..., k].copy() for k in range(second.shape[-1]))
    if "qr" in function:
        return second, plain(first[..., :width, :])
    return {"lu": (first, second), "cholesky": first}.get(function, second)


def _factorised(function: str, x: Array) -> Any:
    *batch, m, n = x.shape
    if not 0 < min(m, n) <= max(m, n) <= factorisations.LARGEST[function]:
        return None
    row, count, sizes = FUNCTIONS[function], math.prod(batch), {"m": m, "n": n, "p": min(m, n)}
    shapes = [[sizes[letter] for letter in letters] for letters in row.signature.partition("->")[2].split(",")]
    results = [np.empty((count, *shape), x.dtype if k else x.real.dtype) for k, shape in enumerate(shapes)]
    factorisations.Factorisation(function, x.dtype, count, m, n)(plain(x), *results)
    if (left := np.isnan(results[0].reshape(count, math.prod(shapes[0]))[:, 0])).any():
        _fill_in(results, left, row.function, x.reshape(count, m, n))
    return tuple(result.reshape(*batch, *shape) for result, shape in zip(results, shapes, strict=True))


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _side_by_side(function: str, matrices: Array, rhs: Array) -> Any:
    """The right-hand sides that share a matrix are taken as the columns of one. None if there are no such."""
    own, wanted = matrices.shape[:-2], rhs.shape[:-2]
    axes = [-3 - k for k, size in enumerate(reversed(wanted)) if size > 1 and (k >= len(own) or own[-1 - k] == 1)]
    if not axes:
        return None
    ends = range(-len(axes), 0)
    moved = np.moveaxis(rhs, axes, ends)
    *kept, rows = moved.shape[: -1 - len(axes)]
    columns = moved.shape[-1 - len(axes) :]
    matrices = np.squeeze(matrices, tuple(axis for axis in axes if -axis <= matrices.ndim))
    (solution,) = _computed(function, matrices, moved.reshape(*kept, rows, math.prod(columns)))
    return np.moveaxis(solution.reshape(*solution.shape[:-1], *columns), ends, axes)


def _compiled(function: str, any_signs: bool, x: Array, *others: Array) -> Any:
    if function in ("eigh", "svd") and not any_signs:
        return None
    if x.dtype.kind == "c" and function in LARGEST_COMPLEX:
        return _eliminated(function, x, *others)
    if x.dtype.kind == "c" and function.startswith("svd") and min(x.shape[-2:]) > MOST_COMPLEX_ROTATED:
        return None
    if x.dtype.kind == "f" and function in COMPILED:
        return _of_small_matrices(function, x, *others)
    return _factorised(function, x) if function in factorisations.FACTORISED else None


def _computed(function: str, *operands: Array, any_signs: bool = False, **options: Any) -> tuple[Any, ...]:
    results = _side_by_side(function, *operands) if FUNCTIONS[function].signature == "nn,nk->nk" else None
    if results is None:
        results = _compiled(function, any_signs, *operands)
    return _as_tuple(FUNCTIONS[function].function(*operands, **options) if results is None else results)


def linalg(*operands: Array, function: str, refuses_nan: bool = False, **options: Any) -> Sequence[Any]:
    """Singular vectors and eigenvectors have LAPACK's signs, unless they may have `any_signs`.

    With `refuses_nan` it fails where TensorFlow's search for the least pivot does: only if a matrix starts with NaN.
    """
    operands = tuple(map(widen, operands))
    try:
        if refuses_nan and operands[-1].size and np.isnan(operands[0][..., 0, 0]).any():
            raise np.linalg.LinAlgError("a matrix that starts with NaN is not invertible")
        return _computed(function, *operands, **options)
    except np.linalg.LinAlgError as error:
        raise InputError(f"the {function.replace('_', ' ')} cannot be computed: {error}") from None
