"""Products, Einsum, decompositions, solvers and Fourier transforms."""

import ml_dtypes
import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import Data, apply, array, const, graph, op

data = Data(4)
BOTH = [(False, False), (False, True), (True, False), (True, True)]
DTYPES = ["float32", "float64", "complex64"]

CASES = []

for first, second in BOTH:
    a, b = (3, 2) if first else (2, 3), (4, 3) if second else (3, 4)
    CASES += [
        op("MatMul", data(*a), data(*b), transpose_a=first, transpose_b=second),
        op("MatMul", data(*a), const(data(*b)), transpose_a=first, transpose_b=second),
        op("BatchMatMulV2", data(2, 1, *a), data(3, *b), adj_x=first, adj_y=second),
        op("BatchMatMul", data(2, *a, dtype="complex64"), data(2, *b, dtype="complex64"), adj_x=first, adj_y=second),
    ]
for dtype in ("float16", ml_dtypes.bfloat16, "float64", "int32", "int64", "complex128"):
    CASES.append(op("MatMul", data(3, 2, dtype=dtype), data(3, 2, dtype=dtype), transpose_a=True))
CASES += [
    op("MatMul", data(2, 0), data(0, 3)),
    op("MatMul", data(0, 2), data(2, 3)),
    op("MatMul", data(2, 3), data(2, 3)).failing(),
    op("MatMul", data(1, 2, 3), data(3, 2)).failing(),
    op("BatchMatMul", data(3, 2, 3), data(2, 3, 2)).failing(),
    op("BatchMatMulV2", data(2, 2, 3), const(data(3, 4))),
    op("BatchMatMulV2", data(0, 2, 3), data(1, 3, 4)),
    op("BatchMatMulV2", data(3), data(3, 4)).failing(),
    op("BatchMatMulV3", data(2, 2, 9, dtype="int8", low=9), data(9, 2, dtype="int8", low=9), Tout=tf.int32),
    op("BatchMatMulV3", data(2, 2, 3), data(2, 3, 2), Tout=tf.float32),
    op("SparseMatMul", data(2, 3), data(4, 3), transpose_b=True, a_is_sparse=True),
    op("SparseMatMul", data(2, 3, dtype=ml_dtypes.bfloat16), data(3, 2)),
    op("Cross", data(3), data(3)),
    op("Cross", data(2, 2, 3, dtype="int32"), data(2, 2, 3, dtype="int32")),
    op("Cross", data(4), data(4)).failing(),
    op("TridiagonalMatMul", *data(3, 2, 1, 4), data(2, 4, 3)),
    op("TridiagonalMatMul", *data(3, 1, 1), data(1, 2)),
]


def einsum(equation, *shapes, dtype="float32"):
    """With ranks known and sizes not."""
    feeds = [data(*shape, dtype=dtype) for shape in shapes]
    unknown = [[None] * len(shape) for shape in shapes]
    return graph("Einsum", lambda *operands: apply("Einsum", operands, equation=equation), *feeds, shapes=unknown)


CASES += [
    einsum("ij->ji", (2, 3)),
    einsum("ijk->j", (2, 3, 4)),
    einsum("ii->", (3, 3)),
    einsum("iji->ji", (3, 2, 3)),
    einsum("iii->i", (3, 3, 3)),
    einsum("ij->iji", (2, 3)),
    einsum("i->iii", (2,)),
    einsum("...ij->j...", (2, 3, 4, 2)),
    einsum("->", ()),
    einsum(",i->i", (), (3,)),
    einsum("i,i->", (3,), (3,)),
    einsum("i,j->ji", (3,), (2,)),
    einsum("ij,j->i", (2, 3), (3,)),
    einsum("j,ij->i", (3,), (2, 3)),
    einsum("ij,ij->ij", (2, 3), (2, 3)),
    einsum("ij,jk->ki", (2, 3), (3, 4), dtype="complex64"),
    einsum("ji,kj->ik", (3, 2), (4, 3), dtype="int32"),
    einsum("ij,kl->ik", (2, 3), (4, 2), dtype="float64"),
    einsum("iij,jk->kki", (2, 2, 3), (3, 2)),
    einsum("abc,cde->abde", (2, 3, 4), (4, 2, 3)),
    einsum("abcd,cde->abe", (2, 3, 2, 4), (2, 4, 3)),
    einsum("abcd,dce->abe", (2, 3, 2, 4), (4, 2, 3), dtype="float16"),
    einsum("aecd,abcd->acbe", (2, 3, 2, 4), (2, 5, 2, 4)),
    einsum("acbe,aecd->abcd", (2, 2, 5, 3), (2, 3, 2, 4)),
    einsum("...ij,...jk->...ik", (2, 1, 2, 3), (4, 3, 2)),
    einsum("...a,ab->...b", (2, 3, 4), (4, 2)),
    einsum("i...,i...->...", (3, 2, 1), (3, 4)),
    einsum("...i,...->...i", (2, 3), (4, 1)),
    einsum("abc,cd->abd", (0, 2, 3), (3, 2)),
    einsum("abc,bcd->ad", (2, 0, 3), (0, 3, 2)),
    einsum("ij,jk->ik", (2, 3), (2, 3)).failing(),
    einsum("ijk,jkl->il", (2, 2, 3), (3, 2, 2)).failing(),
    einsum("ii->i", (2, 3)).failing(),
    op("Einsum", (data(2, 3, 4), const(data(4, 2))), equation="...i,ij->...j"),
    op("Einsum", (data(2, 3),), equation="...i->i").failing(),
    op("Einsum", (data(2, 3),), equation="ijk->i").failing(),
]


def regular(*batch, size=3, dtype="float32"):
    return data(*batch, size, size, dtype=dtype) + 5 * np.eye(size, dtype=dtype)


def positive(*batch, dtype="float32"):
    """Positive definite if only the lower triangle is read."""
    return np.where(np.eye(3, dtype=bool), data(*batch, 3, 3, low=6, high=9), data(*batch, 3, 3, dtype=dtype))


def retired(name, *inputs, **attrs):
    current = op(name, *inputs, **attrs)
    return op(f"Batch{name}", *inputs, **attrs).but(producer=10, reference=current.build)


def unsigned(name, x, **attrs):
    """The signs and phases of singular vectors and eigenvectors are free, so their magnitudes are compared."""

    def build(x):
        values, *vectors = apply(name, x, **attrs)
        return [values, *map(tf.abs, vectors)]

    return graph(name, build, x, shapes=[None])


def values_only(case):
    """TensorFlow leaves the vectors that were not asked for uninitialised."""
    reference = case.reference and (lambda x: case.reference(x)[0])
    return case.but(build=lambda x: case.build(x)[0], reference=reference)


def eigenvalue_sizes(x):
    """Sorted, which TensorFlow promises but does not do for real matrices."""
    return tf.sort(tf.abs(apply("Eig", x, compute_v=False, Tout=tf.complex64)[0]))


def reconstructed_svd(x):
    s, u, v = apply("Svd", x)
    return tf.matmul(u * s[..., None, :], v, adjoint_b=True)


def eigen_residual(name, **attrs):
    def build(x):
        values, vectors = apply(name, x, **attrs)
        return tf.abs(tf.cast(x, vectors.dtype) @ vectors - vectors * values[..., None, :])

    return build


SINGULAR = array([[1.0, 2], [2, 4]])
for dtype in DTYPES:
    hermitian = positive(2, dtype=dtype)
    CASES += [
        op("MatrixInverse", regular(2, dtype=dtype)),
        op("MatrixInverse", regular(dtype=dtype), adjoint=True),
        op("MatrixDeterminant", data(2, 3, 3, dtype=dtype)),
        op("LogMatrixDeterminant", data(4, 3, 3, dtype=dtype)),
        op("MatrixSolve", regular(2, dtype=dtype), data(2, 3, 2, dtype=dtype)),
        op("MatrixSolve", regular(dtype=dtype), data(3, 1, dtype=dtype), adjoint=True),
        op("Cholesky", hermitian),
        op("Lu", data(2, 4, 4, dtype=dtype)),
        op("Qr", data(2, 4, 3, dtype=dtype)),
        op("Qr", data(2, 3, dtype=dtype), full_matrices=True),
        op("MatrixSquareRoot", regular(2, dtype=dtype)),
        op("TridiagonalSolve", data(2, 3, 4, dtype=dtype, low=0.5), data(2, 4, 2, dtype=dtype)),
        unsigned("Svd", data(2, 4, 3, dtype=dtype)),
        unsigned("SelfAdjointEigV2", hermitian),
        graph("Svd", reconstructed_svd, data(2, 2, 3, dtype=dtype)),
        graph("SelfAdjointEigV2", eigen_residual("SelfAdjointEigV2"), hermitian + hermitian.mT.conj(), atol=1e-4),
    ]
    for shape in ((2, 4, 2), (2, 2, 4)):
        matrix, rhs = data(*shape, dtype=dtype), data(*shape[:2], 3, dtype=dtype)
        CASES += [op("MatrixSolveLs", matrix, rhs, array(0.5, "float64"), fast=fast) for fast in (True, False)]
for lower, adjoint in BOTH:
    for dtype in ("float32", "complex64"):
        form = {"lower": lower, "adjoint": adjoint}
        CASES += [
            op("MatrixTriangularSolve", regular(2, 1, dtype=dtype), data(2, 3, 2, dtype=dtype), **form),
            op("BandedTriangularSolve", data(2, 2, 4, dtype=dtype, low=1), data(4, 2, dtype=dtype), **form),
        ]
for name in ("MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant", "Cholesky", "Lu", "MatrixSquareRoot"):
    CASES += [op(name, data(0, 2, 2)), op(name, data(2, 0, 0)), op(name, data(2, 1, 1, low=1))]
    CASES += [op(name, data(2, 3)).failing(), op(name, data(3)).failing()]
CASES += [
    op("MatrixInverse", SINGULAR).failing(),
    op("MatrixInverse", regular(dtype="float16")),
    op("MatrixDeterminant", SINGULAR),
    op("LogMatrixDeterminant", SINGULAR),
    op("MatrixSolve", SINGULAR, data(2, 1)).failing(),
    op("MatrixSolve", regular(), data(2, 1)).failing(),
    op("MatrixSolve", regular(), data(3, 0)),
    op("MatrixTriangularSolve", [[1.0, 0], [1, 0]], [[1.0], [2]]),
    op("MatrixSolveLs", SINGULAR, data(2, 1), const(0, "float64"), fast=False),
    op("MatrixSolveLs", data(3, 2), data(3, 1), array(-1, "float64")).failing(),
    op("MatrixSolveLs", data(0, 2), data(0, 1), const(0, "float64")).but(random=True),  # TensorFlow leaves it unset
    op("TridiagonalSolve", data(3, 1, low=1), data(1, 2), partial_pivoting=False),
    op("TridiagonalSolve", np.zeros((3, 3), "float32"), data(3, 1)),
    op("TridiagonalSolve", data(2, 3), data(3, 1)).failing(),
    # Where it fails, TensorFlow leaves the upper triangle unset.
    op("Cholesky", [[[1.0, 2], [2, 1]], [[4, 0], [2, 5]]]).but(
        reference=lambda x: tf.linalg.band_part(tf.linalg.cholesky(x), -1, 0)
    ),
    op("Lu", SINGULAR).failing(),
    op("Lu", data(3, 3), output_idx_type=tf.int64),
    op("Qr", data(4, 2), full_matrices=True),
    op("Qr", data(0, 3, 2)),
    values_only(op("Svd", data(2, 3, 4), compute_uv=False)),
    values_only(op("Svd", [[[np.nan, 1], [1, 2]], [[3, 1], [1, 2]]], compute_uv=False)),
    values_only(op("SelfAdjointEigV2", positive(2), compute_v=False)),
    op("MatrixLogarithm", regular(2, dtype="complex64")),
    op("MatrixExponential", data(2, 3, 3)).but(producer=26, reference=tf.linalg.expm),
    graph("Eig", eigenvalue_sizes, data(2, 3, 3)),
    op("CholeskyGrad", positive(2), data(2, 3, 3)),
    retired("CholeskyGrad", positive(2), data(2, 3, 3)),
    unsigned("Svd", data(3, 2), full_matrices=True),
    unsigned("Eig", data(2, 3, 3, dtype="complex128"), Tout=tf.complex128),
    graph("Eig", eigen_residual("Eig", Tout=tf.complex128), data(2, 4, 4, dtype="float64")),
    retired("MatrixInverse", regular(2)),
    retired("MatrixDeterminant", regular(2)),
    retired("Cholesky", positive(2)),
    retired("MatrixSolve", regular(2), data(2, 3, 1)),
    retired("MatrixTriangularSolve", regular(2), data(2, 3, 1), lower=False),
    retired("MatrixSolveLs", data(2, 4, 2), data(2, 4, 1), const(0.5, "float64")),
    values_only(retired("Svd", data(2, 3, 2), compute_uv=False)),
    values_only(retired("SelfAdjointEigV2", positive(2), compute_v=False)),
]


for name, x in (("SelfAdjointEig", positive()), ("BatchSelfAdjointEig", positive(2))):
    CASES.append(graph(name, lambda x, name=name: tf.abs(apply(name, x)), x, producer=10))

for rank, suffix in enumerate(("", "2D", "3D"), 1):
    for name in (f"FFT{suffix}", f"IFFT{suffix}"):
        CASES += [
            op(name, data(2, 2, 3, 5, dtype="complex64")),
            op(name, data(*(3, 2, 4)[-rank:], dtype="complex128")),
            op(name, data(2, 2, 0, dtype="complex64")),
            op(name, data(*(2, 2)[: rank - 1], dtype="complex64")).failing(),
            retired(name, data(2, 2, 3, dtype="complex64")),
        ]
    for lengths in ([2, 3, 6][-rank:], [1, 2, 5][-rank:]):
        CASES += [
            op(f"RFFT{suffix}", data(2, 3, 6), const(lengths)),
            op(f"RFFT{suffix}", data(2, 3, 6, dtype="float64"), lengths, Tcomplex=tf.complex128),
            op(f"IRFFT{suffix}", data(2, 3, 4, dtype="complex64"), const(lengths)),
            op(f"IRFFT{suffix}", data(2, 3, 4, dtype="complex128"), lengths, Treal=tf.float64),
        ]
CASES += [
    op("RFFT", data(0, 4), const([4])),
    op("RFFT", data(4), [-1]).failing(),
    op("RFFT", data(4), [2, 2]).failing(),
    graph("stft", lambda x: tf.signal.stft(x, 6, 3, 8), data(2, 16), shapes=[(None, None)]),
    graph("dct", lambda x: tf.signal.dct(x, norm="ortho"), data(2, 6), shapes=[(None, 6)]),
    op("FFTND", data(2, 3, 4, dtype="complex64"), const([3, 4]), const([-2, -1])).but(reference=tf.signal.fft2d),
    op("IFFTND", data(2, 3, 4, dtype="complex64"), const([4]), const([2])).but(reference=tf.signal.ifft),
    op("RFFTND", data(2, 3, 4), const([3, 4]), const([1, 2])).but(reference=tf.signal.rfft2d),
    op("IRFFTND", data(2, 3, 3, dtype="complex64"), const([3, 4]), const([1, 2])).but(
        reference=lambda x: tf.signal.irfft2d(x, [3, 4])
    ),
]
# Eigen picks a complex pivot by its modulus, and LAPACK by the sum of its parts' sizes.
CASES += [op("Lu", data(4, 9, 9, dtype=dtype)) for dtype in ("complex64", "complex128")]
CASES += [op("Lu", array([[3 + 3j, 1], [5, 2j]], "complex64")), op("Lu", np.zeros((2, 2), "complex64")).failing()]


def flawed(size, row, column, dtype, flaw=np.nan):
    """The second of two matrices has the flaw."""
    x = np.tile(np.eye(size, dtype=dtype) * 2 + 1, (2, 1, 1))
    x[1, row, column] = flaw
    return x


def are_nan(name):
    """Which elements a NaN reaches depends on the order of the work, but not which matrices."""
    return lambda *inputs: tf.math.is_nan(tf.reduce_sum(tf.abs(apply(name, *inputs)), [1, 2]))


for dtype in ("float32", "complex128"):
    for size in (1, 2, 33):
        first, ones = flawed(size, 0, 0, dtype), np.ones((2, size, 1), dtype)
        CASES += [
            each.failing() for each in (op("MatrixInverse", first), op("Lu", first), op("MatrixSolve", first, ones))
        ]
    CASES += [
        graph("MatrixInverse", are_nan("MatrixInverse"), flawed(3, 1, 0, dtype)),
        graph("MatrixSolve", are_nan("MatrixSolve"), flawed(3, 2, 2, dtype), np.ones((2, 3, 1), dtype)),
        op("MatrixSolve", flawed(2, 0, 0, dtype), np.ones((2, 2, 0), dtype)),
        op("MatrixSolveLs", flawed(2, 0, 0, dtype), np.ones((2, 2, 1), dtype), const(0.5, "float64")),
        op("SelfAdjointEigV2", flawed(2, 0, 0, dtype)).failing(),
        op("SelfAdjointEigV2", flawed(2, 1, 1, dtype), compute_v=False).failing(),
        op("SelfAdjointEigV2", flawed(3, 2, 0, dtype, np.inf)).failing(),
        values_only(op("SelfAdjointEigV2", flawed(2, 0, 1, dtype))),
        values_only(op("SelfAdjointEigV2", flawed(1, 0, 0, dtype))),
    ]
CASES += [
    op("MatrixSquareRoot", [[[0.0, 0], [0, 9]], [[1, 1], [0, 0]]]),
    op("MatrixDeterminant", SINGULAR.astype("complex64")),
    op("LogMatrixDeterminant", SINGULAR.astype("complex64")),
    op("Qr", array([[[1j, 2], [0, 3]], [[0, 1], [0, 1j]], [[-2, 1], [0, 0]], [[0, 1], [1j, 0]]], "complex64")),
]


def hard_to_root(size, dtype):
    """Singular, indefinite or flawed, but so that rounding decides nothing."""
    steps, dense = np.arange(size), np.eye(size) * 2 + 1
    one_zero, two_zeros = (np.outer(steps >= count, steps >= count) * dense for count in (1, 2))
    indefinite = dense - (3 + 1j if "complex" in dtype else 3) * np.eye(size)  # on the cut, rounding picks the side
    diagonals = [np.diag(each) for each in (steps, steps * 0, steps // 2, steps - 0.5)]
    return np.array([one_zero, two_zeros, indefinite, *diagonals, flawed(size, 0, 1, "float64")[1]], dtype)


for dtype in ("float32", "complex128"):
    larger = hard_to_root(22, dtype)[[0, 1, 3, 6]]
    CASES += [
        op("MatrixSquareRoot", hard_to_root(3, dtype)),
        graph("MatrixSquareRoot", lambda x: tf.reduce_sum(tf.linalg.sqrtm(x), 1), larger),
        op("SelfAdjointEigV2", flawed(3, 1, 1, dtype, np.inf)).failing(),
        op("SelfAdjointEigV2", flawed(3, 2, 2, dtype, -np.inf), compute_v=False).failing(),
        values_only(op("SelfAdjointEigV2", flawed(3, 0, 0, dtype, np.inf))),
        values_only(op("SelfAdjointEigV2", flawed(2, 1, 1, dtype, np.inf))),
    ]
