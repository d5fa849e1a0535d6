import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfthaw
from tfthaw.errors import BadIndexError, InputError, ShapeError

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

FOLDS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "replace": lambda stored, update: update,
}
LAYOUTS = {
    "plain": lambda array: array,
    "strided": lambda array: np.stack([array, array], -1)[..., 0],
    "fortran": lambda array: array.copy("F"),
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "read-only": lambda array: np.broadcast_to(array, array.shape),
}


@st.composite
def scatters(draw):
    """A target, indices (some out of range), updates, an axis, and whether the indices are tuples."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = tuple(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    axis, vectors = draw(st.integers(0, len(shape) - 1)), draw(st.booleans())
    depth = draw(st.integers(0, len(shape) - axis)) if vectors else 1
    batch = tuple(draw(st.lists(st.integers(0, 3), max_size=2)))
    dtype = draw(st.sampled_from(["float16", "float32", "float64", "int8", "int64"]))
    indices = rng.integers(-1, 5, batch + (depth,) * vectors).astype(draw(st.sampled_from(["int16", "int32", "int64"])))
    updates_shape = shape[:axis] + batch + shape[axis + depth :] if draw(st.booleans()) else ()
    target, updates = (np.array(rng.uniform(-3, 3, each), dtype) for each in (shape, updates_shape))
    return target, indices, updates, axis - len(shape) * draw(st.booleans()), vectors


def by_definition(target, indices, updates, fold, axis, vectors):
    result, tuples, axis = target.copy(), indices if vectors else indices[..., None], axis % target.ndim
    before = (slice(None),) * axis
    for position in np.ndindex(tuples.shape[:-1]):
        index = tuple(tuples[position].tolist())
        if all(0 <= k < size for k, size in zip(index, target.shape[axis:], strict=False)):
            with np.errstate(all="ignore"):
                update = updates[before + position] if updates.ndim else updates
                result[before + index] = fold(result[before + index], update)
    return result


@seeded
@given(scatters(), st.sampled_from(list(FOLDS)), st.lists(st.sampled_from(list(LAYOUTS)), min_size=3, max_size=3))
def test_scatter_follows_its_definition_in_any_layout(case, combiner, layouts):
    *arrays, axis, vectors = case
    expected, before = by_definition(*arrays, FOLDS[combiner], axis, vectors), arrays[0].copy()
    operands = [LAYOUTS[layout](array) for layout, array in zip(layouts, arrays, strict=True)]
    for each in (combiner, FOLDS[combiner]):
        np.testing.assert_array_equal(tfthaw.scatter(*operands, each, axis, vectors, "drop"), expected, strict=True)
    np.testing.assert_array_equal(operands[0], before)
    if operands[0].flags.writeable:
        assert tfthaw.scatter(*operands, combiner, axis, vectors, "drop", out=operands[0]) is operands[0]
        np.testing.assert_array_equal(operands[0], expected)


@settings(seeded, max_examples=60)
@given(scatters(), st.sampled_from(list(FOLDS)), st.sampled_from(["known", "rank", "unknown"]))
def test_a_symbolic_scatter_follows_the_same_definition(case, combiner, knowledge):
    target, indices, updates, axis, vectors = case
    feeds = {"target": target, "indices": indices.astype(np.int32), "updates": updates}
    declare = {"known": np.shape, "rank": lambda array: [None] * array.ndim, "unknown": lambda array: None}[knowledge]
    symbols = [tfthaw.placeholder(array.dtype, declare(array), name) for name, array in feeds.items()]
    model = tfthaw.build(tfthaw.scatter(*symbols, combiner, tfthaw.constant(axis), vectors, "drop"))
    expected = by_definition(target, indices, updates, FOLDS[combiner], axis, vectors)
    np.testing.assert_array_equal(model(**feeds)["output"], expected, strict=True)


def test_python_values_convert():
    np.testing.assert_array_equal(tfthaw.scatter([1.0, 2.0], [1], [3]), np.float32([1, 5]), strict=True)
    np.testing.assert_array_equal(tfthaw.scatter([1, 2], 0, 2.0, "mul"), np.int32([2, 2]), strict=True)
    np.testing.assert_array_equal(tfthaw.scatter(np.zeros(2), range(2), 0.1), [0.1, 0.1], strict=True)
    assert tfthaw.scatter(["a", "b"], [1, 1], ["c", b"d"]).tolist() == [b"a", b"bcd"]
    assert tfthaw.gather([2**40], 0).dtype == np.int64
    assert tfthaw.gather([np.float64(1)], 0).dtype == np.float64


@pytest.mark.parametrize("vectors", [False, True])
@pytest.mark.parametrize("updates", [[], 5, np.zeros((0, 2))])
def test_an_empty_list_of_indices_changes_nothing(vectors, updates):
    assert tfthaw.scatter([[1, 2]], [], updates, indices_are_vectors=vectors).tolist() == [[1, 2]]


def test_overlapping_operands_are_read_before_they_are_written():
    array = np.array([1, 2, 3, 0])
    tfthaw.scatter(array, array, array, "replace", out=array)
    assert array.tolist() == [0, 1, 2, 3]


def test_a_function_sees_stored_then_update_in_index_order():
    assert tfthaw.scatter([1], [0, 0], [2, 3], lambda stored, update: 10 * stored + update).tolist() == [123]


def test_a_ufunc_keeps_its_own_nan_rule():
    assert tfthaw.scatter([1.0], [0], [np.nan], "max")[0] == 1
    assert np.isnan(tfthaw.scatter([1.0], [0], [np.nan], np.maximum)[0])


def test_scatter_nd_sums_or_overwrites_duplicates():
    assert tfthaw.scatter_nd([[1], [1]], [2, 3], [3]).tolist() == [0, 5, 0]
    assert tfthaw.scatter_nd([[1], [1]], [2, 3], [3], "replace").tolist() == [0, 3, 0]
    assert tfthaw.scatter_nd([], [], (1, 2)).tolist() == [[0, 0]]


def test_gathers_and_segments():
    table = np.arange(6).reshape(3, 2)
    np.testing.assert_array_equal(tfthaw.gather(table, [[1], [0]], axis=-1), np.take(table, [[1], [0]], -1))
    assert tfthaw.gather(table, [1, 0, 1], axis=1, batch_dims=1).tolist() == [1, 2, 5]
    assert tfthaw.gather(table, []).shape == (0, 2)
    assert tfthaw.gather_nd(table, [[2, 1], [3, 0]], "zero").tolist() == [5, 0]
    assert tfthaw.segment_reduce([1.0, 2, 4], [0, 0, 2], "mean", 4).tolist() == [1.5, 0, 4, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tfthaw.scatter([1, 2], [0.0], [1]), ShapeError, "indices must be integers"),
        (lambda: tfthaw.scatter([1, 2], [True], [1]), ShapeError, "indices must be integers"),
        (lambda: tfthaw.scatter([1, 2], [0], [1.5]), InputError, "cannot hold 1.5"),
        (lambda: tfthaw.scatter([1, 2], [-1], [1]), BadIndexError, r"indices\[0\] = -1 is not in \[0, 2\)"),
        (lambda: tfthaw.scatter([1, 2], [0], [1, 2]), ShapeError, r"target \[2\], indices \[1\], updates \[2\]"),
        (lambda: tfthaw.scatter([1, 2], [[0], [0, 1]], 1), InputError, "indices is not an array"),
        (lambda: tfthaw.scatter([1, 2], [0], [1], axis=0.0), InputError, "axis must be an integer"),
        (lambda: tfthaw.scatter([1, 2], [0], [1], "ad"), InputError, "did you mean 'add'"),
        (lambda: tfthaw.scatter([1, 2], [0], [1], out=[0, 0]), InputError, "out must be a NumPy array"),
        (lambda: tfthaw.scatter([1], [0], [1], lambda stored, update: stored / 2), InputError, "cannot hold 0.5"),
        (lambda: tfthaw.scatter(np.int8([1]), [0], [128]), InputError, "cannot hold 128"),
        (lambda: tfthaw.scatter(np.float16([1]), [0], 1e5), InputError, "cannot hold 100000"),
        (lambda: tfthaw.scatter([1], [2**70], [1]), ShapeError, "at most 64 bits"),
        (lambda: tfthaw.scatter(None, [0], [1]), InputError, "the target"),
        (lambda: tfthaw.scatter_nd([[0]], [1], []), ShapeError, "at least one axis"),
        (lambda: tfthaw.scatter_nd([[0]], [1], [0]), BadIndexError, "does not index into"),
        (lambda: tfthaw.scatter_nd([[0]], [1], [-1]), ShapeError, "negative"),
        (lambda: tfthaw.scatter_nd([[0]], [1], [2**60]), tfthaw.Error, "memory"),
        (lambda: tfthaw.segment_reduce([1, 2], [1, 0]), InputError, "must be sorted"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_arrays_need_only_the_kernels():
    code = (
        "import sys, tfthaw; tfthaw.scatter([0], [0], [1]); tfthaw.Variable([0]).scatter_add([0], [1]);"
        "print(*(m for m in sys.modules if m.startswith(('google', 'tfthaw.graph', 'tfthaw.importer'))))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize("out_of_range", ["error", "drop"])
def test_no_index_can_point_into_an_empty_target(out_of_range):
    empty, none = np.zeros(0), np.zeros(0, int)
    assert tfthaw.scatter(empty, none, empty, out_of_range=out_of_range).shape == (0,)
    with pytest.raises(BadIndexError, match=r"not in \[0, 0\)"):
        tfthaw.scatter(empty, np.array([0]), np.ones(1), out_of_range=out_of_range)
