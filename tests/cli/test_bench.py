import importlib.util
import json
import shutil

import numpy as np
import pytest

from tests.commands import tfthaw
from tests.graphs import CASES

CNN = CASES / "dynamic_batch"
RIVALS = [name for name in ("tensorflow", "onnxruntime") if importlib.util.find_spec(name)]


def bench(*arguments):
    status, out, said = tfthaw("bench", *arguments, "--runs", 7, "--threads", 1, "--json")
    assert out, said
    return status, json.loads(out)


def test_generated_inputs_are_timed_and_profiled_by_node():
    status, results = bench(CNN / "model.pb", "--shape", "image=4,6,6,2", "--profile")
    assert (status, results["source_of_inputs"], results["reference"]) == (0, "generated", None)
    assert results["inputs"] == {"image:0": "float32[4, 6, 6, 2]"}
    (entry,) = results["entries"]
    latencies = list(entry["timing"]["latency_seconds"].values())
    assert (entry["engine"], entry["timing"]["runs"], latencies) == ("tfthaw", 7, sorted(latencies))
    assert entry["timing"]["peak_memory_bytes"] > 1 << 20
    shares = [step["share"] for step in results["profile"]]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1)
    assert {"MaxPool", "Softmax"} <= {step["op"] for step in results["profile"]}


def test_the_table_shows_given_inputs():
    status, out, _ = tfthaw("bench", CNN / "model.pb", "--feeds", CNN / "inputs.npz", "--seconds", 0, "--profile")
    assert status == 0
    assert all(words in out for words in ("Inputs (given)", "first answer", "peak memory", "Slowest nodes"))


@pytest.mark.skipif(not RIVALS, reason="needs another engine")
def test_rivals_agree_on_a_model_with_state():
    status, results = bench(CASES / "tf1_variable_scatter_add", "--against", ",".join(RIVALS))
    outcomes = [(entry["engine"], entry["reason"], entry["status"]) for entry in results["entries"]]
    assert outcomes == [(engine, None, "timed") for engine in ("tfthaw", *RIVALS)]
    assert (status, results["reference"]) == (0, "tensorflow" if "tensorflow" in RIVALS else "the recording")


def test_a_wrong_answer_gets_no_time(tmp_path):
    case = shutil.copytree(CNN, tmp_path / "case")
    np.savez(case / "expected.npz", **{"0": np.load(CNN / "expected.npz")["0"] + 1})
    status, results = bench(case, "--profile")
    (entry,) = results["entries"]
    assert (status, entry["status"], entry["timing"], results["profile"]) == (1, "differs", None, [])
    assert "scores:0" in entry["reason"]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--against", "tensorflw"], "did you mean 'tensorflow'"), (["--input", "image=1"], "image")],
)
def test_bad_options_are_named(options, message):
    status, _, said = tfthaw("bench", CNN / "model.pb", *options)
    assert status == 2 and message in said
