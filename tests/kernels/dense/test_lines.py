"""Reductions, scans, orderings and one-hot rows of each dtype, against NumPy and Python."""

import bisect

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.kernels.dense.harness import run_all, seeded
from tfthaw.kernels.cpu.indexed.one_hot import OneHot
from tfthaw.kernels.cpu.indexed.orderings import SearchSorted, TopK
from tfthaw.kernels.cpu.indexed.searching import kth_largest
from tfthaw.kernels.cpu.numeric import reductions
from tfthaw.kernels.cpu.numeric.scans import Scan
from tfthaw.kernels.cpu.simd.lines.axis_reductions import ArgReduce, Reduce

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
dtypes = st.sampled_from(["float32", "float64", "int32", "int64", "uint8"]).map(np.dtype)
index_dtypes = st.sampled_from(["int32", "int64"]).map(np.dtype)
lengths = st.sampled_from([1, 2, 3, 4, 7, 16, 33, 63, 64, 65, 130, 1001])
shapes = st.tuples(st.sampled_from([0, 1, 2, 9, 70]), lengths, st.sampled_from([1, 1, 1, 0, 3, 17, 64, 65]))
FLOAT32, INT64 = np.dtype("float32"), np.dtype("int64")


def numbers(dtype, *shape, special=0.0):
    """Floats are such that no sum rounds."""
    rng = np.random.default_rng(shape)
    if dtype.kind != "f":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    x = rng.integers(-500, 500, shape).astype(dtype) / 4
    return np.where(rng.random(shape) < special, rng.choice([np.nan, np.inf, -np.inf, -0.0, 0], shape), x).astype(dtype)


def check(kernel, inputs, *expected):
    for result, wanted in zip(run_all(kernel, inputs, expected), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


@seeded
@given(st.sampled_from(["sum", "prod", "min", "max"]), dtypes, shapes, st.sampled_from([0, 0.01]))
@example("sum", FLOAT32, (2, 50_003, 3), 0)
@example("max", INT64, (1, 140_001, 1), 0)
@example("min", FLOAT32, (2, 500, 300), 0)
@example("min", INT64, (2, 0, 3), 0)
def test_reduce(function, dtype, shape, special):
    x = numbers(dtype, *shape, special=special)
    if function == "prod":
        x = np.copysign(1, x) if dtype.kind == "f" else x | 1
    expected = reductions.reduce(x, reduction=function, axes=(1,), keep_dims=False).astype(dtype)
    check(Reduce(function, dtype, *shape), [x], expected)


@pytest.mark.parametrize("inner", [1, 3])
def test_a_product_does_not_overflow_in_parts(inner):
    x = np.tile(np.float32([[2**20], [2**-20]]), (1, 70_000, inner))
    check(Reduce("prod", FLOAT32, *x.shape), [x], np.ones((1, inner), FLOAT32))


def test_a_mean_that_is_shared_among_threads():
    x = numbers(FLOAT32, 2, 65_536, 2)
    check(Reduce("mean", FLOAT32, *x.shape), [x], x.mean(1, float).astype(FLOAT32))


@seeded
@given(shapes)
@example((2, 0, 1))
def test_any_and_all(shape):
    x = np.random.default_rng(shape).random(shape) < 0.7 / max(shape[1], 1)
    check(Reduce("any", x.dtype, *shape), [x], x.any(1))
    check(Reduce("all", x.dtype, *shape), [~x], (~x).all(1))


@seeded
@given(st.sampled_from(["min", "max"]), dtypes, index_dtypes, shapes, st.sampled_from([0, 0.02, 1]))
@example("max", FLOAT32, INT64, (3, 5, 600), 0.5)
@example("max", FLOAT32, INT64, (3, 2001, 3), 0.02)
@example("min", np.dtype("uint8"), INT64, (2, 700, 17), 0)
def test_arg_reduce(function, dtype, index_dtype, shape, special):
    x = numbers(dtype, *shape, special=special)
    if dtype.kind == "f":
        x[:1] = np.where(x[:1] > 0, np.nan, reductions.identity(function, dtype))
    expected = reductions.arg_reduce(x, reduction=function, axis=1, dtype=index_dtype).astype(index_dtype)
    check(ArgReduce(function, dtype, index_dtype, *shape), [x], expected)


@seeded
@given(st.sampled_from(["sum", "prod"]), dtypes, shapes, st.booleans(), st.booleans())
@example("sum", FLOAT32, (2, 5, 600), True, True)
@example("sum", FLOAT32, (2, 0, 1), True, False)
def test_scan(function, dtype, shape, exclusive, reverse):
    x = numbers(dtype, *shape, special=0.001)
    x = x / 77 if dtype.kind == "f" else x
    expected = reductions.scan(x, reduction=function, axis=1, exclusive=exclusive, reverse=reverse)
    check(Scan(function, dtype, *shape, exclusive, reverse), [x], expected)


@seeded
@given(st.sampled_from(["float32", "float64"]), shapes, st.booleans(), st.booleans(), st.sampled_from([0.01, 1, 500]))
@example("float32", (2, 5, 600), True, True, 1)
@example("float64", (2, 1, 3), True, False, 1)
def test_running_logsumexp(dtype, shape, exclusive, reverse, scale):
    rng = np.random.default_rng(0)
    special = rng.choice([-np.inf, -np.inf, np.inf, np.nan], shape)
    x = np.where(rng.random(shape) < 0.03, special, rng.standard_normal(shape) * scale).astype(dtype)
    expected = reductions.scan(x.astype(float), reduction="logsumexp", axis=1, exclusive=exclusive, reverse=reverse)
    (found,) = run_all(Scan("logsumexp", x.dtype, *shape, exclusive, reverse), [x], [np.empty_like(x)])
    np.testing.assert_allclose(found, expected, 1e-7 if dtype == "float32" else 1e-14, 1e-14)


@pytest.mark.parametrize("k", [0, 1, 5, 48, 49, 200, 5000])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8"])
def test_top_k(dtype, k):
    for length in (k, k + 1, 2 * k + 33, 6000):
        x = numbers(np.dtype(dtype), 5, length)
        x[1], x[2], x[3] = np.sort(x[1]), np.sort(x[2])[::-1], numbers(x.dtype, length, special=0.3)
        if x.dtype.kind == "f":
            x[4] = np.random.default_rng(k).standard_normal(length) ** 9
        order = length - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1][:, :k]
        for index_dtype in map(np.dtype, ("int32", "int64")):
            check(
                TopK(x.dtype, index_dtype, 5, length, k),
                [x],
                np.take_along_axis(x, order, 1),
                order.astype(index_dtype),
            )


@seeded
@given(
    dtypes, st.integers(0, 3), lengths | st.just(0), st.sampled_from([0, 1, 8, 21, 900]), st.booleans(), st.booleans()
)
def test_searchsorted_bisects_even_what_is_not_sorted(dtype, rows, length, count, right, is_sorted):
    x, values = numbers(dtype, rows, length, special=0.05), numbers(dtype, rows, count, special=0.05)
    x = np.sort(x) if is_sorted else x
    find = bisect.bisect_right if right else bisect.bisect_left
    expected = [[find(row, value) for value in wanted] for row, wanted in zip(x.tolist(), values.tolist(), strict=True)]
    check(SearchSorted(dtype, rows, length, count, right), [x, values], np.array(expected, INT64).reshape(rows, count))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
@pytest.mark.parametrize("length", [1, 2, 9, 28, 70])
def test_the_kth_largest_of_many_short_rows(dtype, length):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 9, (3, 500, length)).astype(dtype)
    x[rng.random(x.shape) < 0.1] = 9 if dtype == "int64" else np.nan
    for k in range(1, length + 1):
        np.testing.assert_array_equal(kth_largest(x, np.array(k)), np.sort(x)[..., [-k]], strict=True)


@seeded
@given(dtypes | st.just(np.dtype("float16")), index_dtypes, lengths, lengths | st.just(0), st.sampled_from([0, 3]))
def test_one_hot(dtype, index_dtype, rows, depth, off):
    indices = np.random.default_rng(rows).integers(-2, depth + 2, rows, index_dtype)
    on, off = np.array(7, dtype), np.array(off, dtype)
    check(
        OneHot(dtype, index_dtype, rows, depth),
        [indices, on, off],
        np.where(indices[:, None] == np.arange(depth), on, off),
    )
