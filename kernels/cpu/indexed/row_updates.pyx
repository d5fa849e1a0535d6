"""Runs a program of elementwise functions on chosen rows of some arrays, in place and in turn."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint16_t, uint64_t
from libc.string cimport memcpy, memset

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.elementwise.loops cimport Instruction, execute
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide, round_up

from tfthaw.kernels.indexing import check_indices

cnp.import_array()

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    BLOCK = 512  # elements in a register
    WHOLE = 8  # a count of elements that needs no partial vector
    SHARES = 64  # of the rows, for the threads to divide among them
    MARK_BITS = 12
    NARROW = 16  # elements in a row; threads that wrote narrower ones would fight over cache lines

cdef struct Setup:
    Work work
    Py_ssize_t rows, width, count

# Updates that name different rows, and so can be worked out together.
cdef struct Batch:
    Py_ssize_t size
    int64_t[BLOCK] positions
    int64_t[BLOCK] rows


cdef inline void copy(char* target, const char* source, Py_ssize_t size) noexcept nogil:
    if size == 4:
        memcpy(target, source, 4)
    else:
        memcpy(target, source, size)


cdef class UpdateRows(RangeKernel):
    cdef cnp.ndarray instruction_table
    cdef bytes item_table
    cdef const Instruction* instructions
    cdef const char* item_sizes
    cdef Py_ssize_t instruction_count, array_count, input_count, registers, register_size

    def __init__(self, program, rows, width, count):
        self.instruction_table = program.instructions
        self.instructions = <Instruction*>cnp.PyArray_DATA(self.instruction_table)
        self.instruction_count, self.registers = len(program.instructions), program.registers
        self.item_table = bytes([dtype.itemsize for dtype in program.input_dtypes])
        self.item_sizes, self.input_count = self.item_table, len(self.item_table)
        self.array_count, self.register_size = len(program.output_dtypes), BLOCK * program.widest_item + 64
        self.sizes, self.setup_bytes = (rows, width, count), sizeof(Setup)

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        setup.rows, setup.width, setup.count = sizes[0], sizes[1], sizes[2]
        cdef double cycles = setup.count * (20.0 + 0.25 * setup.width * self.instruction_count)
        divide(&setup.work, SHARES if setup.count and setup.width else 0, cycles if setup.width >= NARROW else 0)
        setup.work.tasks_per_thread = 1  # each task goes through all the indices
        return cycles

    cdef void apply(self, Batch* batch, char** operands, char** registers, Py_ssize_t width) noexcept nogil:
        cdef Py_ssize_t column = 0, length, item, k, j
        cdef int64_t* rows
        while column < width:
            length = min(width - column, <Py_ssize_t>BLOCK)
            for k in range(self.array_count + 1):
                item, rows = self.item_sizes[k], &batch.rows[0] if k < self.array_count else &batch.positions[0]
                for j in range(batch.size):
                    copy(
                        registers[k] + j * length * item, operands[k] + (rows[j] * width + column) * item, length * item
                    )
            for k in range(self.instruction_count):
                execute(self.instructions + k, registers, round_up(batch.size * length, WHOLE))
            for k in range(self.array_count):
                item, rows = self.item_sizes[k], &batch.rows[0]
                for j in range(batch.size):
                    copy(
                        operands[k] + (rows[j] * width + column) * item,
                        registers[self.input_count + k] + j * length * item, length * item,
                    )
            column += length

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        cdef const int64_t* indices = <int64_t*>operands[self.input_count]
        cdef Py_ssize_t width = setup.width, most = max(BLOCK // width, 1), k, j
        for j in range(setup.count):  # every thread finds the same, so nothing is written
            if <uint64_t>indices[j] >= <uint64_t>setup.rows:
                return BAD_VALUE
        cdef char* blocks = scratch(self.registers * (self.register_size + sizeof(char*)))
        if blocks == NULL:
            return NO_MEMORY
        cdef char** registers = <char**>(blocks + self.registers * self.register_size)
        memset(blocks, 0, (self.array_count + 1) * self.register_size)  # the spare lanes must not be slow denormals
        for k in range(self.registers):
            registers[k] = blocks + k * self.register_size
        for k in range(self.array_count + 1, self.input_count):
            for j in range(BLOCK):
                copy(registers[k] + j * self.item_sizes[k], operands[k], self.item_sizes[k])
        # For the hash of a row, the last batch that it was in. A false match only ends a batch early.
        cdef uint16_t[1 << MARK_BITS] marks
        cdef uint16_t number = 1
        cdef uint64_t row, mixed
        cdef Batch batch
        memset(marks, 0, sizeof(marks))
        batch.size = 0
        for j in range(setup.count):
            row = min(<uint64_t>indices[j], <uint64_t>setup.rows - 1)  # in case another thread changes a feed
            mixed = row * 0x9E3779B97F4A7C15ULL >> (64 - MARK_BITS)
            if not <uint64_t>start <= mixed % SHARES < <uint64_t>stop:
                continue
            if batch.size == most or marks[mixed] == number:
                self.apply(&batch, operands, registers, width)
                batch.size, number = 0, number + 1
            for k in range(self.array_count):
                prefetch(operands[k] + row * width * self.item_sizes[k])
            marks[mixed], batch.positions[batch.size], batch.rows[batch.size] = number, j, row
            batch.size += 1
        self.apply(&batch, operands, registers, width)
        return OK

    def recover(self, sizes, *operands):
        check_indices(operands[self.input_count], sizes[0])
