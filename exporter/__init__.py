"""Converts models to ONNX."""

from tfthaw.exporter.conversion import OPSETS, Export, State, export
from tfthaw.exporter.pipeline import exportable

__all__ = ["OPSETS", "Export", "State", "export", "exportable"]
