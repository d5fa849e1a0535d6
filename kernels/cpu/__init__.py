"""CPU kernels: Cython for the hot ones, NumPy for the long tail."""
