"""The loop that runs a plan. Kernels, copies, jumps and the arithmetic on sizes run without the GIL."""

cimport cython
cimport numpy as cnp
from cpython.contextvars cimport get_value
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from tfthaw.executor.runtime.arena cimport Arena
from tfthaw.executor.runtime.arithmetic cimport Step, evaluate, evaluate_exactly
from tfthaw.executor.runtime.slots cimport Slot, read_only, unshared
from tfthaw.kernels.cpu.runtime.kernel cimport OK, Kernel, Status
from tfthaw.kernels.cpu.runtime.pool cimport nanoseconds, parallel_for, swap_thread_limit, thread_count

import contextlib
import functools
from contextvars import ContextVar
from numbers import Real

import numpy as np

from tfthaw.errors import Error, InputError, LimitError
from tfthaw.executor.planning import instructions
from tfthaw.executor.runtime.arithmetic import saturated
from tfthaw.graph import sizes
from tfthaw.graph.builder import KERNEL_FAULTS
from tfthaw.graph.types import TensorType

cnp.import_array()

FAULTS = (Error, MemoryError, *KERNEL_FAULTS)

# The timeout of the work in progress, and the nanosecond at which it is up.
cdef object current_deadline = ContextVar("deadline", default=None)
# An array with a float64 for each instruction of one plan, to which a run adds the seconds that they take.
cdef object current_profile = ContextVar("profile", default=None)

cdef enum Opcode:
    RUN
    PREPARE_AND_RUN
    COPY
    JUMP
    EVALUATE
    LOAD
    STORE
    RESERVE
    NEEDS_GIL  # as do all that follow
    CALL
    ALLOCATE
    RELEASE
    START
    FORK
    JOIN
    END

cdef enum:
    CONSTANTS = 0  # the slots before those of Python objects: one whose address is zero, and the arena
    ARENA = 1
    FIRST_BLOCK = 2  # and then the blocks of the pool
    CYCLES_PER_LOOK = 2000000  # at the clock
    ITERATION_CYCLES = 500
    UNSHARED_CYCLES = 20000  # a kernel of fewer runs on one thread
    LINE_PAIR_WORDS = 16  # between what two threads write
    PAUSE_NANOSECONDS = 20000000  # after which signals and the deadline are looked at

cdef struct Operand:
    Py_ssize_t slot
    Py_ssize_t offset  # a register

cdef struct Instruction:
    Opcode opcode
    int count  # of operands
    int number_count
    Py_ssize_t first, first_number
    Py_ssize_t size  # the register of the bytes to copy or reserve, an item's size, or where a kernel's setup is
    void* kernel

# What a kernel's setup is kept with.
cdef struct Prepared:
    double cycles

cdef struct Frame:
    Py_ssize_t* registers
    char** addresses  # of each slot
    char** operands  # of the kernel being run
    Py_ssize_t* sizes  # of the kernel being prepared
    char* setups
    Py_ssize_t position
    Py_ssize_t steps_done  # of the instruction that works out sizes
    double cycles  # since the last look at the clock
    long long next_pause
    bint is_stopped  # at an instruction that needs the GIL this time
    Status status

# Two stretches of a plan that run at once. They share all but their positions and operands.
cdef struct Pair:
    void* plan
    void* arena
    Frame frames[2]


@contextlib.contextmanager
def time_limit(timeout):
    """The plans that run in this block stop with a LimitError once so many seconds have passed."""
    if not isinstance(timeout, Real) or not timeout >= 0:
        raise InputError(f"the timeout must be a number of seconds or None, not {timeout!r}")
    token = current_deadline.set((timeout, nanoseconds() + float(timeout) * 1e9))
    try:
        yield
    finally:
        current_deadline.reset(token)


@contextlib.contextmanager
def profiling(Plan plan not None):
    """Gives an array of the seconds that the plan's runs in this block spend on each of its `origins`."""
    times = np.zeros(len(plan.origins))
    token = current_profile.set((plan, times))
    try:
        yield times
    finally:
        current_profile.reset(token)


@cython.final
cdef class Action:
    """The part of an instruction that is Python objects."""

    cdef object function  # or the kernel, or what raises for a check that has failed
    cdef tuple outputs
    cdef bint multiple, takes_sizes
    cdef object origin
    cdef object types


@cython.final
cdef class Workspace:
    """What a run writes besides its slots and its arena. It stays right for the next run with the same early sizes."""

    cdef Frame frame
    cdef Py_ssize_t* early_values
    cdef dict large_terms  # by register
    cdef bint is_ready

    def __dealloc__(self):
        PyMem_Free(self.frame.registers)


@cython.final
cdef class Plan:
    """Serves all inputs for which its guards hold. It never changes, so threads share one."""

    cdef Instruction* code
    cdef const Operand* operands
    cdef const Py_ssize_t* numbers  # registers, positions and steps, as each instruction needs them
    cdef cnp.ndarray operand_table, number_table, initial_registers, prologue, early_symbols
    cdef Py_ssize_t widest, setup_bytes, arena_bytes, blocks
    cdef list actions, initial_slots, inputs, shared_inputs, results, arenas, workspaces, constants
    cdef dict symbols, large_constants
    cdef readonly list origins  # for each instruction, those of the nodes that it stands for
    cdef readonly Py_ssize_t python_calls
    cdef int threads

    def __init__(self, layout, program, inputs, results, list arenas, threads, weights):
        """`arenas` is a pool that plans share. `threads` is the most that a kernel may use, or None."""
        self.arena_bytes, self.blocks = layout.arena_bytes, layout.blocks
        self.arenas, self.threads = arenas, threads or 0
        self.initial_slots, self.constants = [None] * (FIRST_BLOCK + self.blocks), [weights]
        self.actions, self.origins, self.workspaces = [], [], []
        self.inputs = [Slot(self.with_slot(buffer)) for buffer in inputs]
        positions, kept, operands, numbers = {}, [], [], []
        for instruction in layout.code:
            if type(instruction) is instructions.Label:
                positions[instruction] = len(kept)
            else:
                kept.append(instruction)
        self.code = <Instruction*>PyMem_Malloc((len(kept) + 1) * sizeof(Instruction))
        if self.code == NULL:
            raise MemoryError
        for instruction in kept:
            self.assemble(instruction, &self.code[len(self.actions)], positions, operands, numbers, program)
        self.code[len(kept)].opcode = END
        self.operand_table, self.number_table = np.array(operands, np.intp), np.array(numbers, np.intp)
        self.operands, self.numbers = <Operand*>self.operand_table.data, <Py_ssize_t*>self.number_table.data
        self.initial_registers = np.array([saturated(each) for each in program.initial], np.intp)
        self.large_constants = {k: each for k, each in enumerate(program.initial) if saturated(each) != each}
        self.prologue = np.array(program.prologue, np.intp)
        self.early_symbols, self.symbols = np.array(program.early_symbols, np.intp), program.symbols
        self.results = [self.with_slot(buffer).slot for buffer in results]
        seen = {*results}.union(*[each.inputs for each in kept if type(each) is instructions.Call])
        self.shared_inputs = [each in seen and isinstance(each.type, TensorType) and each.is_numpy for each in inputs]

    def __dealloc__(self):
        PyMem_Free(self.code)

    cdef object with_slot(self, buffer):
        if not buffer.slot:
            buffer.slot = len(self.initial_slots)
            self.initial_slots.append(buffer.constant)
        return buffer

    cdef tuple address_of(self, buffer, program):
        if buffer.constant is not None:
            self.constants.append(buffer.constant)
            return CONSTANTS, program.register(<Py_ssize_t>cnp.PyArray_BYTES(<cnp.ndarray?>buffer.constant))
        if buffer.in_slot:
            return self.with_slot(buffer).slot, program.register(0)
        return (FIRST_BLOCK + buffer.block, program.register(0)) if buffer.is_late else (ARENA, buffer.offset)

    cdef int assemble(
        self, instruction, Instruction* target, dict positions, list operands, list numbers, program
    ) except -1:
        cdef Action action = Action()
        kind, action.origin = type(instruction), getattr(instruction, "origin", None)
        target.first, target.first_number, target.size = len(operands), len(numbers), 0
        if kind is instructions.Run:
            target.opcode, target.size = PREPARE_AND_RUN if instruction.is_late else RUN, self.setup_bytes
            target.kernel, action.function = <void*><Kernel?>instruction.kernel, instruction.kernel
            self.setup_bytes += sizeof(Prepared) + ((<Kernel>target.kernel).setup_bytes + 7) // 8 * 8
            action.types = instruction.types
            numbers += instruction.sizes
        elif kind is instructions.Copy:
            target.opcode, target.size = COPY, instruction.nbytes
        elif kind is instructions.Jump:
            target.opcode, target.size = JUMP, instruction.inputs[0].type.dtype.itemsize if instruction.inputs else 0
            numbers += [positions[label] for label in instruction.targets]
        elif kind is instructions.Evaluate:
            target.opcode, action.function = EVALUATE, instruction.on_failure
            numbers += [number for step in instruction.steps for number in step]
        elif kind is instructions.Load:
            target.opcode, target.size = LOAD, instruction.inputs[0].type.dtype.itemsize
            numbers += [number for pair in instruction.registers.items() for number in pair]
        elif kind is instructions.Store:
            target.opcode, target.size = STORE, instruction.outputs[0].type.dtype.itemsize
            numbers += instruction.registers
        elif kind is instructions.Reserve:
            target.opcode, target.size, action.multiple = RESERVE, instruction.nbytes, instruction.keeps
        elif kind is instructions.Call:
            target.opcode, action.function, action.multiple = CALL, instruction.function, instruction.multiple
            action.outputs = tuple([Slot(self.with_slot(buffer)) for buffer in instruction.outputs])
            action.takes_sizes = instruction.sizes is not None
            numbers += instruction.sizes or ()
            self.python_calls += 1
        elif kind is instructions.Allocate:
            target.opcode, target.size = ALLOCATE, instruction.buffer.nbytes
            action.outputs = (Slot(self.with_slot(instruction.buffer)),)
        else:
            opcodes = {instructions.Start: START, instructions.Fork: FORK, instructions.Join: JOIN}
            target.opcode = opcodes.get(kind, RELEASE)
        if target.opcode < NEEDS_GIL:
            operands += [self.address_of(buffer, program) for buffer in (*instruction.inputs, *instruction.outputs)]
        elif target.opcode == CALL or target.opcode == RELEASE:
            buffers = instruction.inputs if target.opcode == CALL else instruction.buffers
            operands += [(self.with_slot(buffer).slot, 0) for buffer in buffers]
        target.count, target.number_count = len(operands) - target.first, len(numbers) - target.first_number
        self.widest = max(self.widest, target.count, target.number_count)
        self.actions.append(action)
        is_call = target.opcode == CALL
        self.origins.append(instruction.origins if kind is instructions.Run else [action.origin] * is_call)
        return 0

    cdef Workspace new_workspace(self):
        cdef Workspace workspace = Workspace()
        cdef Frame* frame = &workspace.frame
        cdef Py_ssize_t registers = len(self.initial_registers), early = len(self.early_symbols)
        cdef Py_ssize_t words = registers + early + len(self.initial_slots) + 3 * (self.widest + LINE_PAIR_WORDS)
        frame.registers = <Py_ssize_t*>PyMem_Malloc(words * sizeof(Py_ssize_t) + self.setup_bytes)
        if frame.registers == NULL:
            raise MemoryError
        memcpy(frame.registers, self.initial_registers.data, registers * sizeof(Py_ssize_t))
        workspace.early_values, workspace.large_terms = frame.registers + registers, self.large_constants.copy()
        frame.sizes = workspace.early_values + early
        frame.operands = <char**>(frame.sizes + self.widest + LINE_PAIR_WORDS)
        frame.addresses = frame.operands + 2 * (self.widest + LINE_PAIR_WORDS)
        frame.setups, frame.addresses[CONSTANTS] = <char*>(frame.registers + words), NULL
        return workspace

    cdef inline void prepare(self, const Instruction* instruction, Frame* frame) noexcept nogil:
        cdef Prepared* prepared = <Prepared*>(frame.setups + instruction.size)
        cdef Py_ssize_t k
        for k in range(instruction.number_count):
            frame.sizes[k] = frame.registers[self.numbers[instruction.first_number + k]]
        prepared.cycles = (<Kernel>instruction.kernel).prepare(prepared + 1, frame.sizes)

    cdef int start(self, Workspace workspace, Arena arena) except -1:
        """Whether the guards hold."""
        cdef Frame* frame = &workspace.frame
        cdef const Py_ssize_t* symbols = <Py_ssize_t*>self.early_symbols.data
        cdef Py_ssize_t k
        for k in range(self.early_symbols.shape[0]):
            if workspace.early_values[k] != frame.registers[symbols[k]]:
                workspace.early_values[k], workspace.is_ready = frame.registers[symbols[k]], False
        if not workspace.is_ready and not evaluate_exactly(
            <Step*>self.prologue.data, self.prologue.shape[0], frame.registers, workspace.large_terms
        ):
            return False
        frame.addresses[ARENA] = arena.reserve(frame.registers[self.arena_bytes], self.blocks)
        for k in range(0 if workspace.is_ready else len(self.actions)):
            if self.code[k].opcode == RUN:
                self.prepare(&self.code[k], frame)
        workspace.is_ready = True
        return True

    cdef void run_without_gil(self, Frame* frame, Arena arena, bint once) noexcept nogil:
        """Go on until an instruction needs the GIL, or it is time for a pause."""
        cdef const Instruction* instruction = &self.code[frame.position]
        cdef const Operand* operands
        cdef const Py_ssize_t* numbers
        cdef Py_ssize_t* registers = frame.registers
        cdef char** addresses = frame.operands
        cdef Prepared* prepared
        cdef Py_ssize_t following, k
        cdef int64_t choice
        while instruction.opcode < NEEDS_GIL:
            operands, numbers = &self.operands[instruction.first], &self.numbers[instruction.first_number]
            following = frame.position + 1
            for k in range(instruction.count):
                addresses[k] = <char*>(<size_t>frame.addresses[operands[k].slot] + registers[operands[k].offset])
            if instruction.opcode <= PREPARE_AND_RUN:
                if instruction.opcode == PREPARE_AND_RUN:
                    self.prepare(instruction, frame)
                prepared = <Prepared*>(frame.setups + instruction.size)
                frame.status = (<Kernel>instruction.kernel).run(prepared + 1, addresses)
                frame.is_stopped, frame.cycles = frame.status != OK, frame.cycles + prepared.cycles
            elif instruction.opcode == COPY:
                if registers[instruction.size]:
                    memcpy(addresses[1], addresses[0], registers[instruction.size])
            elif instruction.opcode == JUMP:
                choice = integer_at(addresses[0], 0, instruction.size) if instruction.size else 0
                following = numbers[choice if 0 <= choice < instruction.number_count else instruction.number_count - 1]
                frame.cycles += <double>ITERATION_CYCLES
            elif instruction.opcode == EVALUATE:
                frame.steps_done = evaluate(<const Step*>numbers, instruction.number_count // 4, registers)
                frame.is_stopped = frame.steps_done < instruction.number_count // 4
            elif instruction.opcode == LOAD:
                for k in range(0, instruction.number_count, 2):
                    registers[numbers[k + 1]] = integer_at(addresses[0], numbers[k], instruction.size)
            elif instruction.opcode == STORE:
                for k in range(instruction.number_count):
                    if instruction.size == 4:
                        (<int32_t*>addresses[0])[k] = <int32_t>registers[numbers[k]]
                    else:
                        (<int64_t*>addresses[0])[k] = registers[numbers[k]]
            else:
                k = operands[0].slot
                frame.addresses[k] = arena.blocks[k - FIRST_BLOCK].address
                frame.is_stopped = arena.blocks[k - FIRST_BLOCK].capacity < registers[instruction.size]
            if frame.is_stopped:
                return
            frame.position = following
            if frame.cycles > <double>CYCLES_PER_LOOK:
                frame.cycles = 0
                if nanoseconds() > frame.next_pause:
                    frame.next_pause = 0
                    return
            if once:
                return
            instruction = &self.code[following]

    cdef int resume(self, Workspace workspace, Arena arena) except -1:
        """Finish an instruction that has stopped for want of the GIL, or raise its error."""
        cdef Frame* frame = &workspace.frame
        cdef const Instruction* instruction = &self.code[frame.position]
        cdef Action action = self.actions[frame.position]
        cdef Py_ssize_t k
        frame.is_stopped = False
        if instruction.opcode == RESERVE:
            k = self.operands[instruction.first].slot
            frame.addresses[k] = arena.grow(k - FIRST_BLOCK, frame.registers[instruction.size], action.multiple)
        elif instruction.opcode != EVALUATE or not evaluate_exactly(
            <const Step*>&self.numbers[instruction.first_number] + frame.steps_done,
            instruction.number_count // 4 - frame.steps_done,
            frame.registers,
            workspace.large_terms,
        ):
            values = {symbol: frame.registers[k] for symbol, k in self.symbols.items()}
            if instruction.opcode == EVALUATE:
                action.function(functools.partial(sizes.substitute, values=values))
            arrays = []
            for k, type in enumerate(action.types):
                shape = [sizes.substitute(size, values) for size in type.sizes]
                arrays.append(array_at(frame.operands[k], shape, type.dtype))
            (<Kernel>action.function).check(frame.status, self.sizes_of(instruction, frame), arrays)
        frame.position += 1
        return 0

    cdef tuple sizes_of(self, const Instruction* instruction, Frame* frame):
        cdef const Py_ssize_t* numbers = &self.numbers[instruction.first_number]
        return tuple([frame.registers[numbers[k]] for k in range(instruction.number_count)])

    cdef int run_with_gil(self, Frame* frame, Arena arena, list slots) except -1:
        cdef const Instruction* instruction = &self.code[frame.position]
        cdef const Operand* operands = &self.operands[instruction.first]
        cdef Action action = self.actions[frame.position]
        cdef Slot slot
        cdef Py_ssize_t k
        if instruction.opcode == RELEASE:
            for k in range(instruction.count):
                slots[operands[k].slot] = None
        elif instruction.opcode == ALLOCATE:
            slot = action.outputs[0]
            slot.allocate(arena, frame.registers[instruction.size], slots, frame.addresses, frame.registers)
        else:
            arguments = [slots[operands[k].slot] for k in range(instruction.count)]
            if action.takes_sizes:
                arguments.insert(0, self.sizes_of(instruction, frame))
            results = action.function(*arguments)
            for k, slot in enumerate(action.outputs):
                result = results[k] if action.multiple else results
                if not slot.store(result, slots, frame.addresses, frame.registers):
                    raise InputError(f"a tensor has the shape {list(np.shape(result))}, but is declared as {slot.type}")
            frame.cycles += <double>ITERATION_CYCLES
        frame.position += 1
        return 0

    cdef Py_ssize_t second_half(self, const Frame* frame) noexcept:
        """Where it starts, after the Fork at hand; or 0 if the kernels make better use of the threads."""
        cdef double[2] totals = [0, 0]
        cdef double heaviest = 0
        cdef Prepared* prepared
        cdef Py_ssize_t position = frame.position, second = 0, half
        for half in range(2):
            second = position = position + 1
            while self.code[position].opcode != JOIN:
                if self.code[position].opcode == RUN:
                    prepared = <Prepared*>(frame.setups + self.code[position].size)
                    totals[half] += prepared.cycles
                    if not (<Kernel>self.code[position].kernel).is_serial(prepared + 1):
                        heaviest = max(heaviest, prepared.cycles)
                position += 1
        cdef bint fills_the_threads = thread_count() == 2 and totals[0] == totals[1]
        return second if thread_count() > 1 and (heaviest < <double>UNSHARED_CYCLES or fills_the_threads) else 0

    cdef int run_pair(self, Workspace workspace, Arena arena, Py_ssize_t second, tuple deadline) except -1:
        cdef Frame* frame = &workspace.frame
        cdef char** operands = frame.operands
        cdef Pair pair
        cdef int half
        pair.plan, pair.arena, pair.frames[0], pair.frames[1] = <void*>self, <void*>arena, frame[0], frame[0]
        pair.frames[0].position, pair.frames[1].position = frame.position + 1, second
        pair.frames[1].operands += self.widest + LINE_PAIR_WORDS
        try:
            while not self.code[pair.frames[0].position].opcode == self.code[pair.frames[1].position].opcode == JOIN:
                with nogil:
                    parallel_for(run_half, &pair, 2, 2)
                for half in range(2):
                    frame[0] = pair.frames[half]
                    if frame.is_stopped:
                        self.resume(workspace, arena)
                    frame.next_pause = pause(deadline)
                    pair.frames[half] = frame[0]
        finally:
            frame.operands = operands
        return 0

    cdef int execute(self, Workspace workspace, Arena arena, list slots) except -1:
        """Whether the guards held."""
        cdef Frame* frame = &workspace.frame
        cdef tuple deadline = get_value(current_deadline), profile = get_value(current_profile)
        cdef bint profiled = profile is not None and profile[0] is self
        cdef long long before = nanoseconds(), now
        cdef Py_ssize_t position, second
        frame.position, frame.cycles, frame.is_stopped, frame.next_pause = 0, 0, False, before + PAUSE_NANOSECONDS
        while self.code[frame.position].opcode != END:
            position = frame.position
            if self.code[position].opcode == START:
                if not self.start(workspace, arena):
                    return False
                frame.position += 1
            elif self.code[position].opcode >= FORK:
                if self.code[position].opcode == FORK and not profiled and (second := self.second_half(frame)):
                    self.run_pair(workspace, arena, second, deadline)
                frame.position += 1
            elif self.code[position].opcode < NEEDS_GIL:
                if self.code[position].opcode > JUMP:  # it ends sooner than the GIL can change hands
                    self.run_without_gil(frame, arena, True)
                else:
                    with nogil:
                        self.run_without_gil(frame, arena, profiled)
                if frame.is_stopped:
                    self.resume(workspace, arena)
            else:
                self.run_with_gil(frame, arena, slots)
            if profiled or deadline is not None or frame.next_pause == 0:
                frame.next_pause = pause(deadline)
                now = frame.next_pause - PAUSE_NANOSECONDS
                if profiled:
                    (<double*>cnp.PyArray_DATA(profile[1]))[position] += (now - before) * 1e-9
                before = now
        return True

    def run(self, inputs):
        """The results, which share memory with nothing; or None if the plan does not serve these inputs."""
        cdef list slots = self.initial_slots.copy()
        cdef Workspace workspace = self.workspaces.pop() if self.workspaces else self.new_workspace()
        cdef Arena arena = self.arenas.pop() if self.arenas else Arena()
        cdef Frame* frame = &workspace.frame
        cdef Py_ssize_t k
        cdef bint has_run = False
        cdef int outer_limit = swap_thread_limit(self.threads)
        frame.position = len(self.actions)
        try:
            for k in range(len(self.inputs)):
                value = read_only(inputs[k]) if self.shared_inputs[k] else inputs[k]
                if not (<Slot>self.inputs[k]).store(value, slots, frame.addresses, frame.registers):
                    return None
            if self.python_calls:
                with np.errstate(all="ignore"):
                    has_run = self.execute(workspace, arena, slots)
            else:
                has_run = self.execute(workspace, arena, slots)
            return unshared([slots[k] for k in self.results]) if has_run else None
        except FAULTS as error:
            origin = (<Action>self.actions[frame.position]).origin if frame.position < len(self.actions) else None
            if isinstance(error, Error):
                raise error.at(*origin) if origin else error
            named = LimitError("the run is out of memory") if isinstance(error, MemoryError) else InputError(str(error))
            raise (named.at(*origin) if origin else named) from error
        finally:
            swap_thread_limit(outer_limit)
            self.workspaces.append(workspace)
            self.arenas.append(arena)


cdef long long pause(tuple deadline) except -1:
    """Lets a signal or the deadline stop the run, and gives the time of the next pause."""
    PyErr_CheckSignals()
    cdef long long now = nanoseconds()
    if deadline is not None and now > deadline[1]:
        raise LimitError(f"the run was stopped at its timeout of {deadline[0]} s")
    return now + PAUSE_NANOSECONDS


cdef void run_half(void* context, Py_ssize_t half, int worker) noexcept nogil:
    cdef Pair* pair = <Pair*>context
    cdef Frame frame = pair.frames[half]  # a copy, which shares no cache line with the other
    (<Plan>pair.plan).run_without_gil(&frame, <Arena>pair.arena, False)
    pair.frames[half] = frame


cdef inline int64_t integer_at(const char* data, Py_ssize_t position, Py_ssize_t item_size) noexcept nogil:
    if item_size == 1:
        return data[position] != 0
    return (<const int32_t*>data)[position] if item_size == 4 else (<const int64_t*>data)[position]


cdef object array_at(char* data, list shape, dtype):
    """A view, for as long as the run lasts."""
    cdef cnp.npy_intp nbytes = sizes.product(shape) * dtype.itemsize
    if not nbytes:
        return np.empty(shape, dtype)
    return cnp.PyArray_SimpleNewFromData(1, &nbytes, cnp.NPY_UINT8, data).view(dtype).reshape(shape)
