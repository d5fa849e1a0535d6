"""Stacks of matrices on the pool's threads, and the limits on those of the BLAS."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  # for its own BLAS
import threadpoolctl

from tfthaw.kernels.cpu.runtime import blas, pool
from tfthaw.kernels.cpu.runtime.parts import in_stacks

STACK = np.random.default_rng(0).standard_normal((2, 5, 40, 40))


def blas_threads():
    return [each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]


def test_each_part_has_one_thread_in_every_blas():
    before, seen = blas_threads(), []

    def solve(*stacks):
        seen.append((len(stacks[0]), set(blas_threads()) | {1}))
        return np.linalg.solve(*stacks)

    with pool.threads(3):
        solution = blas.limited(lambda: in_stacks(solve, STACK, STACK[..., :2]), 3)()
    assert sorted(seen) == [(3, {1}), (3, {1}), (4, {1})]
    np.testing.assert_allclose(solution, np.broadcast_to(np.eye(40, 2), solution.shape), 0, 1e-10)
    assert blas_threads() == before


def test_the_blas_gets_its_threads_back_after_an_error():
    before, singular = blas_threads(), STACK.copy()
    singular[1, 4] = 0
    with pool.threads(2), pytest.raises(np.linalg.LinAlgError):
        in_stacks(np.linalg.inv, singular)
    assert blas_threads() == before


def test_callers_with_different_limits_overlap():
    before, expected = blas_threads(), np.linalg.slogdet(STACK)

    def call(threads):
        with pool.threads(threads):
            return blas.limited(in_stacks, threads)(np.linalg.slogdet, STACK)

    with ThreadPoolExecutor(4) as callers:
        for result in callers.map(call, [None, 1, 2, None] * 10):
            np.testing.assert_array_equal(result, expected)
    assert blas_threads() == before


def test_a_limit_holds_on_a_thread_that_was_not_the_first_to_set_one():
    with ThreadPoolExecutor(1) as other:
        for threads in (1, 2):  # one of them is a change
            assert set(blas.limited(blas_threads, threads)()) == {threads}
            assert set(other.submit(blas.limited(blas_threads, threads)).result()) == {threads}
