"""Exports a model and runs the file."""

import onnx

from tfthaw.conformance.engines.onnx_runtime import OnnxEngine


def engine_of(export):
    return OnnxEngine(export.path, export.inputs, export.outputs, export.state)


def run_export(export, model, fetches, feeds, engine=None):
    """Takes the names that the model takes."""
    arrays = model.request(fetches, list(feeds)).convert(feeds.values())
    tensors = {str(model.graph.feed_name(name)): array for name, array in zip(feeds, arrays, strict=True)}
    return (engine or engine_of(export)).run([str(model.graph.fetch_name(name)) for name in fetches], tensors)


def op_types(export):
    return [node.op_type for node in onnx.load(export.path, load_external_data=False).graph.node]
