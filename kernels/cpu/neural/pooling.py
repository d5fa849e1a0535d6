"""Pooling and its gradients in NumPy."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfthaw.kernels import dtypes, sliding
from tfthaw.kernels.cpu.numeric.elementwise import widen
from tfthaw.kernels.dtypes import Array, DType


def _counts(axes: Sequence[sliding.Axis], dtype: DType) -> Array:
    """How many elements of the input each window covers, with a last axis of 1."""
    lengths = []
    for axis in axes:
        starts = np.arange(axis.places) * axis.stride - axis.before
        lengths.append(np.minimum(starts + axis.window, axis.size) - np.maximum(starts, 0))
    return functools.reduce(np.multiply.outer, lengths).astype(dtype)[..., None]


def pool(x: Array, *, reduction: str, **geometry: Any) -> Array:
    """One axis at a time, which takes the sum of the window's sizes in steps instead of their product."""
    axes = sliding.axes_of(x.shape, **geometry)
    combine = {"mean": np.add, "maximum": np.maximum}.get(reduction, np.fmax)
    lowest = dtypes.finite_range(x.dtype)[0]
    initial = 0 if reduction == "mean" else lowest if reduction == "max" else -np.inf
    x = widen(x)
    for position, axis in enumerate(axes, 1):
        result = np.full((*x.shape[:position], axis.places, *x.shape[position + 1 :]), initial, x.dtype)
        source, target = np.moveaxis(x, position, 0), np.moveaxis(result, position, 0)
        for _, outputs, inputs in axis.taps():
            combine(target[outputs], source[inputs], out=target[outputs])
        x = result
    if reduction == "fmax":
        np.maximum(x, lowest, out=x, where=_counts(axes, dtypes.INT64) < math.prod(geometry["window"]))
    return x / _counts(axes, x.dtype) if reduction == "mean" else x


def arg_pool(x: Array, **geometry: Any) -> Array:
    axes = sliding.axes_of(x.shape, **geometry)
    x = widen(x)
    places = np.arange(math.prod(x.shape[1:-1])).reshape(1, *x.shape[1:-1], 1)
    shape = (len(x), *(axis.places for axis in axes), x.shape[-1])
    largest, result = np.zeros(shape, x.dtype), np.full(shape, -1)
    for _, outputs, inputs in sliding.taps(axes):
        better = (x[inputs] > largest[outputs]) | (result[outputs] < 0)
        largest[outputs] = np.where(better, x[inputs], largest[outputs])
        np.maximum(result[outputs], (places[inputs] + 1) * better - 1, out=result[outputs])  # later taps lie further on
    return result


def pool_gradient(x: Array, gradient: Array, *, reduction: str, **geometry: Any) -> Array:
    axes = sliding.axes_of(x.shape, **geometry)
    gradient = widen(gradient)
    result = np.zeros(x.shape, gradient.dtype)
    if reduction == "mean":
        shares = gradient / _counts(axes, gradient.dtype)
        for _, outputs, inputs in sliding.taps(axes):
            result[inputs] += shares[outputs]
    elif result.size:
        batch, channels = len(x), x.shape[-1]
        chosen = arg_pool(x, **geometry).reshape(batch, -1, channels)
        flat = (chosen + np.arange(batch)[:, None, None] * math.prod(x.shape[1:-1])) * channels + np.arange(channels)
        np.add.at(result.reshape(-1), flat.ravel(), gradient.ravel())
    return result
