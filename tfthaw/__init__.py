"""Load, run, convert and check TensorFlow models without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from tfthaw.errors import Error
from tfthaw.limits import collecting_rarely

if TYPE_CHECKING:
    from tfthaw import convert, testing
    from tfthaw.conformance.comparison import compare
    from tfthaw.functions import gather, gather_nd, scatter, scatter_nd, segment_reduce
    from tfthaw.graph import ops
    from tfthaw.graph.tracing import constant, placeholder
    from tfthaw.importer.keras.custom_layers import register_layer
    from tfthaw.importer.tensorflow.custom_ops import register_op
    from tfthaw.model import Model, build, load
    from tfthaw.variable import Variable

# Each name is imported when it is first used, so that a program pays only for what it needs.
_HOMES = {
    "Model": "model",
    "compare": "conformance.comparison",
    "load": "model",
    "build": "model",
    "Variable": "variable",
    "ops": "graph.ops",
    "convert": "convert",
    "testing": "testing",
    "register_layer": "importer.keras.custom_layers",
    "register_op": "importer.tensorflow.custom_ops",
    **dict.fromkeys(["constant", "placeholder"], "graph.tracing"),
    **dict.fromkeys(["gather", "gather_nd", "scatter", "scatter_nd", "segment_reduce"], "functions"),
}

__all__ = [
    "Error",
    "Model",
    "Variable",
    "build",
    "compare",
    "constant",
    "convert",
    "gather",
    "gather_nd",
    "load",
    "ops",
    "placeholder",
    "register_layer",
    "register_op",
    "scatter",
    "scatter_nd",
    "segment_reduce",
    "testing",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfthaw' has no attribute {name!r}")
    with collecting_rarely():
        home = importlib.import_module(f"tfthaw.{_HOMES[name]}")
    globals()[name] = home if name in ("convert", "ops", "testing") else getattr(home, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
