"""Convolutions and resampling run without Python at any size, and give what their NumPy forms give."""

import numpy as np
import pytest

from tests.graphs import FLOAT
from tests.programs import LateProgram, traced_program
from tfthaw.errors import BadIndexError, ShapeError
from tfthaw.executor.program import Program
from tfthaw.graph import ops
from tfthaw.graph.decompositions import resampling
from tfthaw.graph.ops.neural import convolution, images, pooling
from tfthaw.graph.passes import dilated_convolutions
from tfthaw.importer.tensorflow.lowering.networks.blocks import BatchToSpaceND, SpaceToBatchND
from tfthaw.kernels import sliding

GROUPINGS = [(1, 3, 5), (1, 17, 20), (18, 1, 1), (5, 1, 3), (4, 3, 4), (2, 5, 17)]  # groups, their inputs and outputs


def normal(rng, *shape):
    return rng.standard_normal(shape, FLOAT)


def compare(build, types, feeds, kind=Program):
    """The compiled program, once it has given the results of the plain one for each of the feeds."""
    compiled, plain = traced_program(build, *types, kind=kind), traced_program(build, *types, compiled=False)
    for arrays in feeds:
        with np.errstate(invalid="ignore"):
            for result, expected in zip(compiled.run(arrays), plain.run(arrays), strict=True):
                np.testing.assert_allclose(result, expected, 1e-4, 1e-4, strict=True)
    return compiled


def convolution_and_gradients(filters, geometry, is_fed):
    def build(x, gradient, fed):
        weights = fed if is_fed else ops.constant(filters)
        return [
            ops.apply("relu", convolution.conv(x, weights, **geometry) + 1 + gradient),
            convolution.conv_input_gradient(gradient, weights, ops.shape(x), **geometry),
            convolution.conv_filter_gradient(x, gradient, ops.shape(weights), **geometry),
        ]

    return build


@pytest.mark.parametrize("seed", range(72))
def test_convolutions_and_their_gradients(seed):
    rng, rank, (groups, depth, outputs) = np.random.default_rng(seed), seed // 6 % 3 + 1, GROUPINGS[seed % 6]
    window, strides = (tuple(rng.integers(1, most, rank).tolist()) for most in (5, 4))
    dilations = tuple(int(rng.integers(1, 3)) if stride == 1 else 1 for stride in strides)
    padding = "same" if rng.random() < 0.5 else tuple(map(tuple, rng.integers(0, 4, (rank, 2)).tolist()))
    filters, feeds = normal(rng, *window, depth, groups * outputs), []
    for batch in (2, 1, 3):
        sides = rng.integers(7, 11, rank).tolist()
        places = sliding.output_sizes(padding, sides, window, strides, dilations)
        feeds.append(
            [normal(rng, batch, *sides, groups * depth), normal(rng, batch, *places, groups * outputs), filters]
        )
    is_free, is_fed = seed // 18 % 2, seed // 36
    types = [(FLOAT, (*[None] * (rank + 1), x.shape[-1]) if is_free else x.shape) for x in feeds[0][:2]]
    build = convolution_and_gradients(filters, {"strides": strides, "dilations": dilations, "padding": padding}, is_fed)
    kind = LateProgram if seed % 5 == 0 else Program
    program = compare(build, [*types, (FLOAT, filters.shape)], feeds if is_free else feeds[:1], kind)
    assert kind is LateProgram or is_fed or program.plans[0].python_calls == 0


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("sides", [(700,), (700, 1), (40, 45), (9, 14, 15)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_wide_layers_of_few_outputs_run_at_any_size(is_fed, sides, is_transposed):
    rng, rank = np.random.default_rng(0), len(sides)
    strides, window = (1 + is_transposed,) * rank, [min(side, 5) for side in sides]
    filters = normal(rng, *window, *(3, 40)[:: 1 if is_transposed else -1]) / 20
    geometry = {"strides": strides, "dilations": (1,) * rank, "padding": "same"}

    def build(x, residual, fed):
        weights = fed if is_fed else ops.constant(filters)
        if is_transposed:
            y = convolution.conv_input_gradient(x, weights, ops.vector(ops.sizes(residual)), **geometry)
        else:
            y = convolution.conv(x, weights, **geometry)
        return [ops.apply("relu", (y if is_fed else y * np.float32([1, -2, 3])) + np.float32([4, 0, 1]) + residual)]

    feeds = []
    for batch, shape in ((2, sides), (1, [min(side, 3) for side in sides]), (0, sides)):
        places = sliding.output_sizes("same", shape, window, strides, (1,) * rank)
        feeds.append([normal(rng, batch, *places, 40), normal(rng, batch, *shape, 3), filters])
    free = [None, *(1 if side == 1 else None for side in sides)]
    program = compare(build, [(FLOAT, (*free, 40)), (FLOAT, (*free, 3)), (FLOAT, filters.shape)], feeds)
    assert program.plans[0].python_calls == 0


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize(("taps", "depth", "outputs"), [(7, 16, 2), (3, 64, 64)])
def test_a_window_that_is_larger_than_the_guess_at_a_late_size(is_fed, taps, depth, outputs):
    rng = np.random.default_rng(0)
    x, filters = normal(rng, 1, 2000, 8, depth), normal(rng, taps, taps, depth, outputs) / 20
    geometry = {"strides": (1, 1), "dilations": (1, 1), "padding": ((0, 0), (0, 0))}

    def build(x, fed):
        return [convolution.conv(x[:, ::256], fed if is_fed else ops.constant(filters), **geometry)]

    compare(build, [(FLOAT, (1, None, 8, depth)), (FLOAT, filters.shape)], [[x, filters]], LateProgram)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("groups", "depth", "outputs"), [(1, 3, 5), (4, 3, 4), (1, 32, 32)])
def test_an_infinity_reaches_only_the_results_that_it_counts_in(is_fed, operand, stride, groups, depth, outputs):
    rng = np.random.default_rng(0)
    shapes = (1, 9, 9, groups * depth), (1, *[8 // stride + 1] * 2, groups * outputs), (3, 3, depth, groups * outputs)
    arrays = [normal(rng, *shape) for shape in shapes]
    arrays[operand][0, 2 if operand == 2 else 4, 0, 0] = np.inf
    build = convolution_and_gradients(
        arrays[2], {"strides": (stride, stride), "dilations": (1, 1), "padding": "same"}, is_fed
    )
    compare(build, [(FLOAT, shape) for shape in shapes], [arrays])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_scale_of_zero_on_an_infinite_weight_gives_no_warning(is_transposed):
    x, filters = np.ones((1, 30, 30, 2), FLOAT), np.full((2, 2, 1 + is_transposed, 2), np.inf, FLOAT)
    geometry = {"strides": (2, 2), "dilations": (1, 1), "padding": "same"}

    def build(x):
        if is_transposed:
            y = convolution.conv_input_gradient(x, filters, ops.vector([1, 60, 60, 2]), **geometry)
        else:
            y = convolution.conv(x, filters, **geometry)
        return [y * np.float32([0, 2])]

    (result,) = traced_program(build, (FLOAT, x.shape)).run([x])
    np.testing.assert_array_equal(result, np.broadcast_to([np.nan, np.inf], result.shape))


@pytest.mark.parametrize("dtype", [FLOAT, np.dtype("float64")])
@pytest.mark.parametrize("depth", [1, 20])
@pytest.mark.parametrize(
    ("taps", "dilation", "pair", "place"), [(1, 1, (1, 0), 0), (2, 1, (0, 2), 3), (2, 5, (4, 4), 3)]
)
def test_an_infinite_gradient_makes_nan_of_a_window_of_padding(dtype, depth, taps, dilation, pair, place):
    def build(x, gradient):
        geometry = {"strides": (1,), "dilations": (dilation,), "padding": (pair,)}
        return [convolution.conv_filter_gradient(x, gradient, ops.vector([taps, depth, 20]), **geometry)]

    (places,) = sliding.output_sizes((pair,), [3], [taps], [1], [dilation])
    x, gradient = np.ones((1, 3, 20), dtype), np.ones((1, places, 20), dtype)
    gradient[0, place, 7] = np.inf
    program = compare(build, [(dtype, x.shape), (dtype, gradient.shape)], [[x, gradient]])
    assert np.isnan(program.run([x, gradient])[0][..., 7]).all()


@pytest.mark.parametrize("dtype", [FLOAT, np.dtype("float64")])
@pytest.mark.parametrize("sides", [(0, 3), (3, 0), (0, 3, 3)])
@pytest.mark.parametrize("channels", [1, 20])
def test_pools_of_nothing_but_padding(dtype, sides, channels):
    rank = len(sides)
    geometry = {"window": (3,) * rank, "strides": (1,) * rank, "padding": ((2, 2),) * rank}

    def build(x, gradient):
        gradients = (pooling.pool_gradient(x, gradient, reduction=each, **geometry) for each in ("max", "mean"))
        return [pooling.arg_pool(x, **geometry), *gradients]

    arrays = [np.ones((2, *(side + more for side in sides), channels), dtype) for more in (0, 2)]
    with np.errstate(divide="ignore"):
        compare(build, [(dtype, (*[None] * (rank + 1), channels))] * 2, [arrays])


@pytest.mark.parametrize("blocks", [(2, 3), (4,)])
@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("margin", [0, 1])
def test_space_to_batch_becomes_a_dilation(blocks, is_free, margin, monkeypatch):
    rng, rank = np.random.default_rng(0), len(blocks)
    filters = normal(rng, *[1] * (2 - rank), *[3] * rank, 4, 5)

    def build(x):
        extras = [-ops.as_index(ops.dim(x, k + 1)) % block for k, block in enumerate(blocks)]
        paddings = [each for b, extra in zip(blocks, extras, strict=True) for each in (b * margin, b * margin + extra)]
        crops = [each for extra in extras for each in (0, extra)]
        paddings, crops = (ops.reshape(ops.vector(each), [rank, 2]) for each in (paddings, crops))
        y = SpaceToBatchND(x, ops.vector(blocks), paddings)
        y = y[:, None] if rank == 1 else y
        y = convolution.conv(y, ops.constant(filters), strides=(1, 1), dilations=(1, 1), padding=((0, 0), (0, 0)))
        return [BatchToSpaceND(ops.squeeze(y, axes=(1,)) if rank == 1 else y, ops.vector(blocks), crops)]

    made, cropped = [], dilated_convolutions._cropped
    monkeypatch.setattr(dilated_convolutions, "_cropped", lambda *each: made.append(cropped(*each)) or made[-1])
    feeds = [[normal(rng, batch, *[side] * rank, 4)] for batch, side in [(2, 13), (1, 12), (3, 19), (1, 22)]]
    shape = (*[None] * (rank + 1), 4) if is_free else feeds[0][0].shape
    program = compare(build, [(FLOAT, shape)], feeds if is_free else feeds[:1])
    assert made[0] is not None
    assert len(program.plans) <= 2


@pytest.mark.parametrize("channels", [1, 3, 70])
@pytest.mark.parametrize("coordinates", ["asymmetric", "align_corners", "half_pixel"])
def test_resizes_match_their_forms_as_gathers(channels, coordinates):
    def build(x, like):
        size = ops.shape(like)
        return [
            resize(x, size, method=method, coordinates=coordinates)
            for method in ("nearest", "bilinear")
            for resize in (images.resize, resampling.resize_by_gathers)
        ]

    rng, types = np.random.default_rng(0), [(FLOAT, (None, None, None, channels)), (FLOAT, (None, None))]
    feeds = [[normal(rng, 2, 9, 7, channels), normal(rng, *size)] for size in [(20, 31), (4, 3), (1, 9), (9, 7)]]
    program = compare(build, types, feeds)
    for arrays in feeds:
        nearest, picked, bilinear, blended = program.run(arrays)
        np.testing.assert_array_equal(nearest, picked)
        np.testing.assert_allclose(bilinear, blended, atol=1e-5)
    direct = traced_program(lambda *inputs: build(*inputs)[::2], *types)
    direct.run(feeds[0])
    assert direct.plans[0].python_calls == 0


@pytest.mark.parametrize("channels", [1, 70])
@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_the_gradient_of_a_resize(channels, method):
    def build(gradient, like):
        return [resampling.resize_gradient(gradient, ops.sizes(like), method=method, coordinates="half_pixel")]

    rng, types = np.random.default_rng(0), [(FLOAT, (None, None, None, channels)), (FLOAT, (None, None))]
    feeds = [[normal(rng, 2, 9, 7, channels), normal(rng, *size)] for size in [(20, 31), (4, 3), (1, 9), (9, 7)]]
    feeds[0][0][1, 4, 4] = np.inf
    compare(build, types, feeds)


@pytest.mark.parametrize("shape", [(2, 9, 16, 40), (1, 4, 5, 9, 40)])
def test_groups_with_as_many_outputs_as_inputs_before_a_pointwise_convolution(shape):
    rng, ones = np.random.default_rng(0), (1,) * (len(shape) - 2)
    filters, matrix = normal(rng, *[3] * len(ones), 4, 40) / 8, normal(rng, *ones, 40, 7)
    geometry = {"strides": ones, "dilations": ones, "padding": "same"}

    def build(x):
        return [convolution.conv(convolution.conv(x, filters, **geometry), matrix, **geometry)]

    compare(build, [(FLOAT, shape)], [[normal(rng, *shape)]])


@pytest.mark.parametrize("is_gradient", [False, True])
def test_a_tap_outside_its_axis_is_refused(is_gradient):
    def build(x, indices, weights):
        taps = [resampling.Taps(indices, weights)]
        return [resampling.resample_gradient(x[:, :1], taps, [4]) if is_gradient else resampling.resample(x, taps)]

    arrays = [np.ones((1, 4, 2, 3), FLOAT), np.array([[0, 4]]), np.ones((1, 2), FLOAT)]
    with pytest.raises(BadIndexError):
        traced_program(build, *((each.dtype, each.shape) for each in arrays)).run(arrays)


def test_a_shape_of_free_length_is_followed_where_the_op_fixes_the_length():
    rng, geometry = np.random.default_rng(0), {"strides": (1, 1), "dilations": (1, 1), "padding": "same"}
    x, gradient = normal(rng, 2, 5, 6, 2), normal(rng, 2, 5, 6, 3)

    def build(x, gradient, shape):
        return [convolution.conv_filter_gradient(x, gradient, ops.ensure_shape(shape, shape=(4,)), **geometry)]

    feeds = [[x, gradient, np.int32([taps, 2, 2, 3])] for taps in (3, 1)]
    program = compare(build, [(FLOAT, (None,) * 4), (FLOAT, (None,) * 4), (feeds[0][2].dtype, (None,))], feeds)
    assert [plan.python_calls for plan in program.plans] == [0, 0]
    for shape in ([3, 2, 2], [3, 2, 2, 3, 1]):
        with pytest.raises(ShapeError):
            program.run([x, gradient, np.int32(shape)])


@pytest.mark.parametrize("seed", range(48))
def test_a_filter_larger_than_the_image(seed):
    rng, rank, (groups, depth, outputs) = np.random.default_rng(seed), seed % 3 + 1, GROUPINGS[seed // 8]
    window, strides, dilations = (tuple(rng.integers(1, most, rank).tolist()) for most in (40 // rank, 4, 3))
    extents = list(map(sliding.extent, window, dilations))
    padding = "same" if seed % 4 else tuple((cut := int(rng.integers(each)), each - cut) for each in extents)
    filters, feeds = normal(rng, *window, depth, groups * outputs), []
    if seed % 5 < 2:
        filters.flat[rng.integers(filters.size, size=2)] = np.inf
    for _ in range(3):
        sides = rng.integers(1, 5, rank).tolist()
        places = sliding.output_sizes(padding, sides, window, strides, dilations)
        feeds.append([normal(rng, 2, *sides, groups * depth), normal(rng, 2, *places, groups * outputs), filters])
    geometry = {"strides": strides, "dilations": dilations, "padding": padding}
    types = [(FLOAT, (*[None] * (rank + 1), x.shape[-1])) for x in feeds[0][:2]]
    compare(convolution_and_gradients(filters, geometry, seed % 2), [*types, (FLOAT, filters.shape)], feeds)
