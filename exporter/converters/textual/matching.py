"""What RegexFullMatch can tell of a string: whether it matches, and how long it is."""

import math
from collections.abc import Sequence

import numpy as np

from tfthaw.exporter.converters.indexed.gathers import take
from tfthaw.exporter.converters.indexed.groups import kept, splits_of
from tfthaw.exporter.nodes import call
from tfthaw.exporter.registry import converts
from tfthaw.exporter.target import need_opset
from tfthaw.graph import ops
from tfthaw.graph.ir import Value
from tfthaw.graph.types import TensorType
from tfthaw.kernels.dtypes import BOOL, STRING
from tfthaw.kernels.host.textual import regex

# All are coprime. The first two will do for most strings, and the product of all is above 2**31.
_SHORT_MODULI, _LONG_MODULI = (32, 31), (29, 27, 25, 17, 7)


def matches(x: Value, pattern: bytes) -> Value:
    need_opset(20, "matching a regular expression")
    return call("RegexFullMatch", x, result=TensorType(BOOL, x.shape), pattern=pattern)


@converts(regex.full_match)
def full_match(x: Value, pattern: Value) -> Value:
    regex.full_match(np.zeros(0, STRING), pattern.array)  # a bad pattern would keep the file from loading
    return matches(x, pattern.item())


def _length_modulo(x: Value, modulus: int) -> Value:
    """A pattern for each bit of the remainder."""
    bits = []
    for bit in range((modulus - 1).bit_length()):
        rests = b"|".join(rb"\C{%d}" % rest for rest in range(modulus) if rest >> bit & 1)
        bits.append(ops.as_index(matches(x, rb"(?:\C{%d})*(?:%s)" % (modulus, rests))) * 2**bit)
    return sum(bits[1:], bits[0])


def _refined(x: Value, length: Value, period: int, moduli: Sequence[int]) -> Value:
    """From the length modulo `period`, the length modulo its product with the moduli: the Chinese remainder theorem."""
    for modulus in moduli:
        length += (_length_modulo(x, modulus) - length) * pow(period, -1, modulus) % modulus * period
        period *= modulus
    return length


def byte_lengths(x: Value) -> Value:
    """Of a vector of strings."""
    first, period = _SHORT_MODULI[0], math.prod(_SHORT_MODULI)
    lengths = _refined(x, _length_modulo(x, first), first, _SHORT_MODULI[1:])
    is_long = ~matches(x, rb"\C{0,%d}" % (period - 1))
    long, rests = kept(is_long, x, lengths)
    exact = ops.vector([0, _refined(long, rests, period, _LONG_MODULI)])
    return ops.where(is_long, take(exact, splits_of(is_long)[1:]), lengths)
