from functools import partial

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from tests.kernels.dense.harness import check, normal, run_all, seeded
from tests.kernels.dense.references import (
    FULL_ENDING,
    check_with_epilogue,
    convolve,
    endings,
    paddings,
    pairs,
    taps,
    windows,
)
from tfthaw.errors import ShapeError
from tfthaw.kernels.cpu.neural.convolution import conv, conv_filter_gradient, conv_input_gradient
from tfthaw.kernels.cpu.runtime.windows import Window
from tfthaw.kernels.cpu.simd.images.conv import Conv, RowConv, TransposedConv, pack_rows, pack_transposed
from tfthaw.kernels.cpu.simd.images.conv_gradient import FilterGradient
from tfthaw.kernels.cpu.simd.images.depthwise import DepthwiseConv, TransposedDepthwise, suits
from tfthaw.kernels.cpu.simd.images.double_depthwise import DoubleDepthwise
from tfthaw.kernels.cpu.simd.images.winograd import WinogradConv, WinogradWeights, pays
from tfthaw.kernels.cpu.simd.products.epilogue import Epilogue
from tfthaw.kernels.cpu.simd.products.packing import PackedWeights

SAME = Window((3, 3), padding=((1, 1), (1, 1)))
channels = st.sampled_from([1, 3, 8, 17, 40, 70])
images = st.tuples(st.sampled_from([1, 2, 3, 0]), st.integers(1, 17), st.integers(1, 17))
many_tiny_images = st.tuples(st.integers(3, 90), st.integers(1, 5), st.integers(1, 5))


def filter_of(window, inputs, outputs):
    return normal(*window.size, inputs, outputs, seed=1) / np.float32(np.prod(window.size) * inputs + 1) ** 0.5


@seeded
@given(images, windows, channels, channels, st.sampled_from([1, 1, 3]), endings)
@example((1, 40, 41), Window((7, 7), (2, 2), padding=((3, 3), (2, 3))), 3, 64, 1, FULL_ENDING)
@example((1, 7, 7), SAME, 600, 90, 1, FULL_ENDING)
@example((2, 9, 9), SAME, 130, 1, 2, FULL_ENDING)
@example((2, 14, 14), Window((1, 1)), 24, 144, 2, FULL_ENDING)
@example((1, 4, 4), SAME, 0, 5, 1, FULL_ENDING)
@example((131, 3, 2), Window((4, 5), padding=((3, 3), (4, 4))), 9, 20, 1, FULL_ENDING)
@example((25, 4, 5), Window((2, 3), (2, 1), (1, 3), ((0, 1), (3, 3))), 40, 70, 2, FULL_ENDING)
def test_conv(images, window, inputs, outputs, groups, ending):
    x, weights = normal(*images, inputs * groups), filter_of(window, inputs, outputs * groups)
    kernel = partial(Conv, x.shape, window, PackedWeights(weights, groups=groups))
    check_with_epilogue(kernel, [x], convolve(x, window, weights, groups), ending)


@seeded
@given(st.data(), st.integers(2, 3), st.integers(20, 150), st.sampled_from([(1, 1), (3, 1), (17, 1), (4, 2)]))
def test_conv_along_lines_of_many_tiles(data, rank, length, sizes):
    size, strides, dilations = (data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (4, 3, 3))
    padding = data.draw(st.tuples(*[pairs(st.integers(0, 2))] * (rank - 1), pairs(st.integers(0, 20))))
    window, (inputs, groups) = Window(size, strides, dilations, padding), sizes
    x, weights = normal(2, *[10] * (rank - 1), length, inputs * groups), filter_of(window, inputs, 5 * groups)
    expected = conv(x.astype(float), weights, groups=groups, strides=strides, dilations=dilations, padding=padding)
    check(Conv(x.shape, window, PackedWeights(weights, groups=groups), Epilogue()), [x], expected)


@pytest.mark.parametrize("weight", [2, np.inf, np.nan])
def test_only_finite_weights_add_nothing_on_the_padding(weight):
    x, weights = normal(1, 3, 14, 40), filter_of(SAME, 40, 20)
    weights[0, 1, 37, 19] = weight
    with np.errstate(invalid="ignore"):
        expected = convolve(x, SAME, weights, 1)
    check(Conv(x.shape, SAME, PackedWeights(weights), Epilogue()), [x], expected)
    check(Conv(x.shape, SAME, weights.shape, Epilogue()), [x, weights], expected)
    direct = partial(Conv, window=SAME, weights=weights.shape)
    check(RowConv(x.shape, SAME, weights.shape, Epilogue(), direct), [x, weights], expected)


common_windows = st.builds(
    Window,
    st.sampled_from([(3, 3), (5, 5), (7, 7), (1, 3)]),
    st.sampled_from([(1, 1), (2, 2)]),
    st.just((1, 1)),
    paddings,
)


@pytest.mark.parametrize("strategy", [windows, common_windows], ids=["any", "common"])
@seeded
@given(st.data(), images, channels, endings)
def test_depthwise(strategy, data, images, channels, ending):
    window = data.draw(strategy)
    x, weights = normal(*images, channels), filter_of(window, 1, channels)
    kernel = partial(DepthwiseConv, x.shape, window, weights)
    check_with_epilogue(kernel, [x], (taps(x, window) * weights.reshape(-1, 1, 1, 1, channels)).sum(0), ending)


@seeded
@given(images, windows | common_windows, st.integers(1, 11), st.integers(1, 4), st.integers(1, 8), endings)
@example((2, 7, 9), SAME, 21, 3, 1, FULL_ENDING)
@example((2, 7, 9), SAME, 13, 4, 4, FULL_ENDING)
@example((1, 9, 17), Window((2, 3), (1, 2), padding=((1, 0), (0, 1))), 11, 2, 2, FULL_ENDING)
@example((1, 9, 17), SAME, 5, 8, 8, FULL_ENDING)
def test_narrow_groups(images, window, groups, depth, outputs, ending):
    assume(suits(groups, depth, groups * outputs, SAME))
    x, weights = normal(*images, groups * depth), filter_of(window, depth, groups * outputs)
    kernel = partial(DepthwiseConv, x.shape, window, weights.shape)
    check_with_epilogue(kernel, [x, weights], convolve(x, window, weights, groups), ending)


@seeded
@given(images | many_tiny_images, windows, channels, channels, st.sampled_from([1, 1, 3]), endings)
def test_conv_by_a_filter_that_is_an_operand(images, window, inputs, outputs, groups, ending):
    x, weights = normal(*images, inputs * groups), filter_of(window, inputs, outputs * groups)
    kernel = partial(Conv, x.shape, window, weights.shape)
    check_with_epilogue(kernel, [x, weights], convolve(x, window, weights, groups), ending)


@seeded
@given(
    images | many_tiny_images,
    windows,
    st.sampled_from([(1, 1, 1), (1, 3, 40), (1, 17, 113), (3, 8, 17), (117, 1, 1), (1, 1, 70), (2, 70, 1)])
    | st.tuples(st.integers(1, 2), st.integers(1, 20), st.integers(1, 20))
    | st.tuples(st.sampled_from([1, 3, 29]), st.just(1), st.integers(1, 7)),
)
@example((5, 33, 31), SAME, (1, 3, 20))
@example((2, 70, 67), Window((2, 5), (1, 2), padding=((0, 1), (2, 1))), (1, 20, 3))
@example((701, 3, 4), SAME, (3, 1, 1))
def test_filter_gradient(images, window, sizes):
    groups, depth, outputs = sizes
    x = normal(*images, groups * depth)
    pixels = taps(x, window)
    gradient = normal(*pixels.shape[1:4], groups * outputs) / np.float32(8)
    parts = zip(np.split(pixels, groups, -1), np.split(gradient, groups, -1), strict=True)
    expected = np.concatenate([np.tensordot(p, g, ([1, 2, 3], [0, 1, 2])) for p, g in parts], -1)
    check(FilterGradient(x.shape, window, groups, groups * outputs, None), [x, gradient], expected)


@seeded
@given(st.data(), st.sampled_from([2, 3]), st.integers(0, 2), st.sampled_from([2, 3, 19]), st.integers(1, 3))
def test_depthwise_in_float64(data, rank, images, channels, multiplier):
    size, strides, dilations, sides = (data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (4, 3, 2, 9))
    window = Window(size, strides, dilations, data.draw(st.sampled_from(["same", ((6, 2),) * rank])))
    attrs = {"strides": strides, "dilations": dilations, "padding": window.padding, "groups": channels}
    x, weights = normal(images, *sides, channels).astype(float), normal(*size, 1, channels * multiplier).astype(float)
    y = conv(x, weights, **attrs)
    for wanted, operands, expected in [
        ("output", [x, weights], y),
        ("images", [y, weights], conv_input_gradient(y, weights, np.array(x.shape), **attrs)),
        ("filter", [x, y], conv_filter_gradient(x, y, np.array(weights.shape), **attrs)),
    ]:
        (result,) = run_all(DoubleDepthwise(wanted, x.shape, window, multiplier, None), operands, [expected])
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-11)


@seeded
@given(images, paddings, pairs(st.integers(1, 3)), channels, channels, endings)
def test_winograd_by_a_filter_that_is_an_operand(images, padding, dilations, inputs, outputs, ending):
    window = Window((3, 3), (1, 1), dilations, padding)
    x, weights = normal(*images, inputs), filter_of(window, inputs, outputs)

    def kernel(epilogue):
        direct = partial(Conv, window=window, weights=weights.shape, epilogue=epilogue)
        return WinogradConv(x.shape, window, weights.shape, epilogue, direct)

    check_with_epilogue(kernel, [x, weights], convolve(x, window, weights), ending, rtol=1e-4)


@pytest.mark.parametrize(("taps", "stride", "dilation"), [(3, 1, 1), (1, 1, 1), (4, 2, 1), (2, 1, 3)])
@pytest.mark.parametrize("inputs", [5, 16, 19])
def test_winograd_on_volumes(taps, stride, dilation, inputs):
    window = Window((taps, 3, 3), (stride, 1, 1), (dilation, 2, 1), "same")
    x, weights = normal(2, 5, 7, 6, inputs), filter_of(window, inputs, 21)
    expected = conv(
        x.astype(float), weights, groups=1, strides=window.strides, dilations=window.dilations, padding="same"
    )
    check(WinogradConv(x.shape, window, WinogradWeights(weights), Epilogue(), None), [x], expected, rtol=1e-4)


@seeded
@given(images, paddings, channels, channels, endings)
def test_winograd(images, padding, inputs, outputs, ending):
    window = Window((3, 3), padding=padding)
    x, weights, scale = normal(*images, inputs), filter_of(window, inputs, outputs), np.linspace(0.5, 1, outputs)

    def kernel(epilogue):
        direct = partial(Conv, window=window, weights=PackedWeights(weights, scale), epilogue=epilogue)
        return WinogradConv(x.shape, window, WinogradWeights(weights, scale), epilogue, direct)

    check_with_epilogue(kernel, [x], convolve(x, window, weights) * scale, ending, rtol=1e-4)


@pytest.mark.parametrize(("side", "channels"), [(56, 64), (28, 128), (14, 256), (20, 512)])
@pytest.mark.parametrize("rectified", [False, True])
def test_winograd_is_accurate_on_network_layers(side, channels, rectified):
    x, weights = normal(1, side, side, channels), filter_of(SAME, channels, channels)
    if rectified:
        x = np.maximum(x, 0) * np.float32(2**0.5)
    kernel = WinogradConv(x.shape, SAME, WinogradWeights(weights), Epilogue(), None)
    check(kernel, [x], convolve(x, SAME, weights), rtol=1e-4, atol=1e-5)


def test_winograd_is_declined_where_it_cannot_pay():
    assert not pays((1, 7, 7, 512), SAME, 512)
    assert not pays((1, 224, 224, 3), SAME, 64)
    assert not pays((1, 56, 56, 64), SAME._replace(strides=(2, 2)), 64)


def test_a_filter_that_does_not_fit_is_refused():
    weights = normal(3, 3, 4, 8)
    for kernel, form in (
        (Conv, PackedWeights(weights)),
        (DepthwiseConv, weights),
        (partial(WinogradConv, epilogue=Epilogue(), direct=None), WinogradWeights(weights, 2)),
    ):
        with pytest.raises(ShapeError, match="does not fit"):
            kernel((1, 8, 8, 5), SAME, form)


@pytest.mark.parametrize("window", [SAME._replace(strides=(0, 1)), SAME._replace(padding=((0, 0), (-1, 0)))])
def test_an_impossible_window_is_refused(window):
    with pytest.raises(ShapeError, match=r"positive sizes|not negative"):
        DepthwiseConv((1, 8, 8, 16), window, normal(3, 3, 1, 16))


@seeded
@given(windows | common_windows, st.integers(1, 150), st.integers(1, 15), st.sampled_from([1, 1, 2, 4]), endings)
def test_fewer_channels_than_a_vector(window, width, groups, multiplier, ending):
    outputs = groups * multiplier
    x, weights = normal(2, 9, width, groups), filter_of(window, 1, outputs)
    kernel = partial(DepthwiseConv, x.shape, window, weights)
    check_with_epilogue(kernel, [x], convolve(x, window, weights, groups), ending)


@seeded
@given(windows | common_windows, st.integers(40, 400), st.integers(0, 100), channels, st.integers(1, 2), endings)
def test_long_lines_are_cut_into_stretches(window, width, margin, groups, multiplier, ending):
    window = window._replace(padding=((2, 2), (margin, 100 - margin)))
    x, weights = normal(1, 5, width, groups), filter_of(window, 1, groups * multiplier)
    between, matrix = convolve(x, window, weights, groups), filter_of(Window(()), groups * multiplier, 19)
    check_with_epilogue(partial(DepthwiseConv, x.shape, window, weights), [x], between, ending)

    def separable(epilogue):
        kernel = DepthwiseConv(x.shape, window, weights)
        kernel.follow_with(PackedWeights(matrix), epilogue, 0)
        return kernel

    check_with_epilogue(separable, [x], between @ matrix, ending)


def test_a_line_is_not_copied_with_vast_padding():
    x, weights, far = normal(1, 2, 5, 3), normal(1, 1, 1, 3), 10**12
    expected = np.pad(x[:, :, :1] * weights[0], [(0, 0), (0, 0), (1, 1), (0, 0)])
    check(DepthwiseConv(x.shape, Window((1, 1), (1, far), padding=((0, 0), (far, far))), weights), [x], expected)


@seeded
@given(st.data(), st.integers(2, 3), st.integers(1, 300), channels, st.sampled_from([1, 2, 3, 10, 40]), endings)
def test_taps_as_columns(data, rank, width, inputs, outputs, ending):
    size, strides, dilations = (data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (5, 3, 3))
    padding = data.draw(st.just("same") | st.tuples(*[pairs(st.integers(0, 9))] * rank))
    window = Window(size, strides, dilations, padding)
    x, weights = normal(2, *[13] * (rank - 1), 12 + width, inputs), filter_of(window, inputs, outputs)
    expected = conv(x.astype(float), weights, groups=1, strides=strides, dilations=dilations, padding=padding)
    check_with_epilogue(partial(RowConv, x.shape, window, pack_rows(weights, None)), [x], expected, ending)
    check_with_epilogue(partial(RowConv, x.shape, window, weights.shape), [x, weights], expected, ending)


@pytest.mark.parametrize("rank", [2, 3])
@seeded
@given(
    st.data(), st.integers(0, 3), st.sampled_from([1, 4, 13, 250, 500]), channels, st.sampled_from([2, 3, 21]), endings
)
def test_transposed(rank, data, images, width, inputs, outputs, ending):
    size, strides, sides = (data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (5, 4, 9))
    padding = data.draw(st.just("same") | st.tuples(*[pairs(st.integers(0, 6))] * rank))
    window, shape = Window(size, strides, (1,) * rank, padding), (images, *sides[1:], width, outputs)
    assume(padding == "same" or all(np.add(shape[1:-1], np.sum(padding, 1)) >= size))
    x, weights = normal(images, *window.positions(*shape[1:-1]), inputs), filter_of(window, outputs, inputs) / 2
    geometry = {"strides": strides, "dilations": window.dilations, "padding": padding, "groups": 1}
    for filters in (weights, np.where(weights == weights.max(), np.inf, weights)):
        with np.errstate(invalid="ignore"):
            expected = conv_input_gradient(x.astype(float), filters.astype(float), np.array(shape), **geometry)
        ending = ending if filters is weights else (*ending[:2], (None, ()))
        packed = pack_transposed(filters, window)
        check_with_epilogue(partial(TransposedConv, shape, window, packed), [x], expected, ending)
        check_with_epilogue(partial(TransposedConv, shape, window, filters.shape), [x, filters], expected, ending)


@pytest.mark.parametrize("rank", [2, 3])
@seeded
@given(st.data(), st.integers(0, 3), channels, st.sampled_from([1, 1, np.inf]))
def test_transposed_depthwise(rank, data, images, channels, factor):
    size, strides, sides = (data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (7, 4, 40 - 10 * rank))
    padding = data.draw(st.just("same") | st.tuples(*[pairs(st.integers(0, 6))] * rank))
    window, shape = Window(size, strides, (1,) * rank, padding), (images, *sides, channels)
    assume(padding == "same" or all(np.add(sides, np.sum(padding, 1)) >= size))
    x, weights = normal(images, *window.positions(*sides), channels), filter_of(window, 1, channels)
    weights.flat[0] *= factor
    redo = partial(conv_input_gradient, strides=strides, dilations=window.dilations, padding=padding, groups=channels)
    check(TransposedDepthwise(shape, window, redo), [x, weights], redo(x.astype(float), weights, np.array(shape)))
