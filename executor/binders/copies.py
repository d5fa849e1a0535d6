"""Layout ops, as strided copies."""

import itertools
from collections.abc import Sequence

from tfthaw.executor.binders.views import along, view_of, whole
from tfthaw.executor.binding import Bound, Surroundings, binds
from tfthaw.graph.ir import Node, Value
from tfthaw.kernels.cpu.simd.strided import StridedCopy
from tfthaw.kernels.cpu.views import View

Piece = tuple[Value, View, int, View]  # a source and its view; the number of an output and its view


def _copying(node: Node, pieces: Sequence[Piece]) -> Bound:
    inputs = {source: k for k, source in enumerate(dict.fromkeys(piece[0] for piece in pieces))}
    copies = [(inputs[source], view, len(inputs) + output, target) for source, view, output, target in pieces]
    return Bound(StridedCopy(node.outputs[0].dtype.itemsize, copies), list(inputs))


@binds("transpose", "slice", "broadcast")
def view(node: Node, around: Surroundings) -> Bound:
    (result,) = node.outputs
    return _copying(node, [(*view_of(result, around), 0, whole(result))])


@binds("split")
def split(node: Node, around: Surroundings) -> Bound:
    source, seen = view_of(node.inputs[0], around)
    axis, stops = node.attrs["axis"], list(itertools.accumulate(node.inputs[1].ints()))
    parts = [along(seen, axis, slice(start, stop)) for start, stop in itertools.pairwise([0, *stops])]
    return _copying(node, [(source, part, k, whole(node.outputs[k])) for k, part in enumerate(parts)])


@binds("concat")
def concat(node: Node, around: Surroundings) -> Bound:
    axis, target = node.attrs["axis"], whole(node.outputs[0])
    bounds = itertools.pairwise([0, *itertools.accumulate(part.static_shape[axis] for part in node.inputs)])
    pairs = zip(node.inputs, bounds, strict=True)
    return _copying(node, [(*view_of(part, around), 0, along(target, axis, slice(*span))) for part, span in pairs])


@binds("tile")
def tile(node: Node, around: Surroundings) -> Bound:
    source, seen = view_of(node.inputs[0], around)
    shape = tuple(size for pair in zip(node.inputs[1].ints(), seen.shape, strict=True) for size in pair)
    strides = tuple(step for stride in seen.strides for step in (0, stride))
    return _copying(node, [(source, View(shape, strides, seen.offset), 0, View.whole(shape))])


@binds("pad")
def pad(node: Node, around: Surroundings) -> Bound | None:
    x, paddings, filler = node.inputs
    source, seen = view_of(x, around)
    inside = whole(node.outputs[0])
    pairs = paddings.array.tolist()
    if node.attrs["mode"] == "constant":
        pieces = []
        for axis, ((before, after), size) in enumerate(zip(pairs, seen.shape, strict=True)):
            margins = [slice(0, before)] * bool(before) + [slice(before + size, None)] * bool(after)
            pieces += [(filler, whole(filler), 0, along(inside, axis, margin)) for margin in margins]
            inside = along(inside, axis, slice(before, before + size))
        return _copying(node, [*pieces, (source, seen, 0, inside)])
    if sum(map(any, pairs)) > 3:  # the pieces triple with each axis
        return None
    skip = node.attrs["mode"] == "reflect"
    parts = [_mirrored(size, before, after, skip) for size, (before, after) in zip(seen.shape, pairs, strict=True)]
    corners = (zip(*each, strict=True) for each in itertools.product(*parts))
    return _copying(node, [(source, seen.sliced(reads), 0, inside.sliced(writes)) for reads, writes in corners])


def _mirrored(size: int, before: int, after: int, skip: int) -> list[tuple[slice, slice]]:
    """Where the parts of a mirrored axis are read, and where they are written."""
    first = slice(before - 1 + skip, 0 if skip else None, -1), slice(0, before)
    last = slice(-1 - skip, -1 - skip - after, -1), slice(before + size, None)
    return [(slice(None), slice(before, before + size)), *[first] * bool(before), *[last] * bool(after)]
