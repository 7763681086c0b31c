"""The machinery that makes training fast, against plain references."""

import copy
import gc
import subprocess
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from models import STACKED, banana, make
from scipy import stats

import pyqad
from pyqad.models import affine, layers
from pyqad.training import batches, cpu, lanes, loop, tape, threads
from pyqad.warping import WarpedScaler


def test_batches_follow_splitmix64_and_are_uniform():
    # The generator's first outputs for the seed 1234567, as its authors' reference program gives them.
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    draws = batches._random_bits(torch.tensor([1234567]), torch.arange(1, 50_001))
    assert [draw >> 1 for draw in draws[:3].tolist()] == [each >> 33 for each in published]
    assert stats.chisquare(np.bincount(draws * 97 >> 32)).pvalue > 0.01


@pytest.mark.parametrize("name", ["maf-published", "ffjord"])
def test_a_fit_frees_its_stack_and_its_recordings_without_garbage_collection(name, monkeypatch):
    held, bind, run = [], tape._bound, loop.Trainer.run_until_pause

    def bound(*arguments):
        if isinstance(value := bind(*arguments), torch.Tensor):
            held.append(weakref.ref(value.untyped_storage()))
        return value

    monkeypatch.setattr(tape, "_bound", bound)
    monkeypatch.setattr(loop.Trainer, "run_until_pause", lambda self: held.append(weakref.ref(self)) or run(self))
    with lanes._no_garbage_collection():
        make(name, max_iter=9, check_interval=3, patience=5).fit(banana(100))
        assert len(held) > 100 and not any(each() is not None for each in held)
    assert gc.isenabled()


def test_recording_keeps_no_temporary():
    x, alive = torch.ones(1000), []

    def chain():
        y = x
        for _ in range(50):
            alive.append(weakref.ref((y := y + 1).untyped_storage()))
        assert sum(each() is not None for each in alive) == 1
        return y

    result, replay = tape.record(chain)
    x.zero_()
    replay()
    assert result.tolist() == [50] * 1000


@pytest.mark.parametrize(("rows", "columns"), [(26, 64), (42, 128), (128, 21), (128, 128), (37, 37)])
def test_a_product_in_blocks_is_the_product(rows, columns, monkeypatch):
    monkeypatch.setattr(cpu, "_openblas", lambda: SimpleNamespace(info=lambda: [{"architecture": "SkylakeX"}]))
    left, right, out = torch.randn(3, rows, 64), torch.randn(3, columns, 64).mT, torch.empty(3, rows, columns)
    blocks = cpu._in_blocks(left, right, out)
    assert (blocks[2].ndim == 5) == (rows != 37)
    np.matmul(*(each.numpy() for each in blocks))
    np.testing.assert_allclose(out, left @ right, atol=1e-4)


def test_gradients_that_are_written_out_equal_finite_differences():
    def random(*shape):
        return torch.from_numpy(np.random.default_rng(shape).normal(size=shape)).requires_grad_()

    assert torch.autograd.gradcheck(
        affine._ShiftAndScale.apply, [random(2, 3, 4), random(2, 3, 4), 9 * random(2, 3, 4)]
    )
    stairs = [random(2, 3, 2), random(2, 3, 1), random(2, 3, 4), random(2, 3, 1), random(2, 2, 8), random(2, 2, 1)]
    assert torch.autograd.gradcheck(layers._Stairs.apply, [random(2, 8, 5), torch.float64, *stairs])


@pytest.mark.parametrize("name", ["maf", "realnvp"])
def test_bfloat16_trains_to_the_same_likelihood_and_never_scores(name, monkeypatch):
    def fitted(has_bfloat16):
        monkeypatch.setattr(layers, "_has_bfloat16", lambda _: has_bfloat16)
        return make(name, nflows=2, hdim=32, nlayers=3, max_iter=60, warp=0.0).fit(banana(1000))

    monkeypatch.setattr(layers, "ROUGH_WIDTH", 32)
    exact, rough, rows = fitted(False), fitted(True), banana(300, 1)
    scores = rough.score_samples(rows)
    assert 0 < abs(scores.mean() - exact.score_samples(rows).mean()) < 0.02
    np.testing.assert_allclose(scores[:9], rough.score_samples(rows[:9]), atol=1e-4)  # few rows take float64


def test_the_map_of_many_rows_is_exactly_that_of_few():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(0, 2, 3000), rng.poisson(2, 3000), rng.standard_cauchy(3000), np.ones(3000)])
    scaler = WarpedScaler.fit(X)
    edges = np.r_[scaler.knots, np.arange(-600, 600) / 64, -700, 700]
    cells = np.tile(np.r_[edges, np.nextafter(edges, -np.inf), rng.normal(size=999)][:, None], 4)
    few = [scaler.warp(part) for part in np.array_split(cells, 20)]
    np.testing.assert_equal(scaler.warp(cells), tuple(map(np.concatenate, zip(*few, strict=True))))


def test_one_stacks_fault_spares_the_other_stacks(monkeypatch):
    monkeypatch.setattr(affine.Coupling, "forward", lambda *_: 1 / 0)
    detectors = [make("realnvp", max_iter=2), make("maf", max_iter=2)]
    with pytest.raises(ZeroDivisionError):
        pyqad.fit_many(detectors, [banana(30)] * 2)
    assert detectors[1].n_iter_ == 2


@pytest.mark.parametrize("name", ["maf-published", "ffjord", "sptn-all", "svdd-soft"])
@pytest.mark.parametrize(
    "settings",
    [{"patience": None, "schedule": "linear"}, {"patience": 1, "lr": 0.1}, {"warmup": 5, "stop_on": "likelihood"}],
)
def test_intervals_that_share_their_warm_up_train_as_they_do_alone(name, settings, monkeypatch):
    def detectors():
        common = {"dtype": "float64", "max_iter": 16, "check_interval": 2, "lr": 1e-3, "patience": 3} | settings
        intervals = [(0.05, 0.6), (0, 1), (0, 0.5), (0.2, 1)]  # a density leaves out rows for the last one
        return [make(name, interval=each, random_state=seed, **common) for each in intervals for seed in (0, 1)]

    X, sizes, step = banana(100), [], loop.Trainer._step
    alone = [each.fit(X) for each in detectors()]
    monkeypatch.setattr(loop.Trainer, "_step", lambda self, batch: sizes.append(len(batch)) or step(self, batch))
    together = pyqad.fit_many(detectors(), [X] * 8)
    assert sum(sizes) < sum(each.n_iter_ + getattr(each, "ae_iters", 0) for each in alone)
    for one, other in zip(alone, together, strict=True):
        assert (one.n_iter_, one.stop_reason_) == (other.n_iter_, other.stop_reason_)
        for part, values in one.history_.items():
            np.testing.assert_allclose(other.history_[part], values, rtol=1e-5)
        np.testing.assert_allclose(other.score_samples(X + 0.01), one.score_samples(X + 0.01), rtol=1e-4)


@pytest.mark.parametrize("size", [3, 80, 200])
def test_a_replay_overwrites_only_what_is_no_longer_needed(size):
    x = torch.zeros(2, size, size)

    def kernels():
        y = (x + 1) * (kept := x * 2)
        y = y + y.mT  # it reads other places than it writes
        y = (y * y[:, :1]).clamp(-9, 9) - kept
        return torch.cat([y.relu_(), y.sum(-2, keepdim=True)], 1)

    result, replay = tape.record(kernels)
    x.copy_(torch.from_numpy(np.random.default_rng(0).normal(size=x.shape)))
    replay()
    np.testing.assert_allclose(result, kernels(), rtol=1e-4, atol=1e-4)


def test_a_default_fit_and_its_scores_need_no_slow_import(tmp_path):
    np.savetxt(tmp_path / "rows.csv", banana(60), delimiter=",")
    code = """import sys; from pyqad.cli import main
assert main(["fit", "rows.csv", "-o", "model.h5"]) == main(["score", "model.h5", "rows.csv", "-o", "scores.csv"]) == 0
print(*{"sympy", "torch._dynamo", "scipy.stats", "scipy.optimize", "sklearn.ensemble"} & sys.modules.keys(), "end")"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).splitlines()[-1] == "end"


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", ["auto", "maf", "ffjord", "cellnet"])
def test_several_threads_give_the_scores_of_one(name, three_threads, monkeypatch):
    detector = pyqad.AutoDetector(max_iter=9, random_state=0) if name == "auto" else make(name, max_iter=9)
    detector.fit(banana(300))
    monkeypatch.setattr("pyqad.detectors.scorer.rows_per_chunk", lambda *_: 500)
    X = banana(3100, 1)
    with torch.autocast("cpu"):
        scores = detector.score_samples(X)
    assert torch.get_num_threads() == 3
    torch.set_num_threads(1)
    np.testing.assert_allclose(scores, detector.score_samples(X), rtol=1e-4, atol=1e-4)


def test_parts_run_side_by_side_on_one_thread_each_and_an_error_frees_the_cores(three_threads):
    with pytest.raises(ZeroDivisionError):
        threads.map_on_cores(lambda part: 1 / part, [1, 0, 2])
    meeting = threading.Barrier(3, timeout=30)

    def meet(part):
        meeting.wait()
        return part, torch.get_num_threads(), threads.map_on_cores(abs, [-1, -2])

    assert threads.map_on_cores(meet, "abc") == [(part, 1, [1, 2]) for part in "abc"]
    assert torch.get_num_threads() == 3


@pytest.mark.parametrize("name", STACKED)
def test_replayed_scores_are_the_models_own_and_repeat_exactly(name, three_threads, monkeypatch):
    detector, X = make(name, max_iter=9, lr=0.01).fit(banana(200), X_val=banana(9, 2)), banana(1300, 1)
    X[700] = 1e30
    plain, few = detector.score_samples(X), detector.score_samples(X[698:702])
    singly = [detector.score_samples(X[[row]])[0] for row in [698, 699, 700, 701, 698]]
    np.testing.assert_allclose(singly[:4], few, rtol=1e-9, atol=1e-9)
    assert singly[0] == singly[4] == copy.deepcopy(detector).score_samples(X[[698]])[0]
    is_replayed = [each._rows == 1 for each in detector.scorer_._for_one_row.values()]
    assert is_replayed == [not name.startswith(("ffjord", "spn-composed"))]  # their solver reads values

    monkeypatch.setattr("pyqad.detectors.scorer.rows_per_chunk", lambda *_: 210)
    monkeypatch.setattr("pyqad.detectors.scorer.REPLAYED_CHUNKS", 1)
    np.testing.assert_allclose(detector.score_samples(X), plain, rtol=1e-3, atol=1e-3)
