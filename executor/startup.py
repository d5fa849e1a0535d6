"""Restores a model's checkpoint and runs its init ops."""

from tfthaw.errors import Error, UnsupportedError
from tfthaw.executor.planner import Setting
from tfthaw.executor.program import Program
from tfthaw.importer.inlining import CALL_OPS, with_call_inlined
from tfthaw.importer.translator import Translator


def start_up(translator: Translator, setting: Setting) -> None:
    """A part that cannot be done stops only the runs that need what it would have filled.

    Training checkpoints hold iterators and the like, and old graphs name vocabularies that did not come with them.
    A damaged checkpoint is an error at once.
    """
    source = translator.source
    unloaded: dict[str, Error] = {}
    if source.restore_op:
        unloaded |= _run_in_parts(translator, setting, source.restore_op, UnsupportedError)
    for op in dict.fromkeys(source.init_ops):
        unloaded |= _run_in_parts(translator, setting, op, Error)
    translator.unloaded = unloaded


def _run_in_parts(translator: Translator, setting: Setting, whole: str, tolerated: type[Error]) -> dict[str, Error]:
    """Run as much of an op as can be built. Gives the stateful nodes of the rest, each with the reason."""
    unloaded: dict[str, Error] = {}
    pending, seen = [(translator, whole)], set()
    while pending:
        translator, op = pending.pop()
        if op in seen:
            continue
        seen.add(op)
        try:
            program = Program(translator.translate({}, (), [op]), setting)
        except tolerated as error:
            nodes = translator.needed_nodes((), (), [op])
            node = nodes[op]
            if node.op in CALL_OPS:
                source, parts = with_call_inlined(translator.source, node)
                translator = Translator(source, translator.seed)
            elif node.op in ("NoOp", "Identity"):
                parts = [*node.controls, *(each.node for each in node.inputs if each.node in nodes)]
            else:
                parts = []
                stateful = (name for name, each in nodes.items() if each.definition and each.definition.stateful)
                unloaded |= dict.fromkeys(stateful, error)
            pending += [(translator, part) for part in reversed(parts)]
        else:
            program.run(())
    return unloaded
