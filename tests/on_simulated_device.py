"""The tests that test_simulated_device.py runs in a process of their own."""

import pickle

import numpy as np
import pandas as pd
import pytest
from models import DENSITIES, STACKED, banana, make
from simulated_device import counts

import pyqad
from pyqad.studies.workers import local
from pyqad.training import devices

pytestmark = pytest.mark.filterwarnings("error:training without recorded steps")
X = banana(60)


def counted(function):
    counts.clear()
    function()
    return counts.copy()


@pytest.mark.parametrize("name", STACKED)
def test_a_model_trains_scores_and_samples_as_on_the_cpu(name):
    def results(device):
        settings = {"dtype": "float64", "max_iter": 2, "check_interval": 1, "patience": 5, "lr": 1e-4, "warmup": 0}
        detector = make(name, interval=(0.05, 0.3), batchsize=20, device=device, **settings).fit(X, X_val=X[:9])
        return detector.score_samples(X[:5]), detector.sample(3, 0) if name in DENSITIES else 0

    for there, here in zip(results("sim"), results("cpu"), strict=True):
        np.testing.assert_allclose(there, here, rtol=1e-5)


def test_tables_alarms_reasons_and_files(tmp_path):
    table = pd.DataFrame(banana(90), columns=["a", "b"]).assign(kind=list("xyz") * 30)
    detector = pyqad.TableDetector(pyqad.AutoDetector(max_iter=2), random_state=0, device="sim").fit(table)
    detector.save(tmp_path / "model.h5")
    odd = table[:3].assign(a=1e6)
    for each in (detector, pyqad.load(tmp_path / "model.h5", device="sim")):
        assert each.report(odd)["reason"].str.startswith("a is").all()


def test_a_pickled_detector_works_where_its_device_is_missing(monkeypatch):
    detector = make("maf", max_iter=2, device="sim").fit(X)
    scores, pickled = detector.score_samples(X + 1), pickle.dumps(detector)
    monkeypatch.delitem(devices.MAX_MEMBERS, "sim")
    loaded = pickle.loads(pickled)
    assert not counted(lambda: loaded.predict(X))
    np.testing.assert_allclose(loaded.score_samples(X + 1), scores, rtol=1e-5)


def test_steps_neither_upload_nor_wait_and_stacks_run_side_by_side():
    def fit(steps):
        settings = {"nflows": 1, "max_iter": steps, "check_interval": steps, "device": "sim"}
        pyqad.fit_many([make("maf", hdim=hdim, **settings) for hdim in (4, 5, 6)], [X] * 3)

    few, many = counted(lambda: fit(2)), counted(lambda: fit(12))
    assert (few["upload"], few["read"], few["lanes"] > 1) == (many["upload"], many["read"], True)


def test_members_that_stop_keep_their_weights_and_cause_few_recordings():
    def fit(device):
        settings = {"nflows": 1, "lr": 0.2, "check_interval": 1, "max_iter": 30, "dtype": "float64", "device": device}
        return pyqad.fit_many([make("maf", patience=patience, **settings) for patience in range(1, 9)], [X] * 8)

    counts.clear()
    there, here = fit("sim"), fit("cpu")
    assert len({each.n_iter_ for each in there}) >= 6
    assert counts["recording"] <= 2 * 3  # a step and a validation, for stacks of 8, 3 and 1
    np.testing.assert_allclose(*([each.score_samples(X + 0.1) for each in fitted] for fitted in (there, here)), 1e-6)


def test_a_stack_of_ffjords_scores_with_the_work_of_one():
    detectors = [make("ffjord", max_iter=2, lr=0.05, random_state=seed, device="sim") for seed in range(4)]
    pyqad.fit_many(detectors, [X] * 4, [X[:5]] * 4)
    scores = []
    alone = counted(lambda: scores.extend(detector.score_samples(X) for detector in detectors))
    stacked = counted(lambda: detectors[0].score_ahead(detectors, [[X]] * 4))
    assert 3 * stacked["kernel"] < alone["kernel"] and 3 * stacked["read"] < alone["read"]
    assert not counted(lambda: np.testing.assert_allclose([d.score_samples(X) for d in detectors], scores, atol=1e-3))


def test_a_study_joins_data_sets_and_gives_the_results_of_the_cpu(tmp_path, monkeypatch):
    def study(device):
        monkeypatch.setattr("pyqad.study_api.worker_devices", lambda *_: [device])
        options = {"datasets": "sklearn-wine,sklearn-iris", "models": "maf,knn", "intervals": "0:1", "seeds": 2}
        space = {"maf": {"max_iter": [3], "nflows": [1]}}
        return pyqad.study(tmp_path / device, space=space, device=device, **options).sort_values("run_id")

    counts.clear()
    np.testing.assert_allclose(study("sim")["tst_auc"], study("cpu")["tst_auc"], atol=0.01)
    assert counts["lanes"] == 2


def test_all_cores_work_beside_a_gpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert local.worker_devices(11, "cuda") == ["cuda:0", "cuda:1"] * 4 + ["cpu"] * 3
