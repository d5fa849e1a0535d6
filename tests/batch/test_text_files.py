import csv
import gzip
import json
from contextlib import closing

import numpy as np
import pytest

from tests.batch.jobs import negation, node, placeholder, refusal, save_model, succeeds
from tfthaw.batch.data.formats import open_table

pq = pytest.importorskip("pyarrow.parquet")
STRING = 'attr { key: "T" value { type: DT_STRING } }'


def score(folder, name, contents, *options, shape=(-1, 2), model=None):
    (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    succeeds(model or negation(folder, shape), folder / name, folder / "out.jsonl", *options)
    return list(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))


@pytest.mark.parametrize(
    "contents",
    [
        "id,a,b\n007,1,2.5\n8,3,4",
        "\ufeffid;a;b\r\n007;1;2.5\r\n\r\n8;3;4\r\n;;\r\n",
        '\n"id", a, b\n"007", 1, 2.5\n  \n8, 3.0, 4e0\n',
        "\tid\ta\tb\r0\t007\t1\t2.5\r1\t8\t3\t4\r",
        'id,x,note\n007,"[1, 2.5]","two\nlines"\n8,"[3,4]",\n',
        gzip.compress(b"id,a,b\n007,1,2.5\n8,3,4\n"),
    ],
    ids=["plain", "spreadsheet", "typed", "with an index", "lists", "packed"],
)
def test_csv_as_it_is_saved(tmp_path, contents):
    rows = score(tmp_path, "in.csv", contents, "--keys", "id")
    assert rows == [{"id": "007", "y": [-1, -2.5]}, {"id": "8", "y": [-3, -4]}]


def test_a_first_line_of_numbers_is_a_row(tmp_path):
    assert score(tmp_path, "in.csv", "5,6\n7,8\n") == [{"y": [-5, -6]}, {"y": [-7, -8]}]


def test_columns_are_joined_in_the_order_given(tmp_path):
    rows = score(tmp_path, "in.csv", "a,b,c\n1,2,30\n", "--column", "x=b,a", "--keys", "c")
    assert rows == [{"c": 30, "y": [-2, -1]}]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("in.csv", b"x\n1\n\n3\n", "row 1 of the column 'x' is empty"),
        ("in.csv", b"x;id\n1,5;a\n", "row 0 of the column 'x' holds '1,5'"),
        ("in.csv", b"0\n1\n", "could be a header or a row"),
        ("in.csv", b"Report\nx,id\n1,2\n", "one header and then rows"),
        ("in.csv", b"x,x\n1,2\n", "has 2 columns named 'x'"),
        ("in.csv", b"x\n", "has no rows"),
        ("in.csv", b"", "has no rows"),
        ("in.csv", b"NA\n2\n3\n", "holds 'NA'"),
        ("in.csv", b"x\n1\n2020_01\n", "holds '2020_01'"),
        ("in.csv", b'x\n1\n""\n', "row 1 of the column 'x' is empty"),
        ("in.tsv", b'x\tnote\n1\t"Great, he said\n2\tok\n', "the row at line 2"),
        ("in.tsv", b'x\tnote\n1\tok\n2\t"open\n3\ta 5" disk\n', "the row at line 3"),
        ("in.csv", b'x,note\n1,"say \\"hi\\" now"\n', "doubled"),
        ("in.csv", "x\n1\n".encode("utf-16"), "save it as CSV in UTF-8"),
        ("in.jsonl", b'{"x": 1}\n\n{"x": 2\n', "line 3 of"),
        ("in.jsonl", b'{"x": 1}\n{"z": 2}\n', "null in row 1"),
        ("in.jsonl", b'{"x": 1}\n{"x": "two"}\n', "no one type"),
        ("in.jsonl", b'{"x": 1, "x": 2}\n', "'x' twice"),
        ("in.json", b'[{"x": 1}]', "Each line must be one object"),
    ],
)
def test_bad_text_is_named(tmp_path, name, contents, message):
    (tmp_path / name).write_bytes(contents)
    assert message in refusal(negation(tmp_path), tmp_path / name, tmp_path / "out.csv")


def test_an_integer_cell_is_neither_wrapped_nor_rounded(tmp_path):
    model = tmp_path / "model.pbtxt"
    model.write_text(
        'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_INT64 } } }'
        'node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_INT64 } } }'
    )
    assert score(tmp_path, "in.csv", "x\n3\n", model=model) == [{"y": -3}]
    (tmp_path / "in.csv").write_text("x\n3\n0xFFFFFFFFFFFFFFFF\n")
    assert "row 1 of the column 'x' holds '0xF" in refusal(model, tmp_path / "in.csv", tmp_path / "out.csv")
    (tmp_path / "in.csv").write_text("x\n9007199254740993.0\n")
    assert "write it as digits alone" in refusal(model, tmp_path / "in.csv", tmp_path / "out.csv")
    assert score(tmp_path, "in.csv", "x\n9007199254740993\n", model=model) == [{"y": -9007199254740993}]


def test_json_lines_keep_their_keys_whatever_the_first_rows_suggest(tmp_path):
    rows = [{"x": [k, 1], "day": "2020-01-02", "id": None, "junk": k % 2 or "?"} for k in range(300)]
    rows += [{"x": [0.5], "day": "é", "id": 2**62 + 1}, {"id": 3, "x": []}]
    got = score(tmp_path, "in.jsonl", "\ufeff" + "\r\n".join(map(json.dumps, rows)), "--keys", "id,day", shape=None)
    assert got == [{"id": row["id"], "day": row.get("day"), "y": [-x for x in row["x"]]} for row in rows]


def test_csv_output_has_a_column_for_each_score_and_no_formula(tmp_path):
    texts = ["=1+1", "-5", 'a,"b"\nc', "@x"]
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps({"x": [0.1, np.inf], "=t": text}) for text in texts))
    succeeds(negation(tmp_path), tmp_path / "in.jsonl", tmp_path / "out.csv", "--keys", "=t")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=t", "y_0", "y_1"]
    assert rows == [[text, "-0.1", "-inf"] for text in ("'=1+1", "-5", texts[2], "'@x")]


def test_text_reaches_a_string_input_as_it_is(tmp_path):
    model = save_model(tmp_path, placeholder("x", [-1], "DT_STRING"), node("y", "Identity", "x", attrs=STRING))
    rows = score(tmp_path, "in.csv", "x\n007\nNA\n\n é\n", model=model)
    assert [row["y"] for row in rows] == ["007", "NA", "", " é"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_rows_of_a_folder_can_be_read_in_any_order(tmp_path, monkeypatch, suffix):
    for module in ("csv_files", "record_files"):
        monkeypatch.setattr(f"tfthaw.batch.data.{module}.BLOCK_BYTES", 200)
    for number, rows in enumerate([range(100), range(100, 100), range(100, 333)]):
        lines = ["x", *map(str, rows)] if suffix == "csv" else [json.dumps({"x": row}) for row in rows]
        (tmp_path / f"{number * 5}.{suffix}").write_text("\n".join(lines) + "\n")
    with closing(open_table(tmp_path)) as table:
        for start, stop in np.sort(np.random.default_rng(0).integers(0, 333, (40, 2))).tolist():
            assert table.read_as_stored("x", start, stop + 1).to_pylist() == list(range(start, stop + 1))


def echo(folder, dtype):
    attrs = STRING.replace("DT_STRING", dtype)
    return save_model(folder, placeholder("x", None, dtype), node("y", "Identity", "x", attrs=attrs))


def test_texts_come_back_as_pythons_writer_was_given_them(tmp_path):
    model, random = echo(tmp_path, "DT_STRING"), np.random.default_rng(0)
    texts = ["".join(random.choice(list('a",\n é'), random.integers(5))) for _ in range(200)]
    texts += ['"' * 200_000, "", ""]
    with (tmp_path / "texts.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([text] for text in ["x", *texts])
    rows = score(tmp_path, "in.csv", (tmp_path / "texts.csv").read_bytes() + b"\r\n", model=model)
    assert [row["y"] for row in rows] == texts


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("in.jsonl", '{"x": 9007199254740993.0}'),
        ("in.jsonl", '{"x": [1]}\n{"x": [2, 9.007199254740993e15]}'),
        ("in.csv", 'x\n"[9007199254740993.0, 1]"'),
    ],
)
def test_an_integer_that_its_spelling_would_round_is_refused(tmp_path, name, contents):
    (tmp_path / name).write_text(contents)
    assert "as digits alone" in refusal(echo(tmp_path, "DT_INT64"), tmp_path / name, tmp_path / "out.jsonl")


@pytest.mark.parametrize("dtype", ["DT_FLOAT", "DT_DOUBLE"])
@pytest.mark.parametrize(("name", "form"), [("in.csv", "x\n%s"), ("in.csv", 'x\n"[%s]"'), ("in.jsonl", '{"x": [%s]}')])
def test_only_a_word_is_read_as_an_infinity(tmp_path, name, form, dtype):
    model = echo(tmp_path, dtype)
    assert np.ravel(score(tmp_path, name, form % "-Infinity", model=model)[0]["y"]).tolist() == ["-Infinity"]
    (tmp_path / name).write_text(form % "-1e400")
    assert "beyond its range" in refusal(model, tmp_path / name, tmp_path / "other.jsonl")


def test_json_lines_hold_every_integer(tmp_path):
    values = [2**64 - 1, 2**53 + 1, 2.0]
    rows = score(tmp_path, "in.jsonl", "\n".join(f'{{"x": {x}}}' for x in values), model=echo(tmp_path, "DT_UINT64"))
    assert [row["y"] for row in rows] == values


def test_what_a_folder_of_csv_files_loses_is_said(tmp_path):
    (data := tmp_path / "in" / "_old").mkdir(parents=True)
    files = {"part-0.csv": "", "part-1.csv": "x,id\n1,a\n,\n", "_SUCCESS": "", "_old/2020.csv": "x,id\n2,b\n"}
    for name, text in files.items():
        (data.parent / name).write_text(text)
    said = succeeds(negation(tmp_path), data.parent, tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy").tolist() == [-1]
    assert "1 files whose names start with _, such as _old/2020.csv" in said and "1 empty rows" in said


@pytest.mark.parametrize("keys", [[1, 2**64 - 1, None], [-1, 2**63], [2**128 - 1, None, 0]])
def test_json_lines_keys_may_be_integers_beyond_int64(tmp_path, keys):
    lines = "\n".join(json.dumps({"x": [1, 2], "id": key}) for key in keys)
    assert [row["id"] for row in score(tmp_path, "in.jsonl", lines, "--keys", "id")] == keys
    for suffix in ("parquet", "csv"):
        succeeds(negation(tmp_path), tmp_path / "in.jsonl", tmp_path / f"out.{suffix}", "--keys", "id")
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == keys
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [int(row["id"]) if row["id"] else None for row in csv.DictReader(file)] == keys
