"""Limits that keep a small hostile file from taking the machine. They are above what real models need."""

import math
import os
from collections.abc import Sequence

from tfthaw.errors import LimitError

MAX_NESTING = 64  # of calls, branches and loops
MAX_LOOP_NESTING = 8  # lower, since typing a loop takes a few passes over its body
MAX_RANK = 32
MAX_IMAGE_PIXELS = 2**28  # in all the frames that a file declares
MAX_TENSOR_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_tensor_size(shape: Sequence[int], itemsize: int) -> None:
    if len(shape) > MAX_RANK:
        raise LimitError(f"a tensor of rank {len(shape)} exceeds the limit of {MAX_RANK} axes")
    size = math.prod(shape) * itemsize
    if size > MAX_TENSOR_BYTES:
        raise LimitError(
            f"a tensor of shape {list(shape)} needs {size / 2**30:,.0f} GiB, "
            f"more than this machine's {MAX_TENSOR_BYTES / 2**30:.0f} GiB of memory"
        )


def check_image_size(height: int, width: int, frames: int = 1) -> None:
    if frames * height * width > MAX_IMAGE_PIXELS:
        raise LimitError(
            f"{frames} frames of {height} by {width} pixels exceed the limit of {MAX_IMAGE_PIXELS:,} pixels"
        )
    check_tensor_size((frames, height, width), itemsize=16)  # four channels of float32
