"""Load, run, convert and check TensorFlow models without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from tfthaw.errors import Error

if TYPE_CHECKING:
    from tfthaw.conformance.comparison import compare
    from tfthaw.executor.model import Model, load

# Each name is imported when it is first used, so that a program pays only for what it needs.
_HOMES = {
    "Model": "executor.model",
    "compare": "conformance.comparison",
    "load": "executor.model",
}

__all__ = ["Error", "Model", "compare", "load"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfthaw' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"tfthaw.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
