"""NumPy and SciPy functions that the pool's threads share."""

import numpy as np
import pytest

from tfthaw.errors import InputError
from tfthaw.kernels.cpu.numeric import elementwise
from tfthaw.kernels.cpu.runtime import pool

rng = np.random.default_rng(0)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("shapes", [((30_001,), (30_001,)), ((), (7, 3000)), ((7, 1), (7, 3000)), ((3000, 7), (7,))])
def test_a_special_function(threads, shapes):
    a, x = (rng.uniform(0.1, 9, shape) for shape in shapes)
    whole = elementwise.BINARY["igamma"](a, x)
    with pool.threads(threads):
        np.testing.assert_array_equal(elementwise.binary(a, x, function="igamma"), whole, strict=True)


def test_the_error_of_the_first_task_that_fails_is_raised():
    def fail_from_the_second(task):
        if task:
            raise InputError(f"task {task}")

    with pytest.raises(InputError, match="task 1"):
        pool.map_tasks(fail_from_the_second, 4)
    assert pool.map_tasks(lambda task: task * 2, 3) == [0, 2, 4]
