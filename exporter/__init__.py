"""Converts models to ONNX."""

from tfthaw.exporter.conversion import OPSETS, Export, State, export

__all__ = ["OPSETS", "Export", "State", "export"]
