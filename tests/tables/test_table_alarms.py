"""The alarms of `TableDetector`, which adds preprocessing and the false-discovery rate to the calibration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import banana
from rates import LEVELS, assert_at_most
from scipy.stats import false_discovery_control
from shops import sales

import pyqad
from pyqad import loading
from pyqad.detectors import model_files
from pyqad.tables.scoring import discovery_level
from pyqad.training.loop import train


def messy(rows, seed):
    """Half the work is the preprocessing's: gaps, and categories that are often new."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(banana(rows, seed), columns=["a", "b"]).assign(c=[f"c{i}" for i in rng.zipf(2, rows)])
    return table.mask(rng.random(table.shape) < 0.15)


class Spy:
    """A user's detector that notes the rows which it is given."""

    fits = []  # noqa: RUF012

    def fit(self, X, y=None, *, X_val=None):
        self.fits.append((X, X_val))
        return self

    def anomaly_score(self, X):
        return np.abs(X).sum(1)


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


@pytest.mark.parametrize("model", ["knn", "iforest", "pca"])
def test_gross_rows_are_discoveries_in_a_new_table_and_in_the_training_table(model):
    rng = np.random.default_rng(0)
    table, new = rng.normal(size=(2, 1500, 4))
    table[:10, 0], new[:2, 1] = rng.uniform(1e5, 1e6, 10), 1e6
    detector = pyqad.TableDetector(model).fit(table)
    for rows, gross in ((table, 10), (new, 2)):
        report = detector.report(rows, fdr=0.01)
        assert np.flatnonzero(report["alarm"]).tolist() == list(range(gross))
        assert report["top_features"][0].split("; ")[0] == ("0" if rows is table else "1")


def test_scores_are_in_the_order_of_the_p_values_and_a_negative_amount_is_blamed():
    table = sales(400).assign(amount=np.random.default_rng(0).lognormal(4, 1.5, 400))
    table.loc[7, "amount"] = -2.0
    detector = pyqad.TableDetector("knn").fit(table)
    report = detector.report(table).sort_values("anomaly_score", ascending=False)
    assert report["p_value"].is_monotonic_increasing
    assert (report.index[0], report["top_features"][7].split("; ")[0]) == (7, "amount")
    np.testing.assert_array_equal(report["anomaly_score"].sort_index(), detector.anomaly_score(table))
    np.testing.assert_array_equal(report["alarm"].sort_index(), detector.predict(table) == -1)


def test_a_large_table_is_held_out_once_and_copies_stay_together():
    Spy.fits.clear()
    pyqad.TableDetector(Spy()).fit(np.repeat(banana(5000), 2, 0))
    ((X, X_val),) = Spy.fits
    assert len(X) == 8000
    assert not set(X[:, 0]) & set(X_val[:, 0])


def test_a_neural_model_inside_trains_and_stops_on_all_the_rows_that_it_gets(monkeypatch):
    members = []
    monkeypatch.setattr("pyqad.detectors.neural.train", lambda *a: members.extend(a[0]) or train(*a))
    pyqad.TableDetector(pyqad.MAF(max_iter=1)).fit(banana(5000)).p_values(banana(9, 1))
    assert [(len(each.train), len(each.validation)) for each in members] == [(4000, 399)]


def test_fit_many_takes_table_detectors_and_fails_each_alone():
    tables = [sales(60, seed) for seed in range(3)]
    detectors = [pyqad.TableDetector(pyqad.MAF(max_iter=30, lr=lr, dtype="float64")) for lr in (1e-3, 1e-3, 1e12)]
    with pytest.warns(RuntimeWarning, match="detector 2 .* diverged"):
        plain, validated, failed = pyqad.fit_many(detectors, tables, [None, sales(30, 9), None])
    for together, options, table in ((plain, {}, tables[0]), (validated, {"X_val": sales(30, 9)}, tables[1])):
        alone = pyqad.TableDetector(together.detector).fit(table, **options)
        np.testing.assert_allclose(together.p_values(sales(50, 5)), alone.p_values(sales(50, 5)), rtol=1e-4)
    with pytest.raises(pyqad.FitError, match="diverged"):
        failed.predict(tables[2])


def test_a_table_model_that_a_host_keeps_calibrates_alike_later():
    table = sales(80).assign(state=["fine"] * 74 + ["broken"] * 6)
    detector = pyqad.TableDetector(pyqad.AutoDetector(max_iter=5), label="state=broken").fit(table)
    kept = loading.from_bytes(model_files.to_bytes(detector, calibrate=False))
    pd.testing.assert_frame_equal(kept.report(table), detector.report(table))


@settings(max_examples=100, deadline=None, derandomize=True)
@given(ranks=st.lists(st.integers(0, 40), min_size=1, max_size=100), rate=st.integers(1, 9))
def test_discoveries_equal_scipys(ranks, rate):
    p_values, rate = (np.array(ranks) / 40) ** 2, rate / 10 + 1e-9
    flagged = p_values <= discovery_level(p_values[p_values <= rate], len(p_values), rate)
    np.testing.assert_array_equal(flagged, false_discovery_control(p_values) <= rate)


def test_a_large_table_of_rare_categories_makes_no_discoveries_among_its_own_rows():
    table = messy(2500, 0).assign(a=lambda rows: rows["a"].mask(rows.index == 0, 140.0))  # it is in four fits of five
    report = pyqad.TableDetector("knn").fit(table).report(table, fdr=0.1, explain="none")
    assert report["alarm"].sum() <= 1
    assert 0.025 < (report["p_value"] <= 0.05).mean() < 0.06


def test_a_level_below_the_calibrations_reach_is_announced_and_still_finds_far_rows():
    detector = pyqad.TableDetector("knn").fit(banana(50))
    with pytest.warns(UserWarning, match="calibrated on 50 rows, so at the level 0.0001 only rows far beyond"):
        assert detector.report([[100, 0], [1e7, 0]], fpr=1e-4)["alarm"].tolist() == [False, True]
