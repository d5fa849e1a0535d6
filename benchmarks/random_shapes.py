"""Time common ops against TensorFlow at random shapes, which no kernel was tuned to. Needs TensorFlow.

usage: python -m benchmarks.random_shapes [--seed N] [--cases N] [--seconds S] [--goals MEAN WORST]
"""

import argparse
import itertools
import math
import random
import sys
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import tensorflow as tf

import tfthaw
from benchmarks.measuring import OURS, Times, meets_goals, report
from benchmarks.op_workloads import Function
from benchmarks.ops import time_engines

Shape: TypeAlias = tuple[int, ...]
Case: TypeAlias = tuple[str, Function, list[Shape]]

SIZES = (1, 2, 3, 4, 5, 8, 12, 16, 20, 32, 50, 64, 100, 128, 256, 768, 1000, 4096, 20000, 100000)
CHANNELS = (1, 2, 3, 4, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256)
SIDES = (1, 4, 7, 8, 14, 16, 28, 32, 56, 64, 128)
ELEMENTS = range(100_000, 4_000_000)
PRODUCTS = range(1_000_000, 600_000_000)


def on_images(rng: random.Random) -> list[Case]:
    x = rng.choice([1, 1, 4, 16, 32, 128]), rng.choice(SIDES[1:]), rng.choice(SIDES), rng.choice(CHANNELS)
    taps, stride, padding = rng.choice([1, 2, 3, 3, 3, 4, 5, 7]), rng.choice([1, 1, 2]), rng.choice(["SAME", "VALID"])
    window, outputs = (min(taps, x[1]), min(taps, x[2])), rng.choice(CHANNELS)
    strides, filters = [1, stride, stride, 1], (*window, x[3], outputs)
    is_too_long = math.prod(x[:3]) * math.prod(filters) not in PRODUCTS
    if math.prod(x) not in ELEMENTS or is_too_long or stride > taps:  # on which TensorFlow can crash
        return []
    layers: list[Case] = [
        ("conv", lambda x, w: tf.nn.conv2d(x, w, strides, padding), [x, filters]),
        ("depthwise", lambda x, w: tf.nn.depthwise_conv2d(x, w, strides, padding), [x, (*filters[:3], 1)]),
        (f"max-pool {window}", lambda x: tf.nn.max_pool2d(x, window, strides, padding), [x]),
        (f"mean-pool {window}", lambda x: tf.nn.avg_pool2d(x, window, strides, padding), [x]),
    ]
    cases = [(f"{name} /{stride} {padding}", layer, shapes) for name, layer, shapes in layers]
    return cases + [gradient_of(case, k) for case in cases for k in range(len(case[2]))]


def gradient_of(case: Case, operand: int) -> Case:
    name, function, shapes = case
    result = tf.function(function).get_concrete_function(*map(tf.TensorSpec, shapes)).output_shapes
    return (
        f"gradient {operand} of {name}",
        lambda *fed: tf.gradients(function(*fed[:-1]), fed[operand], fed[-1])[0],
        [*shapes, tuple(result)],
    )


def on_tensors(rng: random.Random) -> list[Case]:
    rank = rng.randint(2, 5)
    shape, order = tuple(rng.choices(SIZES, k=rank)), rng.sample(range(rank), rank)
    axis, axes = order[0], sorted(order[: rng.randint(1, rank - 1)])
    thin, k = tuple(1 if k in axes else size for k, size in enumerate(shape)), min(rng.choice([1, 5, 50]), shape[-1])
    if math.prod(shape) not in ELEMENTS:
        return []
    return [
        (f"sum {axes}", lambda x: tf.reduce_sum(x, axes), [shape]),
        (f"max {axes}", lambda x: tf.reduce_max(x, axes), [shape]),
        (f"argmax {axis}", lambda x: tf.argmax(x, axis), [shape]),
        (f"cumsum {axis}", lambda x: tf.cumsum(x, axis), [shape]),
        (f"softmax {axis}", lambda x: tf.nn.softmax(x, axis), [shape]),
        (f"top {k}", lambda x: tf.math.top_k(x, k)[0], [shape]),
        (f"transpose {order}", lambda x: tf.transpose(x, order), [shape]),
        (f"reverse {axes}", lambda x: tf.reverse(x, axes), [shape]),
        (f"concat {axis}", lambda x, y: tf.concat([x, y], axis), [shape, shape]),
        ("multiply", lambda x, y: x * y, [shape, thin]),
    ]


def random_cases(rng: random.Random) -> Iterator[Case]:
    for family in itertools.cycle([on_images, on_tensors]):
        while not (cases := family(rng)):
            pass
        yield rng.choice(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=600)
    parser.add_argument("--seconds", type=float, default=0.04)
    parser.add_argument("--goals", nargs=2, type=float, default=[2.0, 0.8], metavar=("MEAN", "WORST"))
    options = parser.parse_args()
    numbers, table = np.random.default_rng(options.seed), dict[str, Times](tensorflow={}, tfthaw={})
    for name, function, shapes in itertools.islice(random_cases(random.Random(options.seed)), options.cases):
        name = " ".join([name, *("x".join(map(str, shape)) for shape in shapes)])
        arrays = [numbers.random(shape, np.float32) for shape in shapes]
        try:
            for engine, seconds in time_engines(function, *arrays, seconds=options.seconds).items():
                table[engine][name] = seconds
        except tfthaw.Error as error:
            print(f"{name} is left out: {error!s:.200}", file=sys.stderr)
    ratios = report(sorted(table[OURS], key=lambda name: table[OURS][name] / table["tensorflow"][name]), table)
    print(f"{sum(ratio < options.goals[1] for ratio in ratios.values())} of {len(ratios)} are below the goal")
    return 0 if meets_goals(ratios, *options.goals) else 1


if __name__ == "__main__":
    sys.exit(main())
