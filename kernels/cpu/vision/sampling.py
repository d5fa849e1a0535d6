"""Resizing, cropping and choosing boxes on the CPU."""

import numpy as np

from tfthaw.kernels.cpu.numeric.reductions import top_k
from tfthaw.kernels.cpu.runtime.operands import plain
from tfthaw.kernels.cpu.simd.images.resize import CropAndResize, Resize
from tfthaw.kernels.cpu.vision.suppression import suppress
from tfthaw.kernels.dtypes import INT64, Array

_SHORT_RUN = 16  # which std::sort leaves to a stable insertion sort


def resize(images: Array, size: Array, *, method: str, coordinates: str) -> Array:
    if images.dtype.hasobject:
        numbers = np.arange(images.size).reshape(images.shape)
        return images.ravel()[resize(numbers, size, method=method, coordinates=coordinates)]
    result = np.empty((len(images), *size.tolist(), images.shape[3]), images.dtype)
    Resize(images.shape, size.tolist(), images.itemsize, method, coordinates)(plain(images), result)
    return result


def crop_and_resize(images: Array, sources: Array, rows: Array, columns: Array, *, fill: float) -> Array:
    result = np.empty((*rows.shape, columns.shape[1], images.shape[3]), images.dtype)
    operands = map(plain, (images, sources.astype(np.int64), rows, columns))
    CropAndResize(images.shape, result.shape[:3], 8, fill)(*operands, result)
    return result


def nms(boxes: Array, scores: Array, limit: Array, iou_threshold: Array, score_threshold: Array) -> Array:
    indices, _ = suppress(plain(boxes), plain(scores), int(limit), float(iou_threshold), float(score_threshold), 0)
    is_chosen = indices >= 0
    chosen = np.argwhere(is_chosen)
    chosen[:, 2] = indices[is_chosen]
    return chosen


def soft_nms(boxes: Array, scores: Array, limit: Array, *settings: Array, is_half: bool) -> tuple[Array, Array]:
    iou, score, sigma = map(float, settings)
    indices, kept = suppress(
        plain(boxes)[None], plain(scores)[None, None], int(limit), iou, score, sigma, is_half=is_half
    )
    return indices[indices >= 0], kept[indices >= 0]


def _best_first(scores: Array, count: int) -> Array:
    """The places of the largest, with ties as std::sort in GCC's C++ library leaves them: it partitions long runs."""
    order, runs, end = np.arange(len(scores)), [(0, len(scores))], len(scores)
    while runs:
        start, stop = runs.pop()
        if start >= count:
            end = min(end, start)
        elif stop - start > _SHORT_RUN:
            cut = start + _partition(order[start:stop], scores)
            runs += [(start, cut), (cut, stop)]
    order = order[:end]
    return order[np.argsort(-scores[order], kind="stable")[:count]]


def _partition(order: Array, scores: Array) -> int:
    """Hoare's scheme in place, round the median of three. Gives the length of the part with the larger scores."""
    second, middle, last = 1, len(order) // 2, len(order) - 1
    a, b, c = scores[order[[second, middle, last]]]
    median = (
        (middle if b > c else last if a > c else second) if a > b else second if a > c else last if b > c else middle
    )
    order[[0, median]] = order[[median, 0]]
    keys = scores[order]
    lefts, rights = np.flatnonzero(keys <= keys[0])[1:], np.flatnonzero(keys >= keys[0])[::-1]
    swaps = np.count_nonzero(lefts[: len(rights)] < rights[: len(lefts)])
    order[lefts[:swaps]], order[rights[:swaps]] = order[rights[:swaps]], order[lefts[:swaps]]
    return int(min([*lefts[swaps : swaps + 1], *rights[:swaps][-1:]]))


def combined_nms(boxes: Array, scores: Array, class_limit: Array, total: Array, *thresholds: Array) -> Array:
    batch, count, classes = scores.shape
    shared = boxes.shape[2]
    boxes = boxes.transpose(0, 2, 1, 3).reshape(batch * shared, count, 4)
    scores = scores.transpose(0, 2, 1).reshape(batch * shared, classes if shared == 1 else 1, count)
    iou_threshold, score_threshold = map(float, thresholds)
    indices, kept = suppress(plain(boxes), plain(scores), int(class_limit), iou_threshold, score_threshold, 0, False)
    width = indices.shape[2]
    indices, kept = (each.reshape(batch, classes * width) for each in (indices, np.where(indices < 0, -np.inf, kept)))
    picks, count = np.full((batch, int(total), 3), (0, -1, 0)), min(int(total), classes * width)
    ranked, order = top_k(kept, np.array(min(count + 1, classes * width)), index_dtype=INT64)
    is_found = np.take_along_axis(indices, order, 1) >= 0
    has_ties = ((ranked[:, 1:] == ranked[:, :-1]) & is_found[:, 1:]).any(1) & (classes * width > _SHORT_RUN)
    for image in np.flatnonzero(has_ties):
        found = np.count_nonzero(is_found[image, :count])
        order[image, :found] = _best_first(kept[image], int(found))
    images, places = np.nonzero(is_found[:, :count])
    best = order[images, places]
    picks[images, places] = np.transpose([images, indices[images, best], best // max(width, 1)])
    return picks
