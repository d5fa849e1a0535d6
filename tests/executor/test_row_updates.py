"""A sparse optimiser's rounds, made one step, give what they give one after another."""

from itertools import pairwise

import numpy as np
import pytest

import tfthaw
from tests.ops import recordings
from tests.programs import traced_program
from tfthaw.errors import BadIndexError
from tfthaw.executor.cpu import row_updates
from tfthaw.graph.decompositions.rounds import rounds_by_sorting
from tfthaw.graph.ops.indexed import rounds
from tfthaw.kernels.cpu.indexed.row_updates import UpdateRows
from tfthaw.kernels.cpu.numeric.programs import Program, Step
from tfthaw.kernels.dtypes import INT64

SPARSE_STEPS = [case for case in recordings.read("optimisers") if "SparseApply" in case.name and case.results]


def decay_and_swap(dtype):
    """Of (a, b, update, scalar), gives (b * scalar + update, a)."""
    return Program([np.dtype(dtype)] * 4, [Step("mul", (1, 3)), Step("add", (4, 2))], [5, 0])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [0, 1, 3, 64, 1100])
@pytest.mark.parametrize("named", [1, 500])
def test_rows_are_updated_in_turn(dtype, width, named):
    rng = np.random.default_rng(0)
    indices, decay = rng.zipf(1.2, 2000) % named, np.array(0.5, dtype)
    a, b, updates = (rng.standard_normal((rows, width)).astype(dtype) for rows in (500, 500, 2000))
    expected_a, expected_b = a.copy(), b.copy()
    for row, update in zip(indices, updates, strict=True):
        expected_a[row], expected_b[row] = expected_b[row] * decay + update, expected_a[row].copy()
    UpdateRows(decay_and_swap(dtype), 500, width, 2000)(a, b, updates, decay, indices)
    np.testing.assert_array_equal([a, b], [expected_a, expected_b])


@pytest.mark.parametrize("bad", [-1, 4])
def test_a_bad_index_changes_nothing(bad):
    a, b = np.zeros((2, 4, 1))
    with pytest.raises(BadIndexError):
        UpdateRows(decay_and_swap("float64"), 4, 1, 3)(a, b, np.ones((3, 1)), np.array(1.0), np.array([0, 0, bad]))
    assert not a.any()


@pytest.mark.parametrize("form", [rounds, rounds_by_sorting])
@pytest.mark.parametrize(("indices", "expected"), [([7, 3, 7, 7, 5, 3], [[0, 1, 4], [2, 5], [3]]), ([], [])])
def test_rounds(form, indices, expected):
    order, splits = traced_program(form, (INT64, (None,))).run([np.array(indices, INT64)])
    assert [order[start:stop].tolist() for start, stop in pairwise(splits)] == expected


@pytest.mark.parametrize("case", SPARSE_STEPS, ids=lambda case: case.name)
def test_every_sparse_optimiser_is_one_step(case, monkeypatch):
    made = []
    monkeypatch.setattr(row_updates, "_kernel", lambda *sizes: made.append(sizes) or UpdateRows(*sizes))
    model = tfthaw.load(case.graph)
    for op in case.init:
        model.run([f"^{op}"])
    model.run(case.fetches, case.feeds)
    assert len(made) == 1
