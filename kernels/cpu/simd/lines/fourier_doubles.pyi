from tfthaw.kernels.cpu.simd.lines.fourier import Fourier as Fourier
