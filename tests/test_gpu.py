"""The path of a real GPU. test_simulated_device.py checks what can be checked without one."""

import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from models import DENSITIES, PLAIN, STACKED, banana, make

import pyqad
from pyqad.models.affine import Chain

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("error:training without recorded steps"),
]
X = banana(300)
INTERVALS = [(0, 1), (0.05, 0.3)]


@pytest.mark.parametrize("name", STACKED)
def test_the_cpu_and_the_gpu_train_alike(name):
    def scores(device):
        settings = {"dtype": "float64", "max_iter": 12, "check_interval": 3, "patience": 9, "device": device}
        # The rate is low, because batch norm amplifies rounding so fast that two runs on one CPU would differ too.
        detectors = [make(name, interval=interval, lr=lr, **settings) for interval in INTERVALS for lr in (1e-4, 1e-3)]
        return [detector.score_samples(X) for detector in pyqad.fit_many(detectors, [X] * 4)]

    np.testing.assert_allclose(scores("cuda"), scores("cpu"), rtol=1e-5, atol=1e-5)


def test_stacks_side_by_side_train_exactly_as_they_do_alone():
    def detectors(name, batchsize):
        settings = {"max_iter": 80, "check_interval": 4, "patience": 2, "lr": 0.03, "device": "cuda"}
        return [make(name, random_state=seed, batchsize=batchsize, **settings) for seed in range(4)]

    stacks = [(name, size) for name in ("maf-published", "realnvp", "ffjord", "nsf") for size in range(20, 25)]
    together = pyqad.fit_many([each for stack in stacks for each in detectors(*stack)], [X] * 80)
    alone = [each for stack in stacks for each in pyqad.fit_many(detectors(*stack), [X] * 4)]
    assert len({each.n_iter_ for each in alone}) > 4
    np.testing.assert_equal(*([each.get_model_state() for each in fitted] for fitted in (together, alone)))


def test_a_failed_capture_leaves_the_device_usable(monkeypatch):
    def scores():
        detectors = [make(name, max_iter=9, device="cuda") for name in ("maf", "ffjord")]
        return [detector.score_samples(X) for detector in pyqad.fit_many(detectors, [X] * 2)]

    recorded, transform = scores(), Chain.transform
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="without recorded steps"):
        patch.setattr(Chain, "transform", lambda self, x: (x.sum().item(), transform(self, x))[1])
        np.testing.assert_allclose(scores(), recorded, rtol=1e-5)
    assert torch.randn(5, device="cuda").isfinite().all()
    np.testing.assert_equal(scores(), recorded)


def wide_stack(members, **settings):
    detectors = [
        make("maf", hdim=1024, nlayers=3, max_iter=5, random_state=seed, **settings) for seed in range(members)
    ]
    return pyqad.fit_many(detectors, [X] * members)


def test_a_fit_gives_its_memory_back_without_garbage_collection():
    wide_stack(1, device="cuda")
    gc.collect()
    before = torch.cuda.memory_reserved()
    gc.disable()
    try:
        wide_stack(30, device="cuda")
        assert torch.cuda.memory_reserved() - before < 100e6  # cuBLAS keeps a workspace for each stream
    finally:
        gc.enable()


@pytest.mark.parametrize(("device", "room"), [("cuda", 7e8), ("auto", 1e6)])
def test_a_full_gpu_halves_a_stack_and_auto_goes_back_to_the_cpu(device, room, monkeypatch):
    monkeypatch.setattr("pyqad.training.devices.GPU_PAYS_SECONDS", 0)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room) / torch.cuda.mem_get_info()[1])
    try:
        assert [detector.n_iter_ for detector in wide_stack(16, device=device)] == [5] * 16
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_auto_takes_the_gpu_only_for_much_work():
    assert make("maf", device="auto", max_iter=100).fit(X).scorer_.shape.device.type == "cpu"
    assert make("maf", device="auto", hdim=1024, nlayers=3, max_iter=100).fit(X).scorer_.shape.device.type == "cuda"


def test_a_detector_that_was_pickled_on_a_gpu_works_without_one(tmp_path):
    detectors = [make("maf", max_iter=200, device="cuda"), pyqad.AutoDetector(max_iter=20, device="cuda")]
    (tmp_path / "in").write_bytes(pickle.dumps((pyqad.fit_many(detectors, [X] * 2), X)))
    code = "import pickle, sys; ds, X = pickle.load(sys.stdin.buffer); print(*(d.predict(X + 99).max() for d in ds))"
    with open(tmp_path / "in") as pickled:
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        assert subprocess.check_output([sys.executable, "-c", code], stdin=pickled, env=environment) == b"-1 -1\n"


@pytest.mark.parametrize("name", PLAIN)
def test_a_stack_scores_as_its_members_do(name):
    detectors = [make(name, max_iter=30, lr=lr, device="cuda") for lr in (1e-3, 0.01, 0.05)]
    tables = [[banana(50, seed), banana(70, seed + 9)] for seed in range(3)]
    pyqad.fit_many(detectors, [X] * 3, [X] * 3)

    def scores():
        return np.concatenate([d.score_samples(rows) for d, own in zip(detectors, tables, strict=True) for rows in own])

    alone = scores()
    detectors[0].score_ahead(detectors, tables)
    for detector in detectors:
        detector.scorer_._score = None
    np.testing.assert_allclose(scores(), alone, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", [*DENSITIES, "auto"])
@pytest.mark.parametrize(("source", "target"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_model_saved_on_one_device_loads_on_the_other(name, source, target, tmp_path):
    settings = {"max_iter": 10, "device": source}
    detector = (pyqad.AutoDetector(**settings) if name == "auto" else make(name, **settings)).fit(banana(2500))
    detector.save(tmp_path / "model.h5")
    loaded = pyqad.load(tmp_path / "model.h5", device=target)
    np.testing.assert_allclose(loaded.score_samples(X), detector.score_samples(X), atol=3e-3)
    if name != "auto":
        np.testing.assert_equal(loaded.sample(20, 0), detector.sample(20, 0))


def test_a_study_gives_the_same_numbers_with_any_workers(tmp_path):
    options = {"datasets": "sklearn-wine,sklearn-iris", "models": "maf,sptn,knn", "seeds": 2, "device": "cuda"}
    one, many = (pyqad.study(tmp_path / str(n), workers=n, **options).sort_values("run_id") for n in (1, 6))
    assert (many["status"] == "ok").all()
    assert many.query("interval == '0:1'")["tst_auc"].min() > 0.7
    assert one["tst_auc"].tolist() == many["tst_auc"].tolist()


def test_a_worker_whose_gpu_has_failed_is_replaced(tmp_path):
    class Unlucky:
        def __init__(self, device):
            self.device = device

        def fit(self, X, y=None, *, X_val=None):
            if not os.path.exists(marker):
                open(marker, "x").close()
                torch.zeros(1, device=self.device)[torch.tensor([5], device=self.device)].item()
            self.centre = torch.from_numpy(X).to(self.device).mean(0).cpu().numpy()

        def anomaly_score(self, X):
            return abs(X - self.centre).sum(1)

    marker = str(tmp_path / "failed")
    runs = pyqad.study(tmp_path / "runs", datasets="sklearn-wine", models=[Unlucky], seeds=2, workers=2, device="cuda")
    assert os.path.exists(marker)
    assert runs["status"].tolist() == ["ok"] * 2
