import os
import threading
import tracemalloc

import pytest
from own_models import Troubled
from sklearn.ensemble import IsolationForest
from study_models import Slow, Stacked
from study_tools import blobs, study

import pyqad
from pyqad.cli import main
from pyqad.studies import plan as plan_module
from pyqad.studies.hosts import BuiltinHost
from pyqad.studies.tasks import resolve_models
from pyqad.studies.workers.local import LocalWorkers, MemoryBudget, default_workers


def tasks(model, space, dataset, seeds):
    models = resolve_models([model], {model.__name__: space})
    host = BuiltinHost(LocalWorkers())
    return plan_module.Plan(host, [dataset], models, [(0.0, 1.0)], 100, range(1, seeds + 1), 0.0, None, "cpu").tasks()


def test_a_plan_keeps_no_rows_and_bounds_those_of_a_task(monkeypatch):
    dataset = blobs(20_000)
    monkeypatch.setattr(plan_module, "TASK_BYTES", 4 * (dataset.normal.nbytes + dataset.anomalous.nbytes))
    tracemalloc.start()
    try:
        planned = tasks(Slow, {"seconds": [0, 1]}, dataset, seeds=30)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * dataset.normal.nbytes
    assert max(len(task.runs) for task in planned) == 4
    assert len({run.identity.run_id for task in planned for run in task.runs}) == 60


def test_configurations_that_share_a_training_share_a_task():
    planned = tasks(pyqad.MAF, {"lr": [1e-3, 1e-2], "reference": [0.0, 1.0, 2.0]}, blobs(), seeds=50)
    homes = {}
    for number, task in enumerate(planned):
        for run in task.runs:
            assert homes.setdefault((run.identity.config["lr"], run.identity.seed), number) == number
    assert 1 < len(planned) < len(homes) / 10
    assert sum(len(task.runs) for task in planned) == 300


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_study_uses_only_the_cores_that_it_is_allowed():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert default_workers() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_claims_on_memory_wait_until_they_fit():
    budget, order = MemoryBudget(10), []

    def claim(size):
        with budget.reserve(size):
            order.append(size)

    large, small = (threading.Thread(target=claim, args=[size]) for size in (99, 4))
    with budget.reserve(6):
        large.start()
        small.start()
        small.join()
        order.append("freed")
    large.join()
    assert order == [4, "freed", 99]


def test_a_finished_study_sees_new_data_and_lost_runs(tmp_path):
    folder = tmp_path / "data" / "set"
    folder.mkdir(parents=True)

    def run(anomaly):
        (folder / "normal.txt").write_text("".join(f"{i} {i % 7}\n" for i in range(30)))
        (folder / "easy.txt").write_text(f"{anomaly} 0\n0 50\n")
        options = f"study --out {tmp_path}/out --data {folder.parent} --models knn --seeds 1 --workers 1".split()
        assert main(options) == 0
        return len(pyqad.read_results(tmp_path / "out"))

    assert [run(50), run(50), run(60)] == [2, 2, 4]
    next((tmp_path / "out").glob("runs-*")).unlink()
    assert run(50) == 2


def test_status_counts_runs_and_gives_reasons(tmp_path, capsys):
    study(tmp_path, models=[Troubled], space={"Troubled": {"trouble": ["none", "raises"]}})
    kept = set(tmp_path.glob("runs-*"))
    study(tmp_path / "other", samples=1)
    (plan,) = (tmp_path / "other").glob("plan-*")
    plan.rename(tmp_path / plan.name)
    assert main(["status", str(tmp_path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == "2 done, 2 failed, 4 left"
    assert {"Stacked 0:1 0 0 2", "2 Troubled: ArithmeticError: no luck", f"4 {plan.name}"} <= set(lines)
    assert set(tmp_path.glob("runs-*")) == kept
    (tmp_path / "empty").mkdir()
    assert main(["status", str(tmp_path / "empty")]) == 1
    assert "holds no study" in capsys.readouterr().err


def test_a_table_file_joins_with_its_label_column(tmp_path):
    dataset, file = blobs(), tmp_path / "mine, all.csv"
    lines = [f"{x},{y},{label}" for label, rows in enumerate([dataset.normal, dataset.anomalous]) for x, y in rows]
    file.write_text("\n".join(["x,y,bad", *lines]))
    options = ["--datasets", str(file), "--label", "bad", "--models", "knn", "--workers", "1", "--seeds", "1"]
    assert main(["study", "--out", str(tmp_path / "out"), *options]) == 0
    runs = pyqad.read_results(tmp_path / "out")
    assert pyqad.read_arrays(tmp_path / "out", runs["run_id"])[runs["run_id"][0]]["tst_labels"].sum() == 15
    assert runs["tst_auc"].min() > 0.8


def test_foreign_classes_join_with_the_right_sign(tmp_path):
    neighbours = pytest.importorskip("pyod.models.knn").KNN
    runs = study(tmp_path, models=[IsolationForest, neighbours], datasets=blobs(600), seeds=1)
    assert runs["tst_auc"].gt(0.8).tolist() == [True, True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"samples": 10_000, "seeds": 1000, "intervals": "0:1,0:0.5,0.5:1,0:0.1,0:0.2,0:0.3"}, "limit is 2,000,000"),
        ({"sampling": "grid"}, "sampling must be"),
        ({"sampling": "bayes"}, "more samples"),
        ({"scheduler": "tcp://127.0.0.1:8786"}, "neither workers"),
        ({"scheduler": 8786, "workers": None}, "address or"),
        ({"models": {}}, "models is empty"),
        ({"models": [Stacked], "space": {"Stacked": {"weight": 3}}}, "list of values"),
    ],
)
def test_what_cannot_be_done_is_refused_before_anything_is_written(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        study(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
