"""Scores parts on Ray Data. A worker holds one model, reads its own rows and saves its own parts."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfthaw.batch.formats import open_table
from tfthaw.batch.ray_cluster import LOCAL, connected
from tfthaw.batch.scorer import Scorer
from tfthaw.batch.tables import Table
from tfthaw.batch.workspace import DESCRIPTION, Workspace
from tfthaw.errors import Error, InputError
from tfthaw.kernels.dtypes import Array


class Worker:
    def __init__(self, scorer: Any, data: Path, workspace: Workspace) -> None:
        """`scorer` is a reference into Ray's object store."""
        import ray

        self.scorer: Scorer = ray.get(scorer)
        self.data, self.workspace = data, workspace
        self.table: Table | None = None

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        """A fault of the input comes back as text, since Ray would bury it in tracebacks."""
        faults = [self._score(range(start, stop)) for start, stop in zip(batch["start"], batch["stop"], strict=True)]
        return {**batch, "fault": np.array(faults, object)}

    def _score(self, part: range) -> str:
        if not (self.workspace.folder / DESCRIPTION).exists():
            return f"a worker cannot see {self.workspace.folder}: every node needs the data and the output's folder"
        try:
            self.table = self.table or open_table(self.data)
            self.workspace.save(part, self.scorer.score(self.table, part))
        except Error as error:
            return str(error)
        return ""


def score_on_ray(
    scorer: Scorer,
    data: Path,
    workspace: Workspace,
    parts: Sequence[range],
    address: str,
    workers: int | None,
    cores: int,
) -> Iterator[range]:
    """Gives each part once it is saved, in any order. Saving a part twice does no harm, so Ray may retry freely."""
    with connected(address) as ray:
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        room = int(ray.cluster_resources().get("CPU", 0)) // cores
        if not room and address == LOCAL:
            raise InputError(f"a worker needs {cores} cores, which this machine does not have")
        most = min(workers or len(parts), len(parts))
        pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=max(min(most, room), 1), max_size=most)
        tasks = ray.data.from_items(
            [{"start": part.start, "stop": part.stop} for part in parts], override_num_blocks=len(parts)
        )
        scored = tasks.map_batches(
            Worker,
            fn_constructor_args=(ray.put(scorer), data, workspace),
            batch_size=None,
            compute=pool,
            num_cpus=cores,
        )
        try:
            for batch in scored.iter_batches(batch_size=None, prefetch_batches=0):
                for start, stop, fault in zip(batch["start"], batch["stop"], batch["fault"], strict=True):
                    if fault:
                        raise InputError(fault)
                    yield range(start, stop)
        except ray.exceptions.RayError as error:
            raise InputError(f"Ray failed, and the same command resumes the job: {error}") from None
