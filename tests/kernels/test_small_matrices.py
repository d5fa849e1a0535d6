"""The compiled functions of small matrices, against LAPACK."""

import numpy as np
import pytest
import scipy.linalg

from tfthaw.errors import InputError
from tfthaw.kernels.cpu.numeric.algebra import matmul
from tfthaw.kernels.cpu.numeric.linalg import FUNCTIONS, linalg
from tfthaw.kernels.cpu.runtime import pool
from tfthaw.kernels.cpu.simd.products.factorisations import LARGEST_ALONE
from tfthaw.kernels.cpu.simd.products.small_matrices import COMPILED, LARGEST


@pytest.mark.parametrize("function", [name for name in COMPILED if name != "exponential"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matches_lapack(function, dtype):
    rng = np.random.default_rng(0)
    for batch, size, columns in [
        ((), 1, 1),
        ((0,), 2, 2),
        ((900,), 3, 3),
        ((2, 3), 4, 4),
        ((5,), 16, 7),
        ((2,), 5, 0),
        ((2,), 17, 1),
        ((2,), 45, 59),
        ((2,), 21, 2),
        ((3,), 3, 601),
        ((2,), 22, 0),
        ((2,), 39, 35),
    ]:
        matrices = rng.standard_normal((*batch, size, size))
        matrices = matrices @ matrices.mT + np.eye(size) if function == "cholesky" else matrices
        operands = [matrices.astype(dtype), rng.standard_normal((*batch, size, columns)).astype(dtype)][
            : 1 + ("solve" in function)
        ]
        expected = FUNCTIONS[function].function(*(each.astype(float) for each in operands))
        if function == "lu":
            expected, order = expected
            np.testing.assert_array_equal(linalg(*operands, function=function)[1], order)
        if function == "log_determinant":
            expected, logarithm = expected
            np.testing.assert_allclose(linalg(*operands, function=function)[1], logarithm, 1e-5, 1e-5)
        tolerance = 1e-9 if dtype == "float64" else 1e-7 if size <= 16 else 1e-3
        np.testing.assert_allclose(
            linalg(*operands, function=function)[0], expected, tolerance, tolerance * (size > 16)
        )


@pytest.mark.parametrize(
    "function", ["determinant", "log_determinant", "inverse", "solve", "cholesky", "qr", "full_qr"]
)
def test_complex_matrices_match_lapack(function):
    rng = np.random.default_rng(0)
    for _ in range(60):
        batch, (rows, columns) = rng.integers(0, 4, rng.integers(3)), rng.choice([0, 1, 2, 3, 5, 16, 32], 2)
        x = random_numbers("complex128", *batch, rows, columns if "qr" in function else rows)
        x = x @ x.mT.conj() + np.eye(rows) if function == "cholesky" else x
        x = x * (rng.choice([1, 1e-250, 1e250]) if function != "determinant" else 1)
        operands = [x, random_numbers("complex128", *batch, rows, columns)][: 1 + (function == "solve")]
        expected = FUNCTIONS[function].function(*operands)
        expected = expected if isinstance(expected, tuple) else [expected]
        for found, wanted in zip(linalg(*(x.mT.copy().mT for x in operands), function=function), expected, strict=True):
            np.testing.assert_allclose(found, wanted + 0j, 1e-9, 1e-13 * abs(wanted).max(initial=0), strict=True)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_one_singular_matrix_among_many(dtype):
    matrices = np.tile(np.eye(3, dtype=dtype), (5000, 1, 1))
    matrices[4321, 1] = 0
    assert np.flatnonzero(linalg(matrices, function="determinant")[0] == 0).tolist() == [4321]
    assert np.flatnonzero(np.isnan(linalg(matrices, function="cholesky")[0]).any((1, 2))).tolist() == [4321]
    with pytest.raises(InputError, match="Singular"):
        linalg(matrices, function="inverse")


@pytest.mark.parametrize("size", [21, 50, 131])
def test_a_repeated_row_makes_a_determinant_exactly_zero(size):
    matrices = random_numbers("float64", size - 1, size, size)
    matrices[:, -1] = matrices[np.arange(size - 1), np.arange(size - 1)]
    assert not linalg(matrices, function="determinant")[0].any()


def test_a_determinant_may_be_out_of_range_on_the_way():
    matrices = np.diag(np.repeat([1e3, 1e-3], 150) * np.where(np.arange(300), 1, -1))
    np.testing.assert_allclose(linalg(np.stack([matrices, matrices[::-1, ::-1]]), function="determinant")[0], -1, 1e-9)


@pytest.mark.parametrize("function", ["solve", "lower_solve", "upper_solve"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_batches_broadcast(function, dtype):
    rng = np.random.default_rng(0)
    for _ in range(100):
        batch, size, columns = rng.choice([0, 2, 3, 4, 5, 2, 3], 3), rng.choice([0, 1, 4, 23]), rng.integers(4)
        own, wanted = (np.where(rng.integers(2, size=3), batch, 1)[rng.integers(4) :] for _ in range(2))
        matrices = random_numbers(dtype, *own, size, size) + 20 * np.eye(size)
        rhs = random_numbers(dtype, *wanted, size, columns)
        used = {"solve": np.asarray, "lower_solve": np.tril, "upper_solve": np.triu}[function](matrices)
        expected = np.linalg.solve(used, rhs)
        np.testing.assert_allclose(linalg(matrices, rhs, function=function)[0], expected, 1e-9, strict=True)


def random_numbers(dtype, *shape):
    parts = np.random.default_rng(len(shape) + sum(shape)).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if "complex" in dtype else parts[0]).astype(dtype)


def from_bands(bands, highest):
    size = bands.shape[-1]
    return sum(bands[..., k, :, None] * np.eye(size, k=highest - k) for k in range(bands.shape[-2]))


@pytest.mark.parametrize("size", [1, 2, 3, 30])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_tridiagonal_systems(size, dtype):
    bands, rhs = random_numbers(dtype, 40, 3, size), random_numbers(dtype, size, 2)
    bands[0, 1, :-1] = 0  # which needs pivoting
    expected = np.linalg.solve(from_bands(bands, 1), rhs)
    bands[:, 0, -1] = bands[:, 2, 0] = np.nan  # these lie outside the matrix
    bands[2], bands[3], expected[2:4] = 0, np.nan, np.nan
    np.testing.assert_allclose(linalg(bands, rhs, function="tridiagonal_solve")[0], expected, 1e-9)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("shape", [(1, 4), (3, 7), (5, 2), (14, 16)])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_banded_systems(lower, adjoint, shape, dtype):
    bands, rhs = random_numbers(dtype, 6, *shape), random_numbers(dtype, 2, 1, shape[1], 2)
    bands[:, 0 if lower else -1] += 5
    matrices, form = from_bands(bands, 0 if lower else shape[0] - 1), {"lower": lower, "adjoint": adjoint}
    expected = np.linalg.solve(matrices.mT.conj() if adjoint else matrices, rhs)
    np.testing.assert_allclose(linalg(bands, rhs, function="banded_solve", **form)[0], expected, 1e-9)
    with pytest.raises(InputError, match="Singular"):
        linalg(bands * 0, rhs, function="banded_solve", **form)
    with pytest.raises(InputError, match="0 bands"):
        linalg(bands[:, :0], rhs, function="banded_solve", **form)


@pytest.mark.parametrize("columns", [32, 33, 70])
def test_banded_systems_of_float32(columns):
    bands, rhs = random_numbers("float32", 3, 9, 20) / 9, random_numbers("float32", 20, columns)
    bands[:, 0] += 2
    (found,) = linalg(bands, rhs, function="banded_solve", lower=True, adjoint=False)
    np.testing.assert_allclose(found, np.linalg.solve(from_bands(bands, 0), rhs), 0, 1e-6)


def awkward_matrices(rows, columns, dtype):
    """Random ones, and among them those that rotations find hard."""
    rng = np.random.default_rng(rows * 100 + columns)
    x = rng.standard_normal((21, rows, columns))
    if "complex" in dtype:
        x = x + 1j * rng.standard_normal(x.shape)
        x[19], x[20] = x[19].real, x[20].imag * 1j
    x[1], x[2], x[3] = 0, 1, np.eye(rows, columns)
    x[4] = np.outer(x[4, :, 0], x[4, 0])
    x[5] *= np.logspace(0, -12, columns)
    x[6] *= np.finfo(dtype).max / 1e4
    x[7] *= np.finfo(dtype).tiny * 1e4
    x[8] *= np.eye(rows, columns) * np.logspace(0, -30 if np.finfo(dtype).bits == 32 else -200, columns)
    return x.astype(dtype)


SHAPES = [(1, 1), (2, 2), (3, 3), (5, 3), (2, 7), (8, 8), (32, 32), (32, 9), (33, 33), (70, 41), (3, 50)]


def assert_near(actual, expected, like):
    scale = np.abs(like).max((-2, -1), keepdims=True).astype(float)
    scale = np.where(scale, scale, 1)
    tolerance = 30 * np.finfo(actual.dtype).eps * max(like.shape[-2:])
    np.testing.assert_allclose(actual / scale, expected / scale, 0, tolerance)


def assert_orthonormal(x):
    identity = np.broadcast_to(np.eye(x.shape[-1]), (len(x), x.shape[-1], x.shape[-1]))
    assert_near(x.mT.conj() @ x, identity, np.ones_like(x))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_singular_values_and_vectors(shape, dtype):
    x = awkward_matrices(*shape, dtype)
    values, left, right = linalg(x, function="svd", any_signs=True)
    for found in (values, *linalg(x, function="svd_values")):
        assert_near(found[:, None], np.linalg.svdvals(x.astype(complex))[:, None], x)
    assert_near(left * values[:, None] @ right.mT.conj(), x, x)
    assert_orthonormal(left), assert_orthonormal(right)


@pytest.mark.parametrize("size", [1, 2, 3, 8, 32, 33, 40, 75])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_eigenvalues_and_vectors_come_from_the_lower_triangle(size, dtype):
    x = awkward_matrices(size, size, dtype)
    values, vectors = linalg(x, function="eigh", any_signs=True)
    for found in (values, *linalg(x, function="eigh_values")):
        assert_near(found[:, None], np.linalg.eigvalsh(x.astype(float))[:, None], x)
    assert_near(np.tril(vectors * values[:, None] @ vectors.mT), np.tril(x), x)
    assert_orthonormal(vectors)


@pytest.mark.parametrize("size", [1, 2, 5, 8, 9, 16, 33, 50, 200, 201])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_hermitian_matrices(size, dtype):
    x = awkward_matrices(size, size, dtype)
    x[9] = np.eye(size) + np.outer(x[9, 0], x[9, 0].conj())  # all eigenvalues but one are equal
    values, vectors = linalg(x, function="eigh", any_signs=True)
    for found in (values, *linalg(x, function="eigh_values")):
        assert_near(found[:, None], np.linalg.eigvalsh(x.astype(complex))[:, None], x)
    lower = np.tril(x, -1) + x.real * np.eye(size)
    assert_near(np.tril(vectors * values[:, None] @ vectors.mT.conj()), lower, x)
    assert_orthonormal(vectors)
    assert abs(vectors[:, 0].imag).max() < 1e-15


@pytest.mark.parametrize("function", ["qr", "full_qr"])
@pytest.mark.parametrize("shape", SHAPES)
def test_qr_has_lapacks_signs(function, shape):
    x = awkward_matrices(*shape, "float64")
    q, r = linalg(x, function=function)
    assert_near(q @ r, x, x), assert_orthonormal(q)
    assert not np.tril(r, -1).any()
    np.testing.assert_allclose(q[9:], FUNCTIONS[function].function(x[9:])[0], 0, 1e-10)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_matrix_is_factorised_alike_whatever_its_neighbours(dtype):
    x = awkward_matrices(6, 6, dtype)
    x[10, 2, 1] = np.nan
    together = linalg(x, function="svd", any_signs=True)
    assert np.isnan(together[0][10]).all()
    for k, matrix in enumerate(x):
        for whole, alone in zip(together, linalg(matrix, function="svd", any_signs=True), strict=True):
            np.testing.assert_array_equal(whole[k], alone)


@pytest.mark.parametrize("function", ["lower_solve", "upper_solve"])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(("size", "columns"), [(9, 5), (170, 1), (171, 70), (LARGEST + 1, 5)])
def test_large_triangular_systems(function, dtype, size, columns):
    matrices, rhs = random_numbers(dtype, 2, size, size) + 40 * np.eye(size), random_numbers(dtype, size, columns)
    expected = np.linalg.solve((np.tril if function == "lower_solve" else np.triu)(matrices), rhs)
    np.testing.assert_allclose(linalg(matrices, rhs, function=function)[0], expected, 1e-9)


@pytest.mark.parametrize("function", ["square_root", "logarithm", "exponential"])
@pytest.mark.parametrize("flaw", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_spoils_only_its_own_function(function, flaw):
    x = np.complex64([[[4, 0], [0, 9]], [[4, 1], [flaw, 9]]])
    (result,) = linalg(x, function=function)
    scalar = {"square_root": np.sqrt, "logarithm": np.log, "exponential": np.exp}[function]
    np.testing.assert_allclose(result[0], np.diag(scalar([4, 9])), 1e-12)
    assert np.isnan(result[1]).all()


def general_matrices(size, dtype):
    """With a cycle, which one shift does not break up, and a Jordan block."""
    x = awkward_matrices(size, size, "float64").astype(dtype)
    x[9], x[10] = np.roll(np.eye(size), 1, 0), np.eye(size) + np.eye(size, k=-1)
    x[11], x[12] = x[11] - x[11].T, np.triu(x[12])
    return np.concatenate([x, random_numbers(dtype, 100, size, size)])


@pytest.mark.parametrize("size", [1, 2, 3, 4, 9, 20, 21, 32, 45])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_general_eigenvalues_and_vectors(size, dtype):
    x = general_matrices(size, dtype)
    values, vectors = linalg(x, function="eig")
    assert_near(abs(x @ vectors - vectors * values[:, None]), np.zeros(x.shape), x)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=-2), 1, 1e-14)
    expected = np.linalg.eigvals(x[-100:])
    expected = np.take_along_axis(expected, np.argsort(abs(expected), kind="stable"), -1)
    for found in (values, *linalg(x, function="eig_values")):
        np.testing.assert_allclose(found[-100:], expected, 1e-10)
        np.testing.assert_array_equal(found[-100:].imag == 0, expected.imag == 0)


def test_eigenvectors_of_defective_real_matrices_fit_their_values():
    rotations = np.linalg.qr(random_numbers("float64", 200, 3, 3))[0]
    x = rotations @ (2 * np.eye(3) + np.eye(3, k=1)) @ rotations.mT
    for matrices in (x, *x[:40]):
        values, vectors = linalg(matrices, function="eig")
        np.testing.assert_allclose(matrices @ vectors, vectors * values[..., None, :], 0, 1e-12)


@pytest.mark.parametrize("size", [24, 90])
def test_eigenvalues_of_low_rank(size):
    block = random_numbers("float32", 5, 3, 3)
    x = np.tile(block, (size // 3, size // 3))
    values, vectors = linalg(x, function="eig")
    np.testing.assert_allclose(x @ vectors, vectors * values[:, None], 0, 1e-9)
    np.testing.assert_allclose(abs(values[:, -3:]), np.sort(abs(np.linalg.eigvals(block))) * (size // 3), 1e-6)


@pytest.mark.parametrize("size", [1, 2, 3, 9, 20, 21, 32, 50])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_square_roots_and_logarithms(size, dtype):
    x = random_numbers(dtype, 11, size, size) * 0.5 / size**0.5
    x[0], x[1], x[2] = 0, np.eye(size, k=-1), x[2] - 10 * np.eye(size)
    power, root = scipy.linalg.expm(x), scipy.linalg.expm(x / 2)
    assert_near(abs(linalg(power, function="square_root")[0] - root), np.zeros(x.shape), root)
    np.testing.assert_allclose(linalg(power, function="logarithm")[0], x, 1e-13, 1e-13)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_square_roots_of_badly_conditioned_matrices(dtype):
    size = 30
    rotations = np.linalg.qr(random_numbers("float64", 12, size, size))[0]
    spectra = np.geomspace(1, np.geomspace(0.5, 30 * np.finfo(dtype).eps, 12), size).T
    x = (rotations * spectra[:, None] @ rotations.mT).astype(dtype)
    x[1], x[2], x[3] = x[1] * np.finfo(dtype).max / 1e4, x[2] * np.finfo(dtype).tiny * 1e8, np.diag(np.arange(size))
    x[4], x[5, 3, 7] = np.diag(np.arange(size) - 0.5), np.nan
    (roots,) = linalg(x, function="square_root")
    assert np.isnan(roots[4:6]).all()
    x, roots = np.delete(x, [4, 5], 0), np.delete(roots, [4, 5], 0)
    assert_near(roots @ roots, x, x)
    assert (np.linalg.eigvalsh(roots) >= 0).all()


@pytest.mark.filterwarnings("error")
def test_square_roots_on_and_near_the_cut():
    x = np.array([[[-4.0, 0], [0, 9]], [[0, 0], [0, 9]], [[0, -2], [2, 0]]])
    expected = [np.full((2, 2), np.nan), [[0, 0], [0, 3]], [[1, -1], [1, 1]]]
    np.testing.assert_allclose(linalg(x, function="square_root")[0], expected, 1e-15)
    np.testing.assert_allclose(linalg(x.astype(complex), function="square_root")[0][0], [[2j, 0], [0, 3]], 1e-15)


@pytest.mark.parametrize("size", [2, 7, 24, 41])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_square_roots_of_singular_and_indefinite_matrices(size, dtype):
    factors = random_numbers(dtype, 4, size, size)
    x = factors @ factors.mT.conj() + np.eye(size, dtype=dtype)
    x[0, 1], x[0, :, 1], x[1], x[2] = 0, 0, 1, -x[2].real
    (roots,) = linalg(x, function="square_root")
    has_root = ~np.isnan(roots).all((1, 2))
    assert has_root[[0, 3]].all()
    assert has_root[1:3].all() if "complex" in dtype else not has_root[2]
    assert_near(abs(roots @ roots - x)[has_root].astype(x.real.dtype), np.zeros(x.shape)[has_root], x[has_root])
    if "complex" in dtype:
        assert (np.linalg.eigvalsh(roots[2].imag) > 0).all()


@pytest.mark.parametrize("size", [2, 21])
@pytest.mark.parametrize("scale", [1e-300, 1e-200, 1e200, 1e300])
def test_roots_and_logarithms_of_huge_and_tiny_matrices(size, scale):
    exponent = random_numbers("float64", 3, size, size) * 0.3 / size**0.5
    exponent -= exponent.mT  # so that eigenvalues come in pairs
    x, root = scipy.linalg.expm(exponent) * scale, scipy.linalg.expm(exponent / 2)
    np.testing.assert_allclose(linalg(x, function="square_root")[0] / scale**0.5, root, 0, 1e-13)
    (logarithm,) = linalg(x.astype(complex), function="logarithm")
    np.testing.assert_allclose(logarithm, exponent + np.log(scale) * np.eye(size), 1e-14, 1e-13)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [1, 2, 20, 21, 301])
def test_a_singular_matrix_has_no_logarithm(size):
    x = np.stack([np.zeros((size, size)), np.eye(size, k=1), np.diag(np.arange(size)), np.eye(size)])
    (logarithms,) = linalg(x.astype(complex), function="logarithm")
    assert np.isnan(logarithms[:3]).all()
    np.testing.assert_array_equal(logarithms[3], 0)


@pytest.mark.parametrize("eigenvalue", [1e-15, 1e-6])
def test_a_huge_logarithm_is_nan_or_right(eigenvalue):
    (found,) = linalg(np.eye(30, k=1) + eigenvalue * np.eye(30, dtype=complex), function="logarithm")
    assert np.isnan(found).all() or np.isclose(found[0, -1], np.float64(eigenvalue) ** -29 / 29)


@pytest.mark.parametrize("beyond", [0, 1])
def test_the_largest_compiled_square_root(beyond):
    size = LARGEST_ALONE["square_root"] + beyond
    root = random_numbers("float64", 1, size, size) + 2 * size**0.5 * np.eye(size)
    assert_near(linalg(root @ root, function="square_root")[0], root, root)


@pytest.mark.parametrize("size", [21, 24, 33, 64])
def test_real_matrices_on_which_double_shifts_stall(size):
    cycle, swaps = np.roll(np.eye(size), 1, 0), np.eye(size)[::-1]
    x = np.stack([cycle, cycle.T, swaps, swaps + 1e-9 * cycle, cycle - cycle.T, np.eye(size, k=-1), np.tri(size)])
    values, vectors = linalg(x, function="eig")
    assert_near(abs(x @ vectors - vectors * values[:, None]), np.zeros(x.shape), x)
    np.testing.assert_allclose(abs(linalg(x[:3], function="eig_values")[0]), 1, 1e-13)


@pytest.mark.parametrize("function", ["eigh", "eigh_values", "eig", "square_root", "logarithm", "qr", "full_svd"])
@pytest.mark.parametrize("size", [5, 37])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_spectrum_is_found_alike_whatever_the_neighbours_and_threads(function, size, dtype):
    x = random_numbers(dtype, 11, size, size) + np.eye(size) * np.arange(11)[:, None, None]
    x[4] = np.eye(size)
    with pool.threads(3):
        together = linalg(x, function=function, any_signs=True)
    for k, matrix in enumerate(x):
        for whole, alone in zip(together, linalg(matrix, function=function, any_signs=True), strict=True):
            np.testing.assert_array_equal(whole[k], alone)


@pytest.mark.parametrize("size", [1, 3, 7, 33, 64])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exponentials(size, dtype):
    x = (random_numbers(dtype, 30, size, size) * np.geomspace(1e-3, 20, 30)[:, None, None] / size).astype(dtype)
    x[0] = 0
    expected = scipy.linalg.expm(x.astype(float))
    x[1, 0, 0], x[2, -1, 0], expected[1:3] = np.nan, -np.inf, np.nan
    scale, tolerance = abs(expected).max((1, 2), keepdims=True), 1e-7 if dtype == "float32" else 1e-12
    np.testing.assert_allclose(linalg(x, function="exponential")[0] / scale, expected / scale, 0, tolerance)
    assert np.isnan(linalg(x, function="exponential")[0][1:3]).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (3, 5), (4, 4), (90, 70)])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_least_squares_of_any_rank(shape, dtype):
    x, rhs = random_numbers(dtype, 5, *shape), random_numbers(dtype, shape[0], 2)
    x[1], x[2] = 0, np.eye(*shape) * (np.arange(shape[1]) > 0)
    x[3, 1:] = 0
    np.testing.assert_allclose(linalg(x, rhs, function="least_squares")[0], np.linalg.pinv(x) @ rhs, 1e-9, 1e-12)
    np.testing.assert_array_equal(linalg(x[1], rhs, function="least_squares")[0], 0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shape", [(3, 2), (2, 3), (24, 20)])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_least_squares_of_a_matrix_that_is_not_finite(shape, dtype):
    x, rhs = random_numbers(dtype, 3, *shape), random_numbers(dtype, shape[0], 2)
    x[0, 1, 1], x[1, 0, 0] = np.nan, np.inf
    (found,) = linalg(x, rhs, function="least_squares")
    assert np.isnan(found[:2]).all()
    np.testing.assert_allclose(found[2], np.linalg.lstsq(x[2], rhs)[0], 1e-4)


@pytest.mark.parametrize("shape", [(17, 17), (24, 24), (60, 30)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-4), ("complex128", 1e-12)])
def test_least_squares_finds_a_rank_that_only_rounding_hides(shape, dtype, tolerance):
    left, _, right = np.linalg.svd(random_numbers("complex128", 100, *shape), full_matrices=False)
    values, rhs = np.linspace(1, 0, shape[1]), random_numbers(dtype, shape[0], 2)
    expected = right.mT.conj()[..., :-1] / values[:-1] @ left.mT.conj()[:, :-1] @ rhs
    (found,) = linalg((left * values @ right).astype(dtype), rhs, function="least_squares")
    np.testing.assert_allclose(found, expected, 0, tolerance * abs(expected).max())


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_products(dtype):
    rng = np.random.default_rng(0)
    for batches in [((900,), (900,)), ((), (3,)), ((2, 1), (5,)), ((0,), (1,))] * 10:
        rows, depth, columns = rng.integers(0, 9, 3)
        a, b = random_numbers(dtype, *batches[0], depth, rows), random_numbers(dtype, *batches[1], depth, columns)
        result, tolerance = matmul(a, b, transpose_a=True, transpose_b=False), 30 * np.finfo(dtype).eps
        assert result.dtype == dtype
        np.testing.assert_allclose(result, a.mT.astype(complex) @ b, tolerance, tolerance)
