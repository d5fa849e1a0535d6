"""Examples, sequence examples and audio."""

import io
import wave

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import Data, apply, array, const, graph, op

data = Data(6)


def feature(values):
    if isinstance(values, dict):
        return values
    return {{bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]: {"value": values}}


def features(values):
    return {"feature": {key: feature(each) for key, each in values.items()}}


def example(**values):
    return tf.train.Example(features=features(values)).SerializeToString(deterministic=True)


def sequence(context, **lists):
    lists = {"feature_list": {key: {"feature": list(map(feature, steps))} for key, steps in lists.items()}}
    return tf.train.SequenceExample(context=features(context), feature_lists=lists).SerializeToString(
        deterministic=True
    )


NO_INTS = {"int64_list": {}}
NONE = array([], object)
EXAMPLES = array(
    [
        example(f=[1.5, 2.5], i=[-1, 2**40, 3, 4], s=[b"a\0"]),
        example(f=[0.0, -1.0], i=NO_INTS, s={}, other=[1]),
        example(f=[3.0, 4.0], s=[b"old"]) + example(s=[b"new"], i=[5, 6]),
    ]
)
SPECS = [
    {"f": tf.io.FixedLenFeature([2], tf.float32), "s": tf.io.FixedLenFeature([], tf.string, "none")},
    {"f": tf.io.FixedLenFeature([2, 1], tf.float32), "absent": tf.io.FixedLenFeature([2], tf.int64, [7, 8])},
    {key: tf.io.VarLenFeature(dtype) for key, dtype in {"i": tf.int64, "s": tf.string, "absent": tf.float32}.items()},
    {
        "i": tf.io.FixedLenSequenceFeature([2], tf.int64, True, -9),
        "s": tf.io.FixedLenSequenceFeature([], tf.string, True),
    },
    {"i": tf.io.RaggedFeature(tf.int64), "s": tf.io.RaggedFeature(tf.string, row_splits_dtype=tf.int64)},
]
BAD_SPECS = [
    {"absent": tf.io.FixedLenFeature([], tf.float32)},
    {"f": tf.io.FixedLenFeature([3], tf.float32)},
    {"f": tf.io.FixedLenFeature([2], tf.int64, [0, 0])},
    {"f": tf.io.VarLenFeature(tf.string)},
    {"i": tf.io.FixedLenFeature([4], tf.int64, [0] * 4)},
    {"i": tf.io.FixedLenSequenceFeature([3], tf.int64, True)},
]


def parse(serialised, spec):
    function = tf.io.parse_example if np.ndim(serialised) else tf.io.parse_single_example
    return graph("ParseExampleV2", lambda x: function(x, spec), serialised)


CASES = [parse(serialised, spec) for spec in SPECS for serialised in (EXAMPLES, EXAMPLES[0], NONE)]
CASES += [parse(EXAMPLES, spec).failing() for spec in BAD_SPECS]
PLAIN = {"sparse_types": [tf.int64], "dense_shapes": [[2], [None]]}
DEFAULTS = (const([], "float32"), b"pad")
CASES += [
    parse([b"\x0a\x05ab"], SPECS[2]).failing(),
    parse([b""], SPECS[2]),
    op("ParseExample", EXAMPLES, const(NONE), (const(b"i"),), (const(b"f"), b"s"), DEFAULTS, **PLAIN),
    *(
        op("ParseSingleExample", each, DEFAULTS, num_sparse=1, sparse_keys=["i"], dense_keys=["f", "s"], **PLAIN)
        for each in EXAMPLES[:2]
    ),
]

SEQUENCES = array(
    [
        sequence({"n": [3], "t": [b"x", b"y"]}, d=[[1.0, 2.0], [3.0, 4.0]], v=[[1, 2, 3], NO_INTS, [4]], w=[[b"a"]]),
        sequence({"n": [4]}, d=[[5.0, 6.0]]),
    ]
)
CONTEXT = {"n": tf.io.FixedLenFeature([], tf.int64), "t": tf.io.VarLenFeature(tf.string)}
LISTS = {
    "d": tf.io.FixedLenSequenceFeature([2], tf.float32),
    "v": tf.io.VarLenFeature(tf.int64),
    "w": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
}


def parse_sequence(serialised, context, lists):
    return graph("ParseSequenceExampleV2", lambda x: tf.io.parse_sequence_example(x, context, lists), serialised)


TYPES = {
    "context_sparse_types": [tf.string],
    "context_dense_shapes": [[]],
    "feature_list_sparse_types": [tf.int64],
    "feature_list_dense_types": [tf.float32, tf.string],
    "feature_list_dense_shapes": [[2], []],
}
KEYS = {
    "context_sparse": [b"t"],
    "context_dense": [b"n"],
    "feature_list_sparse": [b"v"],
    "feature_list_dense": [b"d", b"w"],
}
NO_DEFAULT = (const([], "int64"),)
CASES += [
    *(parse_sequence(serialised, CONTEXT, LISTS) for serialised in (SEQUENCES, *SEQUENCES)),
    parse_sequence(SEQUENCES, {"t": tf.io.RaggedFeature(tf.string)}, {"v": tf.io.RaggedFeature(tf.int64)}),
    parse_sequence(SEQUENCES, {}, {"w": tf.io.FixedLenSequenceFeature([], tf.string)}).failing(),
    parse_sequence(SEQUENCES, {}, {"d": tf.io.FixedLenSequenceFeature([3], tf.float32)}).failing(),
    op(
        "ParseSequenceExample",
        SEQUENCES,
        const(NONE),
        NO_DEFAULT,
        feature_list_dense_missing_assumed_empty=["w"],
        **{f"{name}_keys": keys for name, keys in KEYS.items()},
        **{f"N{name}": len(keys) for name, keys in KEYS.items()},
        **TYPES,
    ),
]
for each in SEQUENCES:
    keys = [tuple(map(const, keys)) for keys in KEYS.values()]
    CASES.append(op("ParseSingleSequenceExample", each, const([b"w"]), *keys, NO_DEFAULT, const(b""), **TYPES))


def wav(samples, width=2):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((samples.shape[1], width, 8000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return buffer.getvalue()


def coefficients(audio):
    return apply("Mfcc", apply("AudioSpectrogram", audio, window_size=480, stride=160, magnitude_squared=True), 16000)


STEREO = wav(data(6, 2, dtype="int16", low=-32768, high=32767))
TONE = np.sin(np.arange(800, dtype="float32") * 0.3)[:, None]
CASES += [
    *(op("DecodeWav", STEREO, desired_channels=c, desired_samples=n).exactly() for c, n in ((-1, -1), (1, 4), (3, 9))),
    *(op("DecodeWav", bad).failing() for bad in (b"", STEREO[:30], STEREO[:-3], wav(data(4, 1, dtype="uint8"), 1))),
    op("EncodeWav", data(7, 2), 44100),
    op("EncodeWav", array([[0.5], [-0.5], [1.5], [2.5]]) / 32768, 8000),
    op("EncodeWav", data(0, 1), 8000),
    op("EncodeWav", data(2, 1), 0).failing(),
    op("AudioSpectrogram", data(50, 2), window_size=12, stride=5),
    op("AudioSpectrogram", data(40, 1), window_size=8, stride=11, magnitude_squared=True),
    op("AudioSpectrogram", data(5, 1), window_size=8, stride=2),
    op("Mfcc", data(2, 3, 129, low=0), const(16000)),
    op("Mfcc", data(1, 2, 65, low=0), 22050, lower_frequency_limit=300.0, upper_frequency_limit=7600.0),
    op("Mfcc", data(1, 2, 33, low=0), 8000, filterbank_channel_count=10, dct_coefficient_count=10),
    op("Mfcc", data(1, 0, 33), 8000),
    op("Mfcc", data(1, 2, 33, low=0), 8000, filterbank_channel_count=4).failing(),
    *(graph("Mfcc", coefficients, audio) for audio in (TONE, TONE * 0)),
]
