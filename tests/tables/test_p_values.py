"""Alarms keep their promise, on average over fits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import banana
from scipy.stats import false_discovery_control

import pyqad
from pyqad.tables.scoring import discovery_level

LEVELS = np.array([0.02, 0.05, 0.2])
DETECTORS = {
    "maf": lambda seed: pyqad.MAF(nflows=2, hdim=8, lr=1e-2, max_iter=30, random_state=seed),
    "auto": lambda seed: pyqad.AutoDetector(max_iter=10, random_state=seed),
}


def assert_at_most(shares, levels):
    """The mean over seeds is within three standard errors of its bound, and not uselessly far below it."""
    mean, error = np.mean(shares, 0), np.std(shares, 0, ddof=1) / np.sqrt(len(shares))
    assert np.all(mean <= levels + 3 * error), mean
    assert np.all(mean >= 0.4 * levels), mean


def messy(rows, seed):
    """Half the work is the preprocessing's: gaps, and categories that are often new."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(banana(rows, seed), columns=["a", "b"]).assign(c=[f"c{i}" for i in rng.zipf(2, rows)])
    return table.mask(rng.random(table.shape) < 0.15)


@pytest.mark.parametrize("rows", [100, 2000], ids=["cross-fitted", "held-out"])
@pytest.mark.parametrize("name", DETECTORS)
def test_false_positives_stay_within_the_level(name, rows):
    seeds = range(24)
    detectors = pyqad.fit_many([DETECTORS[name](seed) for seed in seeds], [banana(rows, seed) for seed in seeds])
    p_values = [detector.p_values(banana(1000, 100 + seed)) for seed, detector in enumerate(detectors)]
    assert_at_most([(p[:, None] <= LEVELS).mean(0) for p in p_values], LEVELS)


@pytest.mark.parametrize("rows", [100, 2100], ids=["cross-fitted", "held-out"])
def test_both_rates_hold_with_preprocessing_and_a_model_that_memorises(rows):
    positives, discoveries, found = [], [], []
    for seed in range(30):
        detector, new = pyqad.TableDetector(pyqad.KNN(k=1)).fit(messy(rows, seed)), messy(500, 100 + seed)
        positives.append((detector.p_values(new)[:, None] <= LEVELS).mean(0))
        new.loc[:99, "b"] = 5.0
        alarms = detector.report(new, fdr=0.2, explain="none")["alarm"].to_numpy()
        discoveries.append(alarms[100:].sum() / max(1, alarms.sum()))
        found.append(alarms[:100].mean())
    assert_at_most(positives, LEVELS)
    assert_at_most(discoveries, 0.2 * 400 / 500)  # the procedure's bound: the rate times the share of normal rows
    assert np.mean(found) > 0.9


def test_rows_that_tie_raise_no_more_alarms():
    X = np.random.default_rng(0).integers(2, size=(3000, 2)).astype(float)
    assert (DETECTORS["maf"](0).fit(X).p_values(X) <= 0.2).mean() == 0


def test_calibration_rows_serve_nothing_else():
    X, X_val = banana(2000), banana(400, seed=1)
    first = DETECTORS["maf"](0).fit(X, X_val=X_val)
    calibrating = np.isclose(first.score_samples(X_val)[:, None], first.calibration_scores(), 0, 1e-7).any(1)
    second = DETECTORS["maf"](0).fit(X, X_val=np.where(calibrating[:, None], X_val + 50, X_val))
    assert calibrating.sum() == 200
    np.testing.assert_equal(second.history_, first.history_)
    np.testing.assert_array_equal(second.score_samples(X), first.score_samples(X))


@pytest.mark.parametrize("detector", [DETECTORS["maf"](0), pyqad.TableDetector("knn")])
def test_too_few_rows_for_a_level_is_an_error(detector):
    assert detector.fit(banana(19)).p_values([[1e3, 1e3]]) == 0.05
    with pytest.raises(ValueError, match=r"level 0\.05: it needs 19 calibration rows, and this fit has 18"):
        detector.fit(banana(18)).p_values(banana(5))


@settings(max_examples=100, deadline=None, derandomize=True)
@given(counts=st.lists(st.integers(0, 30), min_size=2, max_size=40).filter(any), rate=st.integers(1, 9))
def test_discoveries_equal_scipys(counts, rate):
    p_values, rate = np.repeat(np.arange(1, len(counts) + 1) / len(counts), counts), rate / 10 + 1e-9
    flagged = p_values <= discovery_level(np.array(counts), rate)
    np.testing.assert_array_equal(flagged, false_discovery_control(p_values) <= rate)
