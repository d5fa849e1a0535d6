import numpy as np
import pytest

from tests.graphs import FLOAT
from tests.programs import traced_program
from tfthaw.errors import ShapeError
from tfthaw.executor.cpu.selections import select_without_sorting
from tfthaw.graph import ops
from tfthaw.kernels.dtypes import INT32

TYPES = (FLOAT, (None, 40)), (INT32, ())
X = np.random.default_rng(0).choice(np.array([np.nan, -np.inf, *range(20)], FLOAT), (5, 40))


def last_only(x, k):
    return [ops.top_k(x, k)[0][..., -1:]]


def last_and_indices(x, k):
    largest, indices = ops.top_k(x, k)
    return [largest[..., -1:], indices]


@pytest.mark.parametrize(("function", "sorts"), [(last_only, False), (last_and_indices, True)])
def test_only_a_sort_that_nothing_else_needs_is_left_out(function, sorts):
    program = traced_program(function, *TYPES)
    assert (ops.top_k in [node.op for node in select_without_sorting(program.graph).nodes]) == sorts
    for k in (0, 1, 20, 40):
        np.testing.assert_array_equal(program.run([X, np.array(k, INT32)])[0], np.sort(X)[:, ::-1][:, :k][:, -1:])
    with pytest.raises(ShapeError):
        program.run([X, np.array(41, INT32)])
