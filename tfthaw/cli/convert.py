"""tfthaw convert, which takes tf2onnx's flags too."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tfthaw.cli import options, reading
from tfthaw.cli.output import say
from tfthaw.errors import InputError, nearest

if TYPE_CHECKING:
    from tfthaw.exporter.conversion import Export
    from tfthaw.model import Model

# Unknown flags come to `convert`, which says what to do instead of those that tf2onnx has.
SETTINGS = {"ignore_unknown_options": True}
_CUT = "Cut the graph round such ops with --inputs and --outputs."
INSTEAD = {
    "--use-graph-names": "name the tensors with --inputs and --outputs, and they keep those names.",
    "--load_op_libraries": f"TensorFlow is not used, so its op libraries cannot be loaded. {_CUT}",
    "--continue_on_error": f"a model is written only if it is right. {_CUT}",
    "--output_frozen_graph": "leave it out. No frozen graph is made on the way.",
    "--debug": "use --verbose, or `tfthaw compare MODEL --engine onnx` to find a node that differs.",
}
_SHAPED_NAME = re.compile(r"\s*([^\[\],]+?)\s*(?:\[([^\[\]]*)\])?\s*(?:,|$)")
_DIFFERENCE = 1
_NEW_OBJECTS = 20_000  # between searches for cycles; Python's 700 would visit each module and node many times


def _option(*flags: str, metavar: str = "A,B", help: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, show_default=False)


@contextmanager
def _as_one_job() -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(_NEW_OBJECTS)
    try:
        from tfthaw.graph.frontend.reuse import reusing_graphs

        with reusing_graphs():
            yield
    finally:
        gc.set_threshold(*thresholds)


@_as_one_job()
def convert(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL", help="A TensorFlow, Keras, TFLite or TF.js model.", show_default=False),
    ] = None,
    source: Annotated[
        list[str] | None,
        _option(
            "--graphdef",
            "--input",
            "--saved-model",
            "--keras",
            "--tfjs",
            "--tflite",
            metavar="MODEL",
            help="The same as MODEL.",
        ),
    ] = None,
    checkpoint: options.Checkpoint = None,
    output: Annotated[
        Path | None, _option("--output", "-o", metavar="OUT.onnx", help="By default, MODEL's name with .onnx.")
    ] = None,
    inputs: Annotated[
        list[str] | None, _option("--inputs", help="Tensors to feed, each with a shape if you like: x:0[-1,224,224,3].")
    ] = None,
    outputs: options.Outputs = None,
    opset: Annotated[
        int | None, _option(metavar="N", help="The version of ONNX's ops, from 11. By default, 18 or what is needed.")
    ] = None,
    target: Annotated[
        str | None, _option(metavar="RUNTIME", help="Choose the forms for openvino, opencv or tensorrt.")
    ] = None,
    split: Annotated[
        bool, typer.Option("--split", help="If the whole does not convert, write the largest part.")
    ] = False,
    custom_ops: Annotated[
        str | None, _option(metavar="OP[:DOMAIN],...", help="Ops to pass through as they are.")
    ] = None,
    extra_opset: Annotated[
        str | None, _option("--extra_opset", metavar="DOMAIN:VERSION,...", help="The versions of other domains.")
    ] = None,
    signature: Annotated[
        str | None, _option("--signature", "--signature_def", metavar="NAME", help="The SavedModel signature to use.")
    ] = None,
    concrete_function: Annotated[
        int | None, _option("--concrete_function", metavar="N", help="The trace of __call__, or of that function.")
    ] = None,
    tags: Annotated[str | None, _option("--tags", "--tag", help="The tags of the SavedModel's graph.")] = None,
    init: options.Init = None,
    inputs_as_nchw: Annotated[str | None, _option(help="Inputs to take as NCHW instead of NHWC.")] = None,
    outputs_as_nchw: Annotated[str | None, _option(help="Outputs to give as NCHW instead of NHWC.")] = None,
    rename_inputs: Annotated[str | None, _option(help="The ONNX names of the inputs, in order.")] = None,
    rename_outputs: Annotated[str | None, _option(help="The ONNX names of the outputs, in order.")] = None,
    use_default: Annotated[str | None, _option("--use_default", help="Placeholders that keep their default.")] = None,
    ignore_default: Annotated[
        str | None, _option("--ignore_default", help="Placeholders that become inputs though they have a default.")
    ] = None,
    large_model: Annotated[
        bool, typer.Option("--large_model", "--external-data", help="Put the weights in OUT.onnx.data even below 2 GB.")
    ] = False,
    dequantize: Annotated[
        bool, typer.Option("--dequantize", help="Compute a quantised model in floats, without QuantizeLinear.")
    ] = False,
    feeds: options.FeedFiles = None,
    check: Annotated[bool, typer.Option(help="Run the file in onnxruntime, and compare it with the model.")] = True,
    rtol: Annotated[float | None, typer.Option(metavar="X", help="The check's relative tolerance.", min=0)] = None,
    atol: Annotated[float | None, typer.Option(metavar="X", help="The check's absolute tolerance.", min=0)] = None,
    verbose: Annotated[int, typer.Option("--verbose", "-v", count=True, help="Also list the file's ops.")] = 0,
) -> None:
    """Convert a model to ONNX, and check the result. A model that would be wrong is not written."""
    named = [*(arguments or ()), *(source or ())]
    path = _model_path(named if named or checkpoint is None else [str(checkpoint)])
    output = output or _default_output(path)
    shapes = _shaped_names(",".join(inputs or ()))

    if concrete_function is not None:
        signature = f"{signature or '__call__'}[{concrete_function}]"
    model = reading.open_model(path, tags, init, signature=signature, checkpoint=checkpoint if named else None)
    reading.protect_inputs(
        [output, Path(f"{output}.data"), *([_state_path(output)] if target else ())], model.graph, [path], feeds=feeds
    )
    fed = _with_defaults(model, list(shapes), options.names(use_default), options.names(ignore_default))
    ran = options.names(init) or _initialise(model, fed, options.names(outputs))
    given = reading.read_feeds(model, None, feeds)
    fixed = _ranks_of(model, given) | {
        name: shape for name, shape in shapes.items() if shape is not None and name in fed
    }
    settings = {
        "shapes": fixed,
        "rename_inputs": options.names(rename_inputs),
        "rename_outputs": options.names(rename_outputs),
        "inputs_as_nchw": options.names(inputs_as_nchw),
        "outputs_as_nchw": options.names(outputs_as_nchw),
        "external_data": large_model,
        "dequantize": dequantize,
        "target": target,
        "custom_ops": {op: domain for op, _, domain in (each.partition(":") for each in options.names(custom_ops))},
        "extra_opsets": _versions(options.names(extra_opset)),
        "split": split,
        "check": (lambda draft: _check(model, draft, given, ran, rtol=rtol, atol=atol)) if check else None,
    }
    written = model.to_onnx(output, fed, options.names(outputs), opset, **settings)
    if written.initial_state:
        _save_state(written)
    _describe(written, verbose)


def _model_path(words: list[str]) -> Path:
    for word in words:
        flag = word.partition("=")[0]
        if flag in INSTEAD:
            raise InputError(f"tfthaw has no {flag}: {INSTEAD[flag]}")
        if flag.startswith("-"):
            import inspect

            known = [f"--{name.replace('_', '-')}" for name in inspect.signature(convert).parameters]
            raise InputError(f"there is no option {flag}{nearest(flag, known)}")
    if len(words) != 1:
        raise InputError(f"name one model to convert, not {' and '.join(words) or 'none'}")
    return Path(words[0])


def _default_output(path: Path) -> Path:
    """A dot may be part of a name, as in net_v1.5."""
    path = Path(os.path.abspath(path))
    name = path.name if path.is_dir() else re.sub(r"\.[A-Za-z][A-Za-z0-9]*$", "", path.name)
    return Path(f"{name.strip('.') or path.parent.name}.onnx")


def _initialise(model: "Model", inputs: list[str], outputs: list[str]) -> list[str]:
    """Run the graph's own initialisers, unless they would stand in for trained weights."""
    from tfthaw.convert import initialise

    initialisers = initialise(model, inputs, outputs)
    for op in initialisers:
        say(f"ran the initialiser {op} first")
    return initialisers


def _versions(entries: list[str]) -> dict[str, int]:
    for entry in entries:
        if not re.fullmatch(r"[^:]+:\d{1,9}", entry):
            raise InputError(f"--extra_opset takes entries such as com.microsoft:1, not {entry!r}")
    return {domain: int(version) for domain, version in (entry.split(":") for entry in entries)}


def _state_path(output: Path) -> Path:
    return Path(f"{output}.state.npz")


def _save_state(export: "Export") -> None:
    from tfthaw.array_files import write_npz

    write_npz(_state_path(export.path), export.initial_state)
    say(f"the inputs of the state have no defaults: their first values are in {_state_path(export.path)}")


def _shaped_names(text: str) -> dict[str, list[int] | None]:
    """From "x:0[1,-1,3],y:0"."""
    shapes: dict[str, list[int] | None] = {}
    position = 0
    while position < len(text):
        match = _SHAPED_NAME.match(text, position)
        sizes = None if match is None or match[2] is None else options.names(match[2])
        if match is None or not all(re.fullmatch(r"-1|\d+", size) for size in sizes or ()):
            raise InputError(f"--inputs takes names such as x:0 or x:0[-1,224,224,3], not {text[position:]!r}")
        shapes[match[1]], position = None if sizes is None else list(map(int, sizes)), match.end()
    return shapes


def _with_defaults(model: "Model", inputs: list[str], used: list[str], ignored: list[str]) -> list[str]:
    """A placeholder with a default is an input only if it is named."""
    resolve = model.graph.feed_name
    for name in used + ignored:
        if (op := model.graph.nodes[resolve(name).node].op) != "PlaceholderWithDefault":
            raise InputError(f"{name} has no default: it is a {op}, not a PlaceholderWithDefault")
    inputs = [name for name in inputs if resolve(name) not in map(resolve, used)]
    return inputs + [str(resolve(name)) for name in ignored if resolve(name) not in map(resolve, inputs)]


def _ranks_of(model: "Model", feeds: dict[str, Any]) -> dict[str, list[int]]:
    """An input that declares no rank takes that of its example."""

    declared = {name: model.graph.frontend.feed_type(model.graph.feed_name(name)) for name in feeds}
    return {name: [-1] * feeds[name].ndim for name, type in declared.items() if type.shape is None}


def _check(model: "Model", draft: "Export", feeds: dict[str, Any], init: list[str], **tolerances: float | None) -> None:
    from tfthaw.conformance.export_check import can_check, check_export, loads_opset

    if not can_check():
        say("the file passed onnx's checker, but was not run: for that, install tfthaw[verify]")
        return
    if draft.custom_ops or not loads_opset(draft.opset):
        lack = f"kernel for {', '.join(sorted(draft.custom_ops))}" if draft.custom_ops else f"opset {draft.opset}"
        say(f"the file passed onnx's checker, but was not run: the installed onnxruntime has no {lack}")
        return
    if draft.cut and draft.cut.inputs and feeds:  # the part is checked on what the rest of the model makes of them
        feeds = feeds | dict(zip(draft.cut.inputs, model.run(draft.cut.inputs, feeds), strict=True))
        feeds = {name: array for name, array in feeds.items() if name in draft.inputs}
    try:
        report = check_export(model, draft, feeds, init, **tolerances)
    except InputError as error:
        if feeds:
            raise
        say(f"the file passed onnx's checker, but was not run: {error}")
        say("Give inputs for it with --feeds FILE.npz.")
        return
    print(report)
    if report.verdict == "differs":
        say("error: the ONNX model gives other results, so nothing was written")
        raise typer.Exit(_DIFFERENCE)


def _describe(export: "Export", verbose: int) -> None:
    from tfthaw.cli.output import print_table
    from tfthaw.graph.types import describe_shape

    def in_file(tensor: str, name: str) -> str:
        shape = export.shapes[tensor]
        return describe_shape((shape[0], shape[-1], *shape[1:-1]) if shape and name in export.nchw else shape)

    print_table("inputs", ([name, in_file(tensor, name), tensor] for tensor, name in export.inputs.items()))
    print_table("outputs", ([name, tensor] for tensor, name in export.outputs.items()))
    print_table("state", ([each.input or "(no input)", "->", each.output] for each in export.state))
    print_table("ops", export.ops.most_common() if verbose else ())
    for tensor in (tensor for tensor, shape in export.shapes.items() if shape is None):
        say(f"{tensor} takes any rank, which few runtimes allow: give it a shape, as in --inputs '{tensor}[-1,3]'")
    if export.cut and export.cut.inputs:
        say(f"only a part converts. Its inputs come from model.cut({list(export.inputs)})")
    if export.cut and export.cut.outputs:
        say(f"only a part converts. The rest is model.cut({list(export.wanted)}, {export.cut.outputs})")
    say(f"wrote {export.path} (opset {export.opset})")
