"""The network of typed cells, and the measure of association that it starts from."""

import numpy as np
import pytest
from scipy import stats

import pyqad
from pyqad import loading
from pyqad.associations import associations, twin_groups
from pyqad.detectors import model_files

LEVELS = (600, 4, 0, 0, 0)


def payments(rows, seed):
    """A shop, its kind, an amount that depends on the kind, a tip that only one kind gets, and a count."""
    rng = np.random.default_rng(seed)
    shop = rng.zipf(1.2, rows) % 600
    kind = shop % 4
    return np.column_stack(
        [
            shop,
            kind,
            rng.lognormal(1 + 1.5 * kind, 0.3),
            rng.lognormal(0, 0.5, rows) * (kind == 1),
            rng.poisson(3, rows),
        ]
    )


NEW = payments(1000, 1)


@pytest.fixture(scope="module")
def net():
    return pyqad.CellNet(levels=LEVELS, max_iter=400, random_state=0).fit(payments(4000, 0), X_val=payments(400, 2))


def with_cell(row, column, values):
    rows = np.tile(row, (len(values), 1))
    rows[:, column] = values
    return rows


@pytest.mark.parametrize("row", [NEW[0], np.where([1, 0, 0, 1, 0], np.nan, NEW[1])])
def test_each_cells_distribution_sums_to_one(net, row):
    assert np.exp(net.cell_log_probabilities(with_cell(row, 1, range(4)))[:, 1]).sum() == pytest.approx(1, abs=2e-3)
    grid = np.sinh(np.linspace(-14, 14, 20_001))
    density = np.exp(net.cell_log_probabilities(with_cell(row, 2, grid))[:, 2])
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=2e-3)


def test_it_learns_an_amounts_true_distribution_and_its_marginal(net):
    truths = stats.lognorm(0.3, scale=np.exp(1 + 1.5 * np.arange(4)))
    given_kind = truths.logpdf(NEW[:, 2:3])[np.arange(len(NEW)), NEW[:, 1].astype(int)]
    assert net.cell_log_probabilities(NEW)[:, 2].mean() == pytest.approx(given_kind.mean(), abs=0.2)
    # With the kind missing, a known shop still tells it. Without either, 1.3 would be lost.
    assert net.cell_log_probabilities(np.where([0, 1, 0, 0, 0], np.nan, NEW))[:, 2].mean() > given_kind.mean() - 0.6


def test_surprises_are_calibrated(net):
    assert (net._surprises(NEW)[:, 2] > -np.log(0.05)).mean() == pytest.approx(0.05, abs=0.03)


def test_the_absurd_outranks_the_rare_and_the_gross_outranks_both(net):
    usual = NEW[(NEW[:, 0] == 4)][0]
    rare = with_cell(usual, 0, [*range(400, 600, 4), -1])
    absurd = [with_cell(usual, column, [value])[0] for column, value in ((2, 250), (3, 1.0), (1, 2))]
    gross = with_cell(usual, 2, [1e9])
    rare_scores, absurd_scores, gross_scores = map(net.anomaly_score, (rare, np.array(absurd), gross))
    assert rare_scores.max() < absurd_scores.min() <= absurd_scores.max() < gross_scores.min()
    assert net.explain(np.array(absurd)).argmax(1).tolist() == [2, 3, 1]


def test_gaps_raise_no_alarms_and_a_saved_model_is_the_same(net):
    gappy = np.where(np.random.default_rng(0).random(NEW.shape) < 0.2, np.nan, NEW)
    assert (net.predict(gappy) == -1).mean() < 0.08
    np.testing.assert_array_equal(loading.from_bytes(model_files.to_bytes(net)).p_values(gappy), net.p_values(gappy))


@pytest.mark.parametrize("levels", [(4, 0), (1.5, 0, 0, 0, 0), (-1, 0, 0, 0, 0)])
def test_bad_levels_are_named(levels):
    with pytest.raises(ValueError, match="levels needs a count"):
        pyqad.CellNet(levels=levels).fit(NEW)


def test_associations_find_what_decides_what_and_nothing_in_chance():
    rng = np.random.default_rng(0)
    many, x = rng.integers(0, 1000, 3000), rng.normal(size=3000)
    X = np.column_stack([many, many % 5, (many * 7) % 1000, x, x**2, np.exp(x), rng.normal(size=3000)])
    X[rng.random(X.shape) < 0.05] = np.nan
    categorical = np.arange(7) < 3
    strengths = associations(X, categorical)
    assert min(strengths[0, 1], strengths[3, 4]) > 0.95
    assert max(strengths[1, 0], strengths[0, 3], strengths[:, 6].max()) < 0.05
    assert twin_groups(strengths, categorical).tolist() == [0, 1, 0, 2, 3, 2, 4]
