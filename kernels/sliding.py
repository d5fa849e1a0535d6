"""The geometry of windows that slide over any number of spatial axes, shared by the type rules and the kernels."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from tfthaw.errors import ShapeError

Pairs: TypeAlias = tuple[tuple[int, int], ...]  # (before, after) for each spatial axis
Padding: TypeAlias = Literal["same"] | Pairs


def extent(window: int, dilation: int) -> int:
    """The distance that a dilated window spans."""
    return (window - 1) * dilation + 1


def resolve_padding(
    padding: Padding,
    sizes: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int] | None = None,
) -> Pairs:
    """The pairs for these spatial sizes. "same" makes ceil(size / stride) outputs; an odd element goes after."""
    if padding != "same":
        return padding
    axes = zip(sizes, window, strides, dilations or [1] * len(sizes), strict=True)
    totals = [max(extent(taps, dilation) - 1 - (size - 1) % stride, 0) for size, taps, stride, dilation in axes]
    return tuple((total // 2, total - total // 2) for total in totals)


def output_sizes(
    padding: Padding,
    sizes: Sequence[int | None],
    window: Sequence[int | None],
    strides: Sequence[int],
    dilations: Sequence[int] | None = None,
) -> tuple[int | None, ...]:
    """How many places the window takes along each axis; None where that depends on an unknown size."""
    dilations = [1] * len(sizes) if dilations is None else dilations
    for role, steps in (("window", window), ("strides", strides), ("dilations", dilations)):
        if len(steps) != len(sizes) or any(step is not None and step < 1 for step in steps):
            raise ShapeError(f"the {role} must be {len(sizes)} positive sizes, not {list(steps)}")
    if padding == "same":
        return tuple(None if size is None else -(-size // stride) for size, stride in zip(sizes, strides, strict=True))
    if len(padding) != len(sizes) or any(min(pair) < 0 for pair in padding):
        raise ShapeError(f"the padding must be {len(sizes)} pairs that are not negative, not {list(padding)}")
    counts: list[int | None] = []
    for size, taps, stride, dilation, pair in zip(sizes, window, strides, dilations, padding, strict=True):
        if size is None or taps is None:
            counts.append(None)
            continue
        slack = size + sum(pair) - extent(taps, dilation)
        if slack <= -2 * stride:  # TensorFlow gives an empty result for a window that is only a little too large
            raise ShapeError(
                f"a window that spans {extent(taps, dilation)} does not fit in {size + sum(pair)} elements"
            )
        counts.append(max(slack // stride + 1, 0))
    return tuple(counts)


class Axis(NamedTuple):
    """One spatial axis, with everything known."""

    size: int
    places: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each element of the window that ever meets the input, the outputs where it does, and what it meets there."""
        lowest = max(-(((self.places - 1) * self.stride - self.before) // self.dilation), 0)
        for tap in range(lowest, min(self.window, (self.size + self.before - 1) // self.dilation + 1)):
            offset = tap * self.dilation - self.before
            first, stop = (
                max(-(offset // self.stride), 0),
                min((self.size - 1 - offset) // self.stride + 1, self.places),
            )
            if first < stop:
                met = slice(first * self.stride + offset, (stop - 1) * self.stride + offset + 1, self.stride)
                yield tap, slice(first, stop), met


def axes_of(
    shape: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int] | None = None,
) -> list[Axis]:
    """The spatial axes of a tensor of the shape [batch, spatial..., channels]."""
    sizes = shape[1:-1]
    geometry = sizes, window, strides, dilations or [1] * len(sizes)
    rows = zip(output_sizes(padding, *geometry), resolve_padding(padding, *geometry), *geometry, strict=True)
    return [Axis(size, places or 0, taps, stride, gap, *pair) for places, pair, size, taps, stride, gap in rows]


def taps(axes: Sequence[Axis]) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...], tuple[slice, ...]]]:
    """Axis.taps for all axes at once, in row-major order, as keys into the filter, the output and the input."""
    for each in itertools.product(*(axis.taps() for axis in axes)):
        tap, outputs, inputs = zip(*each, strict=True)
        yield tap, (slice(None), *outputs), (slice(None), *inputs)
