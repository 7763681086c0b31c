"""The map of each column in front of a density, the ranks that an interval takes from elsewhere, and the spline."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from models import banana, make
from scipy import stats
from test_detectors import auc

import pyqad
from pyqad.models.spline import BOUND, Spline
from pyqad.warping import WarpedScaler


def messy(rows, seed):
    """An amount, a count, a flag, an amount that is mostly zero, and a measurement."""
    rng = np.random.default_rng(seed)
    amount = rng.lognormal(3, 2, rows)
    mostly_zero = rng.exponential(50, rows) * (rng.random(rows) < 0.3)
    return np.column_stack([amount, rng.poisson(2, rows), rng.random(rows) < 0.4, mostly_zero, rng.normal(size=rows)])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(20, 2000), st.integers(0, 99), st.sampled_from([0.3, 1.0]))
def test_the_map_is_a_rising_bijection_with_the_stated_jacobian(rows, seed, strength):
    scaler = WarpedScaler.fit(messy(rows, seed), strength)
    new = np.sort(messy(200, 100) * np.random.default_rng(seed).normal(1, 1, (200, 5)) + 0.123, 0)
    warped, log_determinant = scaler.transform(new)
    assert (np.sign(np.diff(warped, axis=0)) == np.sign(np.diff(new, axis=0))).all()
    np.testing.assert_allclose(scaler.invert(warped), new, rtol=1e-6, atol=1e-6)
    step = 1e-7 * np.maximum(np.abs(new), 1)
    slopes = (scaler.transform(new + step)[0] - warped) / step
    assert np.isclose(np.log(slopes).sum(1), log_determinant, atol=1e-3).mean() > 0.98  # a step may cross a knot


def test_training_rows_become_normal_in_every_column():
    X = messy(3000, 0)
    warped = WarpedScaler.fit(X).for_training(X, np.random.default_rng(0))
    assert max(stats.kstest(column, "norm").statistic for column in warped.T) < 0.08


def test_the_map_raises_the_likelihood_of_skewed_amounts():
    truth = stats.lognorm(1.5)
    X, new = truth.rvs((2000, 3), random_state=0), truth.rvs((2000, 3), random_state=1)
    warped, plain = (make("maf", warp=warp, max_iter=200).fit(X).score_samples(new).mean() for warp in (1, 0))
    assert plain + 0.3 < warped == pytest.approx(truth.logpdf(new).sum(1).mean(), abs=0.15)


def test_without_its_jacobian_a_score_is_the_density_of_the_mapped_rows():
    X, new = messy(300, 0), messy(20, 1)
    whole, none = (make("maf", max_iter=5, jacobian=weight).fit(X) for weight in (1, 0))
    log_determinant = whole.scorer_.scaler.transform(new)[1]
    np.testing.assert_allclose(whole.score_samples(new) - none.score_samples(new), log_determinant, atol=1e-4)


@pytest.mark.parametrize("name", ["maf", "sptn-all"])
def test_broad_ranks_keep_a_model_from_learning_a_cluster_of_anomalies(name):
    rng = np.random.default_rng(0)
    normal, anomalous = rng.normal(size=(1500, 4)), rng.normal(3, 0.2, (100, 4))
    X = np.vstack([normal[:950], anomalous[:50]])
    plain, trimmed = (make(name, max_iter=300, interval=each).fit(X, X_val=X) for each in [(0, 1), (0.15, 1)])
    assert auc(plain, normal[950:], anomalous[50:]) < 0.8 < 0.99 < auc(trimmed, normal[950:], anomalous[50:])


@pytest.mark.parametrize(("interval", "chosen"), [((0.1, 1), "both"), ((0.05, 0.1), "model")])
def test_the_interval_decides_who_ranks_by_default(interval, chosen):
    def losses(ranking):
        detector = make("maf", max_iter=6, interval=interval, ranking=ranking).fit(banana(200))
        return detector.history_["training_loss"].tobytes()

    assert [each for each in ("model", "broad", "both") if losses(each) == losses("auto")] == [chosen]


@pytest.mark.parametrize("rows", [2, 3, 12])
@pytest.mark.parametrize("interval", [(0.5, 1), (0.05, 0.1)])
def test_broad_ranks_on_a_tiny_table_still_give_a_model(rows, interval):
    detector = make("maf", max_iter=5, interval=interval, ranking="both").fit(banana(rows))
    assert np.isfinite(detector.score_samples(banana(9, 1))).all()


@pytest.mark.parametrize("kind", [pyqad.MAF, pyqad.RealNVP, pyqad.SPTN, pyqad.FFJORD])
def test_the_published_space_has_the_thesiss_recipe(kind):
    recipe = {"warp": [0], "ranking": ["model"], "schedule": ["constant"], "noise": [0], "patience": [20]}
    assert {name: kind.published_space[name] for name in recipe} == recipe


def test_the_spline_equals_nflows():
    splines = pytest.importorskip("nflows.transforms.splines")
    generator, bins = torch.Generator().manual_seed(0), 6
    logits = torch.randn(3 * bins - 1, 300, generator=generator, dtype=torch.float64).clamp(-3, 3)
    x = 3 * torch.randn(300, generator=generator, dtype=torch.float64)
    z, log_slope = Spline(lambda _: logits[None], bins)(x[None, None], torch.zeros(1, 300))
    widths, heights, slopes = (np.log(2) * logits.T).split(bins, 1)
    no_floors = {"min_bin_width": 0, "min_bin_height": 0, "min_derivative": 0}
    expected = splines.unconstrained_rational_quadratic_spline(
        x, widths, heights, slopes.exp().expm1().log(), tail_bound=BOUND, **no_floors
    )
    np.testing.assert_allclose([z.ravel(), log_slope.ravel()], expected, atol=1e-9)
