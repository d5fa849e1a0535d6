"""Load, run, convert and check TensorFlow models without TensorFlow."""
