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
    HASH_BITS = 13
    NARROW = 16  # elements in a row; threads that wrote narrower ones would fight over cache lines

cdef struct Setup:
    Work work
    Py_ssize_t rows, width, count

# Some updates, sorted by turn: how many earlier ones of them have a row with the same hash.
# The updates of one turn name different rows, and so can be worked out together.
cdef struct Turns:
    Py_ssize_t count
    Py_ssize_t[BLOCK + 1] starts
    int64_t[BLOCK] positions
    int64_t[BLOCK] rows

cdef struct Repeat:
    int64_t position, row
    int turn, place


cdef inline void copy_rows_of(
    Py_ssize_t size, bint back, char* block, char* array, Py_ssize_t stride, const int64_t* rows, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        if back:
            memcpy(array + rows[j] * stride, block + j * size, size)
        else:
            memcpy(block + j * size, array + rows[j] * stride, size)


cdef inline void copy_rows(
    Py_ssize_t size, bint back, char* block, char* array, Py_ssize_t stride, const int64_t* rows, Py_ssize_t count
) noexcept nogil:
    """From an array into a block, or back. The sizes that are compiled apart need no call."""
    if size == 4:
        copy_rows_of(4, back, block, array, stride, rows, count)
    elif size == 8:
        copy_rows_of(8, back, block, array, stride, rows, count)
    else:
        copy_rows_of(size, back, block, array, stride, rows, count)


cdef Py_ssize_t take_turns(
    Turns* turns, const Setup* setup, const int64_t* indices, Py_ssize_t position, uint64_t first, uint64_t shares
) noexcept nogil:
    """The next updates, from `position` on, whose rows are in so many shares. Gives the position after them."""
    cdef uint16_t[1 << HASH_BITS] seen
    cdef Repeat[BLOCK] repeats
    cdef Py_ssize_t fresh = 0, repeated = 0, end = setup.count, turn, place, j
    cdef uint64_t last = setup.rows - 1, row, mixed
    memset(seen, 0, sizeof(seen))
    memset(turns.starts, 0, sizeof(turns.starts))
    while fresh + repeated < BLOCK and position < end:
        row = min(<uint64_t>indices[position], last)  # in case another thread changes a feed
        mixed = row * 0x9E3779B97F4A7C15ULL >> (64 - HASH_BITS)
        if mixed % SHARES - first < shares:
            turn = seen[mixed]
            seen[mixed] = turn + 1
            # Both are written, since a branch could not be predicted.
            turns.positions[fresh], turns.rows[fresh], repeats[repeated] = position, row, Repeat(position, row, turn, 0)
            fresh, repeated = fresh + (turn == 0), repeated + (turn != 0)
        position += 1
    for j in range(repeated):
        repeats[j].place = turns.starts[repeats[j].turn + 1]
        turns.starts[repeats[j].turn + 1] += 1
    turns.count, turns.starts[1] = 0, fresh
    while turns.starts[turns.count] < fresh + repeated:
        turns.count += 1
        turns.starts[turns.count] += turns.starts[turns.count - 1]
    for j in range(repeated):
        place = turns.starts[repeats[j].turn] + repeats[j].place
        turns.positions[place], turns.rows[place] = repeats[j].position, repeats[j].row
    return position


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

    cdef void apply(
        self, const int64_t* rows, const int64_t* positions, Py_ssize_t count, char** operands, char** registers,
        Py_ssize_t width,
    ) noexcept nogil:
        cdef Py_ssize_t column, length, item, k
        for column from 0 <= column < width by BLOCK:
            length = min(width - column, <Py_ssize_t>BLOCK)
            for k in range(self.array_count + 1):
                item = self.item_sizes[k]
                copy_rows(
                    length * item, False, registers[k], operands[k] + column * item, width * item,
                    rows if k < self.array_count else positions, count,
                )
            for k in range(self.instruction_count):
                execute(self.instructions + k, registers, round_up(count * length, WHOLE))
            for k in range(self.array_count):
                item = self.item_sizes[k]
                copy_rows(
                    length * item, True, registers[self.input_count + k], operands[k] + column * item, width * item,
                    rows, count,
                )

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        cdef const int64_t* indices = <int64_t*>operands[self.input_count]
        cdef Py_ssize_t width = setup.width, most = max(BLOCK // width, 1), position = 0, count, k, j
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
        cdef Turns turns
        memset(turns.rows, 0, sizeof(turns.rows))
        for k in range(self.array_count + 1, self.input_count):
            copy_rows(self.item_sizes[k], False, registers[k], operands[k], 0, turns.rows, BLOCK)
        while position < setup.count:
            position = take_turns(&turns, setup, indices, position, start, stop - start)
            for k in range(self.array_count if width > 2 else 0):  # the shortest rows are fetched side by side anyway
                for j in range(turns.starts[turns.count]):
                    prefetch(operands[k] + turns.rows[j] * width * self.item_sizes[k])
            for k in range(turns.count):
                for j from turns.starts[k] <= j < turns.starts[k + 1] by most:
                    count = min(most, turns.starts[k + 1] - j)
                    self.apply(&turns.rows[j], &turns.positions[j], count, operands, registers, width)
        return OK

    def recover(self, sizes, *operands):
        check_indices(operands[self.input_count], sizes[0])
