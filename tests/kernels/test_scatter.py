import math
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import tfthaw
from tfthaw.errors import BadIndexError, InputError, ShapeError
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.indexed.scatter import Operand, Source, bind_scatter, scatter
from tfthaw.kernels.cpu.runtime import pool
from tfthaw.kernels.cpu.runtime.dispatch import instruction_sets
from tfthaw.kernels.indexing import COMBINERS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
CASES = [
    *[(name, combiner) for name in INTEGERS + FLOATS for combiner in COMBINERS],
    *[(name, combiner) for name in ("complex64", "complex128") for combiner in ("add", "sub", "replace")],
    *[("bool", combiner) for combiner in ("add", "mul", "min", "max", "replace")],
]


def draw(rng, shape, name):
    dtype = dtypes.from_name(name)
    if dtypes.is_integer(dtype):
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return np.where(values == 0, 1, values).astype(dtype)
    values = rng.standard_normal(shape, np.float32)
    if dtypes.is_complex(dtype):
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values > 0 if name == "bool" else values).astype(dtype)


def draw_indices(rng, rows, count, spread):
    if spread == "zipf":
        return (rng.zipf(1.2, count) - 1) % rows
    if spread == "one-row":
        return np.where(rng.random(count) < 0.95, rows // 2, rng.integers(0, rows, count))
    if spread == "cluster":
        return rng.integers(rows - 5, rows, count)
    indices = rng.integers(0, rows, count)
    return np.sort(indices) if spread == "sorted" else indices


def expected(target, indices, updates, combiner="add", axis=0):
    result, where = target.copy(), (slice(None),) * axis + (indices if isinstance(indices, tuple) else (indices,))
    if combiner == "replace":
        result[where] = updates
    elif combiner == "div" and dtypes.is_integer(target.dtype):
        for row, update in zip(indices, updates, strict=True):
            result[row] = (result[row] - np.fmod(result[row], update)) // update
    else:
        UFUNCS[combiner].at(result, where, updates)
    return result


def assert_same_bits(actual, wanted):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    if dtypes.is_float(actual.dtype):
        actual, wanted = (np.where(x != x, x.dtype.type(np.nan), x).view(f"u{x.itemsize}") for x in (actual, wanted))
    if not np.array_equal(actual, wanted):
        np.testing.assert_array_equal(actual, wanted)


def assert_at_every_thread_count(wanted, target, indices, updates, **options):
    for threads in (1, 2, 5):
        with pool.threads(threads):
            assert_same_bits(scatter(target, indices, updates, **options), wanted)
            out = target.copy()
            assert scatter(out, indices, updates, out=out, **options) is out
            assert_same_bits(out, wanted)


@pytest.mark.parametrize(("name", "combiner"), CASES)
def test_every_dtype_combiner_and_width(name, combiner):
    rng = np.random.default_rng(0)
    for rows, width in [(3, 1), (70000, 1), *[(40, width) for width in (1, 2, 3, 4, 5, 8, 16, 32, 64, 127)]]:
        target, updates = draw(rng, (rows, width), name), draw(rng, (70, width), name)
        indices = rng.integers(0, rows, 70, rng.choice(["int32", "int64"]))
        assert_same_bits(
            scatter(target, indices, updates, combiner=combiner), expected(target, indices, updates, combiner)
        )
        wanted = expected(target, indices, np.broadcast_to(updates[0, 0], updates.shape), combiner)
        assert_same_bits(scatter(target, indices, updates[0, 0, ...], combiner=combiner), wanted)


@pytest.mark.parametrize("spread", ["uniform", "sorted", "zipf", "one-row", "cluster"])
@pytest.mark.parametrize(
    ("rows", "width", "count", "name", "combiner"),
    [
        (100, 1, 90000, "int32", "add"),
        (100, 1, 90000, "float32", "add"),
        (50, 2, 30000, "float64", "add"),
        (50, 4, 30000, "float32", "add"),
        (50, 8, 30000, "float32", "add"),
        (100, 3, 60000, "float32", "max"),
        (600000, 1, 90000, "float32", "add"),
        (30000, 3, 40000, "float64", "sub"),
        (5000, 16, 20000, "float32", "replace"),
        (20, 170, 2100, "float32", "add"),
        (6, 2600, 130, "float32", "add"),
    ],
)
def test_every_way_to_split(rows, width, count, name, combiner, spread):
    rng = np.random.default_rng(1)
    target, updates = draw(rng, (rows, width), name), draw(rng, (count, width), name)
    indices = draw_indices(rng, rows, count, spread).astype(np.int32 if spread == "zipf" else np.int64)
    wanted = expected(target, indices, updates, combiner)
    assert_at_every_thread_count(wanted, target, indices, updates, combiner=combiner)

    indices[::97], indices[-1] = -1, rows
    valid = (indices >= 0) & (indices < rows)
    wanted = expected(target, indices[valid], updates[valid], combiner)
    assert_at_every_thread_count(wanted, target, indices, updates, combiner=combiner, out_of_range="drop")

    indices[::97], before = 0, target.copy()
    with pytest.raises(BadIndexError, match=rf"indices\[{count - 1}\] = {rows} is not in \[0, {rows}\)"):
        scatter(target, indices, updates, combiner=combiner, out=target)
    assert_same_bits(target, before)


@pytest.mark.parametrize("name", ["float32", "int64"])
@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [((9000, 7), 1, 9), ((40, 50), 1, 2500), ((3, 500, 9), 1, 9000), ((2, 3, 4, 5), 2, 700), ((300, 4, 20), 1, 60)],
)
def test_inner_axes(shape, axis, count, name):
    rng = np.random.default_rng(2)
    target, indices = draw(rng, shape, name), rng.integers(0, shape[axis], count)
    for updates in (draw(rng, (), name), draw(rng, (*shape[:axis], count, *shape[axis + 1 :]), name)):
        wanted = expected(target, indices, updates, axis=axis)
        assert_at_every_thread_count(wanted, target, indices, updates, axis=axis - len(shape))
    indices[::4] = -1
    wanted = expected(target, indices[indices >= 0], updates.compress(indices >= 0, axis), axis=axis)
    assert_at_every_thread_count(wanted, target, indices, updates, axis=axis, out_of_range="drop_negative")


@pytest.mark.parametrize("seed", range(150))
def test_index_tuples(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 4, rng.integers(1, 10)).tolist())
    axis = int(rng.integers(len(shape)))
    depth, batch = int(rng.integers(len(shape) - axis + 1)), tuple(rng.integers(0, 5, rng.integers(3)).tolist())
    bounds = np.array(shape[axis : axis + depth], int)
    tuples = rng.integers(0, bounds, (*batch, depth)).astype(rng.choice(["int8", "int32", "int64"]))
    tuples += rng.choice([-3, 0, 3], tuples.shape, p=[0.03, 0.94, 0.03]).astype(tuples.dtype)
    target, updates = draw(rng, shape, "float32"), draw(rng, shape[:axis] + batch + shape[axis + depth :], "float32")
    wanted, before = target.copy(), (slice(None),) * axis
    for position in np.ndindex(batch):
        if ((tuples[position] >= 0) & (tuples[position] < bounds)).all():
            wanted[before + tuple(tuples[position])] += updates[before + position]
    refusals = {"drop": False, "drop_negative": (tuples >= bounds).any()}
    refusals["error"] = refusals["drop_negative"] or (tuples < 0).any()
    for policy, is_refused in refusals.items():
        for combiner in ("add", lambda stored, update: stored + update):
            options = {"axis": axis, "vectors": True, "out_of_range": policy, "combiner": combiner}
            if is_refused:
                with pytest.raises(BadIndexError, match="does not index into shape"):
                    scatter(target, tuples, updates, **options)
            else:
                assert_same_bits(scatter(target, tuples, updates, **options), wanted)


@pytest.mark.parametrize("shape", [(4, 5, 6), (90, 90, 90)])
def test_many_tuples_are_checked_component_by_component(shape):
    rng = np.random.default_rng(3)
    target, tuples, updates = draw(rng, shape, "int32"), rng.integers(0, shape, (80000, 3)), draw(rng, 80000, "int32")
    assert_at_every_thread_count(expected(target, tuple(tuples.T), updates), target, tuples, updates, vectors=True)
    tuples[70001] = (0, shape[1], 0)
    with pytest.raises(BadIndexError, match=r"indices\[70001\] = \[0, \d+, 0\]"):
        scatter(target, tuples, updates, vectors=True)


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("width", [1, 64])
def test_special_values(name, width):
    values = np.array([np.nan, -np.inf, -1, -0.0, 0.0, 1e-7, 65504, np.inf]).astype(dtypes.from_name(name))
    stored, updates = (grid.reshape(-1, width) for grid in np.meshgrid(values, values))
    rows = np.arange(len(stored))
    for combiner in ("add", "sub", "mul", "div", "minimum", "maximum"):
        wanted = expected(stored, rows, updates, combiner)
        if combiner in ("minimum", "maximum") and stored.itemsize > 2:
            # Between 0.0 and -0.0 NumPy lets the processor choose. The kernels choose as x86 does, on ARM too.
            wanted = np.where(stored == updates, updates, wanted)
        assert_same_bits(scatter(stored, rows, updates, combiner=combiner), wanted)
    assert_same_bits(scatter(stored, rows, updates, combiner="min"), np.where(updates < stored, updates, stored))
    assert_same_bits(scatter(stored, rows, updates, combiner="max"), np.where(updates > stored, updates, stored))


@pytest.mark.parametrize("name", FLOATS)
def test_merged_tables_keep_the_first_of_two_zeros(name):
    dtype, rng = dtypes.from_name(name), np.random.default_rng(8)
    target, indices = np.full(50, -1, dtype), np.arange(100000) % 50
    updates = rng.choice([0.0, -0.0], 100000).astype(dtype)
    updates[50::7] = np.nan
    assert_at_every_thread_count(updates[:50], target, indices, updates, combiner="max")


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("combiner", ["add", "mul", "div"])
def test_every_half_value_rounds_as_numpy_does(name, combiner):
    stored = np.arange(2**16, dtype=np.uint16).view(dtypes.from_name(name))
    updates = np.random.default_rng(4).permutation(stored)
    for shape in ((-1,), (-1, 16)):
        a, b = stored.reshape(shape), updates.reshape(shape)
        assert_same_bits(scatter(a, np.arange(len(a)), b, combiner=combiner), UFUNCS[combiner](a, b))


@pytest.mark.parametrize("name", ["complex64", "complex128"])
@pytest.mark.parametrize("combiner", ["mul", "div"])
def test_complex_products(name, combiner):
    # NumPy fuses these multiplications on some processors, so the last bit may differ.
    rng = np.random.default_rng(5)
    target, indices, updates = draw(rng, (20, 3), name), rng.integers(0, 20, 30), draw(rng, (30, 3), name)
    wanted = expected(target, indices, updates, combiner)
    np.testing.assert_allclose(scatter(target, indices, updates, combiner=combiner), wanted, 16 * np.finfo(name).eps)


@pytest.mark.parametrize("name", INTEGERS[:4])
def test_integer_division(name):
    lowest = np.iinfo(name).min
    target = np.array([-7, 7, lowest], name)
    assert scatter(target, np.arange(3), np.array([2, -2, -1], name), combiner="div").tolist() == [-3, -3, lowest]
    with pytest.raises(InputError, match=r"division by zero: updates\[2\]"):
        scatter(target, np.arange(3), np.array([2, 2, 0], name), combiner="div", out=target)
    assert target.tolist() == [-7, 7, lowest]


def test_a_scalar_fills_rows_of_any_width():
    target = np.zeros((3, 5001), np.complex64)
    assert_same_bits(
        scatter(target, np.array([2, 0, 2]), np.array(1 + 2j, np.complex64)),
        target + np.complex64([[1 + 2j], [0], [2 + 4j]]),
    )


def test_strings():
    target, updates = np.array([b"a", b"b"], object), np.array([b"x", b"y\0"], object)
    assert scatter(target, np.array([1, 1]), updates).tolist() == [b"a", b"bxy\0"]
    assert scatter(target, np.array([1, 1]), updates, combiner="replace").tolist() == [b"a", b"y\0"]
    assert scatter(target[None], np.array(0), np.array(b"z", object), combiner="replace").tolist() == [[b"z", b"z"]]
    with pytest.raises(ShapeError, match="'mul' is not defined for string"):
        scatter(target, np.array([1, 1]), updates, combiner="mul")


def test_functions_apply_in_order_and_leave_no_trace_when_they_fail():
    target = np.array([1, 5])
    assert scatter(target, np.array([0, 0]), np.array([2, 3]), combiner=lambda a, b: 10 * a + b).tolist() == [123, 5]
    with pytest.raises(ZeroDivisionError):
        scatter(target, np.array([0, 1]), np.array([2, 0]), combiner=lambda a, b: int(a) // int(b), out=target)
    assert target.tolist() == [1, 5]
    assert np.isnan(scatter(np.zeros(1), np.array(0), np.array(np.nan), combiner=np.maximum)).all()


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        unaligned,
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: np.repeat(array, 2, axis=0)[::2],
        lambda array: array[::-1].copy()[::-1],
    ],
)
def test_awkward_memory(disguise):
    rng = np.random.default_rng(6)
    plain = draw(rng, (6, 3), "float32"), rng.integers(0, 6, 9), draw(rng, (9, 3), "float32")
    for position in range(3):
        operands = [disguise(array.copy()) if k == position else array.copy() for k, array in enumerate(plain)]
        np.testing.assert_array_equal(scatter(*operands), expected(*plain))
        np.testing.assert_array_equal(operands[0], plain[0])
        assert scatter(*operands, out=operands[0]) is operands[0]
        np.testing.assert_array_equal(operands[0], expected(*plain))


def test_operands_that_overlap_out_are_read_as_they_were():
    values = np.array([1, 2, 3, 0])
    assert scatter(values, values, values, out=values).tolist() == [1, 3, 5, 3]
    values = np.arange(5)
    assert scatter(values[:4], np.array([0]), np.array([9]), out=values[1:]).tolist() == [9, 1, 2, 3]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"target": np.zeros(())}, ShapeError, "at least one axis"),
        ({"target": np.zeros((0, 2))}, BadIndexError, r"not in \[0, 0\)"),
        ({"target": np.zeros((3, 0)), "updates": np.zeros(0), "vectors": True}, ShapeError, "empty target"),
        ({"updates": np.ones(2)}, ShapeError, r"= \[1, 2\]; got target \[3, 2\], indices \[1\], updates \[2\]"),
        ({"updates": np.ones((1, 2), np.float32)}, ShapeError, "float64, not float32"),
        ({"indices": np.zeros(1)}, ShapeError, "must be integers"),
        ({"indices": np.array([2**64 - 1], np.uint64), "out_of_range": "drop_negative"}, BadIndexError, "18446744"),
        ({"indices": np.array([2**32])}, BadIndexError, "4294967296"),
        ({"indices": np.array([-(2**63)])}, BadIndexError, "-9223372036854775808"),
        ({"axis": 2}, ShapeError, r"axis 2 is not in \[-2, 2\)"),
        ({"combiner": "mull"}, InputError, "did you mean 'mul'"),
        ({"out_of_range": "clip"}, InputError, "out_of_range"),
        ({"out": np.zeros((2, 3))}, ShapeError, "out must have the target's shape"),
        ({"out": np.broadcast_to(0.0, (3, 2))}, InputError, "read-only"),
        ({"out": np.lib.stride_tricks.as_strided(np.zeros(4), (3, 2), (8, 8))}, InputError, "share memory"),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        scatter(**{"target": np.zeros((3, 2)), "indices": np.array([1]), "updates": np.ones((1, 2))} | changes)


def test_in_place_needs_no_large_temporary():
    target, indices, updates = np.zeros((9000, 32)), np.arange(9000, dtype=np.int32), np.ones((9000, 32))
    tracemalloc.start()
    scatter(target, indices, updates, out=target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10000


def test_offsets_beyond_32_bits():
    target = np.zeros((2**22 + 1, 1024), np.uint8)  # untouched pages take no memory
    scatter(target, np.array([2**22], np.int32), np.array(7, np.uint8), out=target)
    assert (target[-1] == 7).all() and not target[0].any()


@pytest.mark.parametrize("start", ["copy", "fill"])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("layout", ["full", "scalar", "gathered"])
@pytest.mark.parametrize(
    ("rows", "width", "count", "spread"),
    [(9, 1, 3000, "uniform"), (5000, 16, 15000, "uniform"), (900, 11, 15000, "sorted"), (90000, 4, 50, "uniform")],
)
def test_bound_kernels(rows, width, count, spread, layout, scaled, start):
    rng = np.random.default_rng(7)
    target = draw(rng, (rows, width) if start == "copy" else (), "float32")
    indices, picks = draw_indices(rng, rows, count, spread), rng.integers(0, 7000, count, np.int32)
    shapes = {"full": (count, width), "scalar": (), "gathered": (7000, width)}
    updates, scales = draw(rng, shapes[layout], "float32"), draw(rng, (count, 1), "float32")
    full = (updates[picks] if layout == "gathered" else updates) * (scales if scaled else 1)
    wanted = expected(np.broadcast_to(target, (rows, width)), indices, full)
    source = Source(
        layout, scaled, (Operand(table_rows=7000 if layout == "gathered" else None, index_dtype=picks.dtype),)
    )
    kernel = bind_scatter(wanted.dtype, indices.dtype, wanted.shape, indices.shape, start=start, source=source)
    operands = [target, indices, updates, *[picks] * (layout == "gathered"), *[scales] * scaled]
    for threads in (1, 3):
        out = np.full_like(wanted, math.nan)
        with pool.threads(threads):
            kernel(*operands, out)
        assert_same_bits(out, wanted)
    (picks if layout == "gathered" else indices)[5] = -2
    with pytest.raises(BadIndexError, match=r"indices\[5\] = -2"):
        kernel(*operands, out)
    assert_same_bits(out, wanted)


@pytest.mark.parametrize("instruction_set", instruction_sets()[:-1])
def test_narrower_instruction_sets(instruction_set):
    selection = "(float or int32) and (dtype_combiner or special) or half_value or many_tuples or (split and sorted)"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", selection]
    done = subprocess.run(command, env=os.environ | {"TFTHAW_ISA": instruction_set}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]


@pytest.mark.parametrize("threads", [2, 3, 8])
@pytest.mark.parametrize("combiner", ["add", "replace"])
def test_rounds_keep_the_order_of_updates_that_wait(combiner, threads):
    """A target this large is scattered in rounds. Its first and last updates nearly all wait; few in the middle do."""
    rng = np.random.default_rng(threads)
    indices = rng.integers(0, 1 << 20, 150_001)
    indices[::50] = rng.integers(0, 9, 3001)
    indices[:20_000] %= 100
    indices[-20_000:] %= 100
    updates = rng.standard_normal((len(indices), 16), "float32")
    expected = np.zeros((1 << 20, 16), "float32")
    np.add.at(expected, indices, updates) if combiner == "add" else expected.__setitem__(indices, updates)
    target = np.zeros_like(expected)
    with pool.threads(threads):
        scatter(target, indices, updates, combiner=combiner, out=target)
    assert np.array_equal(target, expected)


@pytest.mark.parametrize(("combiner", "dtype", "width"), [("add", "int64", ()), ("min", "f4", ()), ("max", "f4", (5,))])
def test_tables_that_outgrow_a_cores_cache_are_merged(combiner, dtype, width):
    random = np.random.default_rng(0)
    target, updates = ((random.standard_normal((rows, *width)) * 99).astype(dtype) for rows in (70_001, 1_300_000))
    indices, expected = random.integers(0, len(target), len(updates)), target.copy()
    {"add": np.add, "min": np.minimum, "max": np.maximum}[combiner].at(expected, indices, updates)
    with pool.threads(3):
        np.testing.assert_array_equal(tfthaw.scatter(target, indices, updates, combiner), expected)
        np.testing.assert_array_equal(tfthaw.scatter(target, indices, updates, combiner, out=target), expected)
        indices[-1] = len(target)
        with pytest.raises(tfthaw.Error, match="70001"):
            tfthaw.scatter(target, indices, updates * 2, combiner, out=target)
    np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize(("rows", "width", "count"), [(200, (), 900_001), (5, (40,), 70_001)])
@pytest.mark.parametrize("threads", [2, 5])
def test_threads_that_take_turns_at_a_tiny_table_keep_the_order(rows, width, count, threads):
    random = np.random.default_rng(count)
    target, updates = (random.standard_normal((length, *width), "float32") for length in (rows, count))
    indices, expected = random.integers(0, rows, count), target.copy()
    np.add.at(expected, indices[:-1], updates[:-1])
    indices[-1] = rows
    with pool.threads(threads):
        with pytest.raises(InputError):
            tfthaw.scatter(target, indices, updates, out=target)
        np.testing.assert_array_equal(tfthaw.scatter(target, indices, updates, out_of_range="drop"), expected)
        np.testing.assert_array_equal(tfthaw.scatter(target, indices[:-1], updates[:-1], out=target), expected)
