"""Connectionist temporal classification: the loss and the two decoders."""

import functools
from collections.abc import Sequence

from tfthaw.errors import ShapeError
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.types import TensorType, Type, merge_shapes
from tfthaw.importer.tensorflow.registry import NodeContext, lowers
from tfthaw.kernels import dtypes
from tfthaw.kernels.cpu.neural import ctc as kernels


def _checked(logits: Value, lengths: Value) -> tuple[Value, Value]:
    logits = ops.with_rank(logits, 3, "the logits")
    lengths = ops.as_index(ops.with_rank(lengths, 1, "the lengths"))
    _batch_size(logits, lengths)
    fit = (lengths >= 0) & (lengths <= ops.dim(logits, 0))
    ops.require(fit, "the lengths must lie within the steps of the logits:", lengths)
    return logits, lengths


def _batch_size(logits: Value, lengths: Value) -> int | None:
    if 0 in logits.dims[1:]:
        raise ShapeError(f"the logits must have a sequence and a class at least, not {logits.type}")
    return (merge_shapes(logits.dims[1:2], lengths.dims, "there must be a length for each sequence") or ())[0]


@lowers()
def CTCGreedyDecoder(logits: Value, lengths: Value, *, merge_repeated: bool, blank_index: int) -> list[Value]:
    logits, lengths = _checked(logits, lengths)
    logits = logits[: ops.reduce(lengths, reduction="max", axes=(0,))]  # the rest is padding
    steps, batch, classes = ops.sizes(logits)
    blank = ops.as_index(blank_index + classes if blank_index < 0 else blank_index)
    ops.require((blank >= 0) & (blank < classes), f"blank_index must be one of the classes, not {blank_index}")
    by_step = ops.arg_reduce(logits, reduction="max", axis=2)
    starts = (ops.iota(steps)[:, None] * batch + ops.iota(batch)) * classes
    highest = ops.gather(ops.reshape(logits, [-1]), starts + by_step)
    best, highest = (ops.transpose(each, order=(1, 0)) for each in (by_step, highest))
    running = ops.iota(steps) < lengths[:, None]
    kept = running & ops.apply("not_equal", best, blank)
    if merge_repeated:
        kept &= ops.apply("not_equal", best, ops.pad(best, [[0, 0], [1, 0]], ops.constant(-1))[:, :-1])
    counts, places = ops.cast(kept, dtype=dtypes.INT64), ops.nonzero(kept)
    columns = ops.gather_nd(ops.scan(counts, reduction="sum", axis=1, exclusive=True), places)
    longest = ops.reduce(ops.reduce(counts, reduction="sum", axes=(1,)), reduction="max", axes=(0,))
    scores = ops.where(running, highest, 0)
    return [
        ops.stack([places[:, 0], columns], axis=1),
        ops.gather_nd(best, places),
        ops.vector([batch, longest]),
        -ops.reduce(scores, reduction="sum", axes=(1,), keep_dims=True),
    ]


def _beam_types(logits: Value, lengths: Value, paths: int) -> list[Type]:
    sparse = [TensorType(dtypes.INT64, shape) for shape in ((None, 2), (None,), (2,)) for _ in range(paths)]
    return [*sparse, TensorType(logits.dtype, (_batch_size(logits, lengths), paths))]


@lowers()
def CTCBeamSearchDecoder(
    logits: Value, lengths: Value, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> Sequence[Value]:
    if not 1 <= top_paths <= beam_width:
        raise ShapeError(f"a beam of width {beam_width} cannot give {top_paths} paths")
    return ops.host(
        *_checked(logits, lengths),
        function=kernels.beam_search,
        rule=functools.partial(_beam_types, paths=top_paths),
        width=beam_width,
        paths=top_paths,
        merge=merge_repeated,
    )


def _loss_types(logits: Value, indices: Value, values: Value, lengths: Value) -> list[Type]:
    merge_shapes(indices.shape, (*values.dims, 2), "the labels must have a pair of indices for each value")
    return [TensorType(logits.dtype, (_batch_size(logits, lengths),)), logits.type]


@lowers("CTCLossV2")
def CTCLoss(
    logits: Value,
    indices: Value,
    values: Value,
    lengths: Value,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
    node: NodeContext,
) -> Sequence[Value]:
    logits, lengths = _checked(logits, lengths)
    return ops.host(
        *(logits, indices, ops.with_rank(values, 1, "the labels"), lengths),
        function=kernels.loss,
        rule=_loss_types,
        blank=0 if node.op == "CTCLossV2" else -1,
        collapse=preprocess_collapse_repeated,
        merge=ctc_merge_repeated,
        skip_long=ignore_longer_outputs_than_inputs,
    )
