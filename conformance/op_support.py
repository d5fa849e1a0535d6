"""What can be done with each TensorFlow op."""

from typing import Any

from tfthaw.importer.support import supported_ops


def support_table() -> list[dict[str, Any]]:
    return [{"op": op, "cpu": True, "cuda": False, "onnx": False, "gradient": False} for op in sorted(supported_ops())]
