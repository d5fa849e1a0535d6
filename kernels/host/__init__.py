"""Kernels for text, encodings and sparse structure. Those that `ops.host` calls return a tuple of results."""
