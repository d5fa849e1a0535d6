"""Fourier transforms in single precision."""

from tfthaw.kernels.cpu.simd.vectors.vector cimport (
    LANES, fma, load_up_to as load, splat, store_up_to as store, vfloat as vector,
)

ctypedef float number

include "fourier_lanes.pxi"
