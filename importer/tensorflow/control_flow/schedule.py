"""Puts TensorFlow nodes in an order in which they can run, and gathers those behind a Switch into conditionals.

Each node has a guard: the branches that must be taken for it to run. Connected nodes whose guards start with the
same predicate become one conditional, with the Merge nodes that end it. A graph that is not nested as tf.cond
nests it still works: a conditional is then cut into several, which hand values on to each other.
"""

import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfthaw import limits
from tfthaw.errors import GraphError, LimitError
from tfthaw.graph.frontend.names import TensorName
from tfthaw.graph.frontend.nodes import prune
from tfthaw.importer.tensorflow.control_flow.frames import MERGE_OPS, SWITCH_OPS, Loop, collapse_loops
from tfthaw.importer.tensorflow.source import SourceNode

Item: TypeAlias = SourceNode | Loop

# Where a graph leaves the order of a read and a write open, the read comes first, as it mostly does in TensorFlow.
_WRITING_OP = re.compile(r"Assign|Inplace|(Resource)?((Sparse)?Apply|Scatter(?!Nd$|NdNon))")


class Predicate(NamedTuple):
    tensor: TensorName
    branches: int


Guard: TypeAlias = tuple[tuple[Predicate, int], ...]


class Pick(NamedTuple):
    """A Merge, in a branch where it is known which input is live; None if none is."""

    merge: SourceNode
    position: int | None


class Conditional(NamedTuple):
    predicate: TensorName
    branches: tuple[list["Step"], ...]
    exports: tuple[TensorName, ...]  # what later steps use of all that the branches compute
    origin: Item


Step: TypeAlias = Item | Pick | Conditional


class Schedule(NamedTuple):
    steps: list[Step]
    results: tuple[TensorName, ...]


def schedule(
    nodes: Mapping[str, SourceNode],
    given: Collection[TensorName],
    results: Sequence[TensorName],
    targets: Iterable[str] = (),
) -> Schedule:
    """The steps that lead from the given tensors to the results and that run the targets."""
    items = collapse_loops(prune(nodes, given, results, targets))
    for result in results:
        if result not in given and result.node in nodes and result.node not in items:
            raise GraphError(f"{result} is inside a loop, and so cannot be fetched")
    sources = {name: _sources(item, items, given) for name, item in items.items()}
    position = {name: (bool(_WRITING_OP.match(items[name].op)), k) for k, name in enumerate(items)}
    order = _sort(sources, position.__getitem__)
    if len(order) < len(items):
        stuck = items[_on_cycle(sources, set(order))]
        raise GraphError("the graph has a cycle through this node").at(stuck.name, stuck.op)
    ordered = [items[name] for name in order]
    if not any(item.op in SWITCH_OPS or item.op in MERGE_OPS for item in ordered):
        return Schedule(list(ordered), tuple(results))
    arranger = _Arranger(ordered, sources, given)
    checked = tuple(arranger.require_live(result) for result in results)
    return Schedule(arranger.arrange(list(arranger.items.values()), {}, set(checked)), checked)


def branch_count(switch: SourceNode) -> int:
    count = switch.attrs.get("num_outs") if switch.op == "_SwitchN" else 2
    if not isinstance(count, int) or not 1 <= count <= limits.MAX_BRANCHES:
        message = f"the number of branches must be from 1 to {limits.MAX_BRANCHES}, not {count!r}"
        raise LimitError(message).at(switch.name, switch.op)
    return count


def _sources(item: Item, items: Mapping[str, Item], given: Collection[TensorName]) -> list[str]:
    if item.is_input:
        return []
    names = [tensor.node for tensor in item.inputs if tensor not in given]
    return [name for name in (*names, *item.controls) if name in items]


def _sort(sources: Mapping[str, Collection[str]], priority: Callable[[str], Any]) -> list[str]:
    """A topological order, which leaves out whatever is on or behind a cycle."""
    users = defaultdict(list)
    for name, needed in sources.items():
        for source in needed:
            users[source].append(name)
    waiting = {name: len(needed) for name, needed in sources.items()}
    ready = sorted((priority(name), name) for name, count in waiting.items() if not count)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[1])
        for user in users[order[-1]]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, (priority(user), user))
    return order


def _on_cycle(sources: Mapping[str, Collection[str]], done: set[str]) -> str:
    name, seen = next(name for name in sources if name not in done), set()
    while name not in seen:
        seen.add(name)
        name = next(source for source in sources[name] if source not in done)
    return name


class _Arranger:
    def __init__(self, ordered: list[Item], sources: dict[str, list[str]], given: Collection[TensorName]) -> None:
        self.items = {item.name: item for item in ordered}
        self.sources = sources
        self.given = given
        self.guards: dict[str, Guard] = {}
        self.predicates: dict[str, Predicate] = {}  # of each Switch
        for item in ordered:
            if isinstance(item, SourceNode) and item.op in SWITCH_OPS:
                self.predicates[item.name] = self._predicate(item)
            self.guards[item.name] = self._guard(item)
        # Nested as tf.cond nests it, a graph has each item arranged once for each level, and a Merge for each branch.
        rounds = 2 * limits.MAX_NESTING + max((predicate.branches for predicate in self.predicates.values()), default=0)
        self.work_left = rounds * _weight(ordered)

    def _predicate(self, switch: SourceNode) -> Predicate:
        """Traced to its source, so that switches on copies of one tensor are seen to agree."""
        if len(switch.inputs) != 2:
            raise GraphError(f"the op takes 2 inputs, not {len(switch.inputs)}").at(switch.name, switch.op)
        tensor = switch.inputs[1]
        while tensor not in self.given and (item := self.items[tensor.node]).inputs:
            if item.op != "Identity" and item.op not in SWITCH_OPS:
                break
            tensor = item.inputs[0]
        return Predicate(tensor, branch_count(switch))

    def _guard_of(self, tensor: TensorName) -> Guard:
        if tensor in self.given:
            return ()
        predicate = self.predicates.get(tensor.node)
        return self.guards[tensor.node] + (((predicate, tensor.output),) if predicate else ())

    def _guard(self, item: Item) -> Guard:
        if item.is_input or item.op == "ControlTrigger":
            return ()
        guards = [self._guard_of(tensor) for tensor in item.inputs]
        if item.op in MERGE_OPS and guards:
            return tuple(term for term in guards[0] if all(term in guard for guard in guards))
        guards += [self.guards[name] for name in item.controls if name in self.guards]
        guard = tuple(dict.fromkeys(itertools.chain(*sorted(guards, key=len, reverse=True))))
        if len(guard) > limits.MAX_NESTING:
            raise LimitError(f"branches are nested more than {limits.MAX_NESTING} deep").at(item.name, item.op)
        return guard

    def require_live(self, result: TensorName) -> TensorName:
        """A result that only some branches have is passed through a Merge of its own, which fails in the others."""
        if not self._guard_of(result):
            return result
        merge = SourceNode(str(result), "Merge", (result,), (), {})
        self.items[merge.name], self.guards[merge.name], self.sources[merge.name] = merge, (), [result.node]
        return TensorName(merge.name, 0)

    def _resolve(self, item: Item, taken: Mapping[Predicate, int]) -> Step | Predicate:
        """The step for a live item or, if that depends on one more predicate, the predicate."""
        undecided = _first_open(self.guards[item.name], taken)
        if undecided or not isinstance(item, SourceNode) or item.op not in MERGE_OPS:
            return undecided or item
        guards = {k: guard for k, tensor in enumerate(item.inputs) if _is_live(guard := self._guard_of(tensor), taken)}
        open_predicates = {k: _first_open(guard, taken) for k, guard in guards.items()}
        certain = [k for k, predicate in open_predicates.items() if predicate is None]
        if certain or not guards:
            return Pick(item, certain[0] if certain else None)
        return next(predicate for predicate in open_predicates.values() if predicate)

    def arrange(self, items: list[Item], taken: dict[Predicate, int], wanted: set[TensorName]) -> list[Step]:
        """The steps for `items`, which are in order, inside the branches `taken`."""
        live = [item for item in items if _is_live(self.guards[item.name], taken)]
        self.work_left -= _weight(live)
        if live and (self.work_left < 0 or len(taken) > limits.MAX_NESTING):
            raise LimitError("it depends on too many combinations of branches").at(live[-1].name, live[-1].op)
        resolved = {item.name: self._resolve(item, taken) for item in live}
        runs = self._runs(resolved)
        run_of = {name: k for k, run in enumerate(runs) for name in run}
        exports: dict[int, dict[TensorName, None]] = defaultdict(dict)
        uses = [(tensor, -1) for tensor in sorted(wanted)]
        for item in live:
            predicates = [predicate.tensor for predicate, _ in self.guards[item.name]]
            uses += [(tensor, run_of[item.name]) for tensor in (*item.inputs, *predicates)]
        for tensor, user in uses:
            if tensor not in self.given and run_of.get(tensor.node, user) != user:
                exports[run_of[tensor.node]][tensor] = None
        steps: list[Step] = []
        for k, run in enumerate(runs):
            step = resolved[run[0]]
            if isinstance(step, Predicate):
                members = [self.items[name] for name in run]
                branches = (self.arrange(members, taken | {step: b}, set(exports[k])) for b in range(step.branches))
                step = Conditional(step.tensor, tuple(branches), tuple(exports[k]), members[-1])
            steps.append(step)
        return steps

    def _runs(self, resolved: Mapping[str, Step | Predicate]) -> list[list[str]]:
        """The items in order: those that wait on a predicate in connected groups, the others alone."""
        predicate_of = {name: step for name, step in resolved.items() if isinstance(step, Predicate)}
        leaders = {name: name for name in resolved}

        def leader(name: str) -> str:
            while leaders[name] != name:
                leaders[name] = leaders[leaders[name]]
                name = leaders[name]
            return name

        for name, predicate in predicate_of.items():
            for source in self.sources[name]:
                if predicate_of.get(source) == predicate:
                    leaders[leader(source)] = leader(name)
        groups: dict[str, list[str]] = defaultdict(list)
        for name in resolved:
            groups[leader(name)].append(name)
        needs = {
            group: {leader(source) for name in names for source in self.sources[name] if source in resolved} - {group}
            for group, names in groups.items()
        }
        position = {name: k for k, name in enumerate(resolved)}
        runs = [groups[group] for group in _sort(needs, lambda group: position[groups[group][-1]])]
        placed = {name for run in runs for name in run}
        tangled = (name for name in resolved if name not in placed)
        return runs + [list(run) for _, run in itertools.groupby(tangled, lambda name: predicate_of.get(name, name))]


def _weight(items: Iterable[Item]) -> int:
    return sum(1 + len(item.inputs) for item in items)


def _is_live(guard: Guard, taken: Mapping[Predicate, int]) -> bool:
    return all(taken.get(predicate, branch) == branch for predicate, branch in guard)


def _first_open(guard: Guard, taken: Mapping[Predicate, int]) -> Predicate | None:
    return next((predicate for predicate, _ in guard if predicate not in taken), None)
