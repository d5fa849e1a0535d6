"""Runs a program of elementwise functions over blocks small enough that its temporaries stay in the L1 cache."""

from tfthaw.errors import InputError

cimport numpy as cnp

from tfthaw.kernels.cpu.runtime.kernel cimport BAD_VALUE, NO_MEMORY, OK, Status
from tfthaw.kernels.cpu.runtime.pool cimport scratch
from tfthaw.kernels.cpu.simd.elementwise.loops cimport DIV, EXP, FLOAT64, INT64, POLYNOMIAL, POW, Instruction, execute
from tfthaw.kernels.cpu.simd.ranges cimport RangeKernel, Work, divide, ceil_div, round_up
from tfthaw.kernels.cpu.simd.strided cimport Axis, copy_matrix, locate, read_axes
from tfthaw.kernels.cpu.simd.vectors.vector cimport LANES, prefetch

cnp.import_array()

cdef enum:
    BLOCK = 512  # elements
    CACHED_BYTES = 24 << 20  # below this, prefetching costs more than it gains
    CACHE_LINE = 64
    # For one vector.
    OPERAND_CYCLES = 3
    ARITHMETIC_CYCLES = 2
    TRANSCENDENTAL_CYCLES = 16

cdef enum Access:
    CONTIGUOUS  # used where it lies
    REPEATING  # the same in every block, so gathered once
    STRIDED

# The last two of its axes are the rows and columns of a matrix.
cdef struct Operand:
    Access access
    Py_ssize_t item_size, offset, outer_axes, period
    Axis* axes

# The operands follow it, and then their axes.
cdef struct Setup:
    Work work
    Py_ssize_t size, block
    bint prefetches


cdef inline void copy_elements(char* target, const char* source, Axis rows, Axis columns, int item_size) noexcept nogil:
    if item_size <= 8:
        copy_matrix(target, source, rows, columns, item_size)
        return
    rows.source, rows.target, columns.source, columns.target = 2 * rows.source, 2 * rows.target, 2 * columns.source, 2
    copy_matrix(target, source, rows, columns, 8)
    copy_matrix(target + 8, source + 8, rows, columns, 8)


cdef inline void copy_stack(
    char* target, const char* source, Axis stack, Axis rows, Axis columns, int item_size
) noexcept nogil:
    """In as few matrices as may be."""
    if stack.size > rows.size:
        stack, rows = rows, stack
    for _ in range(stack.size):
        copy_elements(target, source, rows, columns, item_size)
        target, source = target + stack.target * item_size, source + stack.source * item_size


cdef char* gather(
    const Operand* operand, const Axis* axes, char* data, char* block, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """The address of `count` elements from a row-major index on: `block`, unless they already lie side by side."""
    cdef Axis rows = axes[operand.outer_axes], columns = axes[operand.outer_axes + 1]
    cdef Py_ssize_t row = start // columns.size, column = start % columns.size, matrix = row // rows.size
    cdef Py_ssize_t done = 0, area = rows.size * columns.size, height, width, matrices
    cdef Axis stack = axes[operand.outer_axes - 1] if operand.outer_axes else Axis(1, 0, 0)
    cdef char* source
    row %= rows.size
    while done < count:
        source = data + operand.item_size * (
            locate(axes, operand.outer_axes, matrix).source + row * rows.source + column * columns.source
        )
        width = min(columns.size - column, count - done)
        if width == count and columns.source == 1:
            return source
        if row == 0 and column == 0 and 2 * area <= count - done:
            matrices = min(stack.size - matrix % stack.size, (count - done) // area)
            copy_stack(
                block + done * operand.item_size, source, Axis(matrices, stack.source, area),
                Axis(rows.size, rows.source, columns.size), Axis(columns.size, columns.source, 1), operand.item_size,
            )
            done, matrix = done + matrices * area, matrix + matrices
            continue
        height = min(rows.size - row, (count - done) // width) if width == columns.size else 1
        copy_elements(
            block + done * operand.item_size, source,
            Axis(height, rows.source, width), Axis(width, columns.source, 1), operand.item_size,
        )
        done += height * width
        row, column = row + height, 0
        if row == rows.size:
            matrix, row = matrix + 1, 0
    return block


cdef Py_ssize_t period(const Axis* axes, Py_ssize_t count) noexcept nogil:
    """After how many elements an operand repeats itself."""
    cdef Py_ssize_t length = 1, k
    for k in range(count):
        if length > 1 or axes[k].source:
            length *= axes[k].size
    return length


cdef class Elementwise(RangeKernel):
    cdef cnp.ndarray instruction_table
    cdef bytes item_table
    cdef str failure
    cdef const Instruction* instructions
    cdef const char* item_sizes
    cdef Py_ssize_t instruction_count, input_count, operand_count, registers, widest_item, rank, cycles

    def __init__(self, program, shape, inputs):
        self.instruction_table = program.instructions
        self.instructions = <Instruction*>cnp.PyArray_DATA(self.instruction_table)
        self.instruction_count, self.registers, self.rank = len(program.instructions), program.registers, len(shape)
        self.item_table = bytes([dtype.itemsize for dtype in program.input_dtypes + program.output_dtypes])
        self.item_sizes, self.operand_count = self.item_table, len(self.item_table)
        self.widest_item, self.failure = program.widest_item, program.failure
        views = [view.broadcast(shape) for _, view in zip(program.input_dtypes, inputs, strict=True)]
        self.input_count, self.cycles = len(views), self.cycles_per_vector()
        self.sizes = (*shape, *[size for view in views for size in (view.offset, *view.strides)])
        self.setup_bytes = sizeof(Setup) + self.operand_count * (sizeof(Operand) + (self.rank + 2) * sizeof(Axis))
        self.overwrites = tuple([k for k in program.spent_inputs if views[k].is_whole])

    cdef double prepare(self, void* memory, const Py_ssize_t* sizes) noexcept nogil:
        cdef Setup* setup = <Setup*>memory
        cdef Operand* operand = <Operand*>(setup + 1)
        cdef Axis* axes = <Axis*>(operand + self.operand_count)
        cdef const Py_ssize_t* view = sizes + self.rank
        cdef Py_ssize_t size = 1, longest = 1, streamed = 0, count, k
        for k in range(self.rank):
            size *= sizes[k]
        if size == 0:
            return divide(&setup.work, 0, 0)
        for k in range(self.operand_count):
            operand[k] = Operand(CONTIGUOUS, self.item_sizes[k], 0, 0, 0, axes)
        for k in range(self.input_count):
            count = read_axes(axes, sizes, view + 1, self.rank, 2)
            operand[k].offset, operand[k].axes, operand[k].outer_axes = view[0], axes, count - 2
            if size > 1 and (axes[count - 1].size != size or axes[count - 1].source != 1):
                operand[k].period = period(axes, count)
                if operand[k].period <= BLOCK and operand[k].period < size:
                    longest = max(longest, operand[k].period)
            axes, view = axes + count, view + 1 + self.rank
        setup.size, setup.block = size, min(size, BLOCK // longest * longest)
        for k in range(self.input_count):
            if operand[k].period:
                operand[k].access = STRIDED if setup.block % operand[k].period else REPEATING
        for k in range(self.operand_count):
            streamed += operand[k].item_size if operand[k].access == CONTIGUOUS else 0
        setup.prefetches = size * streamed > CACHED_BYTES and self.instruction_count > 2
        return divide(&setup.work, ceil_div(size, setup.block), size // LANES * self.cycles)

    cdef Py_ssize_t cycles_per_vector(self) noexcept:
        cdef Py_ssize_t i, cycles = self.operand_count * OPERAND_CYCLES
        cdef const Instruction* step
        cdef bint is_long
        for i in range(self.instruction_count):
            step = self.instructions + i
            is_long = EXP <= step.function < DIV or step.function in (POW, POLYNOMIAL)
            cycles += (1 + (step.type in (FLOAT64, INT64))) * (TRANSCENDENTAL_CYCLES if is_long else ARITHMETIC_CYCLES)
        return cycles

    cdef inline void fetch_share(self, const Setup* setup, char** registers, Py_ssize_t step) noexcept nogil:
        """Of the next block, so that memory is busy during all steps, and not only in those that touch it."""
        cdef const Operand* operands = <const Operand*>(setup + 1)
        cdef Py_ssize_t share = ceil_div(setup.block, self.instruction_count), k, at, stop
        for k in range(self.operand_count):
            if operands[k].access == CONTIGUOUS:
                at = (setup.block + step * share) * operands[k].item_size
                stop = at + share * operands[k].item_size
                for at from at <= at < stop by CACHE_LINE:
                    prefetch(registers[k] + at)

    cdef Status run_range(self, const Work* work, char** operands, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        cdef const Setup* setup = <const Setup*>work
        # The odd cache line keeps registers from falling on the same cache sets.
        cdef Py_ssize_t register_size = round_up(setup.block * self.widest_item, 64) | 64, unit, first, count, i
        cdef char* blocks = scratch(self.registers * (register_size + sizeof(char*)))
        if blocks == NULL:
            return NO_MEMORY
        cdef char** registers = <char**>(blocks + self.registers * register_size)
        cdef const Operand* operand
        for i in range(self.operand_count, self.registers):
            registers[i] = blocks + i * register_size
        for unit in range(start, stop):
            first = unit * setup.block
            count = min(setup.block, setup.size - first)
            for i in range(self.operand_count):
                operand = <const Operand*>(setup + 1) + i
                if operand.access == CONTIGUOUS:
                    registers[i] = operands[i] + (operand.offset + first) * operand.item_size
                elif operand.access == STRIDED or unit == start:
                    registers[i] = gather(
                        operand, operand.axes, operands[i] + operand.offset * operand.item_size,
                        blocks + i * register_size, first, count,
                    )
            for i in range(self.instruction_count):
                if setup.prefetches:
                    self.fetch_share(setup, registers, i)
                if not execute(self.instructions + i, registers, count):
                    return BAD_VALUE
        return OK

    def recover(self, sizes, *operands):
        raise InputError(self.failure)
