"""The GPU path. Without a GPU, only what PyTorch's data-less "meta" device can show of it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from models import DENSITIES, STACKED, banana, make
from torch.optim.adamw import adamw
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pyqad
from pyqad.detectors.neural import Job
from pyqad.training import loop
from pyqad.training.batches import Rows
from pyqad.training.stack import Stack

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
X = banana(300)
INTERVALS = [(0, 1), (0.05, 0.3)]


class OffDevice(TorchDispatchMode):
    """Notes the kernels that touch an array on the host. Reading a value back raises by itself."""

    def __init__(self):
        super().__init__()
        self.kernels, self.offending = 0, []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        tensors = [each for each in tree_leaves((args, kwargs, result)) if isinstance(each, torch.Tensor)]
        self.kernels += 1
        if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
            self.offending.append(func)
        return result


@pytest.mark.parametrize("name", STACKED)
def test_a_step_stays_on_the_device_and_never_waits_for_it(name, monkeypatch):
    jobs = [Job.check(make(name, interval=interval, max_iter=5, warmup=0), X, None, {}) for interval in INTERVALS]
    members = [job.start({})[0] for job in jobs]
    shape = replace(jobs[0].shape, device=torch.device("meta"))
    monkeypatch.setitem(loop.MAX_RECORDED_WEIGHTS, "meta", 0)
    # The fused Adam has no kernel for this device where its learning rate is a tensor. It has one for CUDA.
    monkeypatch.setattr(
        "pyqad.training.stack.adamw", lambda *arguments, **options: adamw(*arguments, **options | {"lr": 0.1})
    )
    stack, rows = Stack(members, shape), Rows(members, shape)
    trainer = loop.Trainer(stack, rows, shape)
    batch = next(rows.batches(members, 1, probes=stack.model.needs_probe))
    with OffDevice() as watch:
        losses = trainer._step(batch)
    assert (losses.shape, watch.offending) == ((2,), [])
    assert watch.kernels > 10


@needs_gpu
@pytest.mark.filterwarnings("error:training without a CUDA graph")
@pytest.mark.parametrize("name", STACKED)
def test_the_cpu_and_the_gpu_train_alike(name):
    def scores(device):
        settings = {"dtype": "float64", "max_iter": 12, "check_interval": 3, "device": device}
        detectors = [make(name, interval=interval, lr=lr, **settings) for interval in INTERVALS for lr in (1e-3, 1e-2)]
        return [detector.score_samples(X) for detector in pyqad.fit_many(detectors, [X] * 4)]

    np.testing.assert_allclose(scores("cuda"), scores("cpu"), rtol=1e-5, atol=1e-5)


@needs_gpu
@pytest.mark.parametrize("name", [*DENSITIES, "auto"])
@pytest.mark.parametrize(("source", "target"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_model_saved_on_one_device_loads_on_the_other(name, source, target, tmp_path):
    settings = {"max_iter": 10, "device": source}
    detector = (pyqad.AutoDetector(**settings) if name == "auto" else make(name, **settings)).fit(banana(2500))
    detector.save(tmp_path / "model.h5")
    loaded = pyqad.load(tmp_path / "model.h5", device=target)
    np.testing.assert_allclose(loaded.score_samples(X), detector.score_samples(X), atol=3e-3)
    if name != "auto":
        np.testing.assert_allclose(loaded.sample(20, 0), detector.sample(20, 0), atol=1e-2)


@needs_gpu
def test_a_study_runs_on_the_gpu(tmp_path):
    runs = pyqad.study(tmp_path, datasets="sklearn-wine", models="maf,sptn", seeds=2, workers=2, device="cuda")
    assert (runs["status"] == "ok").all()
    assert runs.query("interval == '0:1'")["tst_auc"].min() > 0.8
