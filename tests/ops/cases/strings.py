"""Joining, splitting, matching, hashing, encoding and decoding strings."""

import gzip
import zlib

import cramjam
import numpy as np

from tests.ops.table import COMPLEX, FLOATS, INTEGERS, Data, apply, array, const, graph, op

data = Data(5)
NONE = array([], object)
TEXTS = array([b"Hello  World", b"", b" a,b;;c ", "Größe ΟΔΟΣ 😀".encode(), b",", b"x\0y\t\n", b"a b"])
INVALID = array([b"a\xffb", b"\xe2\x82", b"\x01\xf0\x9f\x98z", "\ufffdé".encode(), b"", b"\xed\xa0\x80"])
BY_LENGTH = array([bytes(range(200, 200 + n)) for n in (*range(19), 33, 55)] + [b"a\0", b"\0" * 8, b"xy" * 200])
NUMBERS = [0.0, -0.0, 1.5, -123456.789, 1e-7, 1e20, np.inf, -np.inf, np.nan]


def words(*shape):
    return data(*shape, dtype=object)


CASES = [op("AsString", data(2, 3, dtype=dtype)) for dtype in (*FLOATS, *INTEGERS, *COMPLEX, "bool", object)]
CASES += [
    *(op("AsString", NUMBERS, **attrs) for attrs in ({}, {"scientific": True}, {"shortest": True}, {"precision": 0})),
    *(op("AsString", [1.5, -20.25], width=8, precision=1, fill=fill) for fill in " +-0#"),
    op("AsString", NUMBERS, width=6, fill="0", shortest=True),
    op("AsString", [7, -7, 123456], width=4, fill="0"),
    op("AsString", [True, False], width=7),
    op("AsString", [b"a", b"abcde"], width=3),
    op("AsString", array(2**63 - 1, "int64")),
    op("AsString", [1], precision=2).failing(),
    op("AsString", [1.0], width=3, fill="x").failing(),
    op("StringToNumber", [b"1", b" -2.5e3 ", b"inf", b"-Infinity", b"nan", b".5", b"5.", b"+3", b"1e50", b"0x1A"]),
    op("StringToNumber", [[b"0.1"], [b"1e-320"]], out_type="float64").exactly(),
    *(op("StringToNumber", [b"12", b" 007 ", b"0"], out_type=each) for each in ("int32", "int64", "uint32", "uint64")),
    op("StringToNumber", b"-9223372036854775808", out_type="int64"),
    *(op("StringToNumber", [text]).failing() for text in (b"", b"1_0", b"1f", b"1 2")),
    *(op("StringToNumber", [text], out_type="int32").failing() for text in (b"1.0", b"2147483648", b"0x1")),
    op("StringFormat", (data(3), 7, b"it"), template="%s, %s and %s!"),
    op("StringFormat", (data(7, 8, dtype="int32"),), summarize=2),
    op("StringFormat", (data(2, 2, 7, dtype="int64"), [True, False]), template="{} {}", placeholder="{}", summarize=-1),
    op("StringFormat", (TEXTS[[0, 1, 3, 5]], NUMBERS, data(0, 2)), template="%s%s%s", summarize=5),
    op("StringJoin", (words(2, 3), b"-", words(2, 3)), separator=", "),
    op("StringJoin", (b"a", const(b"b"))),
    op("StringJoin", (b"a", NONE)),
    op("StringJoin", (words(2), words(1))).failing(),
    *(op("ReduceJoin", words(2, 3, 2), const(axes), separator="|") for axes in (0, -1, [0, 2], [2, 0], [2, 1, 0])),
    op("ReduceJoin", words(2, 3), [1], keep_dims=True),
    op("ReduceJoin", words(2, 3), const([], "int32")),
    op("ReduceJoin", words(2, 0), const(1), separator="|"),
    op("ReduceJoin", words(2), const(1)).failing(),
    op("UnsortedSegmentJoin", words(4, 2), [2, 0, 2, 2], 4, separator="/"),
    op("UnsortedSegmentJoin", words(2, 2), [[1, 0], [1, 1]], const(2)),
    op("UnsortedSegmentJoin", words(2), [0, 2], 2).failing(),
    op("StringStrip", TEXTS),
    op("ShardedFilename", b"model", 3, 12),
    op("ShardedFilespec", b"model", 12),
]

for mark in (b" ", b",;", b"", b";;"):
    CASES += [op("StringSplit", TEXTS, const(mark), skip_empty=skip) for skip in (True, False)]
    CASES += [op("StringSplitV2", TEXTS, mark, maxsplit=most) for most in (-1, 0, 1, 2)]
for name in ("StringSplit", "StringSplitV2"):
    CASES += [op(name, NONE, b" "), op(name, words(2, 2), b" ").failing()]
for name in ("StringLower", "StringUpper"):
    CASES += [op(name, TEXTS), op(name, TEXTS, encoding="utf-8"), op(name, b"aB")]

for unit in ("BYTE", "UTF8_CHAR"):
    phrases = array(["größer".encode(), "😀 ab".encode()])
    CASES += [
        op("StringLength", np.concatenate([TEXTS, INVALID]), unit=unit),
        *(op("Substr", phrases, *span, unit=unit) for span in ((1, 3), (-3, 2), (4, 9), (0, 0), (1, -1), (-2, 9))),
        op("Substr", phrases, [[0], [2]], [[1], [2]], unit=unit),
        op("Substr", b"abc", [0, 3], [2, 2], unit=unit),
        op("Substr", phrases, 9, 1, unit=unit).failing(),
        op("Substr", phrases, -9, 1, unit=unit).failing(),
    ]


def ngrams(tokens, splits, widths, pad_width, keep_short=False):
    attrs = {"separator": "_", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": keep_short}
    return op("StringNGrams", tokens, splits, ngram_widths=widths, pad_width=pad_width, **attrs)


LETTERS = array([b"a", b"b", b"c", b"d", b"e"])
CASES += [ngrams(LETTERS, [0, 4, 4, 5], widths, pad) for widths in ([2], [1, 3], [5]) for pad in (0, 1, -1)]
CASES += [
    *(ngrams(LETTERS, array([0, 4, 4, 5], "int64"), [5], pad, keep_short=True) for pad in (0, 1)),
    ngrams(NONE, [0, 0], [2], -1),
    ngrams(LETTERS, [0, 9], [2], 0).failing(),
]

for pattern in ("", r"\w+\s+\w+", r".*\pL.*", "(?s).*"):
    CASES += [op("StaticRegexFullMatch", TEXTS, pattern=pattern), op("RegexFullMatch", TEXTS, pattern.encode())]
for pattern, rewrite in [
    (r"[[:punct:]]", ""),
    (r"(\w)(\w)?", r"\2\\\1<\0>"),
    ("", "-"),
    ("l*", "-"),
    (r"^\s*|\s*$", "|"),
    (r"\b", "|"),
    (r"l", r"\3"),
    (r"l", r"x\ny"),
    (r"\C", "."),
]:
    CASES += [
        op("StaticRegexReplace", TEXTS, pattern=pattern, rewrite=rewrite),
        op("RegexReplace", TEXTS, pattern.encode(), rewrite.encode(), replace_global=False),
    ]
CASES += [op("RegexFullMatch", TEXTS, b"(").failing(), op("RegexReplace", TEXTS, rb"(a)\1", b"").failing()]

for name, attrs in [("", {}), ("Fast", {}), ("Strong", {"key": [123456789012, -5]})]:
    CASES += [
        op(f"StringToHashBucket{name}", texts, num_buckets=count, **attrs)
        for texts, count in ((BY_LENGTH, 2**63 - 1), (words(2, 3), 7), (b"a", 1000), (NONE, 3))
    ]
CASES += [
    *(op("Fingerprint", x, b"farmhash64") for x in (BY_LENGTH, words(2, 3), words(2, 1), data(3, 2), data(0, 2))),
    op("Fingerprint", data(3), b"md5").failing(),
]

for errors in ("replace", "ignore"):
    attrs = {"errors": errors, "replacement_char": 63, "replace_control_characters": errors == "ignore"}
    CASES += [
        op("UnicodeDecode", INVALID, input_encoding="UTF-8", **attrs),
        op("UnicodeDecodeWithOffsets", INVALID, input_encoding="utf8", Tsplits="int32", **attrs),
        op("UnicodeTranscode", INVALID, input_encoding="UTF-8", output_encoding="UTF-16-BE", **attrs),
        op(
            "UnicodeEncode",
            [97, -1, 0xD800, 0x110000, 0xFFFE, 0xFDD0],
            [0, 2, 6],
            output_encoding="UTF-8",
            errors=errors,
        ),
    ]
CASES += [
    op("UnicodeDecodeWithOffsets", TEXTS[:6].reshape(2, 3), input_encoding="UTF-8", errors="strict"),
    op("UnicodeDecodeWithOffsets", ["a😀é".encode("utf-16-be")], input_encoding="UTF-16-BE"),
    op("UnicodeScript", [[*map(ord, "a1Ж中あ한ก\u0301😀𐌰"), -1, 0x110000, 0xD800, 0xE000]]),
    op("UnicodeDecode", NONE, input_encoding="UTF-8"),
    op("UnicodeDecode", INVALID, input_encoding="UTF-8", errors="strict").failing(),
    op("UnicodeTranscode", "né".encode("latin-1"), input_encoding="ISO-8859-1", output_encoding="UTF-8"),
    op("UnicodeEncode", [97, 0x1F600, 233], array([0, 0, 3], "int64"), output_encoding="UTF-32-BE"),
    op("UnicodeEncode", [-1], [0, 1], output_encoding="UTF-8", errors="strict").failing(),
    op("UnicodeEncode", [97], [0, 2], output_encoding="UTF-8").failing(),
    *(op("EncodeBase64", BY_LENGTH[:9], pad=pad) for pad in (True, False)),
    op("DecodeBase64", [b"", b"YQ", b"YQ==", b"-_8", b"YWJj"]),
    *(op("DecodeBase64", [text]).failing() for text in (b"Y", b"+/8=", b"Y Q=")),
    op("DecodeCompressed", [zlib.compress(b"abc" * 9), zlib.compress(b"")], compression_type="ZLIB"),
    op("DecodeCompressed", gzip.compress(b"abc", mtime=0), compression_type="GZIP"),
    op("DecodeCompressed", [b"abc"]),
    op("DecodeCompressed", [b"abc"], compression_type="GZIP").failing(),
]

RAW = array([bytes(range(1, 17)), bytes(range(40, 56))])
for dtype in ("uint8", "int16", "int64", "float16", "float32", "complex64"):
    CASES += [op("DecodeRaw", RAW, out_type=dtype, little_endian=little).exactly() for little in (True, False)]
CASES += [
    op("DecodeRaw", b"\0\1", out_type="bool"),
    op("DecodeRaw", [b"", b""], out_type="int32"),
    op("DecodeRaw", NONE, out_type="int32"),
    op("DecodeRaw", [b"abc"], out_type="int16").failing(),
    op("DecodeRaw", [b"ab", b"abcd"], out_type="int16").failing(),
    op("DecodePaddedRaw", [b"a", b"abcdef", b""], const(4), out_type="int16"),
    op("DecodePaddedRaw", [b"ab", b"abcdef"], 4, out_type="uint16", little_endian=False),
    op("DecodePaddedRaw", [b"a"], 3, out_type="int16").failing(),
    op("DecodeCSV", [b'1,2.5,"a,""b"""', b",,", b" 3 ,1e2,x y"], ([7], [0.5], [b"none"])),
    op("DecodeCSV", b'NA;"q";3', (array([4], "int64"), NONE), field_delim=";", na_value="NA", select_cols=[0, 1]),
    op("DecodeCSV", [b'"a,1'], (NONE, array([], "float64")), use_quote_delim=False),
    *(op("DecodeCSV", [text], ([1], NONE)).failing() for text in (b"1", b"1,", b"x,a", b'1,a"b', b'1,"a', b"1,a,b")),
    op("ParseTensor", b"junk", out_type="float32").failing(),
    graph("ParseTensor", lambda x: apply("ParseTensor", apply("SerializeTensor", x), out_type="int32"), 1.0).failing(),
]

for x in (data(2, 3), data(dtype="int64"), words(2, 2), data(0, 2), data(3, dtype="bool"), data(2, dtype="float16")):
    CASES += [
        op("SerializeTensor", x),
        graph("ParseTensor", lambda x: apply("ParseTensor", apply("SerializeTensor", x), out_type=x.dtype), x),
    ]

for name, codec in (("UTF-16", "utf-16"), ("ucs-2", "utf-16"), ("UTF-32", "utf-32")):
    texts = array(["Hi😀".encode(f"{codec}-be"), "\ufeffHi".encode(f"{codec}-be"), "\ufeffHi".encode(f"{codec}-le")])
    CASES += [
        op("UnicodeDecodeWithOffsets", texts, input_encoding=name),
        op("UnicodeTranscode", texts, input_encoding=name, output_encoding="UTF-8"),
    ]
ZSTD = [bytes(cramjam.zstd.compress(text)) for text in (b"abc" * 30000, b"a")]
CASES += [
    op("DecodeCompressed", array(ZSTD, object), compression_type="ZSTD"),
    op("DecodeCompressed", [b"abc"], compression_type="ZSTD").failing(),
]
LONG = array([bytes(range(n)) for n in (31, 32, 63, 64, 65, 127, 128, 129, 200)], object)
CASES += [
    op("StringToHashBucketFast", LONG, num_buckets=2**63 - 1),
    *(op("AsString", [-np.nan, np.nan, -np.inf], width=6, fill=fill) for fill in " +0-"),
    op("StringToNumber", [b"1.00000005960464478", b"-0x1p2", b"nan(1)", b"1e-50", b"1" * 40, b"-0"]).exactly(),
    *(op("StringToNumber", array([text], object)).failing() for text in (b"+-1", b"1\0", b".", b"1e")),
    op("StringToNumber", [b"-0"], out_type="uint32").failing(),
    op("DecodeCSV", [b'1,"a'], ([1],), select_cols=[0]),
]
CASES.append(op("UnsortedSegmentJoin", [b"", b"", b"a", b"", b"", b"b", b""], [0, 1, 0, 0, 1, 0, 0], 3, separator="/"))

HEXADECIMALS = [b"0xff", b"-0X.8P+1", b"0xA.", b"0x1.fffffffffffff8p0", b"0x123456789abcdef01", b"0x1p-1074", b"-0x0"]
LONE_SURROGATES = [b"\0a\xd8\x3d\0b", b"\xde\0\0a", b"\0a\0", b"\xd8\x3d", b"\xd8\x3d\xde", b"\xdb\xff\xdf\xfd"]
CASES += [
    op("StringToNumber", HEXADECIMALS, out_type="float64").exactly(),
    *(op("StringToNumber", [text]).failing() for text in (b"0x", b"0x.", b"0xg", b"0x1p", b"0x1p1.5")),
    op("UnicodeDecodeWithOffsets", LONE_SURROGATES, input_encoding="UTF-16-BE"),
    op("UnicodeDecodeWithOffsets", [b"\0\1\xf6\0\0\x11\0\0", b"\0\0\xd8\0\0\0"], input_encoding="UTF-32-BE"),
    op("UnicodeEncode", [97, 0x1F600, 0xD800, 0x10000, 0xFFFD], [0, 2, 5], output_encoding="UTF-16-BE"),
]

# Pairs that Unicode 16 added, which are newer than Python 3.11.
NEW_LETTERS = np.array(["a\u0264\u019b\U00010d70".encode(), "A\ua7cb\ua7dc\U00010d50".encode()], object)
CASES += [op(name, NEW_LETTERS, encoding="utf-8") for name in ("StringLower", "StringUpper")]

CASES += [
    op("Substr", ["n\u00e9e".encode()], -2, -1),
    op("Substr", ["n\u00e9e".encode()], -2, -1, unit="UTF8_CHAR").failing(),
    op("DecodeRaw", [b"\0\2", b"\1\0"], out_type="int8", little_endian=False),
    op("DecodePaddedRaw", [b"a"], -1, out_type="uint8").failing(),
]
