"""Finds TF1 loops, which are frames of Enter, Merge, Switch, NextIteration and Exit nodes, and makes each one node."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tfthaw import limits
from tfthaw.errors import GraphError, LimitError
from tfthaw.graph.frontend.names import TensorName
from tfthaw.importer.tensorflow.source import SourceNode

ENTER_OPS = frozenset({"Enter", "RefEnter"})
EXIT_OPS = frozenset({"Exit", "RefExit"})
MERGE_OPS = frozenset({"Merge", "RefMerge"})
SWITCH_OPS = frozenset({"Switch", "RefSwitch", "_SwitchN"})
NEXT_OPS = frozenset({"NextIteration", "RefNextIteration"})


class LoopVariable(NamedTuple):
    initial: TensorName  # outside the loop
    following: TensorName  # its value in the next iteration
    names: tuple[TensorName, ...]  # the outputs of its Merge and Switch nodes, which all stand for its present value
    is_ref: bool


@dataclass(frozen=True, eq=False)
class Loop:
    """A frame, as a node of the graph around it. Its outputs are `results`."""

    name: str
    inputs: tuple[TensorName, ...]  # all that it uses from outside
    controls: tuple[str, ...]
    nodes: dict[str, SourceNode]  # those within, less the ones that make it go round
    variables: tuple[LoopVariable, ...]
    condition: TensorName
    results: tuple[TensorName, ...]
    op: str = "LoopCond"
    is_input: bool = False


def collapse_loops(nodes: Mapping[str, SourceNode]) -> dict[str, SourceNode | Loop]:
    """Replace each outermost frame with a Loop, whose outputs the frame's Exit nodes then pass on."""
    if not any(node.op in ENTER_OPS for node in nodes.values()):
        return dict(nodes)
    frame_of, depth_of = _assign_frames(nodes)
    members: dict[str, dict[str, SourceNode]] = defaultdict(dict)
    for name, node in nodes.items():
        if name in frame_of:
            members[frame_of[name]][name] = node
    collapsed: dict[str, SourceNode | Loop] = {}
    for name, node in nodes.items():
        if name not in frame_of:
            collapsed[name] = node
        elif frame := members.pop(frame_of[name], None):
            own = [member for member in frame.values() if depth_of[member.name] == 1]
            loop = _read_loop(frame_of[name], frame, own)
            collapsed[loop.name] = loop
            for position, result in enumerate(loop.results):
                collapsed[result.node] = SourceNode(result.node, "Exit", (TensorName(loop.name, position),), (), {})
    for item in collapsed.values():
        for tensor in item.inputs:
            if tensor.node in nodes and tensor.node not in collapsed:
                raise GraphError(f"it uses {tensor} from inside a loop, other than through an Exit").at(
                    item.name, item.op
                )
    return collapsed


def _assign_frames(nodes: Mapping[str, SourceNode]) -> tuple[dict[str, str], dict[str, int]]:
    """The outermost frame of each node that is in one, and how many frames it is in. Enter and Exit are inside."""
    users: dict[str, list[SourceNode]] = defaultdict(list)
    for node in nodes.values():
        for source in (*(tensor.node for tensor in node.inputs), *node.controls):
            users[source].append(node)
    frame_of: dict[str, str] = {}
    depth_of: dict[str, int] = {}
    pending: list[tuple[SourceNode, str, int]] = [
        (node, "", 0)
        for node in nodes.values()
        if not any(source in nodes for source in (*(tensor.node for tensor in node.inputs), *node.controls))
    ]
    while pending:
        node, frame, depth = pending.pop()
        if node.op in ENTER_OPS:
            frame, depth = frame if depth else node.attrs["frame_name"], depth + 1
        if depth <= depth_of.get(node.name, -1):  # a node that takes values from several depths is at the deepest
            continue
        if depth > limits.MAX_NESTING:
            raise LimitError(f"loops are nested more than {limits.MAX_NESTING} deep").at(node.name, node.op)
        depth_of[node.name] = depth
        if depth:
            frame_of[node.name] = frame
        depth = max(depth - (node.op in EXIT_OPS), 0)
        pending += [(user, frame, depth) for user in users[node.name]]
    return frame_of, depth_of


def _read_loop(frame_name: str, frame: dict[str, SourceNode], own: list[SourceNode]) -> Loop:
    """`own` are the nodes of the frame that are in no inner one."""
    conditions = [node for node in own if node.op == "LoopCond"]
    if len(conditions) != 1:
        raise GraphError(
            f"the loop {frame_name!r} has {len(conditions)} LoopCond nodes that lead to the fetches instead of one; "
            "note that a tensor inside a loop cannot be fetched"
        )
    condition = TensorName(conditions[0].name, 0)
    switches: dict[TensorName, list[str]] = defaultdict(list)
    for node in own:
        if node.op in SWITCH_OPS and node.inputs[1:] == (condition,):
            switches[node.inputs[0]].append(node.name)
    variables = []
    for node in own:
        sources = [frame[tensor.node] for tensor in node.inputs if tensor.node in frame]
        following = [source for source in sources if source.op in NEXT_OPS]
        if node.op in MERGE_OPS and following:
            enters = [source for source in sources if source.op in ENTER_OPS and source.inputs]
            if len(enters) != 1 or len(following) != 1:
                raise GraphError("a loop's Merge needs one Enter and one NextIteration").at(node.name, node.op)
            if enters[0].inputs[0].node in frame:
                raise GraphError("its input is inside the loop that it enters").at(enters[0].name, enters[0].op)
            merged = TensorName(node.name, 0)
            names = (merged, *(TensorName(switch, side) for switch in switches.pop(merged, ()) for side in (0, 1)))
            step = TensorName(following[0].name, 0)
            variables.append(LoopVariable(enters[0].inputs[0], step, names, node.op == "RefMerge"))
    machinery = {name.node for variable in variables for name in variable.names}
    controls = tuple(dict.fromkeys(name for node in frame.values() for name in node.controls if name not in frame))
    inputs = tuple(dict.fromkeys(each for node in frame.values() for each in node.inputs if each.node not in frame))
    inner = {name: node for name, node in frame.items() if name not in machinery}
    for node in own:
        # What is left of the machinery only passes values on. Renamed, it is not taken for that of an inner loop.
        if node.name in inner and node.op in (*ENTER_OPS, *EXIT_OPS, *NEXT_OPS, "LoopCond"):
            inner[node.name] = SourceNode(node.name, "NextIteration", node.inputs, node.controls, {})
    for name, node in inner.items():
        if any(control not in inner for control in node.controls):
            kept = tuple(control for control in node.controls if control in inner)
            inner[name] = copy.copy(node)
            inner[name].controls = kept
    results = tuple(TensorName(node.name, 0) for node in own if node.op in EXIT_OPS)
    return Loop(conditions[0].name, inputs, controls, inner, tuple(variables), condition, results)
