"""Load, run, convert and check TensorFlow models without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from tfthaw.errors import Error

if TYPE_CHECKING:
    from tfthaw.conformance.comparison import compare
    from tfthaw.executor.model import Model, load
    from tfthaw.executor.variable import Variable
    from tfthaw.functions import gather, gather_nd, scatter, scatter_nd, segment_reduce

# Each name is imported when it is first used, so that a program pays only for what it needs.
_HOMES = {
    "Variable": "executor.variable",
    **dict.fromkeys(["gather", "gather_nd", "scatter", "scatter_nd", "segment_reduce"], "functions"),
    "Model": "executor.model",
    "compare": "conformance.comparison",
    "load": "executor.model",
}

__all__ = [
    "Error",
    "Model",
    "Variable",
    "compare",
    "gather",
    "gather_nd",
    "load",
    "scatter",
    "scatter_nd",
    "segment_reduce",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfthaw' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"tfthaw.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
