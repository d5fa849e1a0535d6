import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tfthaw.conformance.verdicts.tolerances import EXACT, Tolerance, Tolerances, compare_arrays, default_tolerance
from tfthaw.kernels import dtypes


@settings(derandomize=True, deadline=None, max_examples=60)
@given(arrays(np.float32, (2, 6), elements=st.floats(width=32)), st.sampled_from([0, 1e-6, 1e-3]))
def test_agrees_with_numpy(pair, noise):
    with np.errstate(all="ignore"):
        expected, actual = pair[0], np.where(pair[1] > 0, pair[1], pair[0] * np.float32(1 + noise))
        close = np.isclose(actual.astype(float), expected.astype(float), 1e-4, 1e-5, equal_nan=True)
    assert compare_arrays(expected, actual).wrong == np.count_nonzero(~close)


def test_finds_the_largest_errors_across_blocks():
    expected = np.full((3, 50_000), 100, np.float32)
    expected[2, 7] = 0.5
    actual = expected.copy()
    actual[1, 30_000], actual[2, 7] = 102, 1
    difference = compare_arrays(expected, actual)
    assert (difference.wrong, difference.absolute, difference.relative) == (2, (2, (1, 30_000)), (1, (2, 7)))
    assert difference.samples == (((1, 30_000), 100, 102), ((2, 7), 0.5, 1))


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ([np.nan, 1.0], [1.0, np.nan]),
        ([np.inf], [-np.inf]),
        ([np.inf], [1e308]),
        ([2**62], [2**62 + 1]),
        ([-(2**63)], [2**63 - 1]),
        ([True], [False]),
        ([1 + 1j], [1 - 1j]),
        (np.array([b"a\0"], object), np.array([b"a"], object)),
        ([1.0], [[1.0]]),
        (np.zeros((0, 2)), np.zeros((0, 3))),
        (np.float32(1), np.float64(1)),
    ],
)
def test_differences_that_are_easy_to_miss(expected, actual):
    assert not compare_arrays(np.asarray(expected), np.asarray(actual)).ok
    assert compare_arrays(np.asarray(expected), np.asarray(expected)).ok


def test_a_misplaced_nan_is_an_infinite_error():
    assert compare_arrays(np.array([0.0, 1.0]), np.array([0.0, np.nan])).absolute == (math.inf, (1,))


def test_tolerances_follow_the_dtype_and_never_loosen_integers():
    rtols = [default_tolerance(dtypes.from_name(name)).rtol for name in ("bfloat16", "float16", "float32", "float64")]
    assert rtols == sorted(set(rtols), reverse=True)
    assert Tolerances(rtol=0.5).of(dtypes.FLOAT32) == Tolerance(0.5, 1e-5)
    assert Tolerances(0.5, 9).of(dtypes.INT32) == EXACT


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex128])
def test_the_lowest_number_keeps_the_default_tolerance(dtype):
    """It stands for an empty segment's maximum."""
    lowest = np.array([np.finfo(dtype).min, 0], dtype)
    assert Tolerances().scaled_to(lowest) == default_tolerance(lowest.dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_huge_complex_numbers_keep_their_tolerance(dtype):
    most = float(np.finfo(dtype).max)
    expected = np.array([complex(most, most), complex(np.inf, 1), 0], dtype)
    near = np.array([complex(most, np.nextafter(expected[0].imag, 0)), complex(np.inf, 1 + 1e-8), 1e-10], dtype)
    far = np.array([complex(most, most / 2), complex(np.inf, 2), complex(np.inf, 0)], dtype)
    tolerance = Tolerances().scaled_to(expected)
    assert compare_arrays(expected, near, tolerance).ok
    assert compare_arrays(expected, far, tolerance).wrong == 3


@pytest.mark.parametrize(
    ("expected", "actual", "text"),
    [
        (1.0, 1.000000000001, "expected 1.0, got 1.000000000001"),
        (b"x" * 2000 + b"a", b"x" * 2000 + b"b", "expected b'a', got b'b', after 2,000 equal bytes"),
    ],
    ids=["digits", "strings"],
)
def test_a_report_shows_where_two_elements_differ(expected, actual, text):
    dtype = object if isinstance(expected, bytes) else float
    assert str(compare_arrays(np.array([expected], dtype), np.array([actual], dtype), EXACT)).endswith(text)
