"""Every dtype runs on compiled kernels, and gives what the nodes give one by one in NumPy."""

import numpy as np
import pytest

from tests.programs import traced_program
from tfthaw.errors import InputError
from tfthaw.executor.planning import python_calls
from tfthaw.graph import ops
from tfthaw.graph.ops.neural import convolution, fixed_point, networks, pooling
from tfthaw.importer.tensorflow.lowering.quantised.eight_bit import QuantizedMatMul
from tfthaw.kernels.cpu.numeric.algebra import matmul
from tfthaw.kernels.dtypes import from_name

GEOMETRY = {"strides": (1, 1), "dilations": (1, 1), "padding": "same"}


def normal(dtype, *shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(from_name(dtype))


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.fixture
def both(monkeypatch):
    """The results without kernels, and those with nothing else. The first axis of each feed is free."""

    def run(build, *feeds):
        types = [(feed.dtype, (None, *feed.shape[1:])) for feed in feeds]
        expected = traced_program(lambda *x: [build(*x)], *types, compiled=False).run(feeds)[0]
        with monkeypatch.context() as patch:
            patch.setattr(python_calls, "in_numpy", lambda node, *_: pytest.fail(f"{node.operation} runs in NumPy"))
            result = traced_program(lambda *x: [build(*x)], *types).run(feeds)[0]
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        return result, expected

    return run


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("bfloat16", 2e-2)])
def test_a_network_in_half_precision(both, dtype, tolerance):
    def build(x):
        x = ops.apply("relu", convolution.conv(x, normal(dtype, 3, 3, 3, 8), **GEOMETRY) * 0.1 + normal(dtype, 8))
        x = pooling.pool(x, reduction="max", window=(2, 2), strides=(2, 2), padding="same")
        return networks.softmax(ops.matmul(ops.reduce(x, reduction="mean", axes=(1, 2)), normal(dtype, 8, 5)))

    result, expected = both(build, normal(dtype, 2, 8, 8, 3))
    np.testing.assert_allclose(result.astype(float), expected.astype(float), tolerance)


@pytest.mark.parametrize(
    "build", [lambda x: x * x / 1000, lambda x: ops.cast(ops.matmul(x, np.float16([[300]])), dtype=np.float32) / 1000]
)
def test_float16_overflows_inside_a_chain(both, build):
    assert abs(both(build, np.float16([[300], [-300], [0]]))[0]).ravel().tolist() == [np.inf, np.inf, 0]


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_maximum_over_a_window_starts_from_the_lowest_number(both, dtype):
    x = np.full((1, 4, 4, 2), -np.inf if dtype == "float16" else -128, dtype)
    result, _ = both(lambda x: pooling.pool(x, reduction="max", window=(2, 2), strides=(2, 2), padding="same"), x)
    assert (result == {"float16": -65504, "int8": -128}[dtype]).all()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("result_dtype", [None, "int32"])
def test_integer_products_wrap(both, dtype, transpose_a, result_dtype):
    def build(a, b):
        a, b = (ops.cast(x, dtype=result_dtype or dtype) for x in (a, b))
        return ops.matmul(a, b, transpose_a=transpose_a, transpose_b=True)

    a, b = integers(dtype, 33, 33), integers(dtype, 20, 33)
    np.testing.assert_array_equal(*both(build, a, b))
    np.testing.assert_array_equal(*both(lambda a: build(a, b), a))


@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 200), ("int8", -128), ("int16", 0), ("uint8", 0.5)])
@pytest.mark.parametrize("largest", [255, 32767])
def test_sums_of_quantised_numbers_are_exact(both, dtype, zero_point, largest):
    filter = np.full((3, 3, 40, 5), float(largest)) - np.arange(5)

    def build(x):
        return ops.cast(convolution.conv(ops.cast(x, dtype=float) - zero_point, filter, **GEOMETRY), dtype=np.int64)

    np.testing.assert_array_equal(*both(build, np.full((2, 5, 5, 40), np.iinfo(dtype).max, dtype)))


def requantised(sums, shift, zero_point=-3, low=-125):
    scaled = fixed_point.rescale(sums, *(ops.constant(each, "int32") for each in (1_518_500_250, shift)))
    return ops.cast(ops.apply("minimum", ops.apply("maximum", scaled, low), 130) + zero_point, dtype=np.int8)


def centred(x, zero_point):
    return ops.cast(x, dtype=np.int32) - zero_point


@pytest.mark.parametrize(
    ("zero_point", "shift", "low"),
    [(5, [8] * 6 + [9] * 2, -125), (0, 8, 0), (300, 8, -125), (5, 0, -125), (5, 8, -999)],
)
def test_the_layers_of_a_quantised_network(both, zero_point, shift, low):
    """The last three forms are not those of any converter, and have no kernel of their own."""

    def build(x):
        sums = convolution.conv(centred(x, zero_point), integers("int8", 3, 3, 8, 8).astype("int32"), **GEOMETRY)
        y = requantised(sums + integers("int16", 8).astype("int32"), shift, low=low)
        y = fixed_point.look_up(ops.constant(integers("int8", 256)), y)
        sums = convolution.conv(centred(y, -3), integers("int8", 3, 3, 1, 8).astype("int32"), **GEOMETRY)
        y = requantised(centred(requantised(sums, 7), 1) * 2**19 - centred(x, 2) * 2**20, 20)
        gate = pooling.pool(y, reduction="max", window=(6, 5), strides=(6, 5), padding="same")
        return ops.concat(requantised(centred(gate, -9) * centred(y, 4), 7), y, axis=3)

    np.testing.assert_array_equal(*both(build, integers("int8", 2, 6, 5, 8)))


@pytest.mark.parametrize("padding", ["same", ((0, 0), (0, 0)), ((2, 0), (0, 1))])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("max", "float64"), ("max", "int32"), ("max", "int64"), ("mean", "float64"), ("conv", "float64")],
)
def test_windows_of_wide_numbers(both, kind, dtype, padding):
    def build(x):
        if kind == "conv":
            return convolution.conv(x, normal(dtype, 3, 2, 1, 5), strides=(2, 1), dilations=(1, 2), padding=padding)
        return pooling.pool(x, reduction=kind, window=(3, 2), strides=(2, 1), padding=padding)

    x = (normal("float64", 2, 7, 6, 5) * 99).astype(dtype)
    if dtype == "float64":
        x[0, 2, 3, 0], x[1, ..., 1] = np.nan, -np.inf
    np.testing.assert_allclose(*both(build, x), 1e-13)


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_a_vast_padding_is_not_written_out(dtype):
    """It would take terabytes."""
    far, x = 10**6, integers("int8", 1, 1, 1, 4).astype(dtype)
    filter = integers("int8", 1, 1, 1, 4).astype("int32" if dtype == "int8" else dtype)
    geometry = {"strides": (far, far), "dilations": (1, 1), "padding": ((far, far), (far, far))}
    program = traced_program(
        lambda x: [convolution.conv(ops.cast(x, dtype=filter.dtype), filter, **geometry)], (x.dtype, x.shape)
    )
    np.testing.assert_array_equal(program.run([x])[0], np.pad(x * filter, ((0, 0), (1, 1), (1, 1), (0, 0))))


def test_a_product_of_int64_is_exact_on_both_sides_of_the_limit_of_float64():
    for limit in 2**23, 2**27:
        a, b = integers("int64", 30, 64) % limit, integers("int64", 64, 40) % limit
        np.testing.assert_array_equal(matmul(a, b, transpose_a=False, transpose_b=False), a @ b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("reduction", ["sum", "prod", "logsumexp"])
@pytest.mark.parametrize(("axis", "exclusive", "reverse"), [(0, False, True), (1, True, False), (1, False, False)])
def test_scans_in_half_precision_round_at_each_step(both, dtype, reduction, axis, exclusive, reverse):
    x = normal(dtype, 9, 600)
    x[0, 50], x[1, 50], x[2, :3], x[3, 90] = np.inf, np.inf, -np.inf, np.nan
    result, expected = both(
        lambda x: ops.scan(x, reduction=reduction, axis=axis, exclusive=exclusive, reverse=reverse), x
    )
    np.testing.assert_array_equal(result.astype(float), expected.astype(float))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize("axes", [(1,), (0, 2)])
def test_means_of_integers(both, dtype, axes):
    np.testing.assert_array_equal(*both(lambda x: ops.reduce(x, reduction="mean", axes=axes), integers(dtype, 5, 9, 4)))


@pytest.mark.parametrize("function", ["div", "floor_div", "floor_mod", "truncate_mod", "pow"])
def test_an_empty_operand_meets_no_zero_divisor_or_negative_exponent(both, function):
    for result in both(lambda a, b: ops.apply(function, a, b), np.zeros((0, 2), np.int32), np.int32([[0, -1]])):
        assert result.shape == (0, 2)


def test_a_mean_of_more_bytes_than_int32_can_add_up(both):
    result, _ = both(lambda x: ops.reduce(x, reduction="mean", axes=(0, 1)), np.full((3000, 3000), 255, np.uint8))
    assert result == 255


@pytest.mark.parametrize("reduction", ["sum", "mean", "prod"])
def test_complex_reductions_along_a_short_axis(both, reduction):
    z = normal("float64", 9, 5, 6).view(complex)
    np.testing.assert_allclose(*both(lambda z: ops.reduce(z, reduction=reduction, axes=(-2,)), z), 1e-14)


def test_float64(both):
    def build(x, y):
        hidden = ops.apply("tanh", ops.matmul(x, normal("float64", 7, 9)) + 1)
        return ops.matmul(ops.apply("sin", hidden), ops.apply("softplus", y), transpose_b=True)

    np.testing.assert_allclose(*both(build, normal("float64", 30, 7), normal("float64", 11, 9)), 0, 1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_complex_chains(both, dtype):
    def build(x, y):
        z = ops.apply("complex", x, y)
        return ops.apply("exp", z) * ops.apply("conj", z) / (z + 2)

    result, expected = both(build, normal(dtype, 30, 7), normal(dtype, 1, 7))
    np.testing.assert_allclose(result, expected, 10 * np.finfo(dtype).eps)


def test_division_by_zero_fails_inside_a_chain():
    program = traced_program(lambda a, b: [(a + 1) // b * 2], (np.dtype("int32"), (3,)), (np.dtype("int32"), (3,)))
    assert program.run([np.int32([6, -8, 0]), np.int32([2, 2, -3])])[0].tolist() == [6, -8, -2]
    with pytest.raises(InputError, match="division by zero"):
        program.run([np.int32([6, -8, 0]), np.int32([2, 0, -3])])


@pytest.mark.parametrize("log", [False, True])
def test_softmax_of_float64(both, log):
    np.testing.assert_allclose(
        *both(lambda x: networks.softmax(x, log=log), normal("float64", 9, 21) * 5), 1e-14, 1e-15
    )


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_a_quantised_product_whose_ranges_are_fed(both, transpose_a, transpose_b):
    def build(a, b, ends):
        flags = {"transpose_a": transpose_a, "transpose_b": transpose_b}
        return QuantizedMatMul(a, b, *(ends[0, k] for k in range(4)), **flags, Toutput=np.dtype("int32"))[0]

    a, b = integers("uint8", 6, 6), integers("uint8", 36).reshape(6, 6)
    result, _ = both(build, a, b, np.float32([[-10, 245, 300, 555]]))
    left, right = (a.T if transpose_a else a).astype(int) - 10, (b.T if transpose_b else b).astype(int) + 300
    np.testing.assert_array_equal(result, left @ right)


@pytest.mark.parametrize("exponent", [-12, -1, 1, 5, 6, 16, 2.5, 40])
def test_powers_of_float64(both, exponent):
    x = np.concatenate([normal("float64", 50), [0, -0.0, np.inf, -np.inf, np.nan, 1e200]])
    np.testing.assert_allclose(*both(lambda x: x**exponent, x), 2e-15)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", "int16"])
def test_orderings_of_short_numbers(both, dtype):
    x = (normal("float32", 5, 40) * 20).astype(from_name(dtype))
    np.testing.assert_array_equal(
        *both(lambda x: ops.arg_reduce(x, reduction="max", axis=1, dtype=np.dtype("int64")), x)
    )
    for output in (0, 1):
        np.testing.assert_array_equal(*both(lambda x, k=output: ops.top_k(x, 3, index_dtype=np.dtype("int32"))[k], x))


def test_a_transposed_convolution_in_float16(both):
    def build(x):
        shape = ops.vector([ops.dim(x, 0), 8, 8, 5])
        return convolution.conv_input_gradient(
            x, normal("float16", 3, 3, 5, 6), shape, **GEOMETRY | {"strides": (2, 2)}
        )

    np.testing.assert_allclose(*both(build, normal("float16", 2, 4, 4, 6)), 1e-3, 1e-4)


def test_a_sum_of_float16_over_axes_apart_is_rounded_once(both):
    x = np.float16([[[60000, 60000], [1, 1]], [[-60000, -60000], [1, 1]]])
    assert both(lambda x: ops.reduce(x, reduction="sum", axes=(0, 2)), x)[0].tolist() == [0, 4]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize(("depth", "outputs"), [(1, 20), (20, 7)])
@pytest.mark.parametrize("padding", ["same", ((3, 1), (0, 0)), ((0, 0), (1, 0))])
def test_one_filter_on_images_of_one_column_and_of_more(both, dtype, depth, outputs, padding):
    is_bytes = dtype == "int8"
    make = integers if is_bytes else normal
    filters = ops.constant(make(dtype, 4, 1, depth, outputs).astype("int32" if is_bytes else dtype))

    def layer(x):
        geometry = {"strides": (2, 3), "dilations": (1, 2), "padding": padding}
        y = convolution.conv(centred(x, 5) if is_bytes else x, filters, **geometry)
        return pooling.pool(
            requantised(y, 8) if is_bytes else y, reduction="max", window=(3, 1), strides=(1, 1), padding="same"
        )

    def build(column, image):
        return ops.concat(layer(column), layer(image), axis=2)

    np.testing.assert_allclose(*both(build, make(dtype, 2, 23, 1, 20), make(dtype, 2, 23, 5, 20)), 1e-5, 1e-5)


@pytest.mark.parametrize("depth", [1, 12])
@pytest.mark.parametrize("strides", [(2**62, 1), (2**60 + 1, 2**62), (2, 2**62)])
def test_bytes_with_strides_far_past_the_image(both, depth, strides):
    def build(x):
        filters = integers("int8", 3, 3, depth, 12).astype("int32")
        return requantised(convolution.conv(centred(x, 5), filters, **GEOMETRY | {"strides": strides}), 8)

    np.testing.assert_array_equal(*both(build, integers("int8", 9, 6, 7, 12)))
