"""Draws strings that the ops which read them can make sense of."""

import functools
import io
import math
import wave
from collections.abc import Callable

import numpy as np

from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.errors import Error
from tfthaw.graph.frontend.names import TensorName
from tfthaw.importer.tensorflow.formats.protos.example import Features
from tfthaw.importer.tensorflow.formats.protos.messages import message_class
from tfthaw.kernels import dtypes
from tfthaw.kernels.dtypes import Array

WORDS = (b"the", b"quick", b"Brown", b"fox", b"a b", b"", "café".encode(), b"42")
KNOWN_WORDS = 1000
SAMPLE_RATE = 16000
PICTURE = (48, 64, 3)


class StringDrawer:
    def __init__(self, subject: ModelUnderTest, random: np.random.Generator) -> None:
        self._subject, self._random = subject, random

    def draw(self, name: str, shape: tuple[int, ...]) -> Array:
        makers: dict[str, Callable[[], bytes]] = {
            "DecodeWav": self._sound,
            "DecodeJpeg": functools.partial(self._picture, "JPEG"),
            "DecodeAndCropJpeg": functools.partial(self._picture, "JPEG"),
            "DecodePng": functools.partial(self._picture, "PNG"),
            "DecodeImage": functools.partial(self._picture, "PNG"),
            "StringToNumber": lambda: b"%d" % self._random.integers(100),
            **dict.fromkeys(("ParseExample", "ParseExampleV2", "ParseSingleExample"), self._example),
        }
        direct = (node for node in self._subject.all_nodes if TensorName.parse(name) in node.inputs)
        make = next((makers[node.op] for node in (*direct, *self._subject.all_nodes) if node.op in makers), self._text)
        return np.array([make() for _ in range(math.prod(shape))], dtypes.STRING).reshape(shape)

    @functools.cached_property
    def _vocabulary(self) -> list[bytes]:
        """The keys that the model's tables are filled with, from its constants and its assets."""
        words = []
        try:
            source = self._subject.source
            nodes = self._subject.graph.frontend.needed_nodes((), (), [*source.init_ops, *self._subject.init])
            constants = [node for node in nodes.values() if node.op == "Const" and node.attrs["dtype"] == dtypes.STRING]
            words = [word for node in constants for word in node.attrs["value"].flat[:KNOWN_WORDS]]
            for path in source.assets.values():
                with path.open("rb") as file:
                    words += file.read(1 << 16).splitlines()[:KNOWN_WORDS]
        except (Error, OSError):  # ordinary words will do
            pass
        return words

    def _text(self) -> bytes:
        words = self._vocabulary if self._vocabulary and self._random.random() < 0.7 else WORDS
        count = self._random.integers(2, 12) if any("Split" in node.op for node in self._subject.all_nodes) else 1
        return b" ".join(words[k] for k in self._random.integers(len(words), size=count))

    def _example(self) -> bytes:
        """A tf.train.Example with every feature that the model parses."""
        example = message_class("Example")()
        nodes = self._subject.core.walk() if self._subject.core else ()
        parsed = (node.attrs["features"] for node in nodes if isinstance(node.attrs.get("features"), Features))
        for key, dtype, shape, *_ in (feature for features in parsed for kind in features for feature in kind):
            count, stored = math.prod(2 if size is None else size for size in shape), example.features.feature[key]
            stored.Clear()
            if dtype == dtypes.STRING:
                stored.bytes_list.value.extend(self._text() or b"-" for _ in range(count))
            elif dtype == dtypes.INT64:
                stored.int64_list.value.extend(self._random.integers(1, 3, count).tolist())
            else:
                stored.float_list.value.extend(self._random.uniform(0.1, 1, count).tolist())
        return example.SerializeToString(deterministic=True)

    def _sound(self) -> bytes:
        samples = self._random.normal(0, 3000, SAMPLE_RATE).astype("<i2")
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            writer.writeframes(samples.tobytes())
        return file.getvalue()

    def _picture(self, format: str) -> bytes:
        from PIL import Image

        file = io.BytesIO()
        Image.fromarray(self._random.integers(0, 256, PICTURE, np.uint8)).save(file, format)
        return file.getvalue()
