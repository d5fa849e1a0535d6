"""From a loaded model to an ONNX file."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import onnx

from tfthaw.errors import InputError
from tfthaw.exporter.assembly import Block
from tfthaw.exporter.attempts import Job, convert_or_cut
from tfthaw.exporter.custom_ops import with_custom_ops
from tfthaw.exporter.cuts import Cut
from tfthaw.exporter.input_types import declared_types
from tfthaw.exporter.protos import Names, model_proto
from tfthaw.exporter.target import Runtime
from tfthaw.exporter.writing import write_model
from tfthaw.files import drafting
from tfthaw.graph.frontend.model_graph import ModelGraph
from tfthaw.graph.frontend.names import TensorName
from tfthaw.graph.passes.portable.variables import Carried
from tfthaw.graph.resources import Resources
from tfthaw.graph.types import Shape
from tfthaw.kernels.dtypes import Array

# The last is the latest that has been tested in onnxruntime.
OPSETS = range(11, min(26, onnx.defs.onnx_opset_version()) + 1)


class State(NamedTuple):
    """A variable that the graph changes, and the ONNX names of its value before and after a run."""

    variable: str
    input: str | None  # None if the graph overwrites it before any read
    output: str


@dataclass(frozen=True)
class Export:
    path: Path
    inputs: dict[str, str]  # the ONNX name of each tensor
    outputs: dict[str, str]
    state: list[State]
    shapes: dict[str, Shape | None]  # what each input tensor must fit; NHWC even if the file takes NCHW
    nchw: frozenset[str]  # the ONNX names of the inputs and outputs that are NCHW
    ops: Counter[str]  # how many nodes of each ONNX op the file has
    opset: int
    custom_ops: frozenset[str]  # which a runtime needs further kernels for
    cut: Cut | None  # where `split` cut the graph, if it had to
    wanted: list[str]  # the output tensors that were asked for
    initial_state: dict[str, Array]  # by input; only for a target, whose files have no defaults


Endpoints = list[tuple[TensorName, str]]  # with their ONNX names


def _input_key(graph: ModelGraph, name: str) -> str | None:
    """tf2onnx knows the arguments of a signature as "key:0", and names its inputs by their keys."""
    key = name.removesuffix(":0")
    is_key = graph.signature_name is not None and key not in graph.nodes and key in graph.signature.inputs
    return key if is_key else None


def _output_key(graph: ModelGraph, name: str, tensor: TensorName) -> str | None:
    """And it knows the results as "Identity:0" and so on, without the call that they are in."""
    if graph.signature_name is None or name in graph.signature.outputs or name.partition(":")[0] in graph.nodes:
        return None
    sources = {key: graph.nodes[node].inputs[k : k + 1] for key, (node, k) in graph.signature.outputs.items()}
    return next((key for key, source in sources.items() if source == (tensor,)), None)


def _result_named(graph: ModelGraph, name: str) -> object:
    tensor = graph.fetch_name(name)
    key = _output_key(graph, name, tensor) if isinstance(tensor, TensorName) else None
    return tensor if key is None else graph.signature.outputs[key]


def _endpoints(
    graph: ModelGraph, inputs: Iterable[str] | None, outputs: Iterable[str] | None
) -> tuple[Endpoints, Endpoints]:
    """What is named keeps that name. The rest has its key in a signature, or else its tensor's name."""
    inputs, outputs = ([names] if isinstance(names, str) else names for names in (inputs, outputs))
    has_keys = graph.signature_name is not None
    fetches: Endpoints = []
    for name in outputs or ():
        tensor = graph.fetch_name(name)
        if not isinstance(tensor, TensorName):
            raise InputError(f"{name} has no output, so it cannot be an output of an ONNX model")
        fetches.append((tensor, _output_key(graph, name, tensor) or name))
    if not fetches:
        fetches = [(tensor, key if has_keys else str(tensor)) for key, tensor in graph.signature.outputs.items()]
    if not fetches:
        raise InputError("the graph has no outputs of its own: name some with --outputs")
    feeds = [(graph.feed_name(name), _input_key(graph, name) or name) for name in inputs or ()]
    fed, wanted = [tensor for tensor, _ in feeds], [tensor for tensor, _ in fetches]
    if len(set(fed)) < len(fed):
        raise InputError(f"{next(name for name in fed if fed.count(name) > 1)} is named twice as an input")
    if has_keys:
        needed = graph.frontend.needed_nodes(fed, wanted)
        is_whole = not fed and not outputs
        keyed = {tensor: key for key, tensor in graph.signature.inputs.items() if tensor not in fed}
        if fed:  # a signature may also list inner tensors, which then follow from the named inputs
            keyed = {tensor: key for tensor, key in keyed.items() if graph.nodes[tensor.node].is_input}
        feeds += [(tensor, key) for tensor, key in keyed.items() if is_whole or tensor.node in needed]
    others = graph.frontend.unfed([tensor for tensor, _ in feeds], wanted)
    return feeds + [(tensor, str(tensor)) for tensor in others], list(dict.fromkeys(fetches))


def _renamed(endpoints: Endpoints, names: Sequence[str] | None, role: str) -> Endpoints:
    if not names:
        return endpoints
    if len(names) != len(endpoints) or len(set(names)) < len(names):
        listed = ", ".join(name for _, name in endpoints)
        raise InputError(f"there must be a distinct new name for each of the {role}, which are {listed}")
    return [(tensor, name) for (tensor, _), name in zip(endpoints, names, strict=True)]


def _positions(endpoints: Endpoints, names: Collection[str], resolve: Callable[[str], object], role: str) -> list[int]:
    tensors: list[object] = [tensor for tensor, _ in endpoints]
    own = [name for _, name in endpoints]
    for name in names:
        if name not in own and resolve(name) not in tensors:
            raise InputError(f"{name} cannot be made NCHW, since it is not one of the {role}")
    return [own.index(name) if name in own else tensors.index(resolve(name)) for name in names]


def _kept(endpoints: Endpoints, tensors: Iterable[TensorName]) -> Endpoints:
    return [(tensor, dict(endpoints).get(tensor, str(tensor))) for tensor in tensors]


def _runtime(target: str | None) -> Any:
    if target is not None and target not in get_args(Runtime):
        raise InputError(f"the target must be one of {', '.join(get_args(Runtime))}, not {target!r}")
    return target


def _name_ends(main: Block, feeds: Endpoints, fetches: Endpoints, carried: list[Carried]) -> list[State]:
    names = Names()
    inputs, outputs = iter(main.inputs), list(main.outputs)
    for (_, name), wire in zip(feeds, inputs, strict=False):
        wire.name = names.fresh(name)
    for position, endpoint in enumerate(fetches):
        if endpoint in feeds and main.inputs[feeds.index(endpoint)].type == outputs[position].type:
            outputs[position] = main.inputs[feeds.index(endpoint)]
        else:
            outputs[position].name = names.fresh(endpoint[1])
    main.outputs = outputs
    state = []
    for (resource, initial), output in zip(carried, outputs[len(fetches) :], strict=True):
        before = None if initial is None else next(inputs)
        if before is not None:
            before.name, before.const = names.fresh(resource.name), initial
        output.name = names.fresh(f"{resource.name}_next")
        state.append(State(resource.name, before.name if before else None, output.name))
    return state


def export(
    graph: ModelGraph,
    resources: Resources,
    path: str | os.PathLike[str],
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    opset: int | None = None,
    *,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    rename_inputs: Sequence[str] | None = None,
    rename_outputs: Sequence[str] | None = None,
    inputs_as_nchw: Collection[str] = (),
    outputs_as_nchw: Collection[str] = (),
    external_data: bool = False,
    split: bool = False,
    target: str | None = None,
    custom_ops: Mapping[str, str | None] | None = None,
    extra_opsets: Mapping[str, int] | None = None,
    name: str | None = None,
    names: Mapping[str, str] | None = None,
    dequantize: bool = False,
    check: Callable[[Export], object] | None = None,
) -> Export:
    """Write a model that gives TensorFlow's answers, or raise an error and write nothing.

    `shapes` fixes sizes of inputs, with None or -1 for those that stay free. `check` is called on a draft of the
    file, and stops the export by raising. docs/onnx.md has the rest.
    """
    if opset is not None and (not isinstance(opset, int) or opset not in OPSETS):
        raise InputError(f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}")
    if graph.frontend.is_quantised:
        frontend = graph.frontend.with_arithmetic("float" if dequantize else "qdq")
        graph = ModelGraph(frontend, graph.signature_name, graph.seed)
    feeds, fetches = _endpoints(graph, inputs, outputs)
    fed = [tensor for tensor, _ in feeds]
    given = {
        graph.feed_name(name): tuple(None if n == -1 else n for n in sizes) for name, sizes in (shapes or {}).items()
    }
    for tensor, shape in given.items():
        if tensor not in fed or not all(size is None or size >= 0 for size in shape):
            raise InputError(f"a shape must be that of an input, with sizes or -1: {tensor} is given {list(shape)}")
    feeds, fetches = ([(x, (names or {}).get(own, own)) for x, own in ends] for ends in (feeds, fetches))
    feeds, fetches = _renamed(feeds, rename_inputs, "inputs"), _renamed(fetches, rename_outputs, "outputs")
    nchw = (
        _positions(feeds, inputs_as_nchw, graph.feed_name, "inputs"),
        _positions(fetches, outputs_as_nchw, graph.fetch_name if outputs else partial(_result_named, graph), "outputs"),
    )
    wanted, declared = [tensor for tensor, _ in fetches], declared_types(graph, fed, given)
    graph = with_custom_ops(graph, custom_ops, wanted) if custom_ops else graph
    job = Job(graph, resources, declared, wanted, opset, _runtime(target), nchw)
    job, (main, carried, types, opset), cut = convert_or_cut(job, split)
    if cut is not None:
        feeds, fetches, nchw = _kept(feeds, job.declared), _kept(fetches, job.fetches), job.nchw
    state = _name_ends(main, feeds, fetches, carried)
    initial_state = {}
    for wire in main.inputs if target else ():  # to these runtimes, an input with a default is a constant
        if wire.const is not None:
            initial_state[str(wire.name)], wire.const = wire.const, None
    result = Export(
        Path(path),
        {str(tensor): str(wire.name) for (tensor, _), wire in zip(feeds, main.inputs, strict=False)},
        {str(tensor): str(wire.name) for (tensor, _), wire in zip(fetches, main.outputs, strict=False)},
        state,
        {str(tensor): type.shape for tensor, type in types.items()},
        frozenset(
            str(ends[k].name) for ends, chosen in zip((main.inputs, main.outputs), nchw, strict=True) for k in chosen
        ),
        Counter(step.name for step in main.walk()),
        opset,
        frozenset(step.name for step in main.walk() if step.name in (custom_ops or ()) and step.domain),
        cut,
        list(map(str, wanted)),
        initial_state,
    )
    with drafting(Path(path)) as draft:
        write_model(
            *model_proto(main, opset, name or "main", extra_opsets, nests=not external_data), draft, external_data
        )
        del main  # and with it the folded weights, before a check loads them again
        if check is not None:
            check(replace(result, path=draft))
    return result
