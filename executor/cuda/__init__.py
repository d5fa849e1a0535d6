"""Runs plans with the GPU's kernels. Nothing here has run on a GPU: see docs/gpu.md."""
