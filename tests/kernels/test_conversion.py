import numpy as np
import pytest

from tfthaw.errors import InputError
from tfthaw.kernels.conversion import to_array, to_indices, to_tensor

FLOAT, INT64, UINT64 = map(np.dtype, ("float32", "int64", "uint64"))
MASKED = np.ma.masked_equal([1, -9999], -9999)


@pytest.mark.parametrize("value", [MASKED, [MASKED], ([1, 2], [3, np.ma.masked])], ids=range(3))
def test_a_mask_is_not_dropped(value):
    for convert in (lambda: to_array(value, FLOAT, "x"), lambda: to_tensor(value, "x"), lambda: to_indices(value)):
        with pytest.raises(InputError, match="masked"):
            convert()


def test_a_masked_array_that_hides_nothing_is_an_array():
    assert (
        to_array(MASKED.filled(0), FLOAT, "x").tolist() == to_array(np.ma.array([1, 0]), FLOAT, "x").tolist() == [1, 0]
    )


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        ([2**53 + 1, 1.0], INT64, [2**53 + 1, 1]),
        ([[2**63 - 1], [-2.0]], INT64, [[2**63 - 1], [-2]]),
        ([np.uint64(2**63 - 1), np.int64(-1)], INT64, [2**63 - 1, -1]),
        (np.array([2**64 - 1, 0.0], object), UINT64, [2**64 - 1, 0]),
        ([2**70, 0.5], FLOAT, [2.0**70, 0.5]),
    ],
)
def test_large_integers_keep_their_digits(value, dtype, expected):
    assert to_array(value, dtype, "x").tolist() == expected


@pytest.mark.parametrize("value", [[2**63, 1.0], [2**53 + 1, 0.5], [-(2**63) - 1], [2**60, np.nan], [10**400]])
def test_what_an_integer_cannot_hold_is_refused(value):
    with pytest.raises(InputError, match="must be int64"):
        to_array(value, INT64, "x")


@pytest.mark.parametrize("value", [["\ud800"], np.array(["\ud800"], object)], ids=["list", "array"])
def test_half_a_surrogate_pair_is_refused(value):
    with pytest.raises(InputError, match="x holds a string that has no UTF-8 form"):
        to_array(value, np.dtype(object), "x")
