"""Checks a model and writes it. Weights go from their arrays straight to the file, one at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from tfthaw.errors import UnsupportedError
from tfthaw.exporter.assembly import SMALL_BYTES, Wire
from tfthaw.exporter.nodes import element_type
from tfthaw.exporter.protos import tensor_proto, value_info
from tfthaw.kernels.dtypes import Array

LARGEST_MESSAGE = 2**31 - 2**20  # protobuf's limit, less room for the headers of the tensors
PAGE = 4096  # external tensors start at multiples of this, so that they can be memory-mapped


def write_model(model: onnx.ModelProto, initialisers: Sequence[Wire], path: Path, external_data: bool) -> None:
    """With `external_data`, or if one file cannot hold them, the weights go to `path` + ".data"."""
    weights: dict[Wire, Array] = {}
    for wire in initialisers:
        assert wire.const is not None
        if wire.const.nbytes > SMALL_BYTES and not wire.const.dtype.hasobject:
            weights[wire] = wire.const
        else:
            model.graph.initializer.append(tensor_proto(wire.const, wire.name))
    _check(model, list(weights))
    if external_data or model.ByteSize() + sum(array.nbytes for array in weights.values()) > LARGEST_MESSAGE:
        _write_apart(model, weights, path)
    else:
        _write_together(model, weights, path)


def _check(model: onnx.ModelProto, weights: Sequence[Wire]) -> None:
    """The checker needs only the types of the weights, so it is shown them as inputs."""
    outline = onnx.ModelProto()
    outline.CopyFrom(model)
    inputs = {each.name for each in model.graph.input}
    outline.graph.input.extend(value_info(wire) for wire in weights if wire.name not in inputs)
    try:
        onnx.checker.check_model(outline, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedError(f"onnx's checker rejects the converted graph: {str(error).strip()}") from None


def _header(wire: Wire, array: Array) -> onnx.TensorProto:
    return onnx.TensorProto(name=wire.name, data_type=element_type(array.dtype), dims=array.shape)


def _write_array(file: BinaryIO, array: Array) -> None:
    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _write_apart(model: onnx.ModelProto, weights: dict[Wire, Array], path: Path) -> None:
    location = f"{path.name}.data"
    with path.with_name(location).open("xb") as file:
        for wire, array in weights.items():
            file.write(bytes(-file.tell() % PAGE))
            tensor = _header(wire, array)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", location), ("offset", file.tell()), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            model.graph.initializer.append(tensor)
            _write_array(file, array)
    path.write_bytes(model.SerializeToString())


def _field_start(number: int, length: int) -> bytes:
    """The tag and the varint that go before a protobuf field of this many bytes."""
    start = bytearray([number << 3 | 2])
    while length >= 0x80:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*start, length])


def _write_together(model: onnx.ModelProto, weights: dict[Wire, Array], path: Path) -> None:
    tensors = []
    for wire, array in weights.items():
        head = _header(wire, array).SerializeToString()
        head += _field_start(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, array.nbytes)
        tensors.append((_field_start(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + array.nbytes) + head, array))
    graph = model.graph.SerializeToString()
    length = len(graph) + sum(len(head) + array.nbytes for head, array in tensors)
    model.ClearField("graph")
    with path.open("xb") as file:
        file.writelines([model.SerializeToString(), _field_start(onnx.ModelProto.GRAPH_FIELD_NUMBER, length), graph])
        for head, array in tensors:
            file.write(head)
            _write_array(file, array)
