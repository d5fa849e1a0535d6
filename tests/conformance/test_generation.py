import struct

import google_crc32c
import numpy as np
import pytest

from tests.conformance.support import CASES, constant, copy_case, floats, gather, graph, node, placeholder, subject_of
from tfthaw.conformance.cases.folders import find_cases, read_case
from tfthaw.conformance.engines.native import NativeEngine
from tfthaw.conformance.generation.generator import Generator
from tfthaw.conformance.generation.warmup import warmup_trials
from tfthaw.errors import ShapeError
from tfthaw.importer.tensorflow.formats.protos.messages import message_class
from tfthaw.importer.tensorflow.formats.protos.wire import delimited

INT = np.int32


def drawn(model, count=6, **options):
    return [trial.runs[0] for trial in Generator(subject_of(model), **options).trials(count)]


@pytest.mark.parametrize("case", find_cases(CASES), ids=lambda case: case.name)
def test_every_fixture_runs_on_generated_inputs(case):
    subject = subject_of(read_case(case).model)
    engine = NativeEngine(subject.load(), subject.init)
    for trial in Generator(subject).trials(2):
        assert [outcome.error for outcome in engine.play(trial, subject.outputs)] == [None] * len(trial.runs)


def test_indices_fill_their_range_and_repeat():
    model = graph(
        placeholder("ids", [8], INT),
        constant("one", 1, INT),
        node("shifted", "Sub", "ids", "one", T=INT),
        constant("table", np.arange(1000)),
        gather("y", "table", "shifted"),
    )
    for feeds in drawn(model):
        assert feeds["ids:0"].min() >= 1 and feeds["ids:0"].max() == 1000
        assert 4 < len(set(feeds["ids:0"])) < 8


def test_each_column_of_index_tuples_has_its_own_bound():
    model = graph(
        *(placeholder(name, [9], INT) for name in ("rows", "columns")),
        node("pairs", "Pack", "rows", "columns", T=INT, N=2, axis=1),
        constant("table", np.ones((3, 50))),
        node("y", "GatherNd", "table", "pairs", Tparams=np.float32, Tindices=INT),
    )
    for feeds in drawn(model):
        assert (feeds["rows:0"].max(), feeds["columns:0"].max()) == (2, 49)
        assert len(set(zip(feeds["rows:0"], feeds["columns:0"], strict=True))) < 9


def test_floats_that_become_indices_are_whole():
    model = graph(
        placeholder("ids", [6]),
        node("whole", "Cast", "ids", SrcT=np.float32, DstT=INT),
        constant("table", np.arange(30)),
        gather("y", "table", "whole"),
    )
    assert set(drawn(model)[0]["ids:0"]) <= set(range(30))


SEGMENTS = graph(
    placeholder("data", [None, None]),
    placeholder("ids", [None], INT),
    floats("y", "SegmentSum", "data", "ids", Tindices=INT),
)


def test_segment_ids_are_sorted_and_as_many_as_the_rows():
    trials = drawn(SEGMENTS)
    for feeds in trials:
        assert feeds["ids:0"].tolist() == sorted(feeds["ids:0"]) and len(feeds["ids:0"]) == len(feeds["data:0"])
    assert len({feeds["ids:0"].shape for feeds in trials}) > 1
    assert any(len(set(feeds["data:0"].shape)) == 2 for feeds in trials)


def test_other_inputs_follow_a_given_shape_or_value():
    assert drawn(SEGMENTS, shapes={"ids": [37]})[0]["data:0"].shape[0] == 37
    assert drawn(SEGMENTS, given={"data:0": np.ones((11, 2), np.float32)})[0]["ids:0"].shape == (11,)
    with pytest.raises(ShapeError, match=r"ids:0 must be int32\[\?\]"):
        drawn(SEGMENTS, shapes={"ids": [2, 2]})


@pytest.mark.parametrize("declared", [None, [None, None]])
def test_finds_the_size_that_a_layer_needs(declared):
    model = graph(placeholder("x", declared), constant("w", np.ones((784, 3))), floats("y", "MatMul", "x", "w"))
    assert drawn(model, 1)[0]["x:0"].shape[1:] == (784,)


def test_the_seed_decides_the_inputs():
    first, again, other = (drawn(SEGMENTS, 1, seed=seed)[0]["data:0"] for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_edge_cases():
    generator = Generator(subject_of(CASES / "scatter_nd_duplicates" / "model.pb"))
    cases = {trial.label: trial.runs[0] for trial in generator.edge_cases(generator.trials(1)[0].runs[0])}
    assert len(np.unique(cases["all indices the same"]["indices:0"], axis=0)) == 1
    assert cases["an index of indices:0 too large"]["indices:0"][-1, 1] == 5
    assert cases["an index of indices:0 negative"]["indices:0"].min() == -1
    assert np.isnan(cases["a NaN in updates:0"]["updates:0"]).sum() == 1
    generator = Generator(subject_of(SEGMENTS))
    emptied = [
        trial.runs[0] for trial in generator.edge_cases(generator.trials(1)[0].runs[0]) if "empty" in trial.label
    ]
    assert any(len(feeds["data:0"]) == len(feeds["ids:0"]) == 0 for feeds in emptied)


def runs(model, count=3):
    """The feeds of each trial, all of which the model must take."""
    subject = subject_of(model)
    engine, trials = NativeEngine(subject.load()), Generator(subject).trials(count)
    assert [next(engine.play(trial, subject.outputs)).error for trial in trials] == [None] * count
    return [trial.runs[0] for trial in trials]


@pytest.mark.parametrize("dtype", [INT, np.float32])
def test_an_attention_mask_has_ones_and_then_zeros(dtype):
    model = graph(
        placeholder("m", [8, 5], dtype),
        node("real", "Cast", "m", SrcT=dtype, DstT=np.float32),
        *(constant("one", 1), constant("penalty", -1e4)),
        floats("hidden", "Sub", "one", "real"),
        floats("y", "Mul", "hidden", "penalty"),
    )
    for feeds in runs(model):
        assert set(feeds["m:0"].flat) == {0, 1} and feeds["m:0"][:, 0].all() and (np.diff(feeds["m:0"]) <= 0).all()


def test_lengths_stay_within_the_sequences():
    steps = constant("steps", np.arange(5), INT)
    for feeds in runs(graph(placeholder("n", [9, 1], INT), steps, node("y", "Less", "steps", "n", T=INT))):
        assert (feeds["n:0"].min() >= 1, feeds["n:0"].max()) == (True, 5)


def test_sparse_indices_are_sorted_distinct_and_inside_the_fed_shape():
    inputs = placeholder("at", [7, 2], INT), placeholder("dims", [2], INT), placeholder("values", [7])
    runs(
        graph(*inputs, constant("zero", 0), floats("y", "SparseToDense", "at", "dims", "values", "zero", Tindices=INT))
    )


def test_counts_add_up_to_a_size():
    inputs = placeholder("x", [11]), placeholder("counts", [3], np.int64), constant("axis", 0, INT)
    runs(graph(*inputs, floats("y", "SplitV", "x", "counts", "axis", num_split=3)))


def test_row_splits_rise_to_the_number_of_values():
    attrs = {"RAGGED_RANK": 1, "Tsplits": np.int64}
    inputs = placeholder("splits", [4], np.int64), placeholder("values", [9])
    for feeds in runs(graph(*inputs, floats("y", "RaggedTensorToSparse", "splits", "values", **attrs))):
        assert (feeds["splits:0"][0], feeds["splits:0"][-1]) == (0, 9)


@pytest.mark.parametrize(
    ("op", "other", "value"), [("Add", "p", 1), ("GreaterEqual", "p", 0), ("GreaterEqual", "q", 1)]
)
def test_dropout_is_turned_off_whatever_its_input_is_called(op, other, value):
    noise = constant("size", [3], INT), node("noise", "RandomUniform", "size", T=INT, dtype=np.float32)
    complement = [constant("one", 1), floats("q", "Sub", "one", "p")] * (other == "q")
    model = graph(placeholder("p", []), *noise, *complement, floats("y", op, "noise", other))
    assert [feeds["p:0"] for feeds in runs(model)] == [value] * 3


def test_a_float_that_sets_a_size_is_never_scaled_up():
    model = graph(placeholder("n", []), constant("zero", 0), constant("one", 1))
    model += graph(
        node("r", "Range", "zero", "m", "one", Tidx=np.float32), floats("m", "Exp", "n"), floats("y", "Tanh", "r")
    )
    generator = Generator(subject_of(model))
    assert all(trial.runs[0]["n:0"] <= 1 for trial in [*generator.trials(), *generator.aimed_trials()])


def test_warm_up_requests_are_trials(tmp_path):
    model = copy_case("keras3_export", tmp_path)
    case = read_case(model)
    subject = subject_of(case.model)
    feeds = subject.convert(case.trials[0].runs[0])
    request = b""
    for key, tensor in subject.graph.signature.inputs.items():
        array = feeds[str(tensor)]
        shape = {"dim": [{"size": size} for size in array.shape]}
        stored = message_class("TensorProto")(dtype=1, tensor_shape=shape, tensor_content=array.tobytes())
        request += delimited(2, delimited(1, key.encode()) + delimited(2, stored.SerializeToString()))

    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    log = delimited(6, delimited(1, request))
    (file := case.model / "assets.extra" / "tf_serving_warmup_requests").parent.mkdir()
    file.write_bytes(checked(struct.pack("<Q", len(log))) + checked(log))
    (trial,) = warmup_trials(subject)
    np.testing.assert_equal(trial.runs, [feeds])
    file.write_bytes(b"damaged")
    assert warmup_trials(subject) == []


@pytest.mark.parametrize("channels", [1, 2, 40])
def test_free_channels_are_those_of_the_filter(channels):
    conv = floats("y", "Conv2D", "x", "w", strides={"list": {"i": [1] * 4}}, padding=b"SAME")
    model = graph(placeholder("x", [None] * 4), constant("w", np.ones((1, 1, channels, 8))), conv)
    assert [feeds["x:0"].shape[-1] for feeds in runs(model)] == [channels] * 3


def test_a_size_suits_all_the_nodes_that_divide_it():
    def unbatched(name, source, block):
        return node(name, "BatchToSpaceND", source, block, "crops", T=np.float32)

    blocks = constant("four", [4], INT), constant("nine", [9], INT), constant("crops", [[0, 0]], INT)
    model = graph(placeholder("x", [None, 2]), *blocks, unbatched("a", "x", "four"), unbatched("y", "a", "nine"))
    assert {len(feeds["x:0"]) % 36 for feeds in runs(model)} == {0}


def test_an_image_has_room_for_its_windows_even_if_the_result_is_a_mean():
    model = graph(
        placeholder("x", [None, None, None, 1]),
        constant("w", np.ones((7, 7, 1, 1), "float32")),
        node("y", "Conv2D", "x", "w", T=np.float32, strides={"list": {"i": [1, 4, 4, 1]}}, padding=b"VALID"),
        constant("axes", [1, 2], INT),
        node("mean", "Mean", "y", "axes", T=np.float32),
    )
    assert all(min(feeds["x:0"].shape[1:3]) >= 7 for feeds in drawn(model))


def test_edges_that_share_a_receiver_have_different_senders():
    for feeds in drawn(CASES / "segment_message_passing" / "model.pb", shapes={"senders": [5]}):
        senders, receivers = feeds["senders:0"], feeds["receivers:0"]
        assert len(set(zip(senders, receivers, strict=True))) > len(set(receivers))
