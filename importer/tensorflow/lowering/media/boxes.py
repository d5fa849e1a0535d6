"""Non-maximum suppression of bounding boxes."""

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.decompositions import suppression
from tfthaw.graph.decompositions.resampling import as_float, clamp
from tfthaw.graph.ir import Value
from tfthaw.graph.ops.neural import images
from tfthaw.importer.tensorflow.registry import lowers
from tfthaw.kernels.dtypes import FLOAT16, FLOAT32, INT32, DType

_ANY_SCORE = ops.constant(np.finfo(np.float32).min)


def _scalar(x: Value, role: str) -> Value:
    return ops.with_rank(x, 0, role)


def _rounded(x: Value, dtype: DType) -> Value:
    return as_float(ops.cast(x, dtype=dtype))


def _iou_threshold(threshold: Value, boxes: DType = FLOAT32) -> Value:
    threshold = _rounded(_scalar(threshold, "iou_threshold"), boxes)
    ops.require((threshold >= 0) & (threshold <= 1), "iou_threshold must be in [0, 1], not", threshold)
    if boxes != FLOAT16:
        return threshold
    # TensorFlow rounds each overlap first. This is the largest that is not rounded to the next float16.
    following = _rounded(threshold + ops.apply("maximum", threshold * (0.75 * 2**-10), 2**-24), FLOAT16)
    middle = (threshold + following) / 2
    return ops.apply("minimum", ops.where(_rounded(middle, FLOAT16) > threshold, middle * (1 - 2**-24), middle), 1)


def _limit(limit: Value) -> Value:
    limit = _scalar(limit, "max_output_size")
    ops.require(limit >= 0, "max_output_size cannot be negative:", limit)
    return limit


def _length(vector: Value) -> Value:
    return ops.cast(ops.dim(vector, 0), dtype=INT32)


def _padded(vector: Value, length: Value) -> Value:
    target = ops.zeros([ops.apply("maximum", length, 0)], vector.dtype)
    return ops.scatter(target, ops.iota(ops.dim(vector, 0)), vector, combiner="replace")


@lowers("NonMaxSuppressionV2")
def NonMaxSuppressionV3(
    boxes: Value, scores: Value, limit: Value, iou_threshold: Value, score_threshold: Value = _ANY_SCORE
) -> Value:
    settings = _limit(limit), _iou_threshold(iou_threshold, boxes.dtype), _rounded(score_threshold, boxes.dtype)
    boxes, scores = as_float(ops.with_rank(boxes, 2, "the boxes")), as_float(ops.with_rank(scores, 1, "the scores"))
    return ops.cast(images.nms(boxes[None], scores[None, None], *settings)[:, 2], dtype=INT32)


@lowers()
def NonMaxSuppression(boxes: Value, scores: Value, limit: Value, *, iou_threshold: float) -> Value:
    return NonMaxSuppressionV3(boxes, scores, limit, ops.constant(iou_threshold, FLOAT32))


@lowers()
def NonMaxSuppressionV4(
    boxes: Value, scores: Value, limit: Value, *thresholds: Value, pad_to_max_output_size: bool
) -> list[Value]:
    chosen = NonMaxSuppressionV3(boxes, scores, limit, *thresholds)
    return [_padded(chosen, limit) if pad_to_max_output_size else chosen, _length(chosen)]


@lowers()
def NonMaxSuppressionV5(
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool,
) -> list[Value]:
    sigma = as_float(_scalar(sigma, "soft_nms_sigma"))
    if sigma.const is not None and sigma.item() == 0:
        chosen = NonMaxSuppressionV3(boxes, scores, limit, iou_threshold, score_threshold)
        kept = ops.gather(ops.with_rank(scores, 1, "the scores"), chosen)
    else:
        ops.require(sigma >= 0, "soft_nms_sigma cannot be negative:", sigma)
        settings = _limit(limit), _iou_threshold(iou_threshold, boxes.dtype), as_float(score_threshold), sigma
        chosen, kept = images.soft_nms(as_float(boxes), as_float(scores), *settings, is_half=boxes.dtype == FLOAT16)
    results = [ops.cast(chosen, dtype=INT32), ops.cast(kept, dtype=scores.dtype)]
    return [*(_padded(each, limit) if pad_to_max_output_size else each for each in results), _length(chosen)]


@lowers()
def NonMaxSuppressionWithOverlaps(
    overlaps: Value, scores: Value, limit: Value, overlap_threshold: Value, score_threshold: Value
) -> Value:
    overlaps, scores = ops.with_rank(overlaps, 2, "the overlaps"), ops.with_rank(scores, 1, "the scores")
    fits = ops.apply("equal", ops.shape(overlaps), ops.dim(scores, 0))
    ops.require(fits, "the overlaps must have a row and a column for each score, not the shape", ops.shape(overlaps))
    is_close = overlaps > _scalar(overlap_threshold, "overlap_threshold")

    def lower(scores: Value, best: Value) -> Value:
        return ops.where(ops.gather(is_close, best, axis=1), suppression.DROPPED, scores)

    chosen, _ = suppression.choose_greedily(scores, _limit(limit), _scalar(score_threshold, "score_threshold"), lower)
    return ops.cast(chosen, dtype=INT32)


@lowers()
def CombinedNonMaxSuppression(
    boxes: Value,
    scores: Value,
    class_limit: Value,
    total_limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Value]:
    boxes, scores = ops.with_rank(boxes, 4, "the boxes"), ops.with_rank(scores, 3, "the scores")
    class_limit, total = (ops.as_index(_scalar(each, "a limit")) for each in (class_limit, total_limit))
    ops.require((class_limit > 0) & (total > 0), "the numbers of boxes to choose must be positive:", class_limit, total)
    if pad_per_class:
        total = ops.apply("minimum", total, class_limit * ops.dim(scores, 2))
    picks = images.combined_nms(boxes, scores, class_limit, total, _iou_threshold(iou_threshold), score_threshold)
    labels = picks[..., 2]
    places = ops.concat(picks[..., :2], labels[..., None] % ops.dim(boxes, 2), axis=2)
    corners = ops.ensure_shape(ops.gather_nd(boxes, places, out_of_range="zero"), shape=(None, None, 4))
    kept = ops.gather_nd(scores, picks, out_of_range="zero")
    valid = ops.reduce(ops.cast(picks[..., 1] >= 0, dtype=INT32), reduction="sum", axes=(1,))
    return [clamp(corners, 0, 1) if clip_boxes else corners, kept, as_float(labels), valid]
