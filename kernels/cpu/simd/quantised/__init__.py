"""The layers of networks whose tensors are bytes."""

from tfthaw.kernels.cpu.simd import built_folder

__path__.append(built_folder(__file__))
