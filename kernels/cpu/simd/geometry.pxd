"""A `Window` over NHWC images, as the kernels read it."""

# Output `i` along one axis reads the inputs `i * stride - before + tap * dilation`.
cdef struct Sweep:
    Py_ssize_t inputs, outputs, taps, stride, dilation, before

cdef struct Geometry:
    Py_ssize_t images, channels
    Sweep y, x

# The taps from `first` up to `end` fall inside the image; tap 0 would fall on `origin`.
cdef struct Taps:
    Py_ssize_t origin, first, end


cdef inline Geometry make_geometry(shape, window) except *:
    images, height, width, channels = shape
    rows, columns = window.positions(height, width)
    size, strides, dilations, padding = window
    return Geometry(
        images,
        channels,
        Sweep(height, rows, size[0], strides[0], dilations[0], padding[0][0]),
        Sweep(width, columns, size[1], strides[1], dilations[1], padding[1][0]),
    )


cdef inline Taps taps_inside(const Sweep* sweep, Py_ssize_t output) noexcept nogil:
    cdef Taps taps = Taps(output * sweep.stride - sweep.before, 0, sweep.taps)
    while taps.first < taps.end and taps.origin + taps.first * sweep.dilation < 0:
        taps.first += 1
    while taps.first < taps.end and taps.origin + (taps.end - 1) * sweep.dilation >= sweep.inputs:
        taps.end -= 1
    return taps
