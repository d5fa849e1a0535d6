"""Fourier transforms in double precision."""

from tfthaw.kernels.cpu.simd.vectors.doubles cimport DOUBLE_LANES as LANES, fma, splat, vdouble as vector

ctypedef double number

include "fourier_lanes.pxi"
