"""Reads TensorFlow files and lowers their nodes to core ops."""
