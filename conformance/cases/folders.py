"""Case folders: a model, inputs, and the results that were recorded for them. docs/conformance.md has the format."""

import itertools
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, get_args

import numpy as np

from tfthaw.array_files import read_npz, write_npz
from tfthaw.conformance.trials import Outcome, Trial, TrialKind
from tfthaw.conformance.verdicts.tolerances import Tolerances
from tfthaw.errors import FormatError, InputError
from tfthaw.files import replacing
from tfthaw.kernels.dtypes import STRING, Array

VERSION = 2
DESCRIPTION, INPUTS, EXPECTED, LATER_RUNS = "case.json", "inputs.npz", "expected.npz", "runs.npz"
_ENDED = "/ended"  # after the key of strings that have one more byte, since dtype S drops final zeros
# Unfinished strings and comments match too, up to the end, so that no text is scanned twice.
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+"?)|(?://|#)[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)


@dataclass(frozen=True)
class Case:
    """Arrays have the dtypes of the files: strings are `S` unless one ends in a zero, and bfloat16 is float32."""

    model: Path
    inputs: list[str]
    outputs: list[str]
    trials: list[Trial]
    outcomes: list[list[Outcome]]  # for each run of each trial
    init: list[str] = field(default_factory=list)
    signature: str | None = None
    tags: list[str] = field(default_factory=list)
    tolerances: Tolerances = field(default_factory=Tolerances)
    about: dict[str, Any] = field(default_factory=dict)  # notes on where it came from
    files: Sequence[Path] = ()  # that it was read from, but for the model's


def _file(folder: Path, name: str) -> Path:
    """A file of the folder, in whatever case its name is written."""
    if os.path.lexists(folder / name):
        return folder / name
    return next((entry for entry in entries(folder) if entry.name.lower() == name), folder / name)


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    except (OSError, ValueError):
        return []


def case_folder(path: str | os.PathLike[str]) -> Path | None:
    """The case that a path names, by its folder or by its case.json."""
    path = Path(os.path.expanduser(path))
    folder = path.parent if path.name.lower() == DESCRIPTION else path
    return folder if os.path.lexists(_file(folder, DESCRIPTION)) else None


def find_cases(folder: str | os.PathLike[str]) -> list[Path]:
    """The case folders at any depth below a folder."""
    found = []
    for parent, folders, files in os.walk(os.path.expanduser(folder)):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        if DESCRIPTION in map(str.lower, files):
            found.append(Path(parent))
            folders.clear()
        else:  # os.walk does not enter links, which could lead round in a circle
            links = (Path(parent, name) for name in folders if os.path.islink(Path(parent, name)))
            found += filter(None, map(case_folder, links))
    return sorted(found)


class _Fields:
    """A JSON object whose fields are checked as they are taken."""

    def __init__(self, document: Any, file: Path) -> None:
        if not isinstance(document, dict):
            raise FormatError(f"{file} must hold an object, such as {{...}}, not {document!r:.40}")
        self.document, self.file = document, file

    def get(self, key: str, kind: Any, wording: str, required: bool = False) -> Any:
        value = self.document.get(key)
        if value is None and required:
            raise FormatError(f"{self.file} has no {key!r}")
        if value is not None and (isinstance(value, bool) or not isinstance(value, kind)):
            raise self.refuse(key, wording)
        return value

    def refuse(self, key: str, wording: str) -> FormatError:
        return FormatError(f"{self.file}: {key!r} must be {wording}, not {self.document.get(key)!r:.80}")

    def names(self, key: str, required: bool = False) -> list[str]:
        names = self.get(key, list, "a list of names", required) or []
        if not all(isinstance(name, str) and name for name in names):
            raise self.refuse(key, "a list of names")
        return names

    def bound(self, key: str) -> float | None:
        value = self.get(key, int | float, "a number")
        if value is not None and not 0 <= value < math.inf:
            raise self.refuse(key, "finite and not negative")
        return value


def _without_comments(data: bytes) -> str:
    """Comments become spaces, so that an error still has its line and column."""
    text = data.decode(json.detect_encoding(data))
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(r"\S", " ", found[0]), text)


def _read_description(folder: Path) -> _Fields:
    file = _file(folder, DESCRIPTION)
    try:
        fields = _Fields(json.loads(_without_comments(file.read_bytes())), file)
    except OSError as error:
        raise FormatError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{file} is not valid JSON: {error}") from None
    version = fields.get("version", int, "an integer")
    if version is not None and not 1 <= version <= VERSION:
        raise FormatError(f"{file} has version {version}, and this tfthaw reads versions 1 to {VERSION}")
    return fields


def input_names(folder: Path) -> list[str]:
    return _read_description(folder).names("inputs")


def _numbered(names: list[str]) -> list[str]:
    """A layer may be named once for each of its outputs."""
    counts: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return [f"{name}:{k}" if ":" not in name and (k := next(counts[name])) else name for name in names]


def read_case(folder: Path) -> Case:
    fields = _read_description(folder)
    inputs, outputs = fields.names("inputs"), _numbered(fields.names("outputs", required=True))
    for key, names in (("inputs", inputs), ("outputs", outputs)):
        if len(set(names)) < len(names):
            raise fields.refuse(key, "distinct names")
    return Case(
        _model_path(folder, fields),
        inputs,
        outputs,
        *_read_trials(fields, _Arrays(folder), inputs, outputs),
        fields.names("init"),
        fields.get("signature", str, "a name"),
        fields.names("tags"),
        Tolerances(fields.bound("rtol"), fields.bound("atol")),
        fields.document,
        files_of(folder),
    )


def _model_path(folder: Path, fields: _Fields) -> Path:
    written = PureWindowsPath(fields.get("model", str, "a path", required=True))  # takes either kind of slash
    path = folder.joinpath(*written.parts)
    if written.anchor or "\0" in str(path) or not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
        raise fields.refuse("model", "a path inside the case's folder")
    return path


def _place(run: int, role: str, position: int) -> tuple[str, str]:
    """The file and the key of an array. Runs are numbered through all the trials."""
    if run == 0 and role != "variable":
        return INPUTS if role == "input" else EXPECTED, str(position)
    return LATER_RUNS, f"{run}/{role}/{position}"


def read_archive(path: Path) -> dict[str, Array]:
    arrays = read_npz(path)
    marked = re.compile(rf"(\d+/\w+/)?\d+{_ENDED}").fullmatch  # a user's own archive may name a tensor so
    for key in [key for key, array in arrays.items() if marked(key) and array.dtype.kind == "S"]:
        ended = arrays.pop(key)
        arrays[key.removesuffix(_ENDED)] = np.array([item[:-1] for item in ended.flat], STRING).reshape(ended.shape)
    return arrays


class _Arrays:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, dict[str, Array]] = {}

    def take(self, run: int, role: str, names: Sequence[str]) -> dict[str, Array]:
        arrays = {}
        for position, name in enumerate(names):
            file, key = _place(run, role, position)
            if file not in self.files:
                self.files[file] = read_archive(_file(self.folder, file))
            if key not in self.files[file]:
                raise FormatError(f"{self.folder / file} has no array {key!r}, for the {role} {name}")
            array = self.files[file][key]
            arrays[name] = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        return arrays


def _read_trials(
    fields: _Fields, arrays: _Arrays, inputs: list[str], outputs: list[str]
) -> tuple[list[Trial], list[list[Outcome]]]:
    trials, outcomes, start = [], [], 0
    labels: set[str] = set()
    for entry in fields.get("trials", list, "a list") or [{"label": "recorded inputs", "kind": "given", "runs": 1}]:
        trial = _Fields(entry, fields.file)
        count, kind = trial.get("runs", int, "an integer", required=True), trial.get("kind", str, "text", required=True)
        if not 0 < count <= 100_000:
            raise trial.refuse("runs", "from 1 to 100,000")
        if kind not in get_args(TrialKind):
            raise trial.refuse("kind", f"one of {get_args(TrialKind)}")
        runs, error = range(start, start + count), trial.get("error", str, "text")
        label = trial.get("label", str, "text", required=True)
        if label in labels:
            raise trial.refuse("label", "distinct")
        labels.add(label)
        trials.append(Trial(label, kind, [arrays.take(run, "input", inputs) for run in runs]))
        results = [
            Outcome(arrays.take(run, "output", outputs), arrays.take(run, "variable", fields.names("variables")))
            for run in (runs if error is None else runs[:-1])
        ]
        outcomes.append(results if error is None else [*results, Outcome(error=InputError(error))])
        start += count
    return trials, outcomes


def files_of(folder: Path) -> list[Path]:
    """Those of a case, but for its model's."""
    return [_file(folder, name) for name in (DESCRIPTION, INPUTS, EXPECTED, LATER_RUNS)]


def write_case(folder: Path, case: Case) -> None:
    """All but the model, which must be in the folder already."""
    variables = list(case.outcomes[0][0].variables)
    files: dict[str, dict[str, Array]] = {INPUTS: {}, EXPECTED: {}}
    for run, (feeds, outcome) in enumerate(_runs(case)):
        roles = [("input", case.inputs, feeds)]
        if outcome.error is None:
            roles += [("output", case.outputs, outcome.outputs), ("variable", variables, outcome.variables)]
        for role, names, arrays in roles:
            for position, name in enumerate(names):
                file, key = _place(run, role, position)
                array = arrays[name]
                if array.dtype == STRING and any(item.endswith(b"\0") for item in array.flat):
                    key, array = key + _ENDED, np.array([item + b"." for item in array.flat]).reshape(array.shape)
                files.setdefault(file, {})[key] = array
    for file, arrays in files.items():
        write_npz(folder / file, arrays)
    optional = {"init": case.init, "signature": case.signature, "tags": case.tags, "variables": variables}
    document = {
        "version": VERSION,
        "model": case.model.relative_to(folder).as_posix(),
        "inputs": case.inputs,
        "outputs": case.outputs,
        **{key: value for key, value in optional.items() if value},
        **{key: value for key, value in vars(case.tolerances).items() if value is not None},
        "trials": [
            {"label": trial.label, "kind": trial.kind, "runs": len(outcomes)}
            | ({"error": str(outcomes[-1].error)} if outcomes[-1].error else {})
            for trial, outcomes in zip(case.trials, case.outcomes, strict=True)
        ],
        **case.about,
    }
    with replacing(folder / DESCRIPTION) as description:
        description.write(json.dumps(document, indent=1).encode() + b"\n")


def _runs(case: Case) -> Iterator[tuple[Mapping[str, Array], Outcome]]:
    for trial, outcomes in zip(case.trials, case.outcomes, strict=True):
        yield from zip(trial.runs, outcomes, strict=False)
