"""Tables against a dict, through random insertions, removals, snapshots and pickles."""

import pickle

import numpy as np
import pytest

from tfthaw.errors import InputError
from tfthaw.kernels.dtypes import INT64, STRING
from tfthaw.kernels.host.textual.keys import KeyIndex
from tfthaw.kernels.table_entries import DenseEntries
from tfthaw.kernels.tables import Layout, Table


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("key_shape", [(), (2,), (3,), (5,)])
@pytest.mark.parametrize("dtype", [INT64, STRING])
def test_a_table_is_a_dict(dtype, key_shape, dense):
    def keys_of(numbers):
        keys = (
            np.stack([numbers % 3, numbers // 3, *[numbers % 2] * 3], -1)[:, : key_shape[0]] if key_shape else numbers
        )
        return keys.astype("S").astype(object) if dtype == STRING else keys

    marks = tuple(tuple(np.ravel(key).tolist()) for key in keys_of(np.array([-1, -2]))) if dense else ()
    layout = Layout(dtype, STRING, True, key_shape, (), marks, 4, 0.8)
    rng, table, expected, everything = np.random.default_rng(0), Table("t", layout), {}, np.arange(400)

    def check(table, expected):
        found = table.find(keys_of(everything), np.array(b"none", object))
        assert found.tolist() == [expected.get(key, b"none") for key in everything]
        assert table.size() == len(table.export()[0]) == len(expected)

    for step in range(40):
        numbers = rng.integers(0, 400, rng.integers(0, 600))
        earlier, snapshot = dict(expected), table.snapshot() if step % 3 else None
        if rng.random() < 0.5:
            values = rng.integers(0, 999, len(numbers)).astype("S").astype(object)
            table.insert(keys_of(numbers), values)
            expected.update(zip(numbers.tolist(), values, strict=True))
        else:
            table.remove(keys_of(numbers))
            expected = {key: value for key, value in expected.items() if key not in numbers}
        check(table, expected)
        other = Table("other", layout)
        other.load(*table.dump())
        check(other, expected)
        if snapshot:
            other.restore(pickle.loads(pickle.dumps(snapshot)))
            check(other, earlier)


@pytest.mark.parametrize(("count", "buckets"), [(2, 4), (3, 8), (2**24 + 1, 2**25), (2**24 + 2, 2**26)])
def test_a_dense_table_makes_room_as_tensorflow_does(count, buckets):
    """Its exports had these sizes after one insertion of so many equal keys. It counts them in a float32."""
    entries = DenseEntries(Layout(INT64, INT64, True, (), (), ((-1,), (-2,)), 4, 0.5))
    entries._make_room(count)
    assert len(entries.is_taken) == buckets


@pytest.mark.parametrize("key_shape", [(), (1,), (2,)])
@pytest.mark.parametrize("dtype", [INT64, STRING])
@pytest.mark.parametrize("mark", [-1, -2])
def test_a_reserved_key_is_refused_and_changes_nothing(dtype, key_shape, mark):
    def keys_of(numbers):
        keys = np.add.outer(numbers, np.zeros(key_shape, INT64))
        return keys.astype("S").astype(object) if dtype == STRING else keys

    marks = tuple(tuple(np.ravel(key).tolist()) for key in keys_of([-1, -2]))
    table, bad = Table("t", Layout(dtype, INT64, True, key_shape, (), marks, 4, 0.8)), keys_of([*range(99), mark])
    table.insert(keys_of([5]), np.array([7]))
    for use in (
        lambda: table.insert(bad, np.arange(100)),
        lambda: table.find(bad, np.array(0)),
        lambda: table.remove(bad),
    ):
        with pytest.raises(InputError, match="cannot be used"):
            use()
        assert table.find(keys_of([5, 98]), np.array(0)).tolist() == [7, 0] and table.size() == 1


@pytest.mark.parametrize("width", [2, 3, 4, 9])
def test_vectors_that_differ_in_any_one_bit_are_told_apart(width):
    keys = np.kron(np.eye(width, dtype=INT64), 1 << np.arange(64)[:, None])
    index = KeyIndex(False, width)
    for add in (True, False):
        assert index.rows(keys, add).tolist() == list(range(len(keys)))
    assert index.rows(np.zeros(width, INT64)).tolist() == [-1]


def test_strings_that_differ_in_any_one_byte_or_in_length_are_told_apart():
    keys = [bytes(size) for size in range(20)] + [b"\0" * k + b"\1" + b"\0" * j for k in range(20) for j in range(20)]
    index = KeyIndex(True)
    for add in (True, False):
        assert index.rows(np.array(keys, object), add).tolist() == list(range(len(keys)))


@pytest.mark.parametrize("keys", [[-(2**63), 2**63 - 1], [2**63 - 1, 2**63 - 3], [-1, 1], []])
def test_integers_at_the_ends_of_their_range(keys):
    index, wanted = KeyIndex(False), [-(2**63), -1, 0, 1, 2, 2**63 - 2, 2**63 - 1] * 9
    index.rows(np.array(keys, INT64), add=True)
    assert index.rows(np.array(wanted)).tolist() == [keys.index(key) if key in keys else -1 for key in wanted]
