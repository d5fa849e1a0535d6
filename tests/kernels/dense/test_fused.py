import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from tests.kernels.dense.harness import normal, run_all, seeded, seen_through, sliced
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.kernels.cpu.numeric import elementwise, series_formulas, special_formulas
from tfthaw.kernels.cpu.numeric.assembly import Assembly, Term
from tfthaw.kernels.cpu.numeric.formulas import DIVISIONS, DTYPE_NAMES, SINGLE
from tfthaw.kernels.cpu.numeric.programs import Program, Step, result_dtype
from tfthaw.kernels.cpu.runtime.views import View
from tfthaw.kernels.cpu.simd.elementwise.fused import Elementwise
from tfthaw.kernels.dtypes import BOOL, FLOAT32, FLOAT64, INT32, from_name, kind_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SPECIAL = np.float32([0, -0.0, 1, -1, 0.5, np.inf, -np.inf, np.nan, 1e-45, -1e-40, 3.4e38, -3.4e38, 88.72, 2**31])
PARAMETERS = {"clamp": (-1.0, 6.0), "leaky_relu": (0.25,)}
DTYPES = [from_name(name) for name in DTYPE_NAMES]
EXACT = {
    **elementwise.UNARY,
    **elementwise.BINARY,
    **elementwise.COMPARE,
    "clamp": lambda x: np.clip(x, -1, 6),
    "leaky_relu": lambda x: np.where(x > 0, x, x / 4),
    "select": np.where,
    "copy": np.copy,
    **{f"to_{dtype}": lambda x, dtype=dtype: cast(x, dtype) for dtype in DTYPES},
}
# The reference, and the units in the last place that are allowed.
APPROXIMATE = {
    "exp": (np.exp, 1.5),
    "log": (np.log, 1.5),
    "expm1": (np.expm1, 2.5),
    "log1p": (np.log1p, 2),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "tanh": (np.tanh, 3),
    "sigmoid": (special.expit, 3),
    "erf": (special.erf, 3),
    "erfc": (special.erfc, 6),
    "softplus": (lambda x: np.logaddexp(x, 0), 3),
    "elu": (lambda x: np.where(x < 0, np.expm1(x), x), 2),
    **{name: (getattr(np, name), 4) for name in ("tan", "sinh", "cosh", "atan", "asin", "acos")},
    **{name: (getattr(np, name), 4) for name in ("asinh", "acosh", "atanh")},
}
COMPOSITE = {
    "swish": lambda x: x * special.expit(x),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
}


def signatures(function):
    arity = 2 if function in elementwise.BINARY | elementwise.COMPARE else 1
    tried = [(BOOL, dtype, dtype) if function == "select" else (dtype,) * arity for dtype in DTYPES]
    return [dtypes for dtypes in tried if result_dtype(function, dtypes) is not None]


SIGNATURES = {function: found for function in EXACT if (found := signatures(function))}
TESTED_APART = {"pow", "atan2", "angle", "digamma", "lgamma", *series_formulas.ANY_FLOAT, *SINGLE}
ROUNDED_AS_NUMPY = sorted(SIGNATURES.keys() - APPROXIMATE.keys() - TESTED_APART)


def cast(x, dtype):
    """As TensorFlow on x86: short integers by way of int32, and half precision by way of float32."""
    x = x if dtype.kind == "c" else x.real
    if x.dtype.kind == "f" and dtype.kind in "iu":
        wide = np.iinfo(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
        x = np.where(abs(x) < -float(wide.min), x, np.float32(wide.min)).astype(wide.dtype)
    return (x.astype(np.float32) if kind_of(dtype) == "f" and dtype.itemsize == 2 else x).astype(dtype)


def reference(function, *arguments):
    result = np.asarray(EXACT[function](*map(elementwise.widen, arguments)))
    return result.astype(result_dtype(function, [x.dtype for x in arguments]))


def assert_same(result, expected):
    assert result.dtype == expected.dtype
    np.testing.assert_array_equal(elementwise.widen(result), elementwise.widen(expected), strict=True)


def apply(function, *arguments):
    step = Step(function, tuple(range(len(arguments))), PARAMETERS.get(function, ()))
    program, shape = Program([x.dtype for x in arguments], [step], [len(arguments)]), arguments[0].shape
    kernel = Elementwise(program, shape, [View.whole(shape)] * len(arguments))
    return run_all(kernel, arguments, [np.empty(shape, program.output_dtypes[0])])[0]


def samples(dtype):
    if dtype.kind in "iu":
        ends = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([0, 1, -1, 7, -7, 3, 40, 2**24 + 1, 2**52 - 1, *ends]).astype(dtype)
    reals = np.concatenate([SPECIAL, [2.5, -1.5, 65519, 65520], normal(9) * 5])
    return (elementwise.BINARY["complex"](reals, np.roll(reals, 5)) if dtype.kind == "c" else reals).astype(dtype)


def rounds_otherwise(function, dtype):
    return dtype.kind == "c" and function in ("mul", "square", "div", "reciprocal", "abs", "sqrt", "rsqrt", "sign")


@pytest.mark.parametrize("function", ROUNDED_AS_NUMPY)
def test_exact_functions_equal_numpy(function):
    for dtypes in SIGNATURES[function]:
        if rounds_otherwise(function, dtypes[0]):
            continue
        arguments = [grid.ravel() for grid in np.meshgrid(*map(samples, dtypes))]
        if function in DIVISIONS and dtypes[0].kind in "iu":
            arguments = [x[arguments[1] != 0] for x in arguments]
        result, expected = apply(function, *arguments), reference(function, *arguments)
        assert_same(result, expected)
        if function not in ("relu", "maximum", "minimum") and result.dtype.kind == "f":  # NumPy leaves those open
            np.testing.assert_array_equal(np.signbit(result[result == 0]), np.signbit(expected[result == 0]))


@pytest.mark.parametrize("function", DIVISIONS)
@pytest.mark.parametrize(("dtype", "bits"), [("int32", 31), ("int64", 30), ("int64", 32), ("int64", 52), ("int64", 62)])
def test_integer_division(function, dtype, bits):
    random = np.random.default_rng(bits)
    b = (random.integers(-(2**bits), 2**bits, 5000) >> random.integers(0, bits, 5000)).astype(dtype)
    b[abs(b) < 2] = 3
    a = (random.integers(-(2**bits) + 2, 2**bits, 5000) // b * b + random.integers(-1, 2, 5000)).astype(dtype)
    assert_same(apply(function, a, b), reference(function, a, b))
    b[-1] = 0
    with pytest.raises(InputError, match="division by zero"):
        apply(function, a, b)


@pytest.mark.parametrize("edge", [0, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32])
def test_int64_on_both_sides_of_what_int32_holds(edge):
    x = np.arange(-50, 50) * 12345
    x[61] = edge
    assert_same(apply("to_float64", x), x.astype(float))
    for floats in (x.astype(np.float32), x + 0.75):
        assert_same(apply("to_int64", floats), floats.astype(np.int64))
    for function in DIVISIONS:
        for a, b in ((x, np.full(100, -7)), (x[::-1].copy(), np.where(x, x, 3))):
            assert_same(apply(function, a, b), reference(function, a, b))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("function", ["mul", "square", "div", "reciprocal", "abs", "exp", "sign"])
def test_complex_functions(function, dtype):
    a, b = (normal(500, 2, seed=seed).view(np.complex64).ravel().astype(dtype) * 3 for seed in (1, 2))
    large = np.finfo(dtype).max / 4
    edges = {"abs": [0, large + 1j * large, complex(np.inf, np.nan)], "exp": [0, complex(-np.inf, np.inf), np.inf]}
    edges["sign"] = [0, large - 1j * large, 1e-30j]
    a[:3] = edges.get(function, a[:3])
    if function == "div":
        a[:3], b[:3] = [1 + 1j, large, 1], [0, large + 1j * large, 2j]
    arguments = (a, b) if function in elementwise.BINARY else (a,)
    np.testing.assert_allclose(apply(function, *arguments), reference(function, *arguments), 5 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("function", ["log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "rsqrt", "sigmoid"])
def test_transcendental_complex_functions(function, dtype):
    """Against the C library: on both sides of each cut, at the ends of the range, and where parts are not finite."""
    limits = np.finfo(dtype)
    sizes = [0, 0.5, 1, 3, 30, *[limits.smallest_subnormal, 1e-20, limits.max, np.inf] * (function in ("log", "sqrt"))]
    parts = np.array([*sizes, *np.negative(sizes, dtype=float), np.nan], limits.dtype)
    grid = np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
    z = np.concatenate([grid, normal(500, 2).view(np.complex64).ravel().astype(dtype) * 2])
    result, expected = apply(function, z), elementwise.UNARY[function](z.astype(np.clongdouble)).astype(dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(result), finite)
    np.testing.assert_allclose(result[finite], expected[finite], 16 * limits.eps, limits.eps * (function == "log"))
    if function in ("log", "sqrt"):
        np.testing.assert_allclose(result.real, expected.real, 16 * limits.eps, limits.eps)
        np.testing.assert_allclose(result.imag, expected.imag, 16 * limits.eps, limits.tiny)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("function", ["tan", "tanh", "sigmoid"])
def test_complex_functions_far_out_on_their_plateaus(function, dtype):
    parts = np.array([0.6, 50, -50, 1500, -1500, np.inf, -np.inf, np.nan], np.finfo(dtype).dtype)
    z = np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
    z = z[np.isfinite(z.real)] if function == "sigmoid" else z
    expected = elementwise.UNARY[function](z.astype(np.clongdouble)).astype(dtype)
    np.testing.assert_allclose(apply(function, z), expected, 16 * np.finfo(dtype).eps, np.finfo(dtype).tiny)


def test_the_error_function_of_float64():
    x = np.concatenate([SPECIAL, np.linspace(-7, 7, 20_001), np.logspace(-300, 0, 999)])
    np.testing.assert_allclose(apply("erf", x), [math.erf(each) for each in x], 4 * np.finfo(float).eps, 5e-324)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "int64"])
def test_powers_of_integers_wrap(dtype):
    numbers = samples(np.dtype(dtype))
    x, y = (np.tile(grid.ravel(), 9) for grid in np.meshgrid(numbers, numbers[numbers >= 0]))
    wrapped = [pow(int(base), int(exponent), 2**64) for base, exponent in zip(x, y, strict=True)]
    assert_same(apply("pow", x, y), np.array(wrapped, np.uint64).astype(dtype))
    if numbers.min() < 0:
        y[-1] = -1
        with pytest.raises(InputError, match="negative powers"):
            apply("pow", x, y)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_powers(dtype):
    numbers = np.concatenate([SPECIAL, [2, 3, -2, -3, 2**24 - 1, 1 + 2**-20], normal(60) * 9]).astype(dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    result, expected = apply("pow", x, y), np.power(x.astype(np.longdouble), y).astype(dtype)
    np.testing.assert_allclose(result, expected, np.finfo(dtype).eps)
    np.testing.assert_array_equal(np.signbit(result[result == 0]), np.signbit(expected[result == 0]))
    assert apply("pow", *np.array([[2, 10, -3], [10, 7, 5]], dtype)).tolist() == [1024, 1e7, -243]


@pytest.mark.parametrize("function", sorted(APPROXIMATE.keys() - {"erf", "erfc"}))
def test_transcendental_functions_over_all_of_float64(function):
    exact, ulps = APPROXIMATE[function]
    random = np.random.default_rng(0)
    everywhere = random.integers(0, 2**64, 20_000, np.uint64).view(float)
    turns = np.arange(1, 600_000, 61) * (np.pi / 2)
    x = np.concatenate(
        [SPECIAL, [5e-324, 709.7], everywhere, random.normal(0, 3, 20_000), turns, np.arange(-750, 750, 0.1)]
    )
    x = x[~(x < -700)] if function == "sigmoid" else x  # it is zero where it would be denormal, as in NumPy
    result, expected = apply(function, x), exact(x.astype(np.longdouble))
    rounded = expected.astype(float)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(result[finite & (x == 0)]), np.signbit(rounded[finite & (x == 0)]))
    # The reference's own last place. It counts on Windows and Apple's ARM, where long double is float64.
    reference_ulp = np.finfo(np.longdouble).eps / np.finfo(float).eps
    assert (abs(result - expected)[finite] / np.spacing(abs(rounded[finite]))).max() <= ulps + reference_ulp


@pytest.mark.parametrize("function", APPROXIMATE)
def test_transcendental_functions_over_all_of_float32(function):
    exact, ulps = APPROXIMATE[function]
    everywhere = np.arange(0, 2**32, 40009).astype(np.uint32).view(np.float32)
    turns = (np.arange(1, 640_000, 7) * (np.pi / 2)).astype(np.float32)
    x = np.concatenate([SPECIAL, everywhere, turns, normal(50_000) * 3, np.linspace(-110, 110, 50_001, dtype="f4")])
    result, expected = apply(function, x), exact(x.astype(float))
    rounded = expected.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(result[finite & (x == 0)]), np.signbit(rounded[finite & (x == 0)]))
    assert (abs(result - expected)[finite] / np.spacing(abs(rounded[finite]))).max() <= ulps


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_angles(dtype):
    numbers = np.concatenate([SPECIAL, normal(150) * 9, normal(50) * 1e20]).astype(dtype)
    y, x = (grid.ravel() for grid in np.meshgrid(numbers, numbers))
    expected = np.arctan2(y.astype(np.longdouble), x).astype(dtype)
    for result in (apply("atan2", y, x), apply("angle", elementwise.BINARY["complex"](x, y))):
        np.testing.assert_allclose(result, expected, 3 * np.finfo(dtype).eps, np.finfo(dtype).smallest_subnormal)
        np.testing.assert_array_equal(np.signbit(result[result == 0]), np.signbit(expected[result == 0]))


@pytest.mark.parametrize("function", ["lgamma", "digamma"])
def test_gamma_functions(function):
    everywhere = np.arange(0, 2**32, 40009).astype(np.uint32).view(np.float32)
    roots = np.float32([1, 2, 1.4616321])[:, None] + np.float32(2**-22) * np.arange(-9, 9, dtype=np.float32)
    x = np.concatenate([SPECIAL, everywhere, normal(50_000) * 9, np.arange(-20, 20, dtype=np.float32), roots.ravel()])
    expected = elementwise.UNARY[function](x.astype(float))
    np.testing.assert_allclose(apply(function, x), expected.astype(np.float32), 2e-7, 1e-12)
    if function == "digamma":  # SciPy loses digits beside the negative poles
        np.testing.assert_allclose(apply(function, x[x > 0].astype(float)), expected[x > 0], 1e-14, 2e-15)


@pytest.mark.parametrize("function", ["erfinv", "bessel_i0e", "bessel_i1e"])
def test_interpolated_functions(function):
    everywhere = np.arange(0, 2**32, 40009).astype(np.uint32).view(np.float32)
    x = np.concatenate([SPECIAL, everywhere, normal(50_000) * 9, 1 - np.logspace(-8, 0, 5000, dtype=np.float32)])
    np.testing.assert_allclose(apply(function, x), elementwise.UNARY[function](x.astype(float)), 8e-7, 1e-44)


@pytest.mark.parametrize("function", [*series_formulas.SINGLE, *series_formulas.ANY_FLOAT])
def test_functions_made_of_series(function):
    everywhere = np.arange(0, 2**32, 40009).astype(np.uint32).view(np.float32)
    x = np.concatenate([SPECIAL, everywhere, normal(50_000) * 20, np.linspace(0, 1, 5000, dtype=np.float32)])
    is_wave = function.startswith(("bessel_j", "bessel_y"))
    x = x[~(is_wave & np.isfinite(x) & (abs(x) > 1e6))]  # where the phase has no digits to spare
    expected = elementwise.UNARY[function](x.astype(float))
    np.testing.assert_allclose(apply(function, x), expected.astype(np.float32), 1.2e-7, 3e-9 if is_wave else 2e-45)
    if function in ("dawsn", "expint"):  # test_special_doubles.py has the others
        np.testing.assert_allclose(apply(function, x.astype(float)), expected, 5e-14, 3e-16 * (function == "expint"))


@pytest.mark.parametrize("function", ["floor_mod", "truncate_mod"])
def test_remainders_of_floats_are_exact(function):
    b = normal(40_000, seed=1) * np.float32(10) ** np.random.default_rng(0).integers(-20, 20, 40_000).astype("f4")
    quotients = np.random.default_rng(1).integers(-(2**27), 2**27, 40_000) >> np.arange(40_000) % 28
    for a in (b * quotients.astype(np.float32), np.nextafter(b * quotients.astype(np.float32), np.float32(0))):
        assert apply(function, a, b).tobytes() == reference(function, a, b).tobytes()


@pytest.mark.parametrize("function", COMPOSITE)
def test_composite_activations(function):
    x = np.linspace(-30, 30, 10_001, dtype=np.float32)
    np.testing.assert_allclose(apply(function, x), COMPOSITE[function](x.astype(float)), rtol=1e-6, atol=1e-7)


def test_gelu_keeps_its_digits_far_into_the_tail():
    """Rounding its argument alone costs erfc about x**2 ulp."""
    x = np.linspace(-12.8, 8, 100_001, dtype=np.float32)
    expected = COMPOSITE["gelu"](x.astype(float))
    assert (abs(apply("gelu", x) - expected) <= (5 + x * x) * np.spacing(abs(expected).astype(np.float32))).all()
    ends = np.array([-np.inf, -3e38, -14, 3e38, np.inf, np.nan], np.float32)
    np.testing.assert_array_equal(apply("gelu", ends), [np.nan, 0, 0, *ends[3:]])


def test_threads_that_make_a_polynomial_at_once_share_its_table():
    """Otherwise one's instruction would hold the address of a table that the other has replaced."""
    meeting = threading.Barrier(2)

    class Coefficient:
        def __float__(self):
            meeting.wait(timeout=60)
            return 1.0

    x, coefficients = Term(Assembly(), "float32"), [Coefficient()]
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: special_formulas.polynomial(x, coefficients), range(2))
    assert first.parameters == second.parameters


@st.composite
def operands(draw, shape):
    """An array, and a view of it that broadcasts to `shape`."""
    own = [draw(st.sampled_from([size, size, 1])) for size in shape][draw(st.sampled_from([0, 0, 1, 2])) :]
    axes = draw(st.just(range(len(own))) | st.permutations(range(len(own))))
    slices = [draw(st.sampled_from([slice(None)] * 3 + [slice(2, None), slice(None, None, -1)])) for _ in own]
    stored = [own[axis] + (part.start or 0) for axis, part in zip(axes, slices, strict=True)]
    array = np.asarray(normal(*stored, seed=draw(st.integers(0, 9))) * 3).astype(draw(st.sampled_from(DTYPES)))
    return array, sliced(View.whole(stored), slices).transposed(np.argsort(axes))


SHAPES = [
    (),
    (1,),
    (0, 3),
    (37,),
    (700, 3),
    (3, 700),
    (40, 7, 24),
    (2, 9, 5, 33),
    (64, 512),
    (5, 70, 3, 2),
    (30, 4, 9, 5),
]
CHAINED = sorted(set(ROUNDED_AS_NUMPY) - {"maximum", "minimum", "relu", *PARAMETERS, *DIVISIONS})


@seeded
@given(st.data(), st.sampled_from(SHAPES), st.randoms(use_true_random=False))
def test_random_programs_on_broadcast_and_strided_inputs(data, shape, random):
    arrays, views = zip(*data.draw(st.lists(operands(shape), min_size=2, max_size=5)), strict=True)
    values = [np.broadcast_to(seen_through(view, array), shape) for array, view in zip(arrays, views, strict=True)]
    steps = []
    for function in random.choices(CHAINED, k=120):
        dtypes = random.choice(SIGNATURES[function])
        candidates = [[i for i, value in enumerate(values) if value.dtype == dtype] for dtype in dtypes]
        if all(candidates) and not rounds_otherwise(function, dtypes[0]):
            steps.append(Step(function, tuple(map(random.choice, candidates))))
            values.append(np.asarray(reference(function, *(values[i] for i in steps[-1].arguments))))
    outputs = [len(values) - 1, *random.choices(range(len(values)), k=3), *range(len(arrays))]
    kernel = Elementwise(Program([array.dtype for array in arrays], steps, outputs), shape, views)
    for result, output in zip(run_all(kernel, arrays, [values[i] for i in outputs]), outputs, strict=True):
        assert_same(result, values[output])


def test_only_inputs_that_are_spent_may_be_overwritten():
    program = Program([FLOAT32] * 3, [Step("add", (0, 1)), Step("add", (3, 2))], [3, 4])
    assert Elementwise(program, (4, 8), [View.whole((4, 8)), View.whole((8,)), View.whole((4, 8))]).overwrites == (0,)


def test_a_long_chain_needs_few_registers():
    assert Program([FLOAT32], [Step("neg", (i,)) for i in range(100)], [100]).registers == 4


def test_unsupported_arguments_are_refused():
    assert result_dtype("exp", [INT32]) is None
    with pytest.raises(UnsupportedError, match=r"add\(float32, int32\)"):
        Program([FLOAT32, INT32], [Step("add", (0, 1))], [2])


def test_rescaling_rounds_twice_as_gemmlowp_does():
    def exact(x, mantissa, shift):
        high = (x * mantissa + 2**30) >> 31
        mask = 2**shift - 1
        return (high >> shift) + ((high & mask) > (mask >> 1) + (high < 0))

    rng = np.random.default_rng(0)
    xs = [0, 1, -1, 2, -2, 3, -3, 6, -6, 2**31 - 1, -(2**31), *rng.integers(-(2**31), 2**31, 20).tolist()]
    cases = [(x, m, s) for x in xs for m in (0, 2**30, 1518500250, 2**31 - 1) for s in (0, 1, 2, 7, 31)]
    operands, expected = list(np.int32(cases).T.copy()), np.int32([exact(*case) for case in cases])
    assert_same(apply("rescale", *operands), expected)
    assert_same(elementwise.rescale(*operands), expected)
