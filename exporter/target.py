"""What a conversion is for: an opset and, where that changes the best form, a runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from tfthaw.contexts import setting
from tfthaw.errors import UnsupportedError
from tfthaw.graph import builder
from tfthaw.graph.ir import Value
from tfthaw.graph.sizes import Size

Runtime = Literal["openvino", "opencv", "tensorrt"]
DEFAULT_OPSET = 18


class OpsetError(UnsupportedError):
    """The graph would convert with another opset."""

    needed: int | None = None


@dataclass
class Target:
    opset: int
    runtime: Runtime | None = None
    shortfall: OpsetError | None = None
    counters: set[Value] = field(default_factory=set)  # of the loops that are being converted
    input_axes: dict[Size, tuple[Value, int]] = field(default_factory=dict)  # that has each size
    sorted_indices: set[tuple[Value, Size]] = field(default_factory=set)  # by a sum of wide rows, with their bound
    cuts_characters: bool = False  # so that a string may not be UTF-8


_target: ContextVar[Target] = ContextVar("target")


@contextmanager
def targeting(version: int, runtime: Runtime | None = None) -> Iterator[None]:
    """If the opset is too low, the error at the end names the highest that any node needs."""
    chosen = Target(version, runtime)
    with setting(_target, chosen):
        yield
    if chosen.shortfall is not None:
        raise chosen.shortfall


def target() -> Target:
    return _target.get()


def opset() -> int:
    return target().opset


def runtime() -> Runtime | None:
    return target().runtime


def need_opset(version: int, what: str) -> None:
    own = target()
    if version > max(own.opset, (own.shortfall and own.shortfall.needed) or 0):
        reason = f"{what} needs ONNX opset {version} or later, not {own.opset}: convert with --opset {version}"
        own.shortfall = OpsetError(reason)
        own.shortfall.at(*builder.current().origin)
        own.shortfall.needed = version


def has_fixed_shapes() -> bool:
    """Whether the runtime wants to know all shapes from those of the inputs, and so cannot stop a run."""
    return runtime() in ("opencv", "tensorrt")
