import pytest

pytest.importorskip("tensorflow")
pytest.importorskip("onnxruntime")

from tests.conformance.random_graphs import check_graph


@pytest.mark.parametrize("seed", range(8))
def test_every_engine_matches_tensorflow(seed, tmp_path):
    for report in check_graph(seed, tmp_path).values():
        assert report.ok, str(report)
