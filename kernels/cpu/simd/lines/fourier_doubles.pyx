"""Fourier transforms in double precision."""

from tfthaw.kernels.cpu.simd.vectors.doubles cimport DOUBLE_LANES as LANES, fma, load, splat, store, vdouble as vector

ctypedef double number

include "fourier_lanes.pxi"
