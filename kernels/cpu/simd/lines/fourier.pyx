"""Fourier transforms in single precision."""

from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES, fma, splat, vfloat as vector

ctypedef float number

include "fourier_lanes.pxi"
