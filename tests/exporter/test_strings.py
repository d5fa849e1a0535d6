"""The string converters on awkward text, against the kernels, which are held to TensorFlow's results."""

import numpy as np
import pytest

import tfthaw
from tests.exporter.running import runner
from tests.graphs import FLOAT, INT, const, model, node, placeholder
from tfthaw.errors import UnsupportedError
from tfthaw.kernels.dtypes import STRING

_PIECES = ["a", "B", "É", "é", "ß", "日", " ", " ", "\t", "\n", ",", ",", "!", "ab", "7"]
_RNG = np.random.default_rng(0)
TEXTS = [["".join(_RNG.choice(_PIECES, _RNG.integers(0, 9))).encode() for _ in range(80)], [b""], [b",", b" "], []]


@pytest.fixture
def agree(tmp_path):
    def check(nodes, runs, dtype=STRING, outputs=1, opset=None):
        graph, names = model(placeholder("x", (None,), dtype), *nodes), [f"y:{k}" for k in range(outputs)]
        run = runner(graph, graph.to_onnx(tmp_path / "m.onnx", ["x"], names, opset))
        for items in runs:
            feeds = {"x": np.array(items, dtype)}
            for got, want in zip(run(names, feeds), graph.run(names, feeds), strict=True):
                np.testing.assert_array_equal(got, want, strict=True)
        return run

    return check


@pytest.mark.parametrize(("separator", "most"), [(b"", -1), (b"", 2), (b",", -1), (b"ab", -1), (b",", 1), (b",", 0)])
def test_splitting(separator, most, agree):
    agree([const("s", separator, STRING), node("y", "StringSplitV2", "x", "s", maxsplit=most)], TEXTS, outputs=3)


@pytest.mark.parametrize("skip", [False, True])
def test_splitting_at_any_of_some_characters(skip, agree):
    agree([const("s", b", ", STRING), node("y", "StringSplit", "x", "s", skip_empty=skip)], TEXTS, outputs=3)


@pytest.mark.parametrize("op", ["StringLower", "StringUpper"])
def test_only_ascii_letters_change_their_case(op, agree):
    agree([node("y", op, "x")], TEXTS)


@pytest.mark.parametrize(
    ("pattern", "rewrite", "everywhere"),
    [(r"[!\,-\.\[]", "", True), (r"\s+", " ", True), ("[[:punct:]]", "<>", True), ("ab", "é", True), (",", "", False)],
)
def test_replacing(pattern, rewrite, everywhere, agree):
    agree([node("y", "StaticRegexReplace", "x", pattern=pattern, rewrite=rewrite, replace_global=everywhere)], TEXTS)


PATTERNS = [
    (" +", " "),
    ("[^a-z ]", ""),
    ("[!,é]", r" \0 "),
    ("a*", "-"),
    (r"^\s*|\s*$", "|"),
    (r"(?i)\b(a|ab|é)\b ?", ""),
    (r"(\pL)(\w)?", r"\2\\\1"),
    (r"(?s)(?:(a)|(,)|.)+?7", r"\1\2"),
]


@pytest.mark.parametrize(("pattern", "rewrite"), PATTERNS)
def test_replacing_any_pattern(pattern, rewrite, agree):
    everywhere = node("all", "StaticRegexReplace", "x", pattern=pattern, rewrite=rewrite)
    once = node("first", "StaticRegexReplace", "x", pattern=pattern, rewrite=rewrite, replace_global=False)
    agree([everywhere, once, node("y", "StringJoin", "all", "first", N=2, separator="/")], TEXTS)


def _random_pattern(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "[^a]", ".", r"\s", r"\pL", "é", ","])
    first, second = (_random_pattern(rng, depth - 1) for _ in range(2))
    forms = ["{}{}", "({}|{})", "(?:{})+{}", "{}({})*?", "({})?{}", r"\b{}{}", "(?:^{}|{}$)", "(?:{}){{1,2}}{}"]
    return rng.choice(forms).format(first, second)


@pytest.mark.parametrize("seed", range(6))
def test_replacing_random_patterns(seed, agree):
    pattern = f"({_random_pattern(np.random.default_rng(seed), 2)})"
    agree([node("y", "StaticRegexReplace", "x", pattern=pattern, rewrite=r"<\1>")], TEXTS)


@pytest.mark.parametrize("pattern", [r"(?m)^a", r"a\B", r"\C", "(a*)*", "[ab]*a[ab]{30}"])
def test_rare_and_huge_patterns_are_refused(pattern, agree):
    with pytest.raises(UnsupportedError, match=r"is not converted|too many states"):
        agree([node("y", "StaticRegexReplace", "x", pattern=pattern, rewrite="")], TEXTS)


@pytest.mark.parametrize("unit", ["BYTE", "UTF8_CHAR"])
def test_lengths(unit, agree):
    long = [b"a" * count for count in (31, 32, 991, 992, 993, 70_001)] + ["é".encode() * 496]
    agree([node("y", "StringLength", "x", unit=unit)], [*TEXTS, long])


def test_stripping(agree):
    agree([node("y", "StringStrip", "x")], [*TEXTS, [b"\v\0 a\f\r", b" " * 2000 + b"a b" + b"\n" * 1000]])


def _cut(name, start, count, unit):
    """A part of each text, with two characters added so that it has one."""
    return [
        const("tail", "a😀".encode(), STRING),
        node("long", "StringJoin", "x", "tail", N=2),
        const("start", start, INT),
        const("count", count, INT),
        node(name, "Substr", "long", "start", "count", T=INT, unit=unit),
    ]


@pytest.mark.parametrize(("start", "count"), [(0, 3), (2, 99), (-2, 1), (1, -1)])
def test_parts_by_characters(start, count, agree):
    agree(_cut("y", start, count, "UTF8_CHAR"), TEXTS)


def test_a_position_beyond_the_string_stops_the_run(agree):
    run = agree(_cut("y", 3, 1, "UTF8_CHAR"), [[b"a"]])
    with pytest.raises(tfthaw.Error):
        run(["y:0"], {"x": [b""]})


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("Identity", {"T": STRING}),
        ("StringLower", {}),
        ("StringUpper", {"encoding": "utf-8"}),
        ("StaticRegexReplace", {"pattern": "[^a]", "rewrite": r"\0-"}),
    ],
)
def test_text_that_is_cut_inside_a_character(op, attrs, agree):
    decode = node("y", "UnicodeDecodeWithOffsets", "changed", input_encoding="UTF-8")
    agree([*_cut("part", 1, 5, "BYTE"), node("changed", op, "part", **attrs), decode], TEXTS, outputs=3)


def test_code_points_of_every_length_and_back(agree):
    edges = ["\x00\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff".encode()]
    decode = node("points", "UnicodeDecode", "x", input_encoding="UTF-8")
    encode = node("y", "UnicodeEncode", "points:1", "points:0", output_encoding="UTF-8")
    agree([decode, encode], [*TEXTS, edges])


@pytest.mark.parametrize("op", ["StringLower", "StringUpper"])
def test_the_case_of_all_letters(op, agree):
    special = [text.encode() for text in ("ΟΔΟΣ", "Σ", "ΦΣ'Φ Φ'Σ'", "Φ", "Σ", "İŉΐﬃ", "A\0B")]
    agree([node("y", op, "x", encoding="utf-8")], [*TEXTS, special])


@pytest.mark.parametrize(("pad_width", "keep_short"), [(0, False), (0, True), (1, True), (3, False), (-1, False)])
def test_ngrams(pad_width, keep_short, agree):
    options = {"separator": "_", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": keep_short}
    nodes = [
        node("points", "UnicodeDecode", "x", input_encoding="UTF-8"),
        node("tokens", "AsString", "points:1", T=INT),
        node("y", "StringNGrams", "tokens", "points:0", ngram_widths=(6, 5), pad_width=pad_width, **options),
    ]
    agree(nodes, TEXTS, outputs=2)


def test_the_message_of_an_assertion_is_left_out(agree):
    nodes = [
        node("message", "StringFormat", "x", T=[STRING]),
        node("matches", "StaticRegexFullMatch", "x", pattern="a+"),
        const("axis", 0, INT),
        node("holds", "All", "matches", "axis"),
        node("check", "Assert", "holds", "message", T=[STRING]),
        node("y", "Identity", "x", "^check", T=STRING),
    ]
    run = agree(nodes, [[b"aa"]])
    with pytest.raises(tfthaw.Error):
        run(["y:0"], {"x": [b"b"]})


def test_joining_and_matching(agree):
    agree([const("axis", 0, INT), node("y", "ReduceJoin", "x", "axis", separator="-")], TEXTS)
    agree([node("y", "StaticRegexFullMatch", "x", pattern=r".*é\s.*")], TEXTS)


@pytest.mark.parametrize("options", [{}, {"precision": 0}, {"precision": 2, "width": 9}, {"width": 12, "fill": "0"}])
def test_floats_are_written_as_printf_writes_them(options, agree):
    edges = [0, -0.0, 0.5, 1.5, 0.125, 0.9999999, -9.995, 1e-9, 4e18, np.inf, -np.inf]
    nodes = [node("y", "AsString", "x", **options)]
    run = agree(nodes, [edges, _RNG.normal(0, 100, 200)], FLOAT)
    with pytest.raises(tfthaw.Error):
        run(["y:0"], {"x": np.float32([np.nan])})
    agree(nodes, [[*edges, np.nan, -np.nan]], FLOAT, opset=26)


@pytest.mark.parametrize("precision", [0, 1, 3, 11])
def test_doubles_near_a_tie_are_rounded_by_their_exact_value(precision, agree):
    ties = (_RNG.integers(0, 10 ** (precision + 1), 300) + 0.5) / 10**precision
    double = np.dtype(np.float64)
    nodes = [node("y", "AsString", "x", T=double, precision=precision)]
    agree(nodes, [ties, np.nextafter(ties, 0), -np.nextafter(ties, 99), [0.25, 0.0625, 1e-300, 4e18]], double)


def test_reading_numbers_refuses_what_is_not_one(agree):
    run = agree([node("y", "StringToNumber", "x", out_type=INT)], [[b"12", b" -7 ", b"2147483647"]])
    for text in (b"12a", b"", b"1.5", b"2147483648"):
        with pytest.raises(tfthaw.Error):
            run(["y:0"], {"x": [text]})
    agree([node("y", "StringToNumber", "x")], [[b"1e3", b".5", b"-inf", b"1e99", b"0x10"]])


def test_the_opset_is_the_lowest_that_will_do(tmp_path):
    graph = model(
        placeholder("x", (None,), STRING), node("y", "StringJoin", "x", "x", N=2), node("z", "StringLower", "x")
    )
    assert [graph.to_onnx(tmp_path / "m.onnx", outputs=[name]).opset for name in "yz"] == [20, 18]
    with pytest.raises(UnsupportedError, match="--opset 20"):
        graph.to_onnx(tmp_path / "m.onnx", opset=18)
