import gc
import json
import subprocess
import sys
from pathlib import Path

import pytest

import tfthaw
from tests.robustness import hostile_files
from tests.robustness.text_graphs import FLOAT, INT, branch, call, const, graph, loop, nested, node, two_calls
from tfthaw import limits
from tfthaw.errors import GraphError, InputError, LimitError, ShapeError

ROOT = Path(__file__).parents[2]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space that holds")


def run_module(*arguments):
    return subprocess.run([sys.executable, "-m", *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    lines = run_module(hostile_files.__name__, tmp_path_factory.mktemp("files")).stdout.splitlines()
    return {name: (outcome, peak) for name, outcome, peak in map(json.loads, lines)}


@linux_only
@pytest.mark.parametrize("name", hostile_files.ACTIONS)
def test_a_small_file_that_asks_for_too_much_is_refused(name, outcomes):
    outcome, peak_kilobytes = outcomes[name]
    assert outcome.startswith("FormatError" if name.startswith("read_header") else "LimitError")
    assert "not enough memory" not in outcome and "out of memory" not in outcome  # it was never asked for
    assert peak_kilobytes * 1024 < hostile_files.CAP // 4


@linux_only
def test_mutated_fixtures_give_a_result_or_an_error():
    assert run_module("scripts.fuzz", "--count", 500).stdout == "500 mutations, 0 faults\n"


@pytest.mark.parametrize(
    ("wrap", "depth", "result"),
    [(call, limits.MAX_NESTING - 2, -3), (branch, limits.MAX_NESTING - 2, -3), (loop, 8, -3), (two_calls, 6, 3)],
)
def test_nesting_within_the_limits_runs(wrap, depth, result):
    assert tfthaw.load(nested(depth, wrap)).run("y", {"x": 3}) == result


def test_a_switch_with_many_branches_runs():
    ends = [node(f"n{k}", "AddV2", f"s:{k}", f"c{k}") + const(f"c{k}", k, dtype="FLOAT") for k in range(150)]
    switch = node("i", "Cast", "x", SrcT=FLOAT, DstT=INT) + node("s", "_SwitchN", "x", "i", num_outs="i: 150")
    merge = node("y", "Merge", *(f"n{k}" for k in range(150)), N="i: 150")
    assert tfthaw.load(graph(switch, *ends, merge)).run("y", {"x": 140}) == 280


def test_a_caller_with_little_stack_left_gets_an_error():
    model = tfthaw.load(nested(limits.MAX_NESTING - 2, branch))

    def descend(levels):
        return descend(levels - 1) if levels else model.run("y", {"x": 3})

    with pytest.raises(LimitError, match="stack"):
        descend(sys.getrecursionlimit() - 300)
    assert gc.isenabled()
    assert descend(0) == -3


def test_a_long_list_costs_only_what_is_set():
    elements = {"element_dtype": FLOAT, "shape_type": INT}
    model = tfthaw.load(
        graph(
            const("scalar", shape=[0]),
            const("longest", 2**31 - 1),
            const("one", 1),
            const("two", 2),
            node("empty", "TensorListReserve", "scalar", "longest", **elements),
            node("list", "TensorListSetItem", "empty", "one", "x", **elements),
            node("sum", "AddN", "list", "list", N="i: 2", T="type: DT_VARIANT"),
            node("short", "TensorListResize", "sum", "two"),
            node("y", "TensorListStack", "short", "scalar", **elements),
        )
    )
    assert model.run("y", {"x": 3}).tolist() == [0, 6]


def test_a_table_is_not_a_tensor():
    table = node("t", "MutableHashTable", key_dtype="type: DT_STRING", value_dtype=FLOAT)
    with pytest.raises(ShapeError, match="must be a tensor"):
        tfthaw.load(graph(table, node("y", "DecodePng", "t"))).run("y")


def test_a_sample_rate_must_fit_a_wav_header():
    audio = const("audio", 0, shape=[1, 2], dtype="FLOAT")
    with pytest.raises(InputError, match="rate"):
        tfthaw.load(graph(audio, const("rate", 2**31 - 1), node("y", "EncodeWav", "audio", "rate"))).run("y")


def test_a_value_leaves_a_loop_only_through_an_exit():
    nodes = [
        node("enter", "Enter", "x", frame_name='s: "f"'),
        node("merge", "Merge", "enter", "next", N="i: 2"),
        node("test", "Less", "merge", "merge"),
        node("cond", "LoopCond", "test"),
        node("switch", "Switch", "merge", "cond"),
        node("next", "NextIteration", "switch:1"),
        node("exit", "Exit", "switch"),
        node("y", "AddV2", "exit", "merge"),
    ]
    with pytest.raises(GraphError, match="loop"):
        tfthaw.load(graph(*nodes)).run("y", {"x": 1})


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/jobs/one", {"jobs/one/memory.max": "max", "jobs/memory.max": "4096"}),
        ("4:memory:/outside/the/container", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
def test_the_limit_of_a_control_group_is_found(line, files, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": f"3:cpu:/other\n{line}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(limits.cgroup_limits(tmp_path)) == [4096]


@pytest.mark.parametrize("thresholds", [(700, 10, 10), (0, 10, 10), (10**6, 5, 5)])
def test_the_collector_is_left_as_the_program_set_it(thresholds):
    before = gc.get_threshold()
    gc.set_threshold(*thresholds)
    try:
        x = tfthaw.placeholder("float32", (2,), name="x")
        assert tfthaw.build({"y": x + 1})([1, 2])["y"].tolist() == [2, 3]
        with pytest.raises(tfthaw.Error):
            tfthaw.load(b"not a model")
        assert gc.get_threshold() == thresholds
    finally:
        gc.set_threshold(*before)
