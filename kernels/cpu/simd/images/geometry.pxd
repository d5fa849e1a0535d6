"""A `Window` over NHWC images or NDHWC volumes, as the kernels read it. An image is a volume of one plane."""

# Output `i` along one axis reads the inputs `i * stride - before + tap * dilation`.
cdef struct Sweep:
    Py_ssize_t inputs, outputs, taps, stride, dilation, before, after

cdef struct Geometry:
    Py_ssize_t images, channels
    Sweep z, y, x
    bint pads_to_same, is_volume

# The taps from `first` up to `end` fall inside the image; tap 0 would fall on `origin`.
cdef struct Taps:
    Py_ssize_t origin, first, end

# The lines of the input that one line of the output reads. Lines are numbered through all images.
cdef struct Stack:
    Py_ssize_t origin  # the line of the first taps, even if they fall outside
    Taps deep, down


cdef inline int read_window(Geometry* g, window) except -1:
    """Sets all but the sizes."""
    size, strides, dilations, padding = window
    cdef Py_ssize_t rank = len(size), axis
    cdef Sweep[3] sweeps
    window.positions(*[None] * rank)  # raises if it is impossible
    sweeps[0] = Sweep(0, 0, 1, 1, 1, 0, 0)
    for axis in range(rank):
        before, after = (0, 0) if padding == "same" else padding[axis]
        sweeps[3 - rank + axis] = Sweep(0, 0, size[axis], strides[axis], dilations[axis], before, after)
    g.images, g.channels, g.pads_to_same, g.is_volume = 0, 0, padding == "same", rank == 3
    g.z, g.y, g.x = sweeps[0], sweeps[1], sweeps[2]
    return 0


cdef inline Sweep sized_sweep(Sweep sweep, Py_ssize_t inputs, bint pads_to_same) noexcept nogil:
    cdef Py_ssize_t extent = (sweep.taps - 1) * sweep.dilation + 1
    sweep.inputs = inputs
    # All strides past the end give the same windows, but multiples of a huge one overflow. 1 and 2 stay as they are.
    sweep.stride = min(sweep.stride, inputs + sweep.before + sweep.after + 2)
    if pads_to_same:
        sweep.outputs = (inputs + sweep.stride - 1) // sweep.stride
        sweep.before = max((sweep.outputs - 1) * sweep.stride + extent - inputs, 0) // 2
    else:
        sweep.outputs = max(inputs + sweep.before + sweep.after - extent + sweep.stride, 0) // sweep.stride
    return sweep


cdef inline Geometry sized(Geometry g, const Py_ssize_t* shape) noexcept nogil:
    g.images, g.z = shape[0], sized_sweep(g.z, shape[1] if g.is_volume else 1, g.pads_to_same)
    shape += g.is_volume
    g.channels = shape[3]
    g.y, g.x = sized_sweep(g.y, shape[1], g.pads_to_same), sized_sweep(g.x, shape[2], g.pads_to_same)
    return g


cdef inline Py_ssize_t steps_to_cover(Py_ssize_t distance, Py_ssize_t step) noexcept nogil:
    return (distance + step - 1) // step if step > 1 else distance


cdef inline Taps taps_inside(const Sweep* sweep, Py_ssize_t output) noexcept nogil:
    cdef Taps taps = Taps(output * sweep.stride - sweep.before, 0, sweep.taps)
    if taps.origin < 0:
        taps.first = min(steps_to_cover(-taps.origin, sweep.dilation), taps.end)
    if taps.origin + (taps.end - 1) * sweep.dilation >= sweep.inputs:
        taps.end = max(steps_to_cover(sweep.inputs - taps.origin, sweep.dilation), taps.first)
    return taps


cdef inline Taps outputs_inside(const Sweep* sweep, Py_ssize_t tap) noexcept nogil:
    """The same the other way round: the outputs for which one tap falls inside."""
    cdef Sweep turned = Sweep(sweep.inputs, sweep.taps, sweep.outputs, sweep.dilation, sweep.stride, sweep.before, 0)
    return taps_inside(&turned, tap)


cdef inline bint may_miss(const Sweep* sweep) noexcept nogil:
    cdef Taps first = taps_inside(sweep, 0), last = taps_inside(sweep, sweep.outputs - 1)
    return first.first == first.end or last.first == last.end or sweep.dilation > sweep.inputs


cdef inline bint may_meet_only_padding(const Geometry* g) noexcept nogil:
    """Of some window."""
    return may_miss(&g.z) or may_miss(&g.y) or may_miss(&g.x)


cdef inline Py_ssize_t output_lines(const Geometry* g) noexcept nogil:
    return g.images * g.z.outputs * g.y.outputs if g.x.outputs else 0


cdef inline Py_ssize_t tap_count(const Geometry* g) noexcept nogil:
    return g.z.taps * g.y.taps * g.x.taps


cdef inline Stack stack_under(const Geometry* g, Py_ssize_t line) noexcept nogil:
    cdef Py_ssize_t plane = line // g.y.outputs
    cdef Stack stack
    stack.deep, stack.down = Taps(0, 0, 1), taps_inside(&g.y, line % g.y.outputs)
    if g.is_volume:
        stack.deep = taps_inside(&g.z, plane % g.z.outputs)
        plane = plane // g.z.outputs * g.z.inputs + stack.deep.origin
    stack.origin = plane * g.y.inputs + stack.down.origin
    return stack


cdef inline Py_ssize_t line_of(const Geometry* g, const Stack* stack, Py_ssize_t deep, Py_ssize_t down) noexcept nogil:
    """The line of the input on which these taps fall."""
    return stack.origin + deep * g.z.dilation * g.y.inputs + down * g.y.dilation


cdef inline bint inside(const Taps* taps, Py_ssize_t tap) noexcept nogil:
    return taps.first <= tap < taps.end


# A transposed convolution keeps the geometry of the plain one, so its result is the `inputs`. Along an axis, element
# `place * stride + phase` of the uncropped result takes every stride-th tap from `phase` on.
cdef inline Geometry sized_for_phases(Geometry g, const Py_ssize_t* shape) noexcept nogil:
    cdef Geometry whole = sized(g, shape)
    whole.z.stride, whole.y.stride, whole.x.stride = g.z.stride, g.y.stride, g.x.stride
    return whole


cdef inline Py_ssize_t phase_taps(const Sweep* sweep, Py_ssize_t phase) noexcept nogil:
    return steps_to_cover(sweep.taps - phase, sweep.stride)


cdef inline Py_ssize_t places_of(const Sweep* sweep) noexcept nogil:
    return steps_to_cover(sweep.before + sweep.inputs, sweep.stride)


cdef inline Sweep phase_sweep(const Sweep* sweep, Py_ssize_t phase) noexcept nogil:
    """A phase as an ordinary convolution from the gradient to the places. Its taps come in reverse."""
    return Sweep(sweep.outputs, places_of(sweep), phase_taps(sweep, phase), 1, 1, phase_taps(sweep, phase) - 1, 0)
