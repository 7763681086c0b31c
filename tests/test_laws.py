"""What must hold of every model, whatever it has learnt."""

import sys
from functools import cache

import numpy as np
import pytest
import torch
from models import DENSITIES, FLOWS, STACKED, banana, make
from scipy import stats
from torchdiffeq import odeint

import pyqad
from pyqad.scaling import Scaler
from pyqad.training import devices, loop

ROWS = banana(1000)


@cache
def trained(name):
    return make(name, lr=0.01, max_iter=150, patience=None).fit(ROWS)


@cache
def mass_on_grid(name):
    """Cell edges, and each cell's probability. The cells widen towards the tails, and none straddles a knot."""
    scaler = trained(name).scorer_.scaler
    knots = np.split(scaler.knots, scaler.counts[:1])
    scaled = np.sort([np.r_[own, np.sinh(np.linspace(-3.6, 3.6, 181 - len(own)))] for own in knots]).T
    edges = Scaler.invert(scaler, scaled)
    middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges, axis=0)
    points = np.stack(np.meshgrid(*middles.T, indexing="ij"), -1).reshape(-1, 2)
    return edges, np.exp(trained(name).score_samples(points)).reshape(180, 180) * np.outer(*widths.T)


@pytest.mark.parametrize("name", DENSITIES)
def test_a_trained_density_integrates_to_one(name):
    assert mass_on_grid(name)[1].sum() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("name", DENSITIES)
def test_samples_follow_the_density(name):
    edges, mass = mass_on_grid(name)
    counts = np.histogram2d(*trained(name).sample(5000, random_state=1).T, bins=list(edges.T))[0]
    observed, expected = (each.reshape(18, 10, 18, 10).sum((1, 3)) for each in (counts, 5000 * mass))
    full = expected > 10
    statistic = ((observed - expected)[full] ** 2 / expected[full]).sum()
    assert stats.chi2.sf(statistic, full.sum()) > 1e-4


@pytest.mark.parametrize("name", FLOWS)
@pytest.mark.parametrize("features", [1, 5])
def test_the_log_determinant_is_autograds_and_the_inverse_inverts(name, features):
    X = np.random.default_rng(0).gamma(2, size=(200, features))
    flow = make(name, lr=0.01, max_iter=30, patience=None, dtype="float64").fit(X).scorer_.model
    x = torch.from_numpy(np.random.default_rng(1).normal(size=(1, features, 3)))
    z, log_determinant = flow.transform(x)
    jacobians = torch.autograd.functional.jacobian(lambda x: flow.transform(x)[0].sum(2)[0], x)[:, 0].permute(2, 0, 1)
    tolerance = 1e-3 if "ffjord" in name else 1e-9
    assert features == 1 or log_determinant.abs().max() > 0.01
    np.testing.assert_allclose(log_determinant[0].expand(3), jacobians.slogdet()[1], atol=tolerance)
    np.testing.assert_allclose(flow.invert(z), x, atol=tolerance)


@pytest.mark.parametrize("name", STACKED)
def test_a_member_of_a_stack_equals_the_same_fit_alone(name, monkeypatch):
    common = {"dtype": "float64", "max_iter": 12, "check_interval": 3, "batchsize": 32}
    settings = [
        {"random_state": 1, "interval": (0.05, 0.1), "lr": 0.01, "warmup": 3, "stop_on": "loss"},
        {"random_state": 2, "noise": 0.0, "wreg": 1e-3, "patience": None},
        {
            "random_state": 3,
            "interval": (0.05, 0.9),
            "schedule": "constant",
            "lr": 0.3 if name == "ffjord" else 0.05,
            "noise": 0.3,
            "patience": 1,
        },
    ]
    tables, validation = [banana(100, seed) for seed in range(3)], [banana(20 + seed, 9) for seed in range(3)]
    sizes = []
    monkeypatch.setattr("pyqad.detectors.neural.train", lambda *a: sizes.append(len(a[0])) or loop.train(*a))
    stacked = pyqad.fit_many([make(name, **common, **each) for each in settings], tables, validation)
    assert max(sizes) == (2 if name == "pca" else 3)
    for member, each, X, X_val in zip(stacked, settings, tables, validation, strict=True):
        alone = make(name, **common, **each).fit(X, X_val=X_val)
        assert member.n_iter_ == alone.n_iter_
        np.testing.assert_allclose(
            member.score_samples(ROWS[:50]), alone.score_samples(ROWS[:50]), rtol=1e-6, atol=1e-8
        )


@pytest.mark.parametrize("name", STACKED)
def test_a_rows_score_does_not_depend_on_the_other_rows(name):
    rows = banana(5, seed=2)
    alone = np.concatenate([trained(name).score_samples(row[None]) for row in rows])
    in_a_crowd = trained(name).score_samples(np.vstack([rows, 1e6 * ROWS[:20], ROWS]))[:5]
    np.testing.assert_allclose(in_a_crowd, alone, atol=1e-3 if name.startswith(("ffjord", "spn-c")) else 1e-4)


@pytest.mark.parametrize("name", [name for name in STACKED if name != "pca"])
def test_the_loss_falls(name):
    losses = trained(name).history_["training_loss"]
    assert len(losses) == 150
    start = 80 if name == "svdd-soft" else 0  # its loss changes after the warm-up
    assert losses[-20:].mean() < losses[start : start + 3].mean()


@pytest.mark.parametrize("name", STACKED)
@pytest.mark.parametrize("interval", [(0, 1), (0.05, 0.3)])
def test_replays_second_passes_and_chunks_equal_the_plain_step(name, interval, monkeypatch):
    def scores():
        settings = {"dtype": "float64", "max_iter": 6, "check_interval": 2, "batchsize": 40, "lr": 0.03, "warmup": 0}
        detector = make(name, interval=interval, **settings)
        return detector.fit(ROWS[:100]).scorer_.score(ROWS[:20])

    replayed = scores()
    monkeypatch.setattr(loop, "SECOND_PASS_PRODUCTS", 0)
    in_two_passes = scores()
    monkeypatch.setattr(loop, "rows_per_chunk", lambda *_: 7)
    in_chunks = scores()
    monkeypatch.setattr(loop, "rows_per_chunk", devices.rows_per_chunk)
    monkeypatch.setattr(loop, "SECOND_PASS_PRODUCTS", np.inf)
    monkeypatch.setitem(loop.MAX_RECORDED_WEIGHTS, "cpu", 0)
    plain = scores()
    for other in (replayed, in_two_passes, in_chunks):
        np.testing.assert_allclose(other, plain, rtol=1e-6, atol=1e-8)


def test_a_wide_maf_is_autoregressive_and_replays_like_the_plain_step(monkeypatch):
    X = np.random.default_rng(0).gamma(2, size=(200, 6))
    settings = {"nflows": 1, "hdim": 256, "nlayers": 3, "max_iter": 5, "dtype": "float64", "init_I": False}
    replayed = make("maf", **settings).fit(X)
    x = torch.from_numpy(X[:1].T[None].copy())
    jacobian = torch.autograd.functional.jacobian(lambda x: replayed.scorer_.model.transform(x)[0], x).squeeze()
    assert (jacobian != 0).equal(torch.ones(6, 6, dtype=torch.bool).tril())
    monkeypatch.setitem(loop.MAX_RECORDED_WEIGHTS, "cpu", 0)
    np.testing.assert_allclose(replayed.score_samples(X), make("maf", **settings).fit(X).score_samples(X), rtol=1e-7)


@pytest.mark.parametrize("name", ["ffjord", "ffjord-shallow", "ffjord-deep"])
def test_ffjord_scores_equal_a_tight_solve_of_the_plain_network(name):
    flow = trained(name).scorer_.precise_model()
    x = torch.from_numpy(2 * np.random.default_rng(0).normal(size=(1, 2, 40)))
    z, log_determinant = x, torch.zeros(1, 40, dtype=x.dtype)
    for field in flow.blocks:

        def derivative(_, state, field=field):
            jacobian = torch.autograd.functional.jacobian(lambda y: field(y).sum(2)[0], state[0])[:, 0]
            return field(state[0]), jacobian.diagonal().sum(1)[None]

        span = torch.tensor([0.0, 1.0])
        z, log_determinant = (s[1] for s in odeint(derivative, (z, log_determinant), span, rtol=1e-7, atol=1e-7))
    expected = stats.norm.logpdf(z).sum(1) + log_determinant.numpy()
    # The slope of elu has a kink, so its error falls more slowly than the solver's estimate of it.
    np.testing.assert_allclose(flow(x), expected, atol=5e-3 if name == "ffjord-deep" else 1e-3)


def test_hutchinsons_estimate_averages_to_the_exact_trace():
    flow = trained("ffjord-deep").scorer_.precise_model()
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(1, 2, 10)))
    signs = [torch.tensor([1.0, sign], dtype=x.dtype)[:, None].expand_as(x) for sign in (1, -1)]
    estimates = [flow.blocks[0].dynamics(probe)(x)[1] for probe in signs]
    assert not torch.allclose(*estimates)
    np.testing.assert_allclose(sum(estimates) / 2, flow.blocks[0].dynamics()(x)[1], atol=1e-12)


@pytest.mark.parametrize("part", ["import", "Recorder", "_role", "_bound_calls", "_call"])
def test_training_goes_on_alike_if_recording_a_step_fails(part, monkeypatch):
    def scores():
        return make("maf", max_iter=8, dtype="float64").fit(ROWS[:100]).scorer_.score(ROWS[:20])

    def fail(*_):
        raise AttributeError("PyTorch has changed")

    recorded = scores()
    if part == "import":
        monkeypatch.setitem(sys.modules, "pyqad.training.tape", None)
    else:
        monkeypatch.setattr(f"pyqad.training.tape.{part}", (lambda *_: fail) if part == "_call" else fail)
    with pytest.warns(RuntimeWarning, match="without recorded steps"):
        np.testing.assert_allclose(scores(), recorded, rtol=1e-9)
