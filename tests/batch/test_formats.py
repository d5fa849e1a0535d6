import datetime
import decimal
import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from tests.batch.jobs import negation, node, placeholder, refusal, rows, save_model, succeeds
from tfthaw.batch.data.formats import open_table

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

X = rows(333, 2, 3)
FLAT = X.reshape(-1, 6)
COLUMNS = {
    "lists": lambda: pa.array(X.tolist()),
    "large lists": lambda: pa.array(X.tolist(), pa.large_list(pa.large_list(pa.float32()))),
    "fixed lists": lambda: pa.array(X.tolist(), pa.list_(pa.list_(pa.float32(), 3), 2)),
    "flat lists": lambda: pa.array(FLAT.astype(int).tolist()),
    "tensors": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(X),
    # Stored as 3 by 2; in Arrow's specification, logical axis k is the stored axis permutation[k].
    "permuted tensors": lambda: pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.float32(), [3, 2], permutation=[1, 0]),
        pa.array(X.transpose(0, 2, 1).reshape(-1, 6).tolist(), pa.list_(pa.float32(), 6)),
    ),
}


def write(path, row_group_size=50, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size)
    return path


@pytest.mark.parametrize("kind", COLUMNS)
def test_parquet_columns_of_every_layout(tmp_path, kind):
    data, output = write(tmp_path / "in", x=COLUMNS[kind]()), tmp_path / "out.parquet"
    succeeds(negation(tmp_path, [-1, 2, 3]), data, output, "--batch-size", 4)
    assert pq.read_table(output).to_pydict() == {"y": (-X).tolist()}


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, lambda array: array.astype(">f8")])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_numpy_files_of_every_layout(tmp_path, save, layout):
    with (tmp_path / "é data").open("wb") as file:
        save(file, layout(X))
    succeeds(negation(tmp_path), tmp_path / "é data", tmp_path / "out.NPY", "--batch-size", 4)
    np.testing.assert_array_equal(np.load(tmp_path / "out.NPY"), -X, strict=True)


def test_a_folder_is_read_in_order_and_keys_keep_their_types(tmp_path):
    keys = {
        "name": pa.array([None if row == 7 else f"é{row}" for row in range(333)]),
        "day": pa.array([datetime.date.fromordinal(730000 + row) for row in range(333)]),
        "price": pa.array(map(decimal.Decimal, range(333))),
        "kind": pa.array([f"k{row // 40}" for row in range(333)]).dictionary_encode(),
    }
    for name, part in {"b/0": slice(100, 333), "a/1": slice(100, 100), "a/0": slice(100)}.items():
        write(tmp_path / "in" / name, x=FLAT[part].tolist(), **{key: each[part] for key, each in keys.items()})
    (tmp_path / "in" / "_SUCCESS").touch()
    output = tmp_path / "out.parquet"
    succeeds(negation(tmp_path), tmp_path / "in", output, "--keys", ",".join(keys), "--batch-size", 3)
    result = pq.read_table(output)
    assert result.to_pydict() == pa.table({**keys, "y": (-FLAT).tolist()}).to_pydict()
    assert result.schema.types[:4] == [each.type for each in keys.values()]


def test_rows_can_be_read_in_any_order(tmp_path):
    np.savez_compressed(tmp_path / "in.npz", x=FLAT)
    for path in (write(tmp_path / "in.parquet", x=FLAT.tolist()), tmp_path / "in.npz"):
        with closing(open_table(path)) as table:
            for start, stop in np.sort(np.random.default_rng(0).integers(0, 333, (60, 2))).tolist():
                np.testing.assert_array_equal(table.read("x", start, stop + 1), FLAT[start : stop + 1])


@pytest.fixture
def echo(tmp_path):
    strings = 'attr { key: "T" value { type: DT_STRING } }'
    return save_model(tmp_path, placeholder("x", dtype="DT_STRING"), node("y", "Identity", "x", attrs=strings))


def test_binary_strings_arrive_whole(tmp_path, echo):
    items = [[b"", b"\xff" * row + b"\0"] for row in range(100)]
    succeeds(echo, write(tmp_path / "in", x=items), tmp_path / "out.parquet", "--batch-size", 1)
    assert pq.read_table(tmp_path / "out.parquet")["y"].to_pylist() == items


def test_strings_in_numpy_files_are_as_wide_as_the_longest(tmp_path, echo):
    words = ["é" * row for row in range(100)]
    data = write(tmp_path / "in", x=pa.array(words).dictionary_encode(), id=range(100))
    succeeds(echo, data, tmp_path / "out.npz", "--batch-size", 1, "--keys", "id,x")
    with np.load(tmp_path / "out.npz") as result:
        assert result["y"].tolist() == result["x"].tolist() == [word.encode() for word in words]
        assert result["id"].tolist() == list(range(100))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([[1.0, 2.0]] * 300 + [None], "'x' has a null in row 300"),
        ([[1.0, 2.0]] * 300 + [[1.0, None]], "'x' has a null in row 300"),
        ([[1.0, 2.0]] * 300 + [[1.0]], "must all have one shape, but have [2] and [1] (in rows 300 to 300)"),
        ([[[1.0], [1.0, 2.0]]], "row 0 has lists of 1 and of 2"),
        ([[1.0, 2.0]] * 256 + [[1.0]], "must all have one shape, but have [2] and [1] (in rows 256 to 256)"),
        ([{"a": 1}], "neither numbers nor strings"),
        (["text"], "must be float32"),
        (pa.array([], pa.float32()), "has no rows"),
    ],
)
def test_bad_columns_are_named(tmp_path, column, message):
    assert message in refusal(negation(tmp_path), write(tmp_path / "in", x=column), tmp_path / "out.npy")


def test_the_files_of_a_folder_must_agree(tmp_path):
    model, data, output = negation(tmp_path), tmp_path / "in", tmp_path / "out.npy"
    write(data / "a", x=[1.0])
    write(data / "b", x=["one"])
    assert "is double in" in refusal(model, data, output)
    write(data / "b", z=[1.0])
    assert "has no columns named 'x'" in refusal(model, data, output)


def test_cut_and_pickled_files_are_refused(tmp_path):
    model, output = negation(tmp_path), tmp_path / "out.npy"
    np.save(tmp_path / "in.npy", X)
    np.savez_compressed(tmp_path / "in.npz", x=X)
    for path in (write(tmp_path / "in.parquet", x=X.tolist()), tmp_path / "in.npy", tmp_path / "in.npz"):
        whole = path.read_bytes()
        for size in (0, 7, 60, len(whole) - 9):
            path.write_bytes(whole[:size])
            assert path.name in refusal(model, path, output)
    np.save(tmp_path / "in.npy", np.array([{}]))
    assert "pickled" in refusal(model, tmp_path / "in.npy", output)


@pytest.mark.parametrize("suffix", [".npz", ".parquet"])
def test_memory_does_not_grow_with_the_data(tmp_path, suffix):
    model, x = negation(tmp_path), np.random.default_rng(0).random((32_000, 256), np.float32)
    data, size = tmp_path / f"in{suffix}", x.nbytes
    np.savez(data, x=x) if suffix == ".npz" else write(data, len(x), x=pa.FixedShapeTensorArray.from_numpy_ndarray(x))
    default, pool = pa.default_memory_pool(), pa.proxy_memory_pool(pa.default_memory_pool())
    _POOLS.append(pool)
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        succeeds(model, data, tmp_path / "out.npy", "--batch-size", 32)
        assert tracemalloc.get_traced_memory()[1] + pool.max_memory() < size / 2
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(default)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), -x)


_POOLS = []  # a pool must outlive all that was allocated from it


def test_a_folder_is_read_through_links_and_by_the_value_of_numbers(tmp_path):
    model, data, output = negation(tmp_path), tmp_path / "in", tmp_path / "out.npy"
    for number in range(12):
        write((data / "day=9" if number < 11 else tmp_path / "archive") / f"part.{number}.parquet", x=[float(number)])
    (data / "day=10").symlink_to("../archive")
    (data / "more").symlink_to("../unmounted")
    assert "is a link to ../unmounted" in refusal(model, data, output)
    (data / "more").unlink()
    (data / "more").symlink_to(".")
    assert "more than once" in refusal(model, data, output)
    (data / "more").unlink()
    assert "would lie in" in refusal(model, data, tmp_path / "archive" / "out.parquet")
    succeeds(model, data, output)
    assert np.load(output).tolist() == [-number for number in range(12)]


def test_files_may_differ_in_nullability_and_width(tmp_path):
    required = pa.list_(pa.field("element", pa.float32(), nullable=False))
    write(tmp_path / "in" / "a", x=pa.array([[1.0]], required), id=pa.array([None]))
    write(tmp_path / "in" / "b", x=pa.array([[2.0]], pa.list_(pa.float32())), id=["b"])
    write(
        tmp_path / "in" / "c", x=pa.array([[3.0]], pa.large_list(pa.float64())), id=pa.array(["c"], pa.large_string())
    )
    succeeds(negation(tmp_path), tmp_path / "in", tmp_path / "out.parquet", "--keys", "id")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"id": [None, "b", "c"], "y": [[-1], [-2], [-3]]}


@pytest.mark.parametrize("options", [[], ["--batch-size", 1], ["--batch-size", 3]], ids=range(3))
def test_lists_of_different_lengths_keep_their_order(tmp_path, options):
    rng = np.random.default_rng(0)
    lists = [[[1, 2]] * 4] * 200 + [rng.integers(0, 99, (rng.integers(1, 6), 2)).tolist() for _ in range(100)]
    data, output = write(tmp_path / "in", x=lists, id=range(300)), tmp_path / "out.parquet"
    succeeds(negation(tmp_path), data, output, "--keys", "id", *options)
    assert pq.read_table(output).to_pydict() == {"id": list(range(300)), "y": [(-np.array(x)).tolist() for x in lists]}


@pytest.mark.parametrize(("shape", "length"), [(None, 3), ([-1, -1], 3), ([-1, 4], 4)])
def test_lists_are_padded_on_request(tmp_path, shape, length):
    lists = [[1], [], [2], [3], [4, 5, 6]]
    succeeds(
        negation(tmp_path, shape), write(tmp_path / "in", x=lists), tmp_path / "o.npy", "--pad", 9, "--batch-size", 2
    )
    assert (-np.load(tmp_path / "o.npy")).tolist() == [row + [9] * (length - len(row)) for row in lists]
    assert "row 4 has the shape [3]" in refusal(
        negation(tmp_path, [-1, 2]), tmp_path / "in", tmp_path / "p.npy", "--pad", 0
    )


def test_a_key_may_be_a_category_in_only_some_files(tmp_path):
    write(tmp_path / "in" / "a", x=[1.0], id=pa.array(["a"]).dictionary_encode())
    write(tmp_path / "in" / "b", x=[2.0], id=["b"])
    succeeds(negation(tmp_path), tmp_path / "in", tmp_path / "out.parquet", "--keys", "id")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"id": ["a", "b"], "y": [-1, -2]}


def test_unusual_keys_are_written_as_what_they_hold(tmp_path):
    model, data = negation(tmp_path), tmp_path / "in"
    uuids, times = pa.array([bytes(16)], pa.uuid()), pa.array([1], pa.time64("ns"))
    write(data, x=[1.0], pair=[{"a": b"x", "b": np.nan}], uuid=uuids, time=times)
    succeeds(model, data, tmp_path / "out.jsonl", "--keys", "pair")
    assert (tmp_path / "out.jsonl").read_text() == '{"pair": {"a": "x", "b": "NaN"}, "y": -1.0}\n'
    succeeds(model, data, tmp_path / "out.csv", "--keys", "uuid")
    assert (tmp_path / "out.csv").read_text().split()[1] == '"00000000-0000-0000-0000-000000000000",-1'
    assert "holds time64" in refusal(model, data, tmp_path / "out.npz", "--keys", "time")


def test_arrays_that_were_saved_one_after_another_are_not_cut_to_the_first(tmp_path):
    with (tmp_path / "in.npy").open("wb") as file:
        for _ in range(2):
            np.save(file, np.ones(2))
    assert "has more after its array" in refusal(negation(tmp_path), tmp_path / "in.npy", tmp_path / "out.npy")
