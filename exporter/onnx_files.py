"""ONNX files as such, whoever wrote them. onnx is slow to import, so that waits until one is needed."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfthaw.errors import FormatError, UnsupportedError
from tfthaw.kernels.dtypes import Array


def read_onnx(path: Path, *, with_weights: bool = False) -> Any:
    """The ModelProto. Weights that lie in other files are read only on request."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=with_weights)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        model = None
    if model is None or not model.graph.output:
        raise FormatError(f"{path} is not an ONNX model, or it is damaged")
    return model


def onnx_files(path: Path) -> list[Path]:
    """The file, and those that hold its weights."""
    entries = (entry for tensor in read_onnx(path).graph.initializer for entry in tensor.external_data)
    return [path, *{path.parent / entry.value for entry in entries if entry.key == "location"}]


def smallest_model(opset: int) -> Any:
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])


def cut_onnx(model: Any, fetches: Sequence[str], feeds: Mapping[str, Array]) -> Any:
    """The part of the model between the feeds and the fetches."""
    import onnx

    from tfthaw.exporter.nodes import element_type

    needed, kept = set(fetches) - set(feeds), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(name for name in _uses(node) if name not in feeds)
    inputs = [onnx.helper.make_tensor_value_info(name, element_type(x.dtype), x.shape) for name, x in feeds.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(fetches)]
    weights = [each for each in model.graph.initializer if each.name in needed]
    graph = onnx.helper.make_graph(kept[::-1], "cut", inputs, outputs, weights)
    for node in graph.node:
        node.output[:] = [f"{name} (replaced)" if name in feeds else name for name in node.output]
    return _model_like(model, graph)


def lone_node(model: Any, node: Any, operands: Mapping[str, Any]) -> Any:
    """One of the model's nodes, for operands of any shape. Each is an array, or a list of them."""
    from onnx import TensorProto, ValueInfoProto, helper

    inputs = []
    for name, value in operands.items():
        items = value if isinstance(value, list) else [value]
        declare = helper.make_tensor_sequence_value_info if items is value else helper.make_tensor_value_info
        inputs.append(
            declare(name, helper.np_dtype_to_tensor_dtype(items[0].dtype) if items else TensorProto.FLOAT, None)
        )
    outputs = [ValueInfoProto(name=name) for name in node.output if name]
    return _model_like(model, helper.make_graph([node], "node", inputs, outputs))


def stored_array(tensor: Any, path: Path) -> Array:
    """An initialiser of the file at `path`."""
    from onnx import numpy_helper

    try:
        return numpy_helper.to_array(tensor, str(path.parent))
    except UnicodeDecodeError:
        raise UnsupportedError(f"onnx reads only strings that are UTF-8, unlike those of {tensor.name}") from None


def _model_like(model: Any, graph: Any) -> Any:
    from onnx import helper

    return helper.make_model(
        graph, ir_version=max(model.ir_version, 4), opset_imports=model.opset_import, functions=model.functions
    )


def _uses(node: Any) -> Iterator[str]:
    """A node's inputs, and the values that its branches or its body use."""
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (each.name for each in graph.output)
            for inner in graph.node:
                yield from _uses(inner)
