"""Fused recurrent cells, and connectionist temporal classification."""

import itertools

import numpy as np
import tensorflow.compat.v1 as tf

from tests.ops.table import Data, apply, array, const, graph, op

data = Data(34)
CASES = []


def lstm_operands(*steps, units=2):
    peepholes = [data(units) for _ in range(3)]
    return [data(*steps, 2, 3), data(2, units), data(2, units), data(3 + units, 4 * units), *peepholes, data(4 * units)]


def cut_short(name, limit, **attrs):
    """TensorFlow fills only cs and h beyond the limit."""

    def build(*fed):
        outputs = apply(name, *fed, **attrs)
        return [each if k in (1, 6) else each[:limit] for k, each in enumerate(outputs)]

    return graph(name, build, np.int64(limit), *lstm_operands(4), shapes=[None] * 9)


for peephole in (False, True):
    mode = {"use_peephole": peephole}
    CASES += [
        op("LSTMBlockCell", *lstm_operands(), **mode),
        op("LSTMBlockCell", *lstm_operands(), forget_bias=0.0, cell_clip=0.3, **mode),
        op("LSTMBlockCellGrad", *lstm_operands(), *(data(2, 2) for _ in range(8)), **mode),
        op("BlockLSTM", const(3, "int64"), *lstm_operands(3), cell_clip=-1.0, forget_bias=0.5, **mode),
        op("BlockLSTMV2", np.int64(3), *lstm_operands(3), cell_clip=0.4, **mode),
        cut_short("BlockLSTM", 2, **mode),
    ]
    for name, limit in (("BlockLSTMGrad", 3), ("BlockLSTMGradV2", 2)):
        CASES.append(
            op(name, np.int64(limit), *lstm_operands(3), *(data(3, 2, 2, low=0, high=1) for _ in range(9)), **mode)
        )
GRU = data(2, 3), data(2, 2), data(5, 4), data(5, 2), data(4), data(2)
CASES += [
    cut_short("BlockLSTMV2", 0),
    op("BlockLSTM", np.int64(4), *lstm_operands(3)).failing(),
    op("LSTMBlockCell", *lstm_operands()[:-1], data(1)).failing(),
    op("GRUBlockCell", *GRU),
    op("GRUBlockCell", *GRU[:-1], data(1)).failing(),
    op("GRUBlockCellGrad", *GRU, *(data(2, 2) for _ in range(4))),
]

GATES = {"lstm": 4, "gru": 3, "rnn_relu": 1, "rnn_tanh": 1}


def cudnn_step(mode, x, h, c, weights, biases):
    """The equations of cuDNN's documentation, with each gate's weights apart."""
    gates = GATES[mode]
    sums = [tf.matmul(x if k < gates else h, w, transpose_b=True) + biases[k] for k, w in enumerate(weights)]
    both = [sums[k] + sums[gates + k] for k in range(gates)]
    if mode == "lstm":
        c = tf.sigmoid(both[1]) * c + tf.sigmoid(both[0]) * tf.tanh(both[2])
        return tf.sigmoid(both[3]) * tf.tanh(c), c
    if mode == "gru":
        update = tf.sigmoid(both[1])
        return (1 - update) * tf.tanh(sums[2] + tf.sigmoid(both[0]) * sums[5]) + update * h, c
    return (tf.nn.relu if mode == "rnn_relu" else tf.tanh)(both[0]), c


def cudnn_parameters(mode, layers, directions):
    widths = [[2 * directions if layer else 3, 2] for layer in range(layers) for _ in range(directions)]
    weights = [data(2, width, low=-1, high=1) for width in np.repeat(widths, GATES[mode])]
    biases = [data(2) for _ in weights]
    return weights, biases, np.concatenate([each.ravel() for each in weights + biases])


def cudnn(name, mode, layers=1, directions=1, lengths=None, **attrs):
    weights, biases, flat = cudnn_parameters(mode, layers, directions)
    order, count = (0, 1, 2) if attrs.get("time_major", True) else (1, 0, 2), 2 + (mode == "lstm")

    def one_sequence(rows, h, c):
        """A sequence alone, cut to its length."""
        finals = []
        for layer in range(layers):
            outputs = []
            for k in range(layer * directions, (layer + 1) * directions):
                own, way = slice(2 * GATES[mode] * k, 2 * GATES[mode] * (k + 1)), -1 if k % directions else 1
                states = [(h[k : k + 1], c[k : k + 1])]
                for row in rows[::way]:
                    states.append(cudnn_step(mode, row, *states[-1], weights[own], biases[own]))
                outputs.append([state[0] for state in states[1:]][::way])
                finals.append(states[-1])
            rows = [tf.concat(each, 1) for each in zip(*outputs, strict=True)]
        y = tf.pad(tf.concat(rows, 0), [[0, 3 - len(rows)], [0, 0]])
        return y, *(tf.concat(each, 0) for each in zip(*finals, strict=True))

    def reference(*fed):
        x, h, c = (tf.transpose(each, order) for each in fed)
        pairs = enumerate(lengths or [3, 3])
        results = [one_sequence([x[t : t + 1, k] for t in range(length)], h[:, k], c[:, k]) for k, length in pairs]
        return [tf.transpose(tf.stack(each, 1), order) for each in zip(*results, strict=True)][:count]

    def build(*fed):
        direction = "bidirectional" if directions == 2 else "unidirectional"
        return apply(name, *fed, flat, *[lengths] * bool(lengths), rnn_mode=mode, direction=direction, **attrs)[:count]

    feeds = [each.transpose(order) for each in (data(3, 2, 3), *data(2, layers * directions, 2, 2))]
    return graph(name, build, *feeds, reference=reference)


CASES += [
    *(cudnn("CudnnRNN", mode) for mode in GATES),
    cudnn("CudnnRNNV2", "gru", 2, 2, is_training=False, dropout=0.5),
    cudnn("CudnnRNNV3", "lstm", 2, 2, [3, 1]),
    cudnn("CudnnRNNV3", "gru", 1, 1, [2, 3], time_major=False),
]

weights, biases, flat = cudnn_parameters("rnn_tanh", 2, 2)
NETWORK = {"rnn_mode": "rnn_tanh", "direction": "bidirectional"}
SIZES = const(2), const(2), const(3)
for version, counts in (("", {"num_params": 8}), ("V2", {"num_params_weights": 8, "num_params_biases": 8})):
    CASES += [
        op(f"CudnnRNNParamsToCanonical{version}", *SIZES, flat, **counts, **NETWORK).but(
            reference=lambda _: [tf.constant(each) for each in weights + biases]
        ),
        op(f"CudnnRNNCanonicalToParams{version}", *SIZES, tuple(weights), tuple(biases), **NETWORK).but(
            reference=lambda *_: tf.constant(flat)
        ),
    ]
CASES.append(
    op("CudnnRNNParamsSize", *SIZES, T=tf.float32, S=tf.int32, **NETWORK).but(
        reference=lambda: tf.constant([flat.size])
    )
)


def labels(*rows):
    indices = [(row, column) for row, each in enumerate(rows) for column in range(len(each))]
    return array(indices, "int64").reshape(-1, 2), array(list(itertools.chain(*rows)), "int32")


for merge in (False, True):
    CASES += [
        op("CTCGreedyDecoder", data(7, 3, 3), [7, 0, 4], merge_repeated=merge),
        op("CTCGreedyDecoder", data(6, 2, 3, dtype="float64"), [6, 5], merge_repeated=merge, blank_index=0),
        op("CTCBeamSearchDecoder", data(6, 2, 4), [6, 3], beam_width=20, top_paths=3, merge_repeated=merge),
        op("CTCBeamSearchDecoder", data(15, 4, 3), [15] * 4, beam_width=3, top_paths=3, merge_repeated=merge),
        op("CTCBeamSearchDecoder", data(5, 2, 3), [5, 0], beam_width=1, top_paths=1, merge_repeated=merge),
    ]
    for collapse in (False, True):
        attrs = {"ctc_merge_repeated": merge, "preprocess_collapse_repeated": collapse}
        CASES.append(op("CTCLoss", data(6, 3, 4), *labels([0, 0, 2], [1], [2, 1, 1]), [6, 2, 5], **attrs))


def blank_last(logits, indices, values, lengths):
    loss, gradient = apply("CTCLoss", tf.gather(logits, [1, 2, 0], axis=2), indices, values - 1, lengths)
    return loss, tf.gather(gradient, [2, 0, 1], axis=2)


CASES += [
    op("CTCGreedyDecoder", data(3, 2, 3), [0, 0]),
    op("CTCGreedyDecoder", data(3, 2, 3), [4, 1]).failing(),
    op("CTCGreedyDecoder", data(3, 2, 3), [3, 1], blank_index=3).failing(),
    op("CTCBeamSearchDecoder", data(1, 1, 2), [1], beam_width=5, top_paths=3).failing(),
    op("CTCLoss", data(3, 3, 3, dtype="float64"), *labels([2], [1], [0, 2]), [3, 1, 3]).but(
        rtol=1e-6, atol=1e-7
    ),  # TensorFlow adds logarithms in float32
    op("CTCLoss", data(3, 2, 3), *labels([1], [0]), [3, 0]).failing(),
    op("CTCLoss", data(2, 1, 3), *labels([1, 1]), [2]),
    op("CTCLoss", data(2, 2, 3), *labels([1, 0, 1], [0]), [2, 2], ignore_longer_outputs_than_inputs=True),
    op("CTCLoss", data(2, 1, 3), *labels([1, 0, 1]), [2]).failing(),
    op("CTCLoss", data(4, 1, 3), *labels([2, 0]), [4]).failing(),
    op("CTCLossV2", data(4, 2, 3), *labels([1, 2], [2]), [4, 3]).but(reference=blank_last),
]

# Ties go to the first class, and a NaN after it is passed over.
CASES += [op("CTCGreedyDecoder", array([[[1, np.nan, 2, 0]], [[3, 3, 1, 3]], [[-np.inf] * 4]], "float32"), [3])]
