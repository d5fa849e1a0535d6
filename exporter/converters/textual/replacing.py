"""Replacing what a regular expression matches. ONNX has no op that tells where a match is.

Fixed text and ASCII characters are split at. For any other pattern, a loop runs an automaton from all places at once.
"""

import re

import numpy as np

from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.indexed.groups import count_by_row, kept, splits_of, spread
from tfthaw.exporter.converters.numeric.native import native_top_k
from tfthaw.exporter.converters.textual import automata
from tfthaw.exporter.converters.textual.joining import is_filled, join_rows
from tfthaw.exporter.converters.textual.spelling import BYTES, Text, spans, spelt, written
from tfthaw.exporter.converters.textual.splitting import split_at
from tfthaw.exporter.converters.textual.unicode import characters, interval_of, is_misencoded, looked_up
from tfthaw.exporter.nodes import call
from tfthaw.exporter.registry import converts
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.kernels.dtypes import INT64, STRING
from tfthaw.kernels.host.textual import regex
from tfthaw.kernels.host.textual.regex import parse_rewrite, with_re2

# Patterns for one of some ASCII characters, or a run of them, and for fixed text.
_MEMBER = rb"[^\\\[\]\x80-\xff]|\[:\w+:\]|\[(?!:)|\\[dswtnrfv]|\\[!-/:-@\[-`{-~]"
_CLASS = re.compile(rb"(\[(?!\^)(?:%s)+\]|\\[dsw])(\+?)" % _MEMBER)
_LITERAL = re.compile(rb"(?:[^\\.^$*+?()\[\]{}|]|\\[!-/:-@\[-`{-~])+")

_Rewrite = tuple[bytes | int, ...]  # text, and the numbers of groups


def _between_matches(x: Value, pattern: bytes, everywhere: bool) -> tuple[Value, Value] | None:
    """The pieces and their rows, if splitting finds them."""
    if _LITERAL.fullmatch(pattern):
        return split_at(x, [re.sub(rb"\\(.)", rb"\1", pattern)], **{} if everywhere else {"maxsplit": 1})
    if not (everywhere and (one_of := _CLASS.fullmatch(pattern))):
        return None
    alphabet = BYTES[:128]
    pieces, rows = split_at(x, alphabet[regex.full_match(alphabet, np.array(one_of[1], STRING))[0]].tolist())
    if one_of[2]:  # an empty piece inside a string lies within a run
        around = ops.vector([-1, rows, -1])
        is_inside = ops.apply("equal", around[:-2], rows) & ops.apply("equal", around[2:], rows)
        pieces, rows = kept(is_filled(pieces) | ~is_inside, pieces, rows)
    return pieces, rows


def _with_ends(spelling: Text) -> tuple[Text, Value]:
    """The characters, with END behind those of each string, and the byte at which each starts."""
    ops.require(~is_misencoded(spelling), "RE2 takes some of these malformed bytes for characters")
    text, starts = characters(spelling, joins_malformed=False)
    rows, columns = spread(text.lengths + 1)
    is_end, places = ops.apply("equal", columns, take(text.lengths, rows)), ops.iota(ops.dim(rows, 0)) - rows
    codes = ops.where(is_end, automata.END, take(ops.vector([text.codes, 0]), places))
    return Text(codes, splits_of(text.lengths + 1)), take(ops.vector([starts, spelling.splits[-1]]), places)


def _candidates(text: Text, pattern: bytes, marks: tuple[int, ...]) -> tuple[Value, Value]:
    """The places at which a match starts, in order, and a row of marks for each. A mark that is not set is 0."""
    tables = automata.automaton(pattern, marks)
    kinds = looked_up(tables.kinds, interval_of(tables.starts, text.codes))

    def entries(states: Value, places: Value) -> Value:
        return states * len(tables.openings) + take(kinds, places)

    def step(states: Value, starts: Value, threads: Value, offset: Value, found: Value) -> list[Value]:
        entry = entries(states, starts + offset)
        sources = ops.broadcast(looked_up(tables.sources, entry)[..., None], ops.shape(threads))
        threads = call("GatherElements", threads, sources, result=threads.type, axis=1)
        threads = ops.where(looked_up(tables.marked, entry), (starts + offset)[:, None, None], threads)
        states = looked_up(tables.targets, entry)
        ended, best = kept(ops.apply("equal", states, automata.MATCHED), starts, threads[:, 0])
        found = ops.concat(found, ops.concat(ended[:, None], best, axis=1), axis=0)
        return [*kept(states > automata.MATCHED, states, starts, threads), offset + 1, found]

    states = ops.vector([automata.AT_START, looked_up(tables.openings, kinds)])[:-1]
    states, starts = kept(
        looked_up(tables.targets != automata.FAILED, entries(states, text.places)), states, text.places
    )
    threads = ops.zeros([ops.dim(starts, 0), *tables.marked.shape[1:]], INT64)
    initial = [states, starts, threads, ops.as_index(0), ops.zeros([0, 1 + len(marks)], INT64)]
    found = ops.loop(lambda states, *_: ops.as_index(ops.dim(states, 0)) > 0, step, initial)[-1]
    starts, order = native_top_k(found[:, 0], ops.dim(found, 0), largest=False)
    return starts, take(found[:, 1:], order)


def _in_turn(starts: Value, ends: Value) -> Value:
    """The candidates that are found if each search starts where the last match ended. Each round doubles them."""
    count = ops.as_index(ops.dim(starts, 0))
    following = ops.as_index(ops.searchsorted(starts[None], ends[None], right=False)[0])
    # An empty match right behind another does not count.
    following += ops.as_index(ops.apply("equal", take(ops.vector([ends, -1]), following), ends))

    def double(chosen: Value, jumps: Value) -> list[Value]:
        return [ops.vector([chosen, take(jumps, chosen)]), take(jumps, jumps)]

    chosen = ops.loop(lambda chosen, _: chosen[-1] < count, double, [ops.vector([0]), ops.vector([following, count])])[
        0
    ]
    return kept(chosen < count, chosen)[0]


def _rewritten(x: Value, pattern: bytes, rewrite: _Rewrite, everywhere: bool) -> Value:
    """The result is spans of the text and of the rewrite: for each match, what lies before it and then its pieces."""
    groups = sorted({piece for piece in rewrite if isinstance(piece, int) and piece})
    marks = (automata.MATCH_END, *(2 * group + side for group in groups for side in (0, 1)))
    spelling = spelt(x)
    text, offsets = _with_ends(spelling)
    starts, found = _candidates(text, pattern, marks)
    rows = take(text.rows, starts)
    chosen = _in_turn(starts, found[:, 0]) if everywhere else ops.nonzero(ops.vector([-1, rows])[:-1] < rows)[:, 0]
    # The end of each string counts as a last, empty match, for which nothing is written.
    places = ops.vector([take(starts, chosen), text.splits[1:] - 1])
    places, order = native_top_k(places, ops.dim(places, 0), largest=False)
    is_match = order < ops.dim(chosen, 0)
    found = ops.concat(take(found, chosen), ops.zeros([ops.dim(x, 0), len(marks)], INT64), axis=0)
    begin, found = take(offsets, places), take(offsets, take(found, order))
    edges = {0: begin} | {mark: found[:, k] for k, mark in enumerate(marks)}
    copied = ops.vector([0, ops.where(is_match, edges[automata.MATCH_END], begin)])[:-1]
    firsts, counts, fixed = [copied], [begin - copied], b""
    for piece in rewrite:
        if isinstance(piece, int):
            first, count = edges[2 * piece], edges[2 * piece + 1] - edges[2 * piece]
        else:
            first = ops.broadcast(spelling.splits[-1] + len(fixed), ops.shape(begin))
            count, fixed = ops.as_index(len(piece)), fixed + piece
        firsts.append(first)
        counts.append(count * ops.as_index(is_match))
    source = ops.vector([spelling.codes, ops.constant(np.array(list(fixed), INT64))])
    result = spans(source, *(ops.reshape(ops.stack(each, 1), [-1]) for each in (firsts, counts)))
    bounds = ops.vector([0, ops.nonzero(~is_match)[:, 0] + 1]) * len(firsts)
    return written(Text(result.codes, take(result.splits, bounds)))


@converts(regex.replace)
def replace(x: Value, pattern: Value, rewrite: Value, *, everywhere: bool) -> Value:
    groups, (pieces, highest, is_valid) = with_re2(pattern.item()).groups, parse_rewrite(rewrite.item())
    if not (is_valid or everywhere) or highest > groups:
        return x
    flat, fixed = ops.reshape(x, [-1]), [piece for piece in pieces if isinstance(piece, bytes)]
    if len(fixed) == len(pieces) and (between := _between_matches(flat, pattern.item(), everywhere)):
        result = join_rows(between[0], count_by_row(between[1], ops.dim(flat, 0))[0], b"".join(fixed))
    else:
        result = _rewritten(flat, pattern.item(), pieces, everywhere)
    return ops.reshape(result, ops.shape(x))
