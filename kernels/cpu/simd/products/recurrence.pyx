"""A recurrent loop as one kernel. Each thread takes some rows of the batch through all steps, waiting for no other."""

import numpy as np

from tfthaw.kernels.cpu.numeric.assembly import INSTRUCTION

cimport numpy as cnp
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memset

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.numbers cimport put_index
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.elementwise.loops cimport Instruction, execute
from tfthaw.kernels.cpu.simd.products.epilogue cimport Epilogue, Finish
from tfthaw.kernels.cpu.simd.products.packing cimport PANEL, TILE_ROWS, PackedWeights
from tfthaw.kernels.cpu.simd.products.tiles cimport BLOCK_ROWS, Left, Result, multiply, plain_rows
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, ceil_div, divide, even_step
from tfthaw.kernels.cpu.simd.strided cimport Axis, copy_matrix
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES

cnp.import_array()

cdef enum:
    NONE = -1
    BLOCK_BYTES = 24576  # of registers, for the first-level cache
    FEWEST_SHARED_ROWS = 4  # fewer take as long as one, waiting for the weights
    CYCLES_PER_STEP = 40

# These mirror neural/cells.py.
cdef enum Kind:
    POINT, COUNT, COPY, COMPUTE, MULTIPLY

cdef struct Step:
    Py_ssize_t kind, result, source, residual, detail, width, item_size
    Py_ssize_t source_offset, source_stride, column_stride, result_offset, result_stride

cdef struct Progression:
    Py_ssize_t stride, first_term, end_term

cdef struct Term:
    Py_ssize_t sign, operand, item_size

cdef struct Limit:
    Py_ssize_t low, high, allows_equal

cdef struct Counter:
    Py_ssize_t progression, operand, item_size

cdef struct Access:
    Py_ssize_t progression, result_operand, row_bytes

cdef struct Product:
    const float* weights
    Py_ssize_t depth
    Finish finish

# The length of each accessed sequence follows it.
cdef struct Setup:
    Work work
    Py_ssize_t batch, block_rows

cdef struct Block:
    char** operands
    char** registers
    Py_ssize_t batch, first_row, rows
    int64_t time

cdef struct Fault:
    Py_ssize_t access
    int64_t index


cdef void multiply_rows(const Step* step, const Product* product, const Block* block) noexcept nogil:
    cdef const float* table[BLOCK_ROWS]
    cdef char** registers = block.registers
    cdef Left left = plain_rows(table, <float*>registers[step.source], block.rows, product.depth, product.depth)
    cdef const float* residual = NULL if step.residual == NONE else <float*>registers[step.residual]
    cdef Result result = Result(<float*>registers[step.result], residual, step.width, product.finish)
    # Starts at the panel that the step before ended on, which is still in the first-level cache.
    cdef Py_ssize_t panels = ceil_div(step.width, PANEL), first = (panels - block.time % panels) % panels * PANEL
    multiply(&left, product.weights, step.width, first, step.width, &result)
    multiply(&left, product.weights, step.width, 0, first, &result)


cdef class Recurrence(RangeKernel):
    cdef list kept
    cdef object fail
    cdef const Step* steps
    cdef const Instruction* instructions
    cdef const Py_ssize_t* offsets
    cdef const Progression* progressions
    cdef const Term* terms
    cdef const Limit* limits
    cdef const Counter* counters
    cdef const Access* accesses
    cdef Product* products
    cdef Py_ssize_t first_repeated, end_repeated, step_count, register_count, row_bytes, row_cycles
    cdef Py_ssize_t limit_count, counter_count, access_count

    def __init__(self, cell, schedule, batch, fail):
        cdef PackedWeights weights
        offsets, self.row_bytes = cell.layout()
        steps = [*cell.before, *cell.each, *cell.after]
        self.kept, self.fail, self.is_loop = [cell.products], fail, True
        self.first_repeated, self.end_repeated = len(cell.before), len(cell.before) + len(cell.each)
        self.steps, self.step_count = <Step*>self.table(steps, np.intp), len(steps)
        self.instructions = <Instruction*>self.table(cell.instructions, INSTRUCTION)
        self.offsets, self.register_count = <Py_ssize_t*>self.table(offsets, np.intp), len(offsets)
        self.progressions = <Progression*>self.table(schedule.progressions, np.intp)
        self.terms = <Term*>self.table(schedule.terms, np.intp)
        self.limits, self.limit_count = <Limit*>self.table(schedule.limits, np.intp), len(schedule.limits)
        self.counters, self.counter_count = <Counter*>self.table(schedule.counters, np.intp), len(schedule.counters)
        self.accesses, self.access_count = <Access*>self.table(schedule.accesses, np.intp), len(schedule.accesses)
        self.products = <Product*>self.table(np.zeros((len(cell.products), sizeof(Product))), np.uint8)
        self.row_cycles = sum([CYCLES_PER_STEP // TILE_ROWS + 4 * step.width // LANES for step in cell.each])
        for k, (weights, epilogue) in enumerate(cell.products):
            self.products[k] = Product(weights.data, weights.depth, (<Epilogue?>epilogue).for_channels(weights.columns))
            self.row_cycles += weights.depth * weights.columns // (2 * LANES)
        self.sizes = (batch, *schedule.lengths)
        self.setup_bytes = sizeof(Setup) + self.access_count * sizeof(Py_ssize_t)

    cdef void* table(self, rows, dtype) except NULL:
        self.kept.append(np.array(rows, dtype))
        return cnp.PyArray_DATA(self.kept[len(self.kept) - 1])

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        cdef Py_ssize_t batch = sizes[0], longest = 0, k
        for k in range(self.access_count):
            (<Py_ssize_t*>(setup + 1))[k], longest = sizes[1 + k], max(longest, sizes[1 + k])
        cdef Py_ssize_t most_rows = min(max(BLOCK_BYTES // self.row_bytes // TILE_ROWS, 1) * TILE_ROWS, BLOCK_ROWS)
        setup.batch = batch
        setup.block_rows = even_step(batch if batch < FEWEST_SHARED_ROWS else ceil_div(batch, 2), most_rows)
        return divide(&setup.work, ceil_div(batch, setup.block_rows), <double>longest * batch * self.row_cycles)

    cdef bint is_serial(self, const void* setup) noexcept nogil:
        return (<const Work*>setup).units < 2

    cdef inline int64_t value_at(self, Py_ssize_t number, int64_t time, char** operands) noexcept nogil:
        cdef const Progression* progression = self.progressions + number
        cdef int64_t value = progression.stride * time
        cdef const Term* term
        cdef Py_ssize_t k
        for k in range(progression.first_term, progression.end_term):
            term = self.terms + k
            value += term.sign * (
                (<int32_t*>operands[term.operand])[0] if term.item_size == 4 else (<int64_t*>operands[term.operand])[0]
            )
        return value

    cdef int64_t duration(self, char** operands) noexcept nogil:
        cdef int64_t steps = INT64_MAX, low, high
        cdef uint64_t gap
        cdef Py_ssize_t k
        for k in range(self.limit_count):
            low, high = self.value_at(self.limits[k].low, 0, operands), self.value_at(self.limits[k].high, 0, operands)
            gap = min(<uint64_t>(high - low), <uint64_t>(INT64_MAX - 1))
            steps = 0 if high < low else min(steps, <int64_t>gap + self.limits[k].allows_equal)
        return steps

    cdef Fault first_fault(self, const Py_ssize_t* lengths, char** operands) noexcept nogil:
        cdef Fault fault = Fault(NONE, 0)
        cdef int64_t soonest = self.duration(operands), index, stride, time
        cdef Py_ssize_t k
        for k in range(self.access_count):
            index = self.value_at(self.accesses[k].progression, 0, operands)
            stride = self.progressions[self.accesses[k].progression].stride
            if not 0 <= index < lengths[k]:
                time = 0
            elif stride:
                time = (lengths[k] - 1 - index if stride > 0 else index) // (stride if stride > 0 else -stride) + 1
            else:
                continue
            if time < soonest:
                soonest, fault = time, Fault(k, index + stride * time)
        return fault

    cdef Status run(self, const void* memory, char** operands) noexcept nogil:
        cdef const Setup* setup = <const Setup*>memory
        cdef const Py_ssize_t* lengths = <const Py_ssize_t*>(setup + 1)
        cdef int64_t duration = self.duration(operands), written, last
        cdef const Counter* counter
        cdef const Access* access
        cdef Py_ssize_t k
        if self.first_fault(lengths, operands).access != NONE:
            return BAD_VALUE
        for k in range(self.counter_count):
            counter = self.counters + k
            last = self.value_at(counter.progression, duration, operands)
            put_index(operands[counter.operand], counter.item_size == 8, 0, last)
        for k in range(self.access_count):
            access = self.accesses + k
            written = duration if self.progressions[access.progression].stride else min(duration, 1)
            if access.result_operand != NONE and written < lengths[k]:
                memset(operands[access.result_operand], 0, lengths[k] * setup.batch * access.row_bytes)
        return RangeKernel.run(self, memory, operands)

    def recover(self, sizes, *operands):
        cdef cnp.ndarray lengths = np.array(sizes[1:], np.intp)
        cdef cnp.ndarray addresses = np.array([operand.ctypes.data for operand in operands], np.uintp)
        cdef Fault fault = self.first_fault(<Py_ssize_t*>lengths.data, <char**>addresses.data)
        self.fail(fault.access, fault.index, sizes[1 + fault.access])

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        cdef Py_ssize_t size = setup.block_rows * self.row_bytes, unit, k
        cdef char* memory = scratch(size + self.register_count * sizeof(char*))
        if memory == NULL:
            return NO_MEMORY
        cdef Block block = Block(operands, <char**>(memory + size), setup.batch, 0, 0, 0)
        cdef int64_t duration = self.duration(operands)
        for k in range(self.register_count):
            block.registers[k] = memory + setup.block_rows * self.offsets[k]
        for unit in range(start, stop):
            block.first_row, block.time = unit * setup.block_rows, 0
            block.rows = min(setup.block_rows, setup.batch - block.first_row)
            self.run_steps(&block, 0, self.first_repeated)
            while block.time < duration:
                self.run_steps(&block, self.first_repeated, self.end_repeated)
                block.time += 1
            self.run_steps(&block, self.end_repeated, self.step_count)
        return OK

    cdef void run_steps(self, const Block* block, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef char** registers = block.registers
        cdef const Step* step
        cdef Py_ssize_t k, row
        cdef int64_t index
        for k in range(start, stop):
            step = self.steps + k
            if step.kind == COMPUTE:
                execute(self.instructions + step.detail, registers, block.rows * step.width)
            elif step.kind == COPY:
                copy_matrix(
                    registers[step.result] + step.result_offset * step.item_size,
                    registers[step.source] + step.source_offset * step.item_size,
                    Axis(block.rows, step.source_stride, step.result_stride), Axis(step.width, step.column_stride, 1),
                    step.item_size,
                )
            elif step.kind == MULTIPLY:
                multiply_rows(step, self.products + step.detail, block)
            else:
                index = 0 if step.detail == NONE else self.value_at(step.detail, block.time, block.operands)
                if step.kind == POINT:
                    row = index * block.batch + block.first_row
                    registers[step.result] = block.operands[step.source] + row * step.source_stride * step.item_size
                else:
                    for row in range(block.rows):
                        put_index(registers[step.result], step.item_size == 8, row, index)
