"""Reads the model and the feeds that options name, and keeps outputs from replacing their files."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfthaw.cli.options import names
from tfthaw.cli.output import say
from tfthaw.errors import FormatError, InputError
from tfthaw.limits import Deadline, collecting_rarely

if TYPE_CHECKING:
    from tfthaw.conformance.comparison import Comparison
    from tfthaw.feeds.media import PictureOptions
    from tfthaw.graph.frontend.model_graph import ModelGraph
    from tfthaw.model import Model


def open_model(
    path: Path, tags: str | None = None, init: list[str] | None = None, timeout: float | None = None, **settings: Any
) -> "Model":
    with collecting_rarely():
        from tfthaw.model import load

    deadline = Deadline(timeout)
    model = load(path, tags=tags, timeout=timeout, **settings)
    for op in names(init):
        with deadline as left:
            model.run([f"^{op.removeprefix('^').partition(':')[0]}"], timeout=left)
    return model


def protect_inputs(
    outputs: list[Path | None],
    graph: "ModelGraph | None",
    paths: list[Path | None],
    inputs: list[str] | None = None,
    feeds: list[Path] | None = None,
) -> None:
    """Refuse outputs that would replace a file of the model, of --input or --feeds, or of a case among `paths`."""
    from tfthaw.files import check_outputs

    if not any(output and os.path.exists(output) for output in outputs):  # listing a model's files takes a while
        return check_outputs(outputs, [])
    from tfthaw.conformance.cases import folders

    files = [*filter(None, paths), *(feeds or ()), *(graph.frontend.files() if graph else ())]
    files += [Path(text) for item in inputs or () for text in (item, item.partition("=")[2]) if text]
    described = (folders.DESCRIPTION, folders.INPUTS, folders.EXPECTED, folders.LATER_RUNS)
    for folder in {
        path if os.path.isdir(path) else path.parent for path in (Path(os.path.expanduser(file)) for file in files)
    }:
        files.append(folder / "checkpoint")
        if folders.case_folder(folder):
            files += [file for file in folder.iterdir() if file.name.lower() in described]
    check_outputs(outputs, [file for file in files if os.path.isfile(file)])


def read_picture_options(resize: str | None, pixel_range: str | None) -> "PictureOptions":
    from tfthaw.feeds.media import PictureOptions

    sizes = re.fullmatch(r"([1-9]\d{0,8})[x,]([1-9]\d{0,8})", resize or "")
    if resize is not None and not sizes:
        raise InputError(f"--resize takes HEIGHTxWIDTH, such as 224x224, not {resize!r}")
    ends = re.fullmatch(r"(-?\d+(?:\.\d+)?), ?(-?\d+(?:\.\d+)?)", pixel_range or "")
    if pixel_range is not None and not ends:
        raise InputError(f"--pixel-range takes LOW,HIGH, such as 0,1, not {pixel_range!r}")
    return PictureOptions(
        (int(sizes[1]), int(sizes[2])) if sizes else None, (float(ends[1]), float(ends[2])) if ends else None
    )


def read_feeds(
    model: "Model | Comparison",
    inputs: list[str] | None,
    files: list[Path] | None,
    pictures: "PictureOptions | None" = None,
) -> dict[str, Any]:
    """By tensor name. An --input replaces the array of the same name in a --feeds file."""
    feeds: dict[str, Any] = {}
    for file in files or ():
        feeds |= {str(model.graph.feed_name(name)): array for name, array in _named_arrays(model.graph, file).items()}
    given = set()
    for item in inputs or ():
        name, equals, text = item.partition("=")
        if not equals:
            if len(model.graph.inputs) != 1:
                raise InputError(f"--input takes NAME=FILE, not {item!r}")
            name, text = model.graph.inputs[0].name, item
        tensor = str(model.graph.feed_name(name))
        if tensor in given:
            raise InputError(f"{tensor} is fed twice")
        given.add(tensor)
        feeds[tensor] = _read_input(model.graph, name, text, pictures)
    return feeds


def _named_arrays(graph: "ModelGraph", file: Path) -> dict[str, Any]:
    """A case folder numbers its arrays, and names them in its case.json."""
    from tfthaw.conformance.cases.folders import case_folder, input_names, read_archive

    if file.suffix.lower() == ".json":
        from tfthaw.feeds.files import read_json_feeds

        return read_json_feeds(file, graph)
    arrays = read_archive(file)
    if not (all(key.isdecimal() for key in arrays) and case_folder(file.parent)):
        return arrays
    try:
        return {name: arrays[str(k)] for k, name in enumerate(input_names(file.parent))}
    except KeyError:
        raise FormatError(f"{file.with_name('case.json')} does not name the arrays of {file}") from None


def _read_input(graph: "ModelGraph", name: str, text: str, pictures: "PictureOptions | None") -> Any:
    from tfthaw.feeds.delimited import Spelt, parsed_array
    from tfthaw.feeds.files import read_feed
    from tfthaw.feeds.media import PictureOptions
    from tfthaw.graph.types import describe_shape

    tensor = graph.feed_name(name)
    if not os.path.isfile(text):
        try:
            value = json.loads({"True": "true", "False": "false"}.get(text, text), parse_constant=Spelt)
        except (ValueError, RecursionError):
            raise InputError(f"the value for {tensor} is neither a file nor JSON: {text!r}") from None
        return parsed_array(value, graph.frontend.feed_type(tensor).dtype, f"the feed {tensor}")
    spellings = [*(each.key for each in graph.inputs if each.name == str(tensor)), name, str(tensor), tensor.key]
    array, assumed = read_feed(Path(text), graph.frontend.feed_type(tensor), spellings, pictures or PictureOptions())
    if assumed:
        say(f"fed {name} from {text} as {describe_shape(array.shape)}: {assumed}")
    return array
