"""TensorFlow's string hashes. Models keep weights by their results, so each must match to the bit."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tfthaw.kernels.dtypes import INT64, STRING, Array
from tfthaw.kernels.host.rows import elements, lengths_of

UINT64 = np.dtype("<u8")
_MURMUR_FACTOR = np.uint64(0xC6A4A7935BD1E995)
_MURMUR_SEED = 0xDECAFCAFFE
_SIP_STATE = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()


def farm(texts: Sequence[bytes]) -> Array:
    import farmhash

    return np.fromiter(map(farmhash.fingerprint64, texts), UINT64, len(texts))


def _by_words(texts: Sequence[bytes], digest: Callable[[Array, Array], Array]) -> Array:
    """Hash together the strings with as many whole words. `digest` gets a row for each word, the partial one last."""
    lengths = lengths_of(texts)
    hashes = np.empty(len(texts), UINT64)
    for count in np.unique(lengths // 8).tolist():
        chosen = np.flatnonzero(lengths // 8 == count)
        padded = np.array([texts[k] for k in chosen.tolist()], f"S{8 * count + 8}")
        hashes[chosen] = digest(padded.view(UINT64).reshape(len(chosen), -1).T, lengths[chosen].astype(UINT64))
    return hashes


def _mix(x: Array) -> Array:
    return x ^ (x >> 47)


def _absorb(state: Array, word: Array) -> Array:
    return (state ^ (_mix(word * _MURMUR_FACTOR) * _MURMUR_FACTOR)) * _MURMUR_FACTOR


def _finish(state: Array) -> Array:
    return _mix(_mix(state) * _MURMUR_FACTOR)


def _murmur(words: Array, lengths: Array) -> Array:
    state = _MURMUR_SEED ^ (lengths * _MURMUR_FACTOR)
    for word in words[:-1]:
        state = _absorb(state, word)
    return _finish(np.where(lengths % 8, (state ^ words[-1]) * _MURMUR_FACTOR, state))


def combine(first: Array, second: Array) -> Array:
    """TensorFlow's FingerprintCat64."""
    return _finish(_absorb(first ^ _MURMUR_FACTOR, second))


def _rotate(x: Array, bits: int) -> Array:
    return (x << bits) | (x >> (64 - bits))


def _sip_rounds(a: Array, b: Array, c: Array, d: Array, count: int) -> tuple[Array, Array, Array, Array]:
    for b_bits, d_bits in [(13, 16), (17, 21)] * count:
        a, c = a + b, c + d
        a, b, c, d = c, _rotate(b, b_bits) ^ a, _rotate(a, 32), _rotate(d, d_bits) ^ c
    return a, b, c, d


def _sip(words: Array, lengths: Array, key: Sequence[int]) -> Array:
    a, b, c, d = (np.full(len(lengths), start ^ key[k % 2] % 2**64, UINT64) for k, start in enumerate(_SIP_STATE))
    for word in [*words[:-1], words[-1] | (lengths << 56)]:
        a, b, c, d = _sip_rounds(a, b, c, d ^ word, 2)
        a = a ^ word
    a, b, c, d = _sip_rounds(a, b, c ^ 0xFF, d, 4)
    return a ^ b ^ c ^ d


def sip(texts: Sequence[bytes], key: Sequence[int]) -> Array:
    """SipHash-2-4."""
    return _by_words(texts, partial(_sip, key=key))


def bucket(x: Array, *, method: str, count: int, key: tuple[int, ...] = ()) -> tuple[Array]:
    """`method` is "farm", "murmur", or "sip", which takes the key."""
    texts = elements(x)
    hashes = farm(texts) if method == "farm" else sip(texts, key) if method == "sip" else _by_words(texts, _murmur)
    return ((hashes % count).astype(INT64).reshape(x.shape),)


def fingerprint(x: Array) -> tuple[Array]:
    """Eight bytes for each row."""
    rows = x.reshape(len(x), math.prod(x.shape[1:]))
    if x.dtype == STRING:
        rows = farm(elements(x)).reshape(rows.shape)
    hashes = rows if x.dtype == STRING and rows.shape[1] == 1 else farm([row.tobytes() for row in rows])
    return (hashes.ravel().view(np.uint8).reshape(len(x), 8),)
