"""An ONNX file in onnxruntime: tfthaw's own export, or one that another tool made."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tfthaw.conformance.engines.base import EndlessError, Engine, EngineError
from tfthaw.conformance.trials import Feeds
from tfthaw.errors import InputError
from tfthaw.extras import require
from tfthaw.kernels import dtypes
from tfthaw.kernels.conversion import to_array
from tfthaw.kernels.dtypes import Array

_SILENT = 4  # errors are raised, and need not be logged as well
_BFLOAT16 = 16  # in ONNX's TensorProto.DataType


def _runtime() -> Any:
    return require("onnxruntime", "verify", "running an ONNX file")


class Session:
    """Takes and gives arrays as tfthaw has them, under ONNX's names."""

    def __init__(self, path: Path, changed: bytes | None = None, threads: int | None = None) -> None:
        """`changed` stands for the contents of the file, beside which its external weights still lie.

        With `threads` it is set up for speed; otherwise its idle threads leave the cores to the other engine.
        """
        runtime = _runtime()
        options = runtime.SessionOptions()
        options.log_severity_level = _SILENT
        options.intra_op_num_threads = threads or 0
        options.add_session_config_entry("session.intra_op.allow_spinning", "1" if threads else "0")
        if changed is not None:
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        try:
            self._session = runtime.InferenceSession(changed or str(path), options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise EngineError(f"cannot load the ONNX model: {_one_line(error)}") from None
        self._session.disable_fallback()
        self._types = {each.name: each.type for each in self._session.get_outputs()}
        self._options = runtime.RunOptions()
        self._options.log_severity_level = _SILENT
        self.inputs = {
            each.name for each in (*self._session.get_inputs(), *self._session.get_overridable_initializers())
        }
        self.run_directly = self._session.run

    def take(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        """A feed for which the model has no input is not needed, and is left out."""
        return {name: to_runtime(array) for name, array in feeds.items() if name in self.inputs}

    def run(self, fetches: Sequence[str], feeds: Mapping[str, Array], timeout: float | None = None) -> list[Array]:
        given = self.take(feeds)
        distinct = list(dict.fromkeys(fetches))
        watch = threading.Timer(timeout or 0, setattr, (self._options, "terminate", True))
        self._options.terminate = False
        try:
            if timeout is not None:
                watch.start()
            if any(self._types[name] == "tensor(bfloat16)" for name in distinct):
                results = self._run_with_values(distinct, given)
            else:
                results = self._session.run(distinct, given, self._options)
        except UnicodeDecodeError:
            raise EngineError("its Python module gives only strings that are UTF-8") from None
        except Exception as error:
            if self._options.terminate:
                raise EndlessError(f"it was stopped after {timeout:.3g} s; --timeout sets another limit") from None
            raise InputError(_one_line(error)) from None
        finally:
            watch.cancel()
        found = {name: from_runtime(result, name) for name, result in zip(distinct, results, strict=True)}
        return [found[name] for name in fetches]

    def _run_with_values(self, fetches: Sequence[str], feeds: Mapping[str, Any]) -> list[Array]:
        """onnxruntime cannot make a NumPy array of bfloat16, so it is copied out of its buffer."""
        import ctypes

        wrap = _runtime().OrtValue.ortvalue_from_numpy
        values = {name: wrap(each) if isinstance(each, np.ndarray) else each for name, each in feeds.items()}
        results = []
        for value in self._session.run_with_ort_values(fetches, values, self._options):
            if value.element_type() == _BFLOAT16:
                data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
                results.append(np.frombuffer(data, dtypes.bfloat16()).reshape(value.shape()))
            else:
                results.append(value.numpy())
        return results


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:1000]


def to_runtime(array: Array) -> Any:
    if dtypes.is_bfloat16(array.dtype):
        bits = np.array(array, order="C").view(np.uint16)
        return _runtime().OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _BFLOAT16)
    if array.dtype != dtypes.STRING:
        return np.asarray(array, order="C")
    try:
        return np.array([item.decode() for item in array.flat], object).reshape(array.shape)
    except UnicodeDecodeError:
        raise EngineError("takes only strings that are UTF-8") from None


def from_runtime(result: Any, name: str) -> Array:
    if not isinstance(result, np.ndarray):
        raise EngineError(f"gives a sequence or a map for {name}, not a tensor")
    return to_array(result, dtypes.STRING, name) if result.dtype == object else result


class OnnxEngine(Engine):
    """`inputs` and `outputs` map tensor names to ONNX's. `state` is an Export's, and is carried from run to run.

    `initial` has the values that the variables of `state` start with.
    """

    timeout: float | None = None

    def __init__(
        self,
        path: str | os.PathLike[str],
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        state: Iterable[Any] = (),
        initial: Mapping[str, Array] | None = None,
        threads: int | None = None,
    ) -> None:
        self.path = Path(path)
        self.name = f"{self.path.name} in onnxruntime {_runtime().__version__}"
        self.inputs, self.outputs, self._state = inputs, outputs, list(state)
        self._initial = dict(initial or {})
        self.values = dict(self._initial)
        self._threads = threads

    @cached_property
    def session(self) -> Session:
        return Session(self.path, threads=self._threads)

    def named(self, fetches: Sequence[str], feeds: Feeds) -> tuple[list[str], Feeds]:
        """As the file knows them, with the state."""
        given = {self.inputs[name]: array for name, array in feeds.items() if name in self.inputs}
        given |= {each.input: self.values[each.variable] for each in self._state if each.variable in self.values}
        return [*(self.outputs[name] for name in fetches), *(each.output for each in self._state)], given

    def prepare(self, fetches: Sequence[str], feeds: Feeds) -> Callable[[], Sequence[Any]]:
        wanted, named = self.named(fetches, feeds)
        given = self.session.take(named)
        run = partial(self.session.run_directly, wanted, given)
        carried = [(each.input, k) for k, each in enumerate(self._state, len(fetches)) if each.input]

        def run_and_carry() -> Sequence[Any]:
            results = run()
            given.update((name, results[k]) for name, k in carried)
            return results[: len(fetches)]

        return run_and_carry if self._state else run

    def run(self, fetches: Sequence[str], feeds: Feeds) -> list[Array]:
        results = self.session.run(*self.named(fetches, feeds), self.timeout)
        self.values |= {each.variable: value for each, value in zip(self._state, results[len(fetches) :], strict=True)}
        return results[: len(fetches)]

    def reset(self) -> None:
        self.session  # noqa: B018  (opening it is part of loading)
        self.values = dict(self._initial)

    def variables(self, names: Sequence[str]) -> dict[str, Array]:
        return {name: self.values[name] for name in names if name in self.values}

    def visible(self, tensors: Sequence[str]) -> list[str]:
        return []
