"""Restores a model's checkpoint and runs its init ops."""

from tfthaw.errors import Error, UnsupportedError
from tfthaw.executor.planner import Setting
from tfthaw.executor.program import Program
from tfthaw.importer.translator import Translator


def start_up(translator: Translator, setting: Setting) -> None:
    """A part that cannot be done stops only the runs that need what it would have filled.

    Training checkpoints hold iterators and the like, and old graphs name vocabularies that did not come with them.
    A damaged checkpoint is an error at once.
    """
    source = translator.source
    unloaded: dict[str, Error] = {}
    pending: list[tuple[str, type[Error]]] = [(op, Error) for op in reversed(source.init_ops)]
    pending += [(source.restore_op, UnsupportedError)] if source.restore_op else []
    seen = set()
    while pending:
        op, tolerated = pending.pop()
        if op in seen:
            continue
        seen.add(op)
        try:
            program = Program(translator.translate({}, (), [op]), setting)
        except tolerated as error:
            nodes = translator.needed_nodes((), (), [op])
            if nodes[op].op == "NoOp":
                pending += [(part, tolerated) for part in reversed(nodes[op].controls)]
            else:
                stateful = (name for name, node in nodes.items() if node.definition and node.definition.stateful)
                unloaded |= dict.fromkeys(stateful, error)
        else:
            program.run(())
    translator.unloaded = unloaded
