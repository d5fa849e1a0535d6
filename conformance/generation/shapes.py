"""Finds sizes for the inputs that leave them open, by asking the graph's own shape rules."""

import contextlib
import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.errors import Error, InputError, ShapeError
from tfthaw.graph import guards, ops
from tfthaw.graph.frontend.model_graph import ModelGraph
from tfthaw.graph.frontend.names import TensorName
from tfthaw.graph.guards import Condition
from tfthaw.graph.ir import Graph, Node, Value
from tfthaw.graph.ops import control
from tfthaw.graph.ops.neural import convolution, pooling
from tfthaw.graph.rewriter import Rewriter
from tfthaw.graph.sizes import Kind, Symbol, interpret, new_size
from tfthaw.graph.types import Shape, TensorType, shapes_agree
from tfthaw.importer.tensorflow.source import INPUT_OPS
from tfthaw.kernels import dtypes

Shapes: TypeAlias = dict[str, tuple[int, ...]]
Size: TypeAlias = tuple[str, int]  # an input and one of its axes

BATCHES = (4, 2, 1)
LADDER = (4, 8, 16, 32, 64, 28, 128, 224, 256, 299, 512, 1024, 4096, 16000)
RANKS = (2, 1, 0, 3, 4, 5)
MAX_ELEMENTS = 1 << 22  # that an input is given by choice
LARGE = 1 << 16  # elements, from which sizes are kept low
LARGEST_SOLUTION = 1 << 17
SOLUTIONS_SIFTED = 1024
GUARDS_DOUBTED = 3
SEARCH_STEPS = 400
LINK_STEPS = 48
SPREAD = 4  # a size varies over this many steps


class _Fit(NamedTuple):
    graph: Graph | None
    progress: int = 0  # nodes that were built before one refused
    lacks_room: bool = False  # for a window, in an image


class _Specialiser(Rewriter):
    """Stops at the first node that is sure to fail, as an assertion may be, or a loop whose body does not fit."""

    def __init__(self) -> None:
        super().__init__()
        self.progress, self.lacks_room = 0, False

    def rewrite(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        # A convolution's rule asks nothing of free channels, since they might come in groups.
        is_free = node.op is convolution.conv and inputs[0].shape and inputs[1].shape and inputs[0].shape[-1] is None
        if is_free and not guards.require_equal(inputs[0].sizes[-1], inputs[1].sizes[-2]):
            raise ShapeError("the channels are not the filter's")
        outputs = self.copy(node, inputs)
        if node.op is ops.gather and inputs[0].shape and inputs[1].const is not None:
            size, index = inputs[0].sizes[node.attrs["axis"]], int(inputs[1].const.max(initial=-1))
            if not guards.require_at_most(index + 1, size):
                raise ShapeError("a constant index is out of range")
        if node.op is control.assert_ and inputs[0].const is not None and not inputs[0].const.all():
            raise ShapeError("an assertion fails")
        if node.op in (convolution.conv, pooling.pool) and node.outputs[0].size != 0:
            self.lacks_room |= 0 in (outputs[0].shape or ())[1:]
        self.progress += 1
        return outputs


def _is_doomed(graph: Graph) -> bool:
    return any(
        node.op is ops.fail or (node.op is control.while_ and _is_doomed(node.regions[1])) for node in graph.nodes
    )


class _Findings(guards.Assumptions):
    """Also keeps the guards that are taken back when a node cannot be built."""

    def __init__(self, hints: Mapping[Symbol, int]) -> None:
        super().__init__(hints)
        self.learnt: list[Condition] = []

    def learn(self, condition: Condition, is_guess: bool = False) -> None:
        super().learn(condition, is_guess)
        if self.is_early(condition.expression):
            self.learnt.append(condition)


_ON_ARRAYS: Mapping[Kind, Callable[[Any, Any], Any]] = {
    "divide": lambda a, b: np.floor(a / np.where(b, b, np.inf)),
    "minimum": np.minimum,
    "maximum": np.maximum,
    "broadcast": lambda a, b: np.where(a == 1, b, a),
    "multiply": np.multiply,
}


def _solutions(wish: Condition, findings: _Findings, group: Collection[Symbol]) -> list[int]:
    """Values that grant the wish if all symbols of the group take them: the first that suit the earlier nodes too."""

    def holds(condition: Condition, values: Any) -> Any:
        found = interpret(
            condition.expression, lambda x: values if x in group else float(findings.hints[x]), _ON_ARRAYS
        )
        return {"==": np.equal, "!=": np.not_equal, ">=": np.greater_equal}[condition.relation](found, 0)

    if not np.ndim(granted := holds(wish, np.arange(1.0, LARGEST_SOLUTION))):
        return []
    values = suitable = np.flatnonzero(granted)[:SOLUTIONS_SIFTED] + 1.0
    for condition in set(findings.learnt) - {wish.negated()} if wish in findings.refused else ():
        suitable = suitable[np.broadcast_to(holds(condition, suitable), suitable.shape)]
    return [int(value) for value in (*suitable[:1], *values[:2])]


def _is_large(shapes: Shapes) -> bool:
    return sum(map(math.prod, shapes.values())) > LARGE


def _resized(shapes: Shapes, sizes: Iterable[Size], value: int) -> Shapes:
    changed = dict(shapes)
    for name, axis in sizes:
        changed[name] = (*changed[name][:axis], value, *changed[name][axis + 1 :])
    return changed


def _likely_shape(graph: ModelGraph, tensor: TensorName) -> Shape | None:
    """For a tensor that declares none: what was noted when the graph was saved, or what its own inputs give it."""
    node = graph.nodes[tensor.node]
    noted = node.attrs.get("_output_shapes", ())
    if tensor.output < len(noted) and noted[tensor.output] is not None:
        return noted[tensor.output]
    return None if node.op in INPUT_OPS else graph.tensor(str(tensor)).shape


class ShapeSearch:
    def __init__(self, subject: ModelUnderTest, fixed: Mapping[str, tuple[int, ...]]) -> None:
        graph = subject.graph
        tensors = {name: TensorName.parse(name) for name in subject.inputs}
        types = {name: graph.frontend.feed_type(tensor) for name, tensor in tensors.items()}
        self.dtypes = {name: type.dtype for name, type in types.items()}
        self._declared = {
            name: _likely_shape(graph, tensors[name]) if type.shape is None else type.shape
            for name, type in types.items()
        }
        for name, shape in fixed.items():
            if name not in types:
                raise InputError(f"a shape is given for {name}, which is not an input")
            if not shapes_agree(types[name].shape, shape) or min(shape, default=0) < 0:
                raise ShapeError(f"the feed {name} must be {types[name]}, but has the shape {list(shape)}")
        self._declared |= fixed
        self.has_unknowns = any(shape is None or None in shape for shape in self._declared.values())
        self._core = subject.core
        self._links: dict[tuple[int, ...], list[tuple[list[Size], int]]] = {}  # by the ranks of the inputs
        self._last_fit: tuple[Shapes | None, _Fit] = None, _Fit(None)

    def specialised(self, shapes: Shapes) -> Graph | None:
        """The core graph for these shapes, with its inputs in their order. None if they do not fit."""
        return self._fit(shapes).graph

    def _fit(self, shapes: Shapes) -> _Fit:
        if shapes != self._last_fit[0]:
            self._last_fit = dict(shapes), self._specialise(shapes)
        return self._last_fit[1]

    def _specialise(self, shapes: Shapes) -> _Fit:
        if self._core is None:
            return _Fit(None)
        specialiser = _Specialiser()
        try:
            graph = specialiser.apply(self._core, [TensorType(self.dtypes[name], shapes[name]) for name in self.dtypes])
        except Error:
            return _Fit(None, specialiser.progress)
        return _Fit(None if _is_doomed(graph) else graph, specialiser.progress, specialiser.lacks_room)

    def _repairs(self, shapes: Shapes, groups: Iterable[list[Size]]) -> Iterator[Shapes]:
        """Builds the graph with a symbol for each open size, and solves for what its rules have refused."""
        assert self._core is not None
        free = {size: new_size() for size in self._open_sizes(shapes)}
        symbols = {size: symbol for size, each in free.items() for symbol in each.symbols}
        findings = _Findings({symbol: shapes[name][axis] for (name, axis), symbol in symbols.items()})
        types = [
            TensorType(dtype, tuple(free.get((name, axis), size) for axis, size in enumerate(shapes[name])))
            for name, dtype in self.dtypes.items()
        ]
        with guards.assuming(findings), contextlib.suppress(Error):
            _Specialiser().apply(self._core, types)
        wishes = [*findings.refused[:1], *(each.negated() for each in findings.learnt[: -GUARDS_DOUBTED - 1 : -1])]
        for wish, group in itertools.product(dict.fromkeys(wishes), groups):
            for value in _solutions(wish, findings, {symbols[size] for size in group}):
                yield _resized(shapes, group, value)

    def _works(self, shapes: Shapes) -> bool:
        return self._is_modest(shapes) and self._is_useful(self._fit(shapes))

    def _is_useful(self, fit: _Fit) -> bool:
        """A picture that is smaller than a window may give an empty result in place of an error."""
        if fit.graph is None or self._core is None or fit.lacks_room:
            return False
        return all(
            new.size != 0 or old.size == 0 for new, old in zip(fit.graph.outputs, self._core.outputs, strict=True)
        )

    def _is_modest(self, shapes: Shapes) -> bool:
        least = self._filled(1, 1)
        return all(math.prod(shapes[name]) <= max(MAX_ELEMENTS, math.prod(least[name])) for name in shapes)

    def _open_sizes(self, shapes: Shapes) -> list[Size]:
        return [
            (name, axis)
            for name, declared in self._declared.items()
            for axis in range(len(shapes[name]))
            if declared is None or declared[axis] is None
        ]

    def _filled(self, batch: int, other: int, rank: int = RANKS[0]) -> Shapes:
        shapes = {}
        for name, declared in self._declared.items():
            if declared is None:
                declared = () if self.dtypes[name] == dtypes.BOOL else (None,) * rank
            shapes[name] = tuple((other if k else batch) if size is None else size for k, size in enumerate(declared))
        return shapes

    def solutions(self) -> Iterator[Shapes]:
        """Searches best first, by how far the graph gets. If nothing fits, gives the shapes that got furthest."""
        start = self._filled(BATCHES[0], LADDER[0])
        start = self._filled(BATCHES[1], LADDER[0]) if _is_large(start) else start
        order = itertools.count()
        pending = [(0, next(order), start)] if self.has_unknowns and self._core is not None else []
        seen: set[tuple[tuple[int, ...], ...]] = set()
        best, furthest, found = start, -1, False
        while pending and len(seen) < SEARCH_STEPS:
            shapes = heapq.heappop(pending)[2]
            if tuple(shapes.values()) in seen or (seen and not self._is_modest(shapes)):
                continue
            seen.add(tuple(shapes.values()))
            fit = self._fit(shapes)
            if self._is_useful(fit):
                found = True
                yield shapes
            if fit.progress > furthest:
                best, furthest = shapes, fit.progress
            # Shapes that fit, and yet did not run, lead nowhere better than the others.
            rank = 0 if self._is_useful(fit) else -fit.progress
            for neighbour in self._neighbours(shapes, fit):
                heapq.heappush(pending, (rank, next(order), neighbour))
        if not found:
            yield best

    def _neighbours(self, shapes: Shapes, fit: _Fit) -> Iterator[Shapes]:
        sizes = self._open_sizes(shapes)
        leading, others = [size for size in sizes if not size[1]], [size for size in sizes if size[1]]
        unranked = [name for name, declared in self._declared.items() if declared is None]
        for names in [unranked, *([name] for name in unranked)]:
            for rank in RANKS:
                yield shapes | {name: (*shapes[name], *LADDER[:1] * rank)[:rank] for name in names}
        yield from (_resized(shapes, others or leading, size) for size in LADDER)
        of_one_input = ([size for size in others if size[0] == name] for name in shapes)
        groups = [group for group in (*of_one_input, leading, others, *([size] for size in sizes)) if group]
        if fit.graph is None:
            yield from self._repairs(shapes, groups)
        yield from (_resized(shapes, leading, size) for size in (*BATCHES, *LADDER))

    def _find_links(self, shapes: Shapes) -> list[tuple[list[Size], int]]:
        """The smallest groups of sizes that can change if they do so together, each with a step that works."""
        free, links = self._open_sizes(shapes), []

        def candidates() -> Iterator[list[Size]]:
            yield from ([size] for size in list(free))
            yield from map(list, itertools.combinations(list(free), 2) if len(free) <= 6 else ())
            yield [size for size in free if not size[1]]
            yield from map(list, itertools.combinations(list(free), 3) if len(free) <= 6 else ())
            yield list(free)

        tried = 0
        for group in candidates():
            values = {shapes[name][axis] for name, axis in group}
            if len(values) != 1 or not set(group) <= set(free) or tried >= LINK_STEPS:
                continue
            tried += 1
            (value,) = values
            # Twice the channels would still fit a convolution, but as one of two groups.
            is_last = any(axis == len(shapes[name]) - 1 for name, axis in group)
            steps = (1, value) if value >= LADDER[1] and not is_last else (1,)
            if step := next((step for step in steps if self._works(_resized(shapes, group, value + step))), 0):
                links.append((group, step))
                free[:] = [size for size in free if size not in group]
        return links

    def linked_sizes(self, shapes: Shapes) -> list[list[Size]]:
        return [group for group, _ in self._find_links(shapes)]

    def varied(self, shapes: Shapes, random: np.random.Generator) -> Shapes:
        """Other shapes that fit. Sizes that may differ mostly do, since equal ones hide a mix-up of axes."""
        ranks = tuple(map(len, shapes.values()))
        if ranks not in self._links:
            self._links[ranks] = self._find_links(shapes)
        moves = random.permutation(max(SPREAD, len(self._links[ranks])))
        changed = shapes
        for (group, step), move in zip(self._links[ranks], moves, strict=False):
            name, axis = group[0]
            changed = _resized(
                changed, group, shapes[name][axis] + step * int(move % 2 if step > 1 or _is_large(shapes) else move)
            )
        return changed if changed == shapes or self._works(changed) else shapes
