import numpy as np
import pytest

from tests.kernels.dense.harness import normal
from tfthaw.kernels.cpu.numeric.fft import fft
from tfthaw.kernels.cpu.runtime import pool

TRANSFORMS = {
    (False, False): np.fft.fftn,
    (False, True): np.fft.ifftn,
    (True, False): np.fft.rfftn,
    (True, True): np.fft.irfftn,
}


@pytest.mark.parametrize(("real", "inverse"), TRANSFORMS)
@pytest.mark.parametrize(
    ("shape", "axes", "lengths"),
    [
        *(((37, 40), (1,), [length]) for length in (1, 2, 3, 8, 15, 17, 40, 62, 77, 130, 400, 512)),
        ((7, 3), (1,), [4]),
        ((7, 5), (1,), [4]),
        ((9, 300), (1,), [211]),
        ((1, 4096), (1,), [4096]),
        ((50, 4, 4), (0, 1, 2), [2, 4, 4]),
        ((70, 400), (1,), [8192]),
        ((35, 6, 3), (1,), [6]),
        ((2, 12, 19), (1,), [12]),
        ((3, 20, 18), (1, 2), [16, 30]),
        ((6, 7, 8), (2, 0, 1), [8, 6, 9]),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-7), ("float64", 1e-15)])
def test_matches_double_precision(shape, axes, lengths, real, inverse, dtype, tolerance):
    x = normal(*shape) if real and not inverse else normal(*shape) + 1j * normal(*shape, seed=1)
    x = x.astype(np.result_type(x, dtype))
    expected = TRANSFORMS[real, inverse](x.astype(np.result_type(x, float)), lengths, axes)
    results = []
    for threads in (1, 3):
        with pool.threads(threads):
            results.append(fft(x, np.array(lengths), axes=axes, inverse=inverse, real=real))
    np.testing.assert_allclose(results[0], expected, rtol=0, atol=tolerance * np.abs(expected).max())
    np.testing.assert_array_equal(*results)


def test_a_line_of_nan_spoils_no_other():
    x = normal(20, 16)
    x[3] = np.nan
    spectrum = fft(x, np.array([16]), axes=(1,), inverse=False, real=True)
    assert np.flatnonzero(np.isnan(spectrum).any(1)).tolist() == [3]
