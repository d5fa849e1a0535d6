"""Serving's JSON forms of tensors and Examples."""

import base64
import json
import math
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import orjson

from tfthaw.errors import InputError, UnsupportedError
from tfthaw.importer.tensorflow.formats.protos.messages import message_class
from tfthaw.kernels import dtypes
from tfthaw.kernels.conversion import to_array
from tfthaw.kernels.dtypes import Array, DType
from tfthaw.limits import MAX_RANK
from tfthaw.serve.servable import Endpoint, Tensors

_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}, "O": {str, dict}}
_FEATURE_KINDS = {bool: "int64_list", int: "int64_list", float: "float_list", str: "bytes_list", dict: "bytes_list"}

# ---- Requests


def parse_document(body: bytes) -> dict[str, Any]:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        try:  # slower, but it reads NaN and Infinity, as Serving does
            document = json.loads(body, parse_float=_double)
        except ValueError as error:
            raise InputError(f"JSON Parse error: {error if body else 'The document is empty'}") from None
        except RecursionError:
            raise InputError(f"JSON Parse error: nested too deep; a tensor has at most {MAX_RANK} axes") from None
    if type(document) is not dict:
        raise InputError("The JSON value is not an object")
    if type(document.get("signature_name", "")) is not str:
        raise InputError("'signature_name' key must be a string value.")
    return document


def _double(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"the number {text:.40} is beyond the range of float64")
    return number


def predict_feeds(document: dict[str, Any], endpoint: Endpoint) -> Tensors:
    if "instances" in document:
        if "inputs" in document:
            raise InputError("Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist")
        columns = _columns(_filled_list(document, "instances"), endpoint)
    elif "inputs" not in document:
        raise InputError("Missing 'inputs' or 'instances' key")
    elif _is_named(inputs := document["inputs"]):
        columns = {key: inputs[key] for key in endpoint.inputs if key in inputs}  # Serving ignores the others
    else:
        columns = _unnamed(inputs, endpoint) if endpoint.inputs else {}
    endpoint.check_keys(columns.keys())
    return {key: _tensor(value, endpoint.inputs[key].dtype, key) for key, value in columns.items()}


def _filled_list(document: dict[str, Any], key: str) -> list[Any]:
    if type(document.get(key)) is not list:
        raise InputError(f"Expecting '{key}' to be a list/array")
    if not document[key]:
        raise InputError(f"No values in '{key}' array")
    return document[key]


def _is_base64(value: dict[str, Any]) -> bool:
    return len(value) == 1 and type(value.get("b64")) is str


def _is_named(value: Any) -> bool:
    return type(value) is dict and not _is_base64(value)


def _unnamed(value: Any, endpoint: Endpoint) -> dict[str, Any]:
    if (key := endpoint.lone_input()) is None:
        raise InputError(
            f"Got a plain value or list, but expecting objects with the keys: {', '.join(endpoint.inputs)}"
        )
    return {key: value}


def _columns(instances: list[Any], endpoint: Endpoint) -> dict[str, Any]:
    if not _is_named(instances[0]):
        return _unnamed(instances, endpoint)
    keys = instances[0].keys()
    for position, instance in enumerate(instances):
        if type(instance) is not dict or instance.keys() != keys:
            raise InputError(
                f"Failed to process element: {position} of 'instances' list. "
                f"It must be an object with the keys of the first: {', '.join(keys)}"
            )
    return {key: [instance[key] for instance in instances] for key in keys}


def _tensor(value: Any, dtype: DType | None, key: str) -> Array:
    """Level by level, since NumPy would take true for 1 and "1" for a number, and would cut 1.5 short."""
    shape: list[int] = []
    items, types = [value], {type(value)}
    while list in types:
        if len(shape) == MAX_RANK:
            raise InputError(f"The input {key} is nested more than {MAX_RANK} deep")
        if len(types) > 1 or len(set(map(len, items))) > 1:
            raise InputError(f"The input {key} is no tensor: the items at depth {len(shape)} differ in their shapes")
        shape.append(len(items[0]))
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
        types = set(map(type, items))
    if dtype is None or (allowed := _JSON_TYPES.get(dtypes.kind_of(dtype))) is None:
        raise UnsupportedError(f"The input {key} is {dtype}, which JSON cannot hold: use gRPC")
    if not types <= allowed:
        wrong = next(item for item in items if type(item) not in allowed)
        raise InputError(f"The input {key} has {_shown(wrong)}, which is not of expected type: {dtypes.name_of(dtype)}")
    if dtype.kind == "O":
        role = f"The input {key}"
        return np.fromiter((_string(item, role) for item in items), dtype, len(items)).reshape(shape)
    try:
        with np.errstate(over="raise"):
            # bfloat16 raises nothing when it overflows.
            array = to_array(items, dtype, key) if dtypes.is_bfloat16(dtype) else np.array(items, dtype)
        return array.reshape(shape)
    except (OverflowError, FloatingPointError, TypeError, InputError):
        raise InputError(f"The input {key} has a number that {dtypes.name_of(dtype)} cannot hold") from None


def _shown(item: Any) -> str:
    if isinstance(item, dict | list):
        return "an object" if isinstance(item, dict) else "a list"
    return f"the value {json.dumps(item):.80}"


def _string(item: str | dict[str, Any], role: str) -> bytes:
    try:
        if isinstance(item, str):
            return item.encode()
        if _is_base64(item):  # Serving takes line breaks, and needs no padding
            text = "".join(item["b64"].split())
            return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        raise InputError(f"{role} has a string that cannot be decoded: {error}") from None
    raise InputError(f'{role} has an object that is not of the form {{"b64": "..."}}')


def examples_and_context(document: dict[str, Any]) -> tuple[list[bytes], bytes]:
    context = _example(document["context"]) if "context" in document else b""
    return list(map(_example, _filled_list(document, "examples"))), context


def _example(features: Any) -> bytes:
    if type(features) is not dict:
        raise InputError(f"Example must be JSON object, but got {_shown(features)}")
    example = message_class("Example")()
    for name, content in features.items():
        values, role = content if type(content) is list else [content], f"The feature {name!r:.80}"
        kinds = {_FEATURE_KINDS.get(each) for each in set(map(type, values))}
        if None in kinds or len(kinds) > 1:
            raise InputError(f"{role} must hold only integers, only numbers with a point, or only strings")
        try:
            feature = example.features.feature[name]
            for kind in filter(None, kinds):
                items = [_string(each, role) for each in values] if kind == "bytes_list" else [+each for each in values]
                getattr(feature, kind).value.extend(items)
        except ValueError as error:
            raise InputError(f"{role} does not fit in an Example: {error}") from None
    return example.SerializeToString()


# ---- Responses

Convert = Callable[[Array, str], Any]


def _write(build: Callable[[Convert], Any]) -> bytes:
    """orjson writes arrays itself, but with null for NaN and Infinity. Only then is each number looked at."""
    text = orjson.dumps(build(_values), option=orjson.OPT_SERIALIZE_NUMPY)
    return orjson.dumps(build(_spelt_out), option=orjson.OPT_SERIALIZE_NUMPY) if b"null" in text else text


def _values(array: Array, key: str) -> Any:
    if array.dtype.kind == "O":
        return _each(_binary if key.endswith("_bytes") else _text, array)
    if dtypes.is_complex(array.dtype):
        raise InputError(f"The output {key} is {array.dtype}, which JSON cannot hold: use gRPC")
    if not array.size:
        return array.tolist()
    array = array.astype(dtypes.FLOAT32 if dtypes.is_half(array.dtype) else array.dtype, order="C", copy=False)
    return array if array.ndim else array[()]


def _spelt_out(array: Array, key: str) -> Any:
    values = _values(array, key)
    if not dtypes.is_float(array.dtype) or np.isfinite(array).all():
        return values
    return _each(lambda x: x if math.isfinite(x) else orjson.Fragment(json.dumps(float(x))), np.asarray(values))


def _each(convert: Callable[[Any], Any], array: Array) -> Any:
    return np.fromiter(map(convert, array.flat), object, array.size).reshape(array.shape).tolist()


def _binary(string: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(string).decode()}


def _text(string: bytes) -> str | dict[str, str]:
    try:
        return string.decode()
    except UnicodeDecodeError:  # Serving writes the bytes as they are, which is not JSON
        return _binary(string)


def write_predictions(results: Tensors) -> bytes:
    """The row form."""
    first = next(iter(results.values()), None)
    for key, array in results.items():
        if not array.ndim or first is None or len(array) != len(first):
            raise InputError(
                f"The output {key} has the shape {list(array.shape)}, so the outputs do not split into rows: "
                "send 'inputs' in place of 'instances'"
            )

    def build(convert: Convert) -> Any:
        columns = [convert(array, key) for key, array in results.items()]
        if len(columns) == 1:
            return {"predictions": columns[0]}
        return {"predictions": [dict(zip(results, row, strict=True)) for row in zip(*columns, strict=True)]}

    return _write(build)


def write_outputs(results: Tensors) -> bytes:
    """The columnar form."""

    def build(convert: Convert) -> Any:
        columns = {key: convert(array, key) for key, array in results.items()}
        return {"outputs": columns.popitem()[1] if len(columns) == 1 else columns}

    return _write(build)


def write_classifications(labels: Array, scores: Array) -> bytes:
    def build(convert: Convert) -> Any:
        rows = zip(convert(labels, "classes"), convert(scores, "scores"), strict=True)
        return {"results": [list(zip(*row, strict=True)) for row in rows]}

    return _write(build)


def write_regressions(values: Array) -> bytes:
    return _write(lambda convert: {"results": convert(values, "outputs")})
