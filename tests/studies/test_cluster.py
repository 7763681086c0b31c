import json
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from study_models import Slow
from study_tools import (
    ENVIRONMENT,
    assert_same_results,
    blobs,
    gated,
    has_ended,
    start_study,
    study,
    wait_until,
    waiting_at,
)

import pyqad
from pyqad.cli import main

distributed = pytest.importorskip("distributed")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """A real scheduler and workers, each in a folder of its own."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, *arguments):
        folder = self.folder / str(len(self.processes))
        folder.mkdir()
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        with (folder / "log").open("w") as log:
            self.processes.append(subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stderr=log))

    def start_scheduler(self):
        file = self.folder / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", str(file))
        self.address = json.loads(wait_until(lambda: file.exists() and file.read_text()))["address"]
        self.client = distributed.Client(self.address, set_as_default=False)

    def have_workers(self, count):
        for _ in range(count + 1 - sum(process.poll() is None for process in self.processes)):
            self.start("worker", self.address, "--nthreads", "1", "--no-nanny")
        self.client.wait_for_workers(count, timeout=180)

    def holds_a_study(self):
        plugins = self.client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        own = self.client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.plugins, *dask_scheduler.tasks])
        return "pyqad" in str([plugins, own])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start_scheduler()
        with cluster.client:
            yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


def test_results_equal_the_local_ones_though_a_worker_is_killed(tmp_path, cluster):
    cluster.have_workers(2)
    (tmp_path / "shut").touch()
    options = gated(tmp_path) | {"datasets": blobs()}
    with ThreadPoolExecutor() as threads:
        running = threads.submit(study, tmp_path / "dask", workers=None, scheduler=cluster.address, **options)
        try:
            victim = waiting_at(tmp_path, 2)[0]
            victim.parent().kill()
            wait_until(lambda: has_ended(victim))
        finally:
            (tmp_path / "shut").unlink()
        assert running.result(180)["status"].tolist() == ["ok"] * 24
    study(tmp_path / "local", **options)
    assert_same_results(tmp_path / "dask", tmp_path / "local")
    wait_until(lambda: not cluster.holds_a_study())


def test_the_command_trains_the_same_networks_on_a_cluster(tmp_path, cluster, monkeypatch):
    cluster.have_workers(1)
    monkeypatch.setattr(pyqad.MAF, "search_space", {"max_iter": [20], "lr": [1e-3, 1e-2]})
    command = "study --datasets sklearn-iris --models maf,knn --seeds 2 --device cpu --no-progress --out"
    assert main([*command.split(), str(tmp_path / "dask"), "--scheduler", cluster.address]) == 0
    assert main([*command.split(), str(tmp_path / "local"), "--workers", "1"]) == 0
    assert_same_results(tmp_path / "dask", tmp_path / "local")


def test_a_client_is_left_as_it_was_and_tasks_carry_no_rows(tmp_path, cluster, monkeypatch):
    cluster.have_workers(1)
    sizes, submit, dataset = [], cluster.client.submit, blobs(5000)

    def measuring(function, *arguments, **options):
        sizes.append(len(distributed.protocol.pickle.dumps(arguments)))
        return submit(function, *arguments, **options)

    monkeypatch.setattr(cluster.client, "submit", measuring)
    assert len(study(tmp_path, datasets=dataset, workers=None, scheduler=cluster.client)) == 24
    assert len(sizes) == 8
    assert max(sizes) < dataset.normal.nbytes / 10
    wait_until(lambda: not cluster.holds_a_study())
    assert not any(psutil.Process(p.pid).children() for p in cluster.processes if p.poll() is None)


def test_a_killed_study_frees_the_cluster(tmp_path, cluster):
    cluster.have_workers(1)
    (tmp_path / "shut").touch()
    process = start_study(tmp_path / "out", workers=None, scheduler=cluster.address, **gated(tmp_path))
    try:
        (busy, *_) = waiting_at(tmp_path, 1)
    finally:
        process.kill()
        process.wait()
    wait_until(lambda: has_ended(busy) and not cluster.holds_a_study())


def test_workers_run_the_studys_own_code_and_failures_on_a_limit_are_done_again(tmp_path, cluster, monkeypatch):
    cluster.have_workers(1)
    options = {"models": [Slow], "space": {"Slow": {"seconds": [0.01]}}, "seeds": 1, "workers": None}
    monkeypatch.setattr(Slow, "anomaly_score", lambda self, X: -X[:, 0])  # the workers' file has the other sign
    assert study(tmp_path, scheduler=cluster.client, time_limit=1e-3, **options)["time_limit"].item() == 1e-3
    (run,) = study(tmp_path, scheduler=cluster.client, **options).itertuples()
    assert (run.status, run.retries, run.pyqad_version) == ("ok", 1, pyqad.__version__)
    assert run.tst_auc < 0.1


def test_a_model_that_the_workers_lack_stops_the_study_and_fails_no_run(tmp_path, cluster, monkeypatch):
    cluster.have_workers(1)
    module = types.ModuleType("only_here")
    module.Mine = type("Mine", (Slow,), {"__module__": "only_here"})
    monkeypatch.setitem(sys.modules, "only_here", module)
    with pytest.raises(OSError, match="No module named 'only_here'"):
        study(tmp_path, models=[module.Mine], workers=None, scheduler=cluster.client)
    assert pyqad.read_results(tmp_path).empty
