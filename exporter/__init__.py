"""Writes graphs as ONNX."""
