"""Non-maximum suppression in general ops, for the kinds that ONNX has no op for."""

import math
from collections.abc import Callable, Sequence

from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.kernels import dtypes

DROPPED = -math.inf


def choose_greedily(
    scores: Value, limit: Value, score_threshold: Value, lower: Callable[[Value, Value], Value]
) -> Sequence[Value]:
    """The indices and scores of the choices. After each, `lower(scores, index)` gives the scores that are left.

    A negative score rises if it is scaled down. As in TensorFlow, that shows in its result but not in its turn.
    """
    first = scores
    positions = ops.iota(ops.dim(scores, 0))

    def eligible(scores: Value) -> Value:
        return ops.where(scores > score_threshold, scores, DROPPED)

    def has_more(scores: Value, chosen: Value, kept: Value) -> Value:
        return (ops.as_index(limit) >= ops.dim(chosen, 0)) & ops.reduce(scores > DROPPED, reduction="any", axes=(0,))

    def choose(scores: Value, chosen: Value, kept: Value) -> list[Value]:
        best = ops.arg_reduce(ops.where(scores > first, first, scores), reduction="max", axis=0)
        return [
            ops.where(ops.apply("equal", positions, best), DROPPED, eligible(lower(scores, best))),
            ops.concat(chosen, best[None], axis=0),
            ops.concat(kept, ops.gather(scores, best[None]), axis=0),
        ]

    if scores.dims == (0,):
        return ops.zeros([0], dtypes.INT64), scores
    # The choices follow a spare element, since OpenVINO reads no loop whose state starts empty.
    spare = ops.zeros([1], dtypes.INT64), ops.zeros([1], scores.dtype)
    return [each[1:] for each in ops.loop(has_more, choose, [eligible(scores), *spare])[1:]]


def soft_nms_by_loop(
    boxes: Value, scores: Value, limit: Value, iou_threshold: Value, score_threshold: Value, sigma: Value, is_half: bool
) -> Sequence[Value]:
    """What the core op soft_nms computes."""
    first, second = boxes[:, :2], boxes[:, 2:]
    starts, stops = ops.where(second < first, second, first), ops.where(second > first, second, first)  # NaN as in C++
    areas = ops.reduce(stops - starts, reduction="prod", axes=(1,))

    def rounded(x: Value) -> Value:
        return ops.cast(ops.cast(x, dtype=dtypes.FLOAT16), dtype=x.dtype) if is_half else x

    def lower(scores: Value, best: Value) -> Value:
        start, stop, area = (ops.gather(each, best) for each in (starts, stops, areas))
        sides = ops.apply("relu", ops.apply("minimum", stops, stop) - ops.apply("maximum", starts, start))
        shared = ops.reduce(sides, reduction="prod", axes=(1,))
        overlaps = ops.where((areas <= 0) | (area <= 0), 0, shared / (areas + area - shared))
        exponents = rounded(rounded(rounded(-0.5 / sigma) * rounded(overlaps)) * rounded(overlaps))
        softened = rounded(scores * rounded(ops.apply("exp", exponents)))
        kept = ops.where(overlaps <= iou_threshold, scores, scores * 0)  # an overlap of NaN leaves a score of zero
        return ops.where(sigma > 0, softened, ops.where(overlaps > iou_threshold, DROPPED, kept))

    return choose_greedily(scores, limit, score_threshold, lower)


def _choose_by_class(nms: Callable[..., Value], boxes: Value, scores: Value, *settings: Value) -> list[Value]:
    """The image, class and box of each choice, from boxes [batch, count, 1 or classes, 4]."""
    batch, count, classes = ops.sizes(scores)
    scores = ops.transpose(scores, order=(0, 2, 1))
    if boxes.dims[2] == 1:
        chosen = nms(boxes[:, :, 0], scores, *settings)
        return [chosen[:, k] for k in range(3)]
    boxes = ops.broadcast(ops.transpose(boxes, order=(0, 2, 1, 3)), ops.vector([batch, classes, count, 4]))
    boxes = ops.reshape(boxes, ops.vector([batch * classes, count, 4]))
    chosen = nms(boxes, ops.reshape(scores, ops.vector([batch * classes, 1, count])), *settings)
    return [chosen[:, 0] // classes, chosen[:, 0] % classes, chosen[:, 2]]


def combined_nms_by_top_k(
    nms: Callable[..., Value], boxes: Value, scores: Value, class_limit: Value, total: Value, *thresholds: Value
) -> Value:
    """What the core op combined_nms computes, except that of equal scores the lower class and box come first.

    `nms` is like the core op of that name, but takes no notice of an overlap that is NaN.
    """
    batch, count, classes = ops.sizes(scores)
    image, label, box = _choose_by_class(nms, boxes, scores, class_limit, *thresholds)
    choices = ops.stack([image, box, label], axis=1)

    # Give each image a row of its choices, and take the best of each row.
    counts = ops.scatter(ops.zeros([batch], image.dtype), image, ops.as_index(1))
    firsts = ops.scan(counts, reduction="sum", axis=0, exclusive=True)
    places = ops.stack([image, ops.iota(ops.dim(image, 0)) - ops.gather(firsts, image)], axis=1)
    width = ops.apply("maximum", ops.apply("minimum", class_limit, count) * classes, total)
    rows = ops.fill([batch, width], DROPPED, dtypes.FLOAT32)
    rows = ops.scatter(rows, places, ops.gather_nd(scores, choices), combiner="replace", vectors=True)
    _, best = ops.top_k(rows, total, index_dtype=image.dtype)
    picks = ops.where(best < counts[:, None], best + firsts[:, None], ops.dim(image, 0))
    return ops.gather(ops.concat(choices, ops.constant([[0, -1, 0]], image.dtype), axis=0), picks)
