"""The interface between a compiled kernel and the loop that runs a plan."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc

cnp.import_array()


cdef class Kernel:
    """A computation on fixed dtypes, at any sizes. It is never written to, so that threads can share one.

    `sizes` are ints, or expressions that a plan works out. `prepare` gets their values, any of which may be 0. It
    writes the tiling for them into `setup_bytes` of memory, and returns roughly how many cycles a run will take.

    `run` gets that setup, and the addresses of its inputs and then of its outputs: C-contiguous, and aligned to their
    element. It writes every element of the outputs.

    `overwrites` lists the inputs whose memory the first output may be given, when nothing else needs them. If the
    kernel `extends`, that output starts with the first input, and may be given its memory, made longer.

    One that `is_loop` stands for a whole loop, and like one it may run beside another.
    """

    def __cinit__(self):
        self.sizes = self.overwrites = ()

    cdef double prepare(self, void* setup, const Py_ssize_t* sizes) noexcept nogil:
        return 0

    cdef bint is_serial(self, const void* setup) noexcept nogil:
        """Whether it keeps to one thread however long it takes."""
        return False

    cdef Status run(self, const void* setup, char** operands) noexcept nogil:
        return OK

    def recover(self, sizes, *operands):
        """After `run` has returned BAD_VALUE on these arrays: raise the error, or fill the outputs in another way."""
        raise NotImplementedError

    cdef int check(self, Status status, tuple sizes, object operands) except -1:
        if status == NO_MEMORY:
            raise MemoryError
        if status == BAD_VALUE:
            self.recover(sizes, *operands)
        return 0

    def __call__(self, *operands):
        """Run on arrays, outside a plan. The sizes must be ints, and the caller answers for shapes and dtypes."""
        cdef Status status
        cdef char** addresses = <char**>PyMem_Malloc((len(operands) + len(self.sizes)) * 8 + self.setup_bytes)
        if addresses == NULL:
            raise MemoryError
        cdef Py_ssize_t* sizes = <Py_ssize_t*>(addresses + len(operands))
        cdef void* setup = sizes + len(self.sizes)
        cdef Py_ssize_t position
        try:
            for position, size in enumerate(self.sizes):
                sizes[position] = size
            for position, operand in enumerate(operands):
                if not cnp.PyArray_ISCARRAY_RO(<cnp.ndarray?>operand):
                    raise ValueError(f"operand {position} is not contiguous, aligned and in native byte order")
                addresses[position] = cnp.PyArray_BYTES(operand)
            with nogil:
                self.prepare(setup, sizes)
                status = self.run(setup, addresses)
        finally:
            PyMem_Free(addresses)
        self.check(status, self.sizes, operands)
