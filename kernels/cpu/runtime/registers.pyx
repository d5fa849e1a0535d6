"""OpenBLAS's complex products leave the upper halves of the AVX registers in use. That slows baseline code."""

cdef extern from "registers.h":
    void zero_upper_halves()


def clear_upper_halves():
    """On this thread."""
    zero_upper_halves()
