"""Sets and sparse tensors against Python's sets and dense arrays, on random input."""

import operator

import numpy as np
import pytest

from tfthaw.errors import BadIndexError
from tfthaw.kernels.host.composite import merging, sets, sparse

OPERATIONS = {"a-b": operator.sub, "b-a": lambda a, b: b - a, "intersection": operator.and_, "union": operator.or_}


def random_sparse(rng, shape, shuffled=False):
    indices = np.argwhere(rng.random(shape) < rng.choice([0, 0.1, 0.6]))
    return rng.permutation(indices) if shuffled else indices, rng.integers(1, 50, len(indices)), np.array(shape)


def dense(indices, values, shape):
    result = np.zeros(shape, values.dtype)
    result[tuple(indices.T)] = values
    return result


def rows_of(indices, values, shape):
    return [values[indices[:, 0] == row].tolist() for row in range(shape[0])]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("as_text", [False, True])
def test_set_operations(seed, as_text):
    rng = np.random.default_rng(seed)
    a, b = (list(random_sparse(rng, (7, width), seed % 2)) for width in (4, 90))
    for x in (a, b) if as_text else ():
        x[1] = x[1].astype("S").astype(object)
    for name, operation in OPERATIONS.items():
        expected = [sorted(operation(set(x), set(y))) for x, y in zip(rows_of(*a), rows_of(*b), strict=True)]
        result = sets.combine(*a, *b, first_parts=3, operation=name, validate=False)
        assert rows_of(*result) == expected
        assert result.indices[:, 1].tolist() == [k for row in expected for k in range(len(row))]
    assert sets.sizes(*b, validate=False)[1].tolist() == [len(set(row)) for row in rows_of(*b) if row]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("shape", [(30,), (6, 7), (3, 4, 5)])
def test_merging_and_splitting(seed, shape):
    rng = np.random.default_rng(seed)
    a, b = random_sparse(rng, shape, seed % 2), random_sparse(rng, shape)
    total = sparse.Sparse(*sparse.add(np.array(0), *sparse.reorder(*a), a[2], *b)[:2], a[2])
    np.testing.assert_array_equal(total.indices, np.argwhere(dense(*a) + dense(*b)))
    np.testing.assert_array_equal(dense(*total), dense(*a) + dense(*b))
    kept = total.indices[total.values % 3 > 0].tolist()
    operands = sparse.reorder(*a)[0], b[0]
    found = merging.places_in_sum(*operands, np.reshape(kept, (-1, len(shape))))
    for rows, places in zip(operands, found, strict=True):
        assert places.tolist() == [kept.index(row) if row in kept else -1 for row in rows.tolist()]
    count = 1 + seed % 5
    parts = sparse.split(np.array(-1), *a, count=count)
    for k, expected in enumerate(np.array_split(dense(*a), count, -1)):
        np.testing.assert_array_equal(dense(*parts[k::count]), expected)


@pytest.mark.parametrize("length", [9, 3000])
@pytest.mark.parametrize(("low", "high"), [(0, 9), (-3, 3), (0, 100), (0, 2**40)])
def test_distinct_rows(length, low, high):
    rows = np.random.default_rng(0).integers(low, high, (length, 3))
    distinct, places = sparse.distinct_rows(rows)
    np.testing.assert_array_equal(distinct, np.unique(rows, axis=0))
    np.testing.assert_array_equal(distinct[places], rows)


def test_an_index_beyond_the_split_axis_is_an_error():
    with pytest.raises(BadIndexError):
        sparse.split(np.array(0), np.array([[4]]), np.ones(1), np.array([4]), count=2)


@pytest.mark.parametrize("counts", [(5, 300), (300, 5), (0, 40)])
def test_places_in_a_sum_of_lopsided_operands(counts):
    rng = np.random.default_rng(counts)
    operands = [np.sort(rng.choice(400, count, replace=False)) for count in counts]
    kept = [index for index in np.union1d(*operands).tolist() if index % 7]
    found = merging.places_in_sum(*(np.reshape(each, (-1, 1)) for each in (*operands, kept)))
    for places, indices in zip(found, operands, strict=True):
        assert places.tolist() == [kept.index(index) if index in kept else -1 for index in indices]
