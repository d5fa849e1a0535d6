"""The rules that scatters and gathers follow on every device: shapes, combiners and bad indices."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tfthaw.errors import BadIndexError, InputError, ShapeError, nearest
from tfthaw.kernels.dtypes import BOOL, STRING, Array, DType, is_complex, is_float, is_integer, name_of

Shape: TypeAlias = tuple[int | None, ...]  # None is an unknown size, which matches any other

# "min" and "max" ignore an incoming NaN, as TensorFlow's scatters do; "minimum" and "maximum" propagate it.
COMBINERS = ("add", "sub", "mul", "div", "min", "max", "replace", "minimum", "maximum")
OUT_OF_RANGE = ("error", "drop", "drop_negative")


def format_shape(shape: Sequence[int | None]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def check_choice(what: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{what} is {value!r}, but must be one of {', '.join(choices)}{nearest(str(value), choices)}")


def check_combiner(combiner: str, dtype: DType) -> None:
    """Raise unless the combiner exists and has a meaning for the dtype."""
    check_choice("combiner", combiner, COMBINERS)
    if dtype == STRING:
        defined = combiner in ("add", "replace")
    elif dtype == BOOL:
        defined = combiner not in ("sub", "div")
    elif is_complex(dtype):
        defined = not combiner.startswith(("min", "max")) and dtype.itemsize <= 16
    else:
        defined = (is_integer(dtype) or is_float(dtype)) and dtype.itemsize <= 8
    if not defined:
        raise ShapeError(f"the combiner {combiner!r} is not defined for {name_of(dtype)}")


def check_index_dtype(dtype: DType) -> None:
    if not is_integer(dtype):
        raise ShapeError(f"indices must be integers, not {name_of(dtype)}")


def check_scatter_shapes(target: Shape, indices: Shape, updates: Shape, *, axis: int, vectors: bool) -> None:
    shapes = {"target": target, "indices": indices, "updates": updates}
    if not target:
        raise _broken("the target must have at least one axis", shapes)
    axis = _axis_of("target", axis, shapes)
    if vectors:
        depth = _tuple_depth(len(target) - axis, shapes)
        if depth is None:
            return
        batch, batch_rule = indices[:-1], "indices.shape[:-1]"
    else:
        depth, batch, batch_rule = 1, indices, "indices.shape"
    expected = target[:axis] + batch + target[axis + depth :]
    if updates and not shapes_match(updates, expected):
        rule = f"target.shape[:{axis}] + " * (axis > 0) + f"{batch_rule} + target.shape[{axis + depth}:]"
        raise _broken(f"updates must be a scalar or have the shape {rule} = {format_shape(expected)}", shapes)


def gather_shape(params: Shape, indices: Shape, *, axis: int, batch_dims: int) -> Shape:
    """The shape of a gather's result. A negative `batch_dims` counts from the rank of the indices."""
    shapes = {"params": params, "indices": indices}
    if not params:
        raise _broken("params must have at least one axis", shapes)
    axis = _axis_of("params", axis, shapes)
    batch_rank = batch_dims + len(indices) if batch_dims < 0 else batch_dims
    if not 0 <= batch_rank <= min(axis, len(indices)):
        raise _broken(f"batch_dims ({batch_dims}) must exceed neither axis ({axis}) nor the rank of indices", shapes)
    if not shapes_match(params[:batch_rank], indices[:batch_rank]):
        raise _broken(f"params.shape[:{batch_rank}] must equal indices.shape[:{batch_rank}]", shapes)
    batch = tuple(indices[k] if params[k] is None else params[k] for k in range(batch_rank))
    return batch + params[batch_rank:axis] + indices[batch_rank:] + params[axis + 1 :]


def gather_nd_shape(params: Shape, indices: Shape) -> Shape:
    shapes = {"params": params, "indices": indices}
    if not params:
        raise _broken("params must have at least one axis", shapes)
    depth = _tuple_depth(len(params), shapes)
    if depth is None:
        raise _broken("the last size of indices must be known, as it sets the rank of the result", shapes)
    return indices[:-1] + params[depth:]


def check_indices(
    indices: Array, bounds: int | Sequence[int], *, out_of_range: str = "error", name: str = "indices"
) -> None:
    """Raise BadIndexError for the first index that `out_of_range` does not excuse.

    `bounds` is the size of the indexed axis, or one size for each component when the indices are tuples.
    """
    if out_of_range == "drop":
        return
    bad = indices >= (bounds if isinstance(bounds, int) else np.array(bounds, np.int64))
    if out_of_range == "error":
        bad |= indices < 0
    if not bad.any():
        return
    position = tuple(map(int, np.unravel_index(bad.argmax(), indices.shape)))
    if isinstance(bounds, int):
        raise BadIndexError(f"{_element(name, position)} = {indices[position]} is not in [0, {bounds})")
    raise BadIndexError(
        f"{_element(name, position[:-1])} = {indices[position[:-1]].tolist()} does not index into shape "
        f"{format_shape(bounds)}: {indices[position]} is not in [0, {bounds[position[-1]]})"
    )


def check_scatter_values(
    shape: tuple[int, ...],
    indices: Array,
    updates: Array,
    *,
    combiner: str,
    axis: int,
    vectors: bool,
    out_of_range: str,
) -> None:
    """Raise for values that a scatter into a target of this shape refuses: bad indices, integer division by zero."""
    axis %= len(shape)
    bounds = shape[axis : axis + indices.shape[-1]] if vectors else shape[axis]
    check_indices(indices, bounds, out_of_range=out_of_range)
    has_indices = 0 not in (indices.shape[:-1] if vectors else indices.shape)
    if has_indices and vectors and out_of_range == "error" and 0 in shape:
        raise _broken("indices cannot point into an empty target", {"target": shape, "indices": indices.shape})
    if has_indices and combiner == "div" and is_integer(updates.dtype) and not updates.all():
        position = tuple(map(int, np.unravel_index((updates == 0).argmax(), updates.shape)))
        raise InputError(f"integer division by zero: {_element('updates', position)} = 0")


def _element(name: str, position: tuple[int, ...]) -> str:
    return name + format_shape(position) if position else name


def shapes_match(first: Shape, second: Shape) -> bool:
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in zip(first, second, strict=True))


def _axis_of(name: str, axis: int, shapes: dict[str, Shape]) -> int:
    rank = len(shapes[name])
    if not -rank <= axis < rank:
        raise _broken(f"axis {axis} is not in [{-rank}, {rank}), the axes of {name}", shapes)
    return axis % rank


def _tuple_depth(axes: int, shapes: dict[str, Shape]) -> int | None:
    if not shapes["indices"]:
        raise _broken("indices must have at least one axis, the last of which holds the index tuples", shapes)
    depth = shapes["indices"][-1]
    if depth is not None and depth > axes:
        raise _broken(f"indices.shape[-1] = {depth} must not exceed the {axes} axes that can be indexed", shapes)
    return depth


def _broken(rule: str, shapes: dict[str, Shape]) -> ShapeError:
    return ShapeError(f"{rule}; got " + ", ".join(f"{name} {format_shape(shape)}" for name, shape in shapes.items()))
