"""Computes the updates of a scatter as it needs them, from gathered rows and a program of elementwise functions."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from tfthaw.kernels.cpu.simd.indexed.index_blocks cimport (
    NEGATIVE, TOO_LARGE, Indices, describe, prefetch, prefetch_distance, prefetch_row, survey,
)
from tfthaw.kernels.cpu.simd.elementwise.loops cimport execute
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES, load, splat, store

cnp.import_array()

cdef enum:
    PREFERRED_FLOATS = 768  # in a register, if a row is no longer
    PICKS_AHEAD = 256


WIDEST_ROW = REGISTER_FLOATS


def fits(program):
    return program.registers <= MOST_REGISTERS


cdef class RowUpdates:
    def __init__(self, program, inputs):
        if not fits(program):
            raise ValueError("the program is too large")
        self.instruction_table = program.instructions
        self.program.instructions = <Instruction*>cnp.PyArray_DATA(program.instructions)
        self.program.instruction_count, self.program.input_count = len(program.instructions), len(inputs)
        for k, each in enumerate(inputs):
            picked = each.table_rows is not None
            self.program.inputs[k] = Operand(
                self.operand_count, 0, each.varies, self.operand_count + 1 if picked else -1,
                0, each.index_dtype.itemsize == 8,
            )
            self.operand_count += 1 + picked


cdef void set_sizes(UpdateProgram* program, Py_ssize_t width, const Py_ssize_t* sizes) noexcept nogil:
    cdef Operand* each = program.inputs
    program.width, program.rows_at_once = width, max(PREFERRED_FLOATS // max(width, 1), 1)
    for _ in range(program.input_count):
        each.table_rows, each.parts, each.stride = sizes[0], sizes[1], sizes[1] * each.stride
        each, sizes = each + 1, sizes + 2


cdef bint picks_are_valid(const UpdateProgram* program, char** operands, Py_ssize_t count, int threads) noexcept nogil:
    cdef Indices picks
    cdef Operand each
    cdef Py_ssize_t k
    for k in range(program.input_count):
        each = program.inputs[k]
        if each.picks >= 0:
            describe(&picks, each.picks_are_int64, count, &each.table_rows, 1)
            picks.data = operands[each.picks]
            if survey(&picks, threads) & (NEGATIVE | TOO_LARGE):
                return False
    return True


cdef inline void stretch(float* row, const float* numbers, Py_ssize_t parts, Py_ssize_t width) noexcept nogil:
    """May write up to a vector past the row, which the next row or the register's margin takes."""
    cdef Py_ssize_t repeats = width // parts if parts != width else 1, part, k
    if repeats > 1:
        for part in range(parts):
            for k from 0 <= k < repeats by LANES:
                store(row + part * repeats + k, splat(numbers[part]))
    elif width >= LANES:
        for k from 0 <= k < width - LANES by LANES:
            store(row + k, load(numbers + k))
        store(row + width - LANES, load(numbers + width - LANES))
    else:
        for k in range(width):
            row[k] = numbers[k]


cdef void set_up(const UpdateProgram* program, char** operands, Registers* registers) noexcept nogil:
    cdef float* aligned = <float*>((<size_t>registers.memory + 63) & ~<size_t>63)
    cdef const Operand* each
    cdef Py_ssize_t width = program.width, k, j
    for k in range(MOST_REGISTERS):
        registers.addresses[k] = <char*>(aligned + k * ((program.rows_at_once * width + 15) // 16 + 1) * 16)
    for k in range(program.input_count):
        each = &program.inputs[k]
        for j in range(program.rows_at_once if each.stride == 0 else 0):
            stretch(<float*>registers.addresses[k] + j * width, <float*>operands[each.operand], each.parts, width)


cdef inline float* numbers_of(const Operand* each, char** operands, int64_t position) noexcept nogil:
    if each.picks >= 0:  # among so many other misses, the processor loses track of this stream
        prefetch(operands[each.picks] + (position + PICKS_AHEAD << 2 + each.picks_are_int64))
    if each.picks >= 0 and each.picks_are_int64:
        position = (<int64_t*>operands[each.picks])[position]
    elif each.picks >= 0:
        position = (<int32_t*>operands[each.picks])[position]
    return <float*>operands[each.operand] + position * each.stride


cdef char* make_rows(
    const UpdateProgram* program, char** operands, Registers* registers, Py_ssize_t start, const int64_t* positions,
    Py_ssize_t count, Py_ssize_t known,
) noexcept nogil:
    cdef Py_ssize_t width = program.width, ahead = prefetch_distance(width * sizeof(float)), k, j
    cdef Operand each
    cdef float* numbers
    for k in range(program.input_count):
        each = program.inputs[k]
        for j in range(count if each.stride else 0):
            if j + ahead < known:
                numbers = numbers_of(&each, operands, start + positions[j + ahead])
                prefetch_row(<char*>numbers, each.parts * sizeof(float))
            numbers = numbers_of(&each, operands, start + positions[j])
            stretch(<float*>registers.addresses[k] + j * width, numbers, each.parts, width)
    for k in range(program.instruction_count):
        execute(program.instructions + k, registers.addresses, count * width)
    return registers.addresses[program.input_count]
