"""The rules are those of Serving's REST documentation, and of its json_tensor.cc."""

import base64
import gzip
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest

import tfthaw
from tests.serve.servers import FIXTURES, repository_of, running, wait_for
from tfthaw.errors import Error
from tfthaw.kernels import dtypes
from tfthaw.serve import json_tensors
from tfthaw.serve.config import ModelConfig
from tfthaw.serve.servable import Endpoint

PREDICT = "/v1/models/m:predict"
BINARY = {"b64": base64.b64encode(b"\xff\x00").decode()}


def test_rows_and_columns(server):
    for _ in range(3):  # a quick run is later made on the event loop
        assert server.predict(instances=[[1, 2.0], [4, 6]]) == (200, {"predictions": [[2.5, 3], [4, 5]]})
    assert server.predict(instances=[{"x": [2]}, {"x": [4]}]) == (200, {"predictions": [[3], [4]]})
    assert server.predict(inputs=[[2]]) == server.predict(inputs={"x": [[2]], "other": 1}) == (200, {"outputs": [[3]]})
    assert server.predict(inputs=[[], []]) == (200, {"outputs": [[], []]})
    assert server.predict("spin", inputs=1) == (200, {"outputs": 1})
    assert server.http("/V1/models/m/versions/1:PREDICT?a=b", {"inputs": [[0]]}) == (200, {"outputs": [[2]]})


def test_several_inputs_and_outputs_with_strings(server):
    rows = [{"ids": 2, "words": "é null"}, {"words": BINARY, "ids": 0}]
    encoded = {"b64": base64.b64encode("é null".encode()).decode()}
    predictions = [
        {"tens": 20, "text": "é null", "text_bytes": encoded},
        {"tens": 0, "text": BINARY, "text_bytes": BINARY},
    ]
    assert server.predict("look_up", instances=rows) == (200, {"predictions": predictions})
    outputs = {"tens": [10], "text": ["hi"], "text_bytes": [{"b64": "aGk="}]}
    assert server.predict("look_up", inputs={"ids": [1], "words": [{"b64": "aG\nk"}]}) == (200, {"outputs": outputs})


def test_numbers_are_written_as_serving_writes_them(server):
    with server.connect() as connection:
        connection.request("POST", PREDICT, '{"instances": [[NaN, Infinity, -Infinity, 0.2, 2]]}')
        assert connection.getresponse().read() == b'{"predictions":[[NaN,Infinity,-Infinity,2.1,3.0]]}'


def test_classify_and_regress(server):
    body = {"context": {"x": 0.25}, "examples": [{}, {"x": [1.0], "unused": ["a", BINARY], "flag": True}]}
    classes = [[["low", 0.75], ["high", 0.25]], [["low", 0], ["high", 1]]]
    assert server.http("/v1/models/m:classify", body | {"signature_name": "classify"}) == (200, {"results": classes})
    assert server.http("/v1/models/m:regress", body | {"signature_name": "regress"}) == (200, {"results": [2.125, 2.5]})


@pytest.mark.parametrize(
    ("method", "body", "message"),
    [
        ("predict", b"", "The document is empty"),
        ("predict", b'{"inputs": [1,', "JSON Parse error"),
        ("predict", b'{"inputs": "\xff"}', "JSON Parse error"),
        ("predict", b'{"instances": [[1e400]]}', "1e400 is beyond the range"),
        ("predict", b"[1]", "not an object"),
        ("predict", b'{"inputs": ' + b"[" * 100_000, "nested too deep"),
        ("predict", b'{"inputs": ' + b"[" * 40 + b"]" * 40 + b"}", "input x is nested more than 32"),
        ("predict", {}, "Missing 'inputs' or 'instances' key"),
        ("predict", {"inputs": 1, "instances": [1]}, "only one of"),
        ("predict", {"instances": []}, "No values in 'instances'"),
        ("predict", {"instances": {"x": 1}}, "to be a list"),
        ("predict", {"instances": [[1], [1, 2]]}, "input x is no tensor"),
        ("predict", {"instances": [[1], 2]}, "input x is no tensor"),
        ("predict", {"instances": [1]}, "input x must have the shape [?, ?], not [1]"),
        ("predict", {"instances": [["1"]]}, 'input x has the value "1"'),
        ("predict", {"instances": [[1, True]]}, "input x has the value true"),
        ("predict", {"instances": [[None]]}, "input x has the value null"),
        ("predict", {"instances": [[1e39]]}, "input x has a number that float32 cannot hold"),
        ("predict", {"instances": [{"z": [1]}]}, "no input 'z' (it has x)"),
        ("predict", {"instances": [{"x": [1]}, [1]]}, "element: 1"),
        ("predict", {"inputs": {"z": 1}}, "Missing named input: x"),
        ("predict", {"signature_name": 1, "inputs": 1}, "must be a string"),
        ("predict", {"signature_name": "no", "inputs": 1}, '"no" not found'),
        ("predict", {"signature_name": "spin", "inputs": 1.0}, "input steps has the value 1.0"),
        ("predict", {"signature_name": "spin", "inputs": 2**63}, "input steps has a number"),
        ("predict", {"signature_name": "look_up", "instances": [1]}, "keys: ids, words"),
        ("predict", {"signature_name": "look_up", "inputs": {"ids": [3], "words": []}}, "the inputs: ids [1]"),
        ("predict", {"signature_name": "look_up", "inputs": {"ids": [], "words": [{"b64": "!"}]}}, "input words"),
        ("predict", {"signature_name": "look_up", "inputs": {"ids": [], "words": ["\ud800"]}}, "input words"),
        ("classify", {"signature_name": "classify"}, "'examples'"),
        ("classify", {"signature_name": "classify", "examples": [1]}, "must be JSON object"),
        ("classify", {"signature_name": "classify", "examples": [{"x": 1}]}, "feature 'x' must be a float_list"),
        ("classify", {"signature_name": "classify", "examples": [{"x": [1, 1.5]}]}, "feature 'x' must hold only"),
        ("classify", {"signature_name": "classify", "examples": [{"x": 2**63}]}, "feature 'x' does not fit"),
        ("classify", {"signature_name": "regress", "examples": [{"x": 1.0}]}, "no output 'classes' or 'scores'"),
        ("regress", {"examples": [{"x": 1.0}]}, "takes no Examples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_400_that_names_the_cause(server, method, body, message):
    status, answer = server.http(f"/v1/models/m:{method}", body)
    assert (status, list(answer)) == (400, ["error"])
    assert message in answer["error"]


def test_bad_paths(server):
    for path, body, status, message in [
        ("/v1/models/no:predict", {}, 404, "Servable not found for request: Latest(no)"),
        ("/v1/models/m/versions/2:predict", {}, 404, "Servable not found for request: Specific(m, 2)"),
        ("/v1/models/m/labels/new:predict", {}, 400, "Unrecognized servable version label: new"),
        (f"/v1/models/m/versions/{2**63}", None, 400, f"Failed to convert version: {2**63} to numeric."),
        ("/v1/models/no", None, 404, "Could not find any versions of model no"),
        ("/v1/models/m/versions/2", None, 404, "Could not find version 2 of model m"),
        ("/v1/models", None, 400, "Missing model name in request."),
        (PREDICT, None, 400, f"Malformed request: GET {PREDICT}"),
        ("/", None, 404, "Malformed request: GET /"),
    ]:
        assert server.http(path, body) == (status, {"error": message})


def test_status_metadata_health_and_metrics(server):
    available = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.http("/v1/models/m") == (200, {"model_version_status": [available]})
    metadata = server.http("/v1/models/m/metadata")[1]
    assert metadata["model_spec"] == {"name": "m", "signature_name": "", "version": "1"}
    default = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    shape = {"dim": [{"size": "-1", "name": ""}] * 2, "unknown_rank": False}
    assert default["inputs"] == {"x": {"dtype": "DT_FLOAT", "tensor_shape": shape, "name": "serving_default_x:0"}}
    assert default["method_name"] == "tensorflow/serving/predict"
    assert server.http("/healthz")[0] == server.http("/readyz")[0] == 200
    server.predict(inputs=[[1]]), server.predict(model="mistyped")
    page = server.http("/monitoring/prometheus/metrics")[1]
    assert ':tensorflow:serving:request_count{model_name="m",status="OK"}' in page
    assert ':tensorflow:serving:request_latency_count{API="Predict",entrypoint="REST",model_name="m"}' in page
    assert "mistyped" not in page


def test_limits_and_a_graph_without_signatures():
    frozen = ModelConfig("frozen", FIXTURES / "cases/dynamic_batch/model.pb", versioned=False)
    repository = repository_of(frozen, ModelConfig("m", FIXTURES / "formats/served", versioned=False))
    with running(repository, body_bytes=1000, queue=2, seconds=1) as server:
        (scores,) = server.predict(model="frozen", instances=np.ones((1, 6, 6, 2)).tolist())[1]["predictions"]
        assert math.isclose(sum(scores), 1, rel_tol=1e-5)
        defs = server.http("/v1/models/frozen/metadata")[1]["metadata"]["signature_def"]["signature_def"]
        shape = defs["serving_default"]["outputs"]["scores"]["tensor_shape"]
        assert [dim["size"] for dim in shape["dim"]] == [
            "-1",
            "5",
        ]

        body, packed = b'{"inputs": [[2]]}', {"Content-Encoding": "gzip"}
        assert server.http(PREDICT, body.ljust(1000))[0] == server.http(PREDICT, gzip.compress(body), packed)[0] == 200
        assert server.http(PREDICT, body.ljust(1001))[0] == server.http(PREDICT, iter([body.ljust(1001)]))[0] == 413
        assert server.http(PREDICT, gzip.compress(body.ljust(10**5)), packed)[0] == 413
        assert server.http(PREDICT, body, packed)[0] == 400
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            server.grpc_predict(x=np.ones((1, 300), np.float32))

        for _ in range(3):  # so that the long run starts on the event loop, and must leave it
            server.predict("spin", inputs=1)
        with ThreadPoolExecutor() as pool, server.connect() as stalled:
            endless = pool.submit(server.predict, "spin", inputs=2**62)
            wait_for(lambda: server.service.queue.requests == 1)
            assert server.predict(inputs=[[2]])[0] == 200
            stalled.request("POST", PREDICT, b"{", {"Content-Length": "10"})
            wait_for(lambda: server.service.queue.requests == 2)
            assert server.predict(inputs=[[2]])[0] == 503
            assert endless.result()[0] == stalled.getresponse().status == 504
        assert server.predict(inputs=[[2]])[0] == 200


def test_a_large_request(server):
    x = np.random.default_rng(0).standard_normal((300, 300), np.float32)
    assert np.array_equal(np.float32(server.predict(instances=x.tolist())[1]["predictions"]), x / 2 + 2)


@pytest.mark.parametrize(
    "name", ["bool", "int8", "uint8", "int64", "uint64", "float16", "bfloat16", "float32", "float64"]
)
@pytest.mark.parametrize("shape", [(), (3,), (2, 1, 3)])
def test_each_dtype_comes_back_exactly(name, shape):
    dtype, random = dtypes.from_name(name), np.random.default_rng(0)
    x = random.integers(2 if name == "bool" else 256, size=(*shape, dtype.itemsize), dtype=np.uint8).view(dtype)[..., 0]
    if dtypes.is_float(dtype) and shape == (3,):
        x[0] = np.nan
    model = tfthaw.build(tfthaw.placeholder(dtype, None, "x"))
    text = json_tensors.write_outputs({"y": x.T}).replace(b"outputs", b"inputs")
    feeds = json_tensors.predict_feeds(json_tensors.parse_document(text), Endpoint(model, model.graph, ""))
    assert (feeds["x"].dtype, json.dumps(feeds["x"].tolist())) == (dtype, json.dumps(x.T.tolist()))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
def test_a_finite_number_never_becomes_infinity(name):
    model = tfthaw.build(tfthaw.placeholder(dtypes.from_name(name), None, "x"))
    with pytest.raises(Error, match=f"a number that {name} cannot hold"):
        json_tensors.predict_feeds({"inputs": [1e39]}, Endpoint(model, model.graph, ""))


def test_outputs_that_are_not_rows_need_the_columnar_form():
    results = {"a": np.ones(2), "b": np.ones(3)}
    with pytest.raises(Error, match=r"output b has the shape \[3\].*send 'inputs'"):
        json_tensors.write_predictions(results)
    assert json.loads(json_tensors.write_outputs(results)) == {"outputs": {"a": [1, 1], "b": [1, 1, 1]}}


def test_shapes_that_serving_lets_pass():
    """Its own example model declares one row, and its documentation sends three."""
    one, column = (tfthaw.placeholder("float32", shape, "x") for shape in ([1], [None, 1]))
    models = {"one": one / 2 + 2, "column": column * 2, "product": column @ np.ones((1, 2))}
    configs = [ModelConfig(name, Path(name), versioned=False) for name in models]
    with running(repository_of(*configs, open_model=lambda path: tfthaw.build(models[path.name]))) as server:
        for _ in range(3):
            assert server.predict(model="one", instances=[1.0, 2.0, 5.0]) == (200, {"predictions": [2.5, 3, 4.5]})
        assert server.predict(model="one", instances=[[2]]) == (200, {"predictions": [[3]]})
        assert server.predict(model="column", instances=[1, 2]) == (200, {"predictions": [2, 4]})
        for model, instances in [("column", [[1, 2]]), ("one", [[[1]]]), ("product", [1, 2])]:
            status, answer = server.predict(model=model, instances=instances)
            assert status == 400
            assert "input x must have the shape" in answer["error"] or "inputs: x" in answer["error"]
