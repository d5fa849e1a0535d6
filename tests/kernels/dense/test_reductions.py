import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import special

from tests.kernels.dense.harness import check, normal, run_all, seeded
from tests.kernels.dense.references import taps, windows
from tfthaw.kernels.cpu.neural import normalisation, pooling
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.images.pooling import ArgPool, Pool, PoolGradient
from tfthaw.kernels.cpu.simd.lines.axis_reductions import Reduce
from tfthaw.kernels.cpu.simd.lines.normalize import LayerNorm, ResponseNorm, Softmax

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
REDUCTIONS = {
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.sum(1) / x.shape[1],
    "max": lambda x: x.max(1, initial=-np.inf),
    "min": lambda x: x.min(1, initial=np.inf),
}
lengths = st.one_of(st.integers(1, 70), st.sampled_from([256, 1000, 5001]))


@seeded
@given(st.sampled_from(list(REDUCTIONS)), st.integers(0, 5), lengths, st.sampled_from([1, 1, 0, 3, 16, 300]))
@example("max", 2, 0, 1)
@example("mean", 2, 0, 3)
def test_reduce(function, outer, reduced, inner):
    x = normal(outer, reduced, inner) + np.float32(-5 if function == "max" else 5)
    check(
        Reduce(function, x.dtype, outer, reduced, inner), [x], REDUCTIONS[function](x.astype(float)), rtol=1e-6, atol=0
    )


@pytest.mark.parametrize("function", REDUCTIONS)
@pytest.mark.parametrize("inner", [1, 3])
def test_reductions_see_a_special_value_in_any_position(function, inner):
    x = np.concatenate([np.diag([value] * 83) for value in (np.nan, np.inf, -np.inf)], dtype=np.float32)
    x = np.repeat(x[..., None], inner, 2)
    check(Reduce(function, x.dtype, *x.shape), [x], REDUCTIONS[function](x))


@pytest.mark.parametrize("inner", [1, 2])
def test_long_sums_stay_accurate(inner):
    x = np.full((1, 1_000_000, inner), 0.1, np.float32)
    check(Reduce("sum", x.dtype, *x.shape), [x], x.sum(1, dtype=float), rtol=1e-6)


@seeded
@given(windows, st.integers(0, 2), st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 3, 16, 37]))
@example(Window((3, 3), (2, 2), padding=((0, 1), (0, 1))), 1, 60, 60, 64)
@example(Window((5, 7), (1, 1), (2, 1), ((4, 3), (2, 3))), 2, 30, 19, 21)
def test_pool(window, images, height, width, channels):
    x = normal(images, height, width, channels)
    check(Pool("max", x.shape, window), [x], taps(x, window, np.finfo("f").min).max(0), rtol=0, atol=0)
    check(Pool("mean", x.shape, window), [x], np.nanmean(taps(x, window, np.nan), 0), atol=1e-6)


@seeded
@given(st.data(), st.sampled_from([2, 3]), st.integers(0, 2), st.sampled_from([1, 3, 16, 37]))
def test_positions_and_gradients_of_pooling(data, rank, images, channels):
    size, strides, sides = (data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (11 - 2 * rank, 3, 14))
    window, geometry = (
        Window(size, strides, (1,) * rank, "same"),
        {"window": size, "strides": strides, "padding": "same"},
    )
    x = normal(images, *sides, channels).round()
    x[x == 2] = np.nan
    positions = pooling.arg_pool(x, **geometry)
    np.testing.assert_array_equal(run_all(ArgPool(x.shape, window), [x], [positions])[0], positions)
    np.testing.assert_array_equal(run_all(ArgPool(x.shape, window, True), [x.astype(float)], [positions])[0], positions)
    gradient = normal(*positions.shape, seed=1)
    for reduction, operands in (("max", [x, gradient]), ("mean", [gradient])):
        check(Pool(reduction, x.shape, window), [x], pooling.pool(x, reduction=reduction, **geometry))
        expected = pooling.pool_gradient(x, gradient, reduction=reduction, **geometry)
        check(PoolGradient(reduction, x.shape, window), operands, expected)
        doubles = [each.astype(float) for each in operands]
        expected = pooling.pool_gradient(x.astype(float), doubles[-1], reduction=reduction, **geometry)
        (result,) = run_all(PoolGradient(reduction, x.shape, window, True), doubles, [expected])
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("channels", [2, 10, 40])
@pytest.mark.parametrize("values", [(-np.inf, np.nan), (-np.inf, np.nan, 0, -0.0), (*range(40), np.inf, np.nan)])
def test_wide_windows_hand_the_gradient_to_their_first_maximum(channels, values):
    x = np.random.default_rng(0).choice(np.float32(values), (1, 23, 31, channels))
    geometry = {"window": (7, 5), "strides": (1, 2), "padding": "same"}
    gradient = normal(1, 23, 16, channels)
    expected = pooling.pool_gradient(x, gradient, reduction="max", **geometry)
    check(PoolGradient("max", x.shape, Window((7, 5), (1, 2), padding="same")), [x, gradient], expected)


@seeded
@given(st.integers(0, 90), st.integers(1, 70), st.integers(0, 9), st.sampled_from([0.5, 0.75, 1, 0.3, -2]))
def test_response_norm(rows, length, radius, beta):
    x = normal(rows, length)
    expected = normalisation.lrn(x.astype(float), radius=radius, bias=2, alpha=0.25, beta=beta)
    check(ResponseNorm(rows, length, radius, 2, 0.25, beta), [x], expected)


@seeded
@given(st.integers(0, 40), lengths)
@example(64, 20)
@example(129, 1)
@example(9001, 7)
def test_softmax(rows, length):
    x = normal(rows, length) * 5 + 200
    check(Softmax(rows, length), [x], special.softmax(x.astype(float), 1), rtol=1e-6, atol=0)
    check(Softmax(rows, length, log=True), [x], special.log_softmax(x.astype(float), 1), rtol=1e-6, atol=1e-6)


def test_softmax_of_masked_and_broken_rows():
    x = np.float32([[0, -np.inf, 0], [-1e9, 3, -1e9], [-np.inf] * 3, [1, np.nan, 2], [1, 2, np.inf]] * 30)
    check(Softmax(150, 3), [x], np.array([[0.5, 0, 0.5], [0, 1, 0], *[[np.nan] * 3] * 3] * 30), rtol=0, atol=0)


@seeded
@given(st.integers(0, 40), lengths, st.booleans())
def test_layer_norm(rows, length, affine):
    x, gain, bias = normal(rows, length) + 1, normal(length, seed=1), normal(length, seed=2)
    wide = x.astype(float)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-3)
    if affine:
        check(LayerNorm(rows, length, 1e-3, gain, bias), [x], expected * gain + bias)
    else:
        check(LayerNorm(rows, length, 1e-3), [x], expected)
