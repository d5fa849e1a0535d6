import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfthaw.errors import InputError, ShapeError
from tfthaw.kernels.cpu import lists
from tfthaw.kernels.cpu.list_storage import TensorList

ANY = np.array(-1)
SCALARS = np.zeros(0, int)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["set", "push", "resize"]), st.integers(0, 99), st.integers(0, 1100))))
def test_every_version_keeps_its_contents(steps):
    versions = [(lists.new(SCALARS, np.array(3), ANY), [0] * 3)]
    for value, (action, version, index) in enumerate(steps, 1):
        actual, expected = versions[version % len(versions)]
        if action == "push":
            versions.append((lists.push(actual, np.array(value)), [*expected, value]))
        elif action == "resize":
            versions.append((lists.resize(actual, np.array(index)), (expected + [0] * index)[:index]))
        elif expected:
            index %= len(expected)
            changed = [*expected[:index], value, *expected[index + 1 :]]
            versions.append((lists.set_(actual, np.array(index), np.array(value)), changed))
    for actual, expected in versions:
        assert lists.stack(actual, ANY, dtype=np.dtype(int)).tolist() == expected


def test_a_write_does_not_copy_a_long_list():
    long = lists.unstack(np.zeros(50_000), ANY)
    tracemalloc.start()
    lists.push(lists.set_(long, np.array(123), np.array(1.0)), np.array(2.0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000  # a copy would take 400,000 bytes


def test_a_pickled_list_is_whole():
    stored = lists.resize(lists.unstack(np.arange(2000), ANY), np.array(1500))
    copy = lists.resize(pickle.loads(pickle.dumps(stored)), np.array(1502))
    assert lists.stack(copy, ANY, dtype=np.dtype(int)).tolist() == [*range(1500), 0, 0]


@pytest.mark.parametrize("seed", range(20))
def test_a_list_of_rows_behaves_like_one_of_separate_items(seed):
    rng, dtype = np.random.default_rng(seed), np.dtype(int)
    expected = rng.integers(1, 99, (40, 2))
    actual = lists.unstack(expected.copy(), np.array([2]))
    for action in rng.integers(0, 6, 12):
        count, places = len(expected), rng.permutation(len(expected))[:5]
        values = rng.integers(1, 99, (2, len(places))).T  # whose rows are not contiguous
        if action == 0:
            length = rng.integers(1, 60)
            actual, expected = lists.resize(actual, np.array(length)), np.pad(expected, [(0, 60), (0, 0)])[:length]
        elif action == 1:
            actual, expected[places] = lists.set_(actual, places, values), values
        elif action == 2:
            few = lists.set_(lists.new(ANY, np.array(count), ANY), np.arange(len(values)), values)
            actual = lists.add(*[few, actual][:: rng.choice([1, -1])])
            expected[: len(values)] += values
        elif action == 3:
            actual = lists.add(lists.zeros_like(actual), actual)
        elif action == 4:
            actual = pickle.loads(pickle.dumps(actual))
        else:
            assert lists.get(actual, places, ANY, dtype=dtype).tolist() == expected[places].tolist()
        assert lists.stack(actual, ANY, dtype=dtype).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["float32", "int8", object])
@pytest.mark.parametrize("order", ["C", "F"])
def test_runs_of_any_length_are_joined_again(dtype, order):
    lengths = np.random.default_rng(0).integers(0, 40, 1200)
    x = np.arange(lengths.sum() * 3).reshape(-1, 3).astype(dtype, order)
    joined, heights = lists.concat(lists.split(x, lengths, ANY), ANY, SCALARS, dtype=x.dtype)
    assert np.array_equal(joined, x)
    assert np.array_equal(heights, lengths)


def test_lengths_whose_sum_wraps_around():
    with pytest.raises(InputError, match="must add up"):
        lists.split(np.zeros(2), np.array([2**63 - 1, 2**63 - 1, 4]), ANY)


def test_rows_that_are_all_replaced_do_not_decide_the_shape():
    replaced = lists.set_(lists.unstack(np.zeros((2, 3)), ANY), np.array([1, 0]), np.ones((2, 5)))
    assert lists.stack(replaced, ANY, dtype=np.dtype(float)).shape == (2, 5)


def test_a_write_needs_one_index_for_each_row():
    with pytest.raises(ShapeError, match="one index for each row"):
        lists.set_(lists.new(ANY, np.array(3), ANY), np.arange(2), np.ones((3, 5)))


def test_a_list_that_was_joined_beyond_its_capacity_is_full():
    joined = lists.extend(TensorList(0, None, 2), TensorList(3, None), np.array(0))
    with pytest.raises(InputError, match="full"):
        lists.push(joined, np.zeros(2))
