"""Feeds a table's rows to a model, and checks that what comes back is rows too."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfthaw.batch.data.tables import Rows, Table, check_same_rows
from tfthaw.batch.feeder import Batch, Feeder
from tfthaw.batch.mixing import MixingProbe
from tfthaw.conformance.model_under_test import ModelUnderTest
from tfthaw.errors import Error, InputError, ShapeError
from tfthaw.graph.types import Shape
from tfthaw.kernels.dtypes import Array
from tfthaw.model import Model


class Scorer:
    """`columns` names the columns of each input that is not named like one. `constants` are fed to every batch."""

    def __init__(
        self,
        model: Model,
        table: Table,
        columns: Mapping[str, str],
        constants: Mapping[str, Any],
        outputs: Sequence[str] | None,
        init: Sequence[str] | None,
        batch_size: int | None,
        *,
        keys: Sequence[str] = (),
        pad: str | None = None,
        ragged_results: bool = False,
    ) -> None:
        graph = model.graph
        subject = ModelUnderTest.of(graph, [*columns, *constants], outputs, init)
        if init is None:
            graph.frontend.check_trained(subject.needed_nodes)
        _refuse_state(subject)
        for op in subject.init:
            model.run([f"^{op}"])
        self.model, self.init, self.constants = model, subject.init, subject.convert(constants)
        self.outputs = {name: str(graph.fetch_name(name)) for name in outputs or graph.signature.outputs}
        chosen = {str(graph.feed_name(name)): column for name, column in columns.items()}
        inputs = [name for name in subject.inputs if name not in self.constants]
        parses_examples = any(node.op.startswith("Parse") and "Example" in node.op for node in subject.all_nodes)
        self.feeder = Feeder(graph, inputs, chosen, table, keys, pad, parses_examples)
        self._fixed_rows = _fixed_rows({name: type.shape for name, type in self.feeder.types.items()})
        if self._fixed_rows and batch_size not in (None, self._fixed_rows):
            raise InputError(f"the model takes exactly {self._fixed_rows} rows at a time, not {batch_size}")
        self.batch_size = self._fixed_rows or batch_size or table.batch_size
        self._ragged_results = False  # in the trial, where only the number of rows changes
        self._probe = MixingProbe(subject.dependence.generators, self._fixed_rows)
        self.sample: dict[str, Array] = {}  # the results of the first row
        self.row_bytes = self._try_first_row(table)
        self._ragged_results = ragged_results

    def _try_first_row(self, table: Table) -> int:
        """With two numbers of rows, since a first axis could equal one by chance. Gives the size of a row."""
        feeds = next(self.feeder.batches(table, range(1), 1)).feeds
        for rows in [self._fixed_rows] if self._fixed_rows else (1, 2):
            results = self._run({name: array.repeat(rows, 0) for name, array in feeds.items()}, "row 0")
            self.sample = {name: array[:1] for name, array in results.items()}
        return sum(array.nbytes for array in (*feeds.values(), *self.sample.values()))

    def score(self, table: Table, rows: range) -> list[Rows]:
        """In the order of `outputs`."""
        numbers: list[int] = []
        batches = []
        for batch in self.feeder.batches(table, rows, self.batch_size):
            numbers += batch.rows
            batches.append(self._score_batch(batch))
        return [_in_order([batch[name] for batch in batches], np.argsort(numbers)) for name in self.outputs]

    def _score_batch(self, batch: Batch) -> dict[str, Array]:
        feeds, rows = batch.feeds, len(batch.rows)
        if self._fixed_rows and rows < self._fixed_rows:
            filled = np.arange(self._fixed_rows).clip(max=rows - 1)
            feeds = {name: array[filled] for name, array in feeds.items()}
        run = partial(self._run, where=f"rows {batch.rows[0]:,} to {batch.rows[-1]:,}")
        results = run(feeds)
        self._probe.check(run, feeds, results, self.model.resources)
        return {name: array[:rows] for name, array in results.items()}

    def _run(self, feeds: dict[str, Array], where: str) -> dict[str, Array]:
        rows = len(next(iter(feeds.values())))
        try:
            results = dict(
                zip(self.outputs, self.model.run(self.outputs.values(), feeds | self.constants), strict=True)
            )
            for name, array in results.items():
                if array.shape[:1] != (rows,):
                    raise ShapeError(
                        f"the first axis of the output {name} is not the rows: its shape is {list(array.shape)} for a "
                        f"batch of {rows}; choose other outputs with --outputs"
                    )
                first = self.sample.get(name, array)
                if first.ndim != array.ndim or not self._ragged_results:
                    check_same_rows(f"the output {name}", first, array)
        except Error as error:
            error.args = (f"{error.args[0]} (in {where})", *error.args[1:])
            raise
        return results


def _in_order(batches: Sequence[Array], order: Array) -> Rows:
    if len({batch.shape[1:] for batch in batches}) == 1:
        joined = np.concatenate(batches)
        return joined if (np.diff(order) > 0).all() else joined[order]
    rows = [row for batch in batches for row in batch]
    return [rows[k] for k in order]


def _refuse_state(subject: ModelUnderTest) -> None:
    if subject.dependence.is_stateful:
        writers = subject.dependence.writers.items()
        changes = (f"the node {nodes[0].name!r} changes the variable {name!r}" for name, nodes in writers)
        raise InputError(
            f"the model keeps state ({next(changes, 'a run changes a table')}), so a row's result would depend on the "
            "rows before it, and on where a job was resumed"
        )


def _fixed_rows(shapes: Mapping[str, Shape | None]) -> int | None:
    """The batch size, if the model declares one."""
    if scalars := [name for name, shape in shapes.items() if shape == ()]:
        raise InputError(f"the input {scalars[0]} is a scalar, and takes no rows: feed it a constant with --input")
    sizes = {name: shape[0] for name, shape in shapes.items() if shape and shape[0] is not None}
    if len(set(sizes.values())) > 1 or 0 in sizes.values():
        listed = ", ".join(f"{size} in {name}" for name, size in sizes.items())
        raise InputError(f"the first axes of the inputs cannot all be the rows: their sizes are {listed}")
    return next(iter(sizes.values()), None)
