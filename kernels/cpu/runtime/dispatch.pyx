"""Which builds of the vector kernels this processor can run."""

cdef extern from "dispatch.h":
    bint cpu_has_avx2()
    bint cpu_has_avx512()
    void zero_upper_halves()


def instruction_sets():
    """The names of the usable instruction sets, the widest last."""
    return ["baseline"] + ["avx2"] * cpu_has_avx2() + ["avx512"] * cpu_has_avx512()


def clear_upper_halves():
    """Of this thread's AVX registers. OpenBLAS's complex products leave them in use, which slows baseline code."""
    zero_upper_halves()
