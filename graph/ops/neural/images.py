"""Ops on NHWC images and on boxes. graph.decompositions builds each of them from general ops."""

from typing import Literal

from tfthaw.errors import ShapeError
from tfthaw.graph import guards
from tfthaw.graph.builder import core_op, multiple_core_op
from tfthaw.graph.checks import check_integer, integer_in, sizes_in, sizes_of_rank
from tfthaw.graph.ir import Value
from tfthaw.graph.sizes import new_size
from tfthaw.graph.types import Sizes, TensorType, Type, describe_shape, merge_shapes
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.vision import sampling as kernels

Method = Literal["nearest", "bilinear"]

Coordinates = Literal["asymmetric", "align_corners", "half_pixel"]


def _check_float32(*values: Value) -> None:
    if any(value.dtype != dtypes.FLOAT32 for value in values):
        raise ShapeError(f"operands must be float32: {' and '.join(str(value.type) for value in values)}")


def _image_dims(images: Value) -> Sizes:
    dims = sizes_of_rank(images, 4, "the images")
    if not all(guards.require_at_most(1, size) for size in dims[1:]):
        raise ShapeError(f"the images must have pixels and channels: {images.type}")
    return dims


@core_op(kernels.resize, sizes=(1,), symbolic=True)
def resize(images: Value, size: Value, *, method: Method, coordinates: Coordinates) -> Type:
    """The images at another (height, width), by "nearest" for any dtype or "bilinear" for float32.

    `coordinates` is "asymmetric", "align_corners" or "half_pixel", as in ONNX. Nearest rounds down when asymmetric
    and half up otherwise. Positions are float32 products of an index and the ratio of the sizes.
    """
    batch, _, _, channels = _image_dims(images)
    if method == "bilinear":
        _check_float32(images)
    new = sizes_in(size, "the size")
    if new is not None and (len(new) != 2 or not all(guards.require_at_most(1, each) for each in new)):
        raise ShapeError(f"the size must be a positive height and width, not {describe_shape(new)}")
    return TensorType(images.dtype, (batch, *(new or (None, None)), channels))


@core_op(kernels.crop_and_resize, symbolic=True)
def crop_and_resize(images: Value, sources: Value, rows: Value, columns: Value, *, fill: float) -> Type:
    """Crop k is images[sources[k]], sampled bilinearly at the pixel positions rows[k] by columns[k].

    A sample whose position is outside [0, size - 1] on either axis is `fill`.
    """
    _check_float32(images, rows, columns)
    check_integer(sources, "the box indices")
    count: Sizes | None = sizes_of_rank(sources, 1, "the box indices")
    grid = sizes_of_rank(rows, 2, "the rows"), sizes_of_rank(columns, 2, "the columns")
    for dims in grid:
        count = merge_shapes(count, dims[:1], "there must be one box index for each box")
    return TensorType(dtypes.FLOAT32, (*(count or ()), grid[0][1], grid[1][1], _image_dims(images)[3]))


def _check_boxes(boxes: Value, scores: Value, expected: Sizes, limit: Value, *settings: Value) -> None:
    _check_float32(boxes, scores, *settings)
    check_integer(limit, "the number of boxes to choose")
    merge_shapes(boxes.type.sizes, expected, "there must be a box of four coordinates for each score")
    for value in (limit, *settings):
        sizes_of_rank(value, 0, "a limit or threshold")


@core_op(kernels.nms, symbolic=True)
def nms(boxes: Value, scores: Value, limit: Value, iou_threshold: Value, score_threshold: Value) -> Type:
    """ONNX's NonMaxSuppression of boxes [batch, count, 4] by scores [batch, classes, count].

    The result has a row (batch, class, box) for each choice: in order of batch, class, falling score, then box.
    A box needs a score above the one threshold, and an overlap of at most the other with every earlier choice.
    As in TensorFlow, an overlap that is NaN makes its score zero.
    """
    batch, _, count = sizes_of_rank(scores, 3, "the scores")
    _check_boxes(boxes, scores, (batch, count, 4), limit, iou_threshold, score_threshold)
    return TensorType(dtypes.INT64, (None, 3))


@core_op(kernels.combined_nms, sizes=(3,), symbolic=True)
def combined_nms(
    boxes: Value, scores: Value, class_limit: Value, total: Value, iou_threshold: Value, score_threshold: Value
) -> Type:
    """Each image's `total` best choices of nms, among boxes [batch, count, 1 or classes, 4] by [batch, count, classes].

    A choice is (batch, box, class), and (0, -1, 0) stands for none. Ties fall as they do in TensorFlow on Linux.
    """
    batch, count, classes = sizes_of_rank(scores, 3, "the scores")
    _check_boxes(boxes, scores, (batch, count, None, 4), class_limit, iou_threshold, score_threshold)
    shared = sizes_of_rank(boxes, 4, "the boxes")[2]
    if shared is not None and classes is not None and not guards.require_one_of((shared, 1), (shared, classes)):
        raise ShapeError(f"there must be one box for all classes, or one for each: {boxes.type} and {scores.type}")
    return TensorType(dtypes.INT64, (batch, integer_in(total), 3))


@multiple_core_op(kernels.soft_nms, symbolic=True)
def soft_nms(
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value,
    *,
    is_half: bool,
) -> tuple[Type, Type]:
    """The indices and final scores of the choices among boxes [count, 4]. With a sigma of 0 they are those of nms.

    Otherwise each choice multiplies the other scores by exp(-overlap^2 / (2 sigma)), and `iou_threshold` is unused.
    With `is_half`, each step of that is rounded to float16.
    """
    expected = (*sizes_of_rank(scores, 1, "the scores"), 4)
    _check_boxes(boxes, scores, expected, limit, iou_threshold, score_threshold, sigma)
    chosen = (new_size(),)
    return TensorType(dtypes.INT64, chosen), TensorType(dtypes.FLOAT32, chosen)
