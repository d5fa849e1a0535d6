"""For scripts."""

import dataclasses
from typing import Any

from tfthaw.conformance.report import Report, SuiteReport
from tfthaw.graph.types import TensorType
from tfthaw.kernels import dtypes
from tfthaw.text import json_values


def as_json(item: Any) -> Any:
    """A report as plain data, under the names of its attributes. Infinite errors become strings."""
    if isinstance(item, TensorType):
        return {"dtype": dtypes.name_of(item.dtype), "shape": item.shape}
    if dataclasses.is_dataclass(item):
        names = ["ok", "exit_status"] * isinstance(item, Report | SuiteReport) + ["verdict"] * isinstance(item, Report)
        names += [field.name for field in dataclasses.fields(item)]
        return {name: as_json(getattr(item, name)) for name in names}
    if hasattr(item, "_asdict"):
        return {name: as_json(value) for name, value in item._asdict().items()}
    return [as_json(each) for each in item] if isinstance(item, list | tuple) else json_values(item)
