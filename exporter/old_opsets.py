"""The forms that ops had before opset 13, from which the converters are written."""

from typing import Any

import numpy as np

from tfthaw.graph import ops
from tfthaw.graph.ir import Value

# Their second operand was an attribute.
_ATTRIBUTES = {"ReduceSum": "axes", "Split": "split", "Squeeze": "axes", "Unsqueeze": "axes"}


def in_old_form(
    op_type: str, inputs: list[Value], attributes: dict[str, Any], omitted: Value
) -> tuple[list[Value], dict[str, Any]]:
    if op_type in _ATTRIBUTES and inputs[1].const is not None:
        return inputs[:1], attributes | {_ATTRIBUTES[op_type]: inputs[1].ints()}
    if op_type in ("Softmax", "LogSoftmax"):
        return inputs, attributes | {"axis": -1}
    if op_type == "Resize":
        return [ops.constant(np.zeros(0, np.float32)) if value is omitted else value for value in inputs], attributes
    return inputs, attributes
