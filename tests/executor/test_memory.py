import numpy as np
import pytest

from tfthaw.executor.instructions import Call, Jump, Label, Place
from tfthaw.executor.memory import plan_memory
from tfthaw.graph.ir import Origin
from tfthaw.graph.types import TensorType


def place(nbytes):
    return Place(TensorType(np.dtype("uint8"), (nbytes,)))


def step(inputs, output):
    return Call(print, inputs, [output], False, Origin())


def overlap(a, b):
    return a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes


@pytest.mark.parametrize("seed", range(20))
def test_places_that_are_alive_together_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    places = [place(int(rng.integers(1, 1000))) for _ in range(60)]
    uses = [rng.integers(max(0, k - 9), k, 2) if k else [] for k in range(60)]
    _, size = plan_memory([step([places[j] for j in used], places[k]) for k, used in enumerate(uses)], [])
    for k, used in enumerate(uses):
        for j in used:
            assert not any(overlap(places[j], later) for later in places[j + 1 : k + 1])
    assert max(each.offset + each.nbytes for each in places) <= size < sum(each.nbytes for each in places) / 2


def test_what_a_loop_reads_from_outside_lasts_the_whole_loop():
    outer, first, second, top = place(64), place(64), place(64), Label()
    plan_memory([step([], outer), top, step([outer], first), step([first], second), Jump([top]), Label()], [])
    assert not overlap(outer, second)
