import numpy as np
import pytest

from tfthaw.batch.mixing import MixingProbe
from tfthaw.errors import InputError
from tfthaw.graph.resources import Resources

ROWS = np.float32([[1.7e9, k] for k in range(16)])


def probe(function, batches=(ROWS,)):
    prober = MixingProbe((), None)
    for rows in batches:
        prober.check(lambda feeds: {"y": function(feeds["x"])}, {"x": rows}, {"y": function(rows)}, Resources())


def test_a_large_column_does_not_hide_a_small_one_that_mixes_rows():
    probe(lambda x: x * 2)
    with pytest.raises(InputError, match="mixes the rows"):
        probe(lambda x: x - x.mean(0) * np.float32([0, 1]))


@pytest.mark.parametrize("dtype", ["int64", "float32", "S2"])
@pytest.mark.parametrize("number", [np.arange, lambda rows: np.arange(rows) % 2, lambda rows: np.full(rows, rows)])
def test_a_result_that_goes_by_the_place_or_the_number_of_rows_is_found(number, dtype):
    probe(lambda x: x[:, 1].astype(int).astype(dtype))
    with pytest.raises(InputError, match="mixes the rows"):
        probe(lambda x: (x[:, 1].astype(int) + number(len(x))).astype(dtype))


@pytest.mark.parametrize(("batch", "row"), [(0, 7), (3, 0), (9, 63)])
def test_one_rare_row_that_moves_its_neighbours_is_found(batch, row):
    def scaled(x):
        return x / max(x.max(), 100)

    batches = np.random.default_rng(0).uniform(1, 50, (10, 64)).astype(np.float32)
    probe(scaled, batches)
    batches[batch, row] = 101
    with pytest.raises(InputError, match="mixes the rows"):
        probe(scaled, batches)


def test_a_lone_row_may_round_in_another_way():
    probe(lambda x: x * np.float32(1.001 if len(x) == 1 else 1))
