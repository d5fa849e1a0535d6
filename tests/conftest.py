import os

# TensorFlow turns oneDNN on by itself on some processors. The recordings come from its own kernels.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
