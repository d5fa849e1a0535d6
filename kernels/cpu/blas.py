"""Keeps NumPy's BLAS, which has threads of its own, within a model's limit."""

import functools
from collections.abc import Callable
from typing import Any

from tfthaw.kernels.locks import new_lock

# The limit belongs to the whole process, so calls that set it take turns.
_turn = new_lock()


@functools.cache
def _controller() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def limited(function: Callable[..., Any], threads: int) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        with _turn, _controller().limit(limits=threads):
            return function(*operands)

    return call
