"""Kernels for NVIDIA GPUs. They have not run on a GPU: see docs/gpu.md."""
