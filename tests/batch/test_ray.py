import importlib.util
import ipaddress

import numpy as np
import pytest

import tfthaw
from tests.batch.jobs import rows
from tests.graphs import CASES
from tfthaw.batch.job import Settings, run_job

pytestmark = pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs Ray")


def test_a_killed_worker_loses_no_rows_and_the_cluster_stays_on_the_loopback(tmp_path):
    case = CASES / "dynamic_batch"
    picks = np.random.default_rng(0).integers(0, 3, 64 * 10)
    np.savez_compressed(tmp_path / "in.npz", image=np.load(case / "inputs.npz")["0"][picks], id=rows(len(picks)))
    killed, addresses, commands = [], set(), []

    def kill_a_worker(done, total):
        if killed or not done:
            return
        import ray  # noqa: F401  (it brings psutil)
        import psutil  # isort: skip

        for process in psutil.Process().children(recursive=True):
            try:
                commands.append(" ".join(process.cmdline()))
                addresses.update(
                    end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end
                )
            except psutil.NoSuchProcess:
                continue
            if commands[-1].startswith("ray::MapWorker") and not killed:
                process.kill()
                killed.append(len(list(tmp_path.glob("*.unfinished/part-*"))))

    settings = Settings(keys=["id"], batch_size=1, ray="local", workers=1)
    run_job(tfthaw.load(case / "model.pb"), tmp_path / "in.npz", tmp_path / "out.npz", settings, kill_a_worker)

    assert 0 < killed[0] < 10
    with np.load(tmp_path / "out.npz") as results:
        np.testing.assert_array_equal(results["id"], rows(len(picks)))
        np.testing.assert_allclose(results["scores"], np.load(case / "expected.npz")["0"][picks], 1e-4, 1e-5)
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)
    assert not any("dashboard.py" in command for command in commands)
