"""The conditions under which whole graphs are read, built and planned."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tfthaw.errors import LimitError

_pausers: list[object] = []  # one for each block that has paused the garbage collector


@contextmanager
def constructing() -> Iterator[None]:
    """Running out of memory or of stack is a LimitError. The garbage collector waits until the end.

    It would go over a growing graph again and again, and find nothing to free.
    """
    pauses = gc.isenabled()
    try:
        if pauses:
            _pausers.append(None)
            gc.disable()
        yield
    except MemoryError:
        raise LimitError("there is not enough memory to prepare the model") from None
    except RecursionError:
        raise LimitError("calls, branches and loops are together nested too deep for Python's stack") from None
    finally:
        if pauses:
            gc.enable()
            del _pausers[-1:]


def _resume_in_child() -> None:
    if _pausers:
        _pausers.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)
