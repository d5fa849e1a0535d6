"""The compiled kernels on strings against Python's own, on random input."""

import base64 as python_base64
import csv as python_csv
import io
import random
from fractions import Fraction

import numpy as np
import pytest

from tfthaw.errors import InputError
from tfthaw.importer.tensorflow.formats.protos.example import Feature, Features, parse_examples
from tfthaw.importer.tensorflow.formats.protos.messages import message_class
from tfthaw.kernels.conversion import to_array
from tfthaw.kernels.dtypes import FLOAT32, FLOAT64, INT64, STRING
from tfthaw.kernels.host.records import base64, csv
from tfthaw.kernels.host.textual import numbers, strings, utf8


def tensor(value):
    return np.array(value, object)


def listed(x):
    return np.asarray(x).tolist()


def texts(letters, count=300, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(letters, k=rng.randint(0, 40))).encode() for _ in range(count)]


WORDS = texts("aAzZ@[`{ \t,,é😀")


@pytest.mark.parametrize(("mark", "most"), [(b",", -1), (b",,", 2), (b"", -1), ("é".encode(), 1)])
def test_split(mark, most):
    rows = [text.split(mark or None, most) for text in WORDS]
    indices, values, shape = strings.split(tensor(WORDS), tensor(mark), most=most)
    assert listed(values) == [word for row in rows for word in row]
    assert indices.tolist() == [[k, j] for k, row in enumerate(rows) for j in range(len(row))]
    assert shape.tolist() == [len(rows), max(map(len, rows))]


def test_elementwise_kernels_on_a_strided_tensor():
    x, words = tensor(WORDS)[::-2], WORDS[::-2]
    assert listed(strings.change_case(x, case="lower", utf8=False)[0]) == [each.lower() for each in words]
    assert listed(strings.change_case(x, case="upper", utf8=True)[0]) == [w.decode().upper().encode() for w in words]
    assert listed(strings.strip(x)[0]) == [each.strip() for each in words]
    assert strings.length(x, utf8=True)[0].tolist() == [len(each.decode()) for each in words]
    (starts,) = strings.substring(x, np.array(0), np.array(3), utf8=True)
    assert listed(starts) == [each.decode()[:3].encode() for each in words]
    assert listed(strings.join(x, tensor(b"!"), separator=b"-")[0]) == [each + b"-!" for each in words]
    splits, points = utf8.decode(x, "strict", 0, False, False)
    assert points.tolist() == list(map(ord, b"".join(words).decode()))
    assert listed(utf8.encode(points, splits)) == words


def test_malformed_utf8_is_repaired_as_python_does():
    rng = random.Random(0)
    for _ in range(3000):
        text = bytes(rng.choices(b"\x41\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5", k=rng.randint(1, 6)))
        for errors in ("replace", "ignore"):
            points = utf8.decode(tensor(text), errors, 0xFFFD, False, False)[1]
            assert points.tolist() == list(map(ord, text.decode(errors=errors))), text


@pytest.mark.parametrize(("encoding", "unit"), [("utf-16-be", 2), ("utf-32-be", 4)])
def test_wide_encodings(encoding, unit):
    splits, points = utf8.decode(tensor(WORDS), "strict", 0, False, False)
    assert listed(utf8.encode(points, splits, unit)) == [each.decode().encode(encoding) for each in WORDS]
    rng = random.Random(0)
    for _ in range(3000):
        text = bytes(rng.choices(b"\0\0\0\x10\x11\xd7\xd8\xdb\xdc\xdf\xff", k=rng.randint(1, 9)))
        points = utf8.decode(tensor(text), "replace", 0xFFFD, False, False, unit)[1]
        assert points.tolist() == list(map(ord, text.decode(encoding, "replace"))), text


def test_hexadecimal_numbers():
    rng = random.Random(0)
    digits = ["".join(rng.choices("0018fAc", k=rng.randint(1, 12))) for _ in range(2000)]
    words = [
        f"{rng.choice('+- ')}0x{a}.{b[1:]}p{rng.randint(-1150, 950)}" for a, b in zip(digits, digits[::-1], strict=True)
    ]
    (read,) = numbers.from_text(tensor([each.encode() for each in words]), dtype=FLOAT64)
    assert read.tolist() == list(map(float.fromhex, words))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
def test_floats_to_text_and_back(dtype):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=2000) * 10.0 ** rng.integers(-12, 25, 2000), np.arange(-40, 40) / 16).astype(dtype)
    for pattern in (b"%f", b"%.0f", b"%.3f", b"%.9f", b"%e", b"%.17g"):
        written = numbers.to_text(x, pattern=pattern)[0]
        assert listed(written) == [pattern % each for each in x.tolist()]
        assert numbers.from_text(written, dtype=FLOAT64)[0].tolist() == list(map(float, listed(written)))
    np.testing.assert_array_equal(numbers.from_text(written, dtype=dtype)[0], x)


def test_long_decimals_and_vast_exponents():
    written = [b"0." + b"0" * 400 + b"1e401", b"-" + b"9" * 400, b"1e-" + b"9" * 30, b"1.5e" + b"9" * 30, b"4.9e-324"]
    written += [b"-INF", b"+iNfinity"]
    assert numbers.from_text(tensor(written), dtype=FLOAT64)[0].tolist() == list(map(float, written))


def test_a_decimal_next_to_a_tie_of_two_floats_is_rounded_once():
    tie = Fraction(2**24 + 1, 2**24) * 10**30
    written = [b"%de-30" % (tie + offset) for offset in (-1, 0, 1)]
    assert numbers.from_text(tensor(written), dtype=FLOAT32)[0].tolist() == [1, 1, 1 + 2**-23]


@pytest.mark.parametrize("dtype", [np.dtype(name) for name in ("int32", "int64", "uint32", "uint64")])
def test_integers_up_to_their_limits(dtype):
    edges = [np.iinfo(dtype).min, 0, 10, np.iinfo(dtype).max]
    written = numbers.to_text(np.array(edges, dtype), pattern=b"%d")[0]
    assert listed(written) == [b"%d" % each for each in edges]
    assert numbers.from_text(written, dtype=dtype)[0].tolist() == edges
    for number in (edges[0] - 1, edges[-1] + 1, 10**20):
        with pytest.raises(InputError, match="is not a valid"):
            numbers.from_text(tensor(b"%d" % number), dtype=dtype)


def test_records_that_pythons_csv_wrote():
    rows = np.reshape(tensor(texts('ab ,"')), (-1, 3)).tolist()
    file = io.StringIO()
    python_csv.writer(file).writerows([field.decode() for field in row] for row in rows)
    options = {"delimiter": b",", "quotes": True, "missing": b"", "columns": ()}
    columns = csv.decode_csv(tensor(file.getvalue().encode().splitlines()), *[tensor([b""])] * 3, **options)
    assert np.transpose(columns).tolist() == rows


def test_an_example_that_is_cut_short_is_refused():
    values = {"i": {"int64_list": {"value": [-1, 300]}}, "s": {"bytes_list": {"value": [b"ab", b""]}}}
    whole = message_class("Example")(features={"feature": values}).SerializeToString()
    features = Features((), (), (Feature("i", INT64), Feature("s", STRING)))
    assert [listed(each) for each in parse_examples(tensor(whole), features=features)[:2]] == [[-1, 300], [b"ab", b""]]
    for end in range(1, len(whole)):
        with pytest.raises(InputError, match="not a serialised"):
            parse_examples(tensor(whole[:end]), features=features)


def test_feeds_of_any_kind_of_string():
    for feed in (np.array(["é", "b"]), np.array(["é".encode(), b"b"]), ["é", b"b"], tensor(["é", np.bytes_(b"b")])):
        assert [(type(each), each) for each in to_array(feed, STRING, "x")] == [(bytes, "é".encode()), (bytes, b"b")]
    with pytest.raises(InputError, match="x must be strings, but holds None"):
        to_array(tensor([b"a", None]), STRING, "x")


@pytest.mark.parametrize("pad", [True, False])
def test_base64(pad):
    (encoded,) = base64.encode(tensor(WORDS), pad=pad)
    assert listed(encoded) == [python_base64.urlsafe_b64encode(each).rstrip(b"" if pad else b"=") for each in WORDS]
    assert listed(base64.decode(encoded)[0]) == WORDS
