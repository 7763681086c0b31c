"""Metrics, selections and ranks, against scikit-learn and against GenerativeAD.jl's real output."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import pyqad
from pyqad.evaluation.metrics import METRICS, compute_metrics


@pytest.fixture(scope="module")
def upstream_runs(reference_folder):
    return pd.read_csv(reference_folder / "stats.csv", dtype={"phash": str})


def runs_of(*rows):
    return pd.DataFrame(rows, columns=["dataset", "modelname", "phash", "seed", "val_auc", "tst_auc"]).assign(
        parameters=lambda runs: runs["phash"], status=lambda runs: np.where(runs["val_auc"].isna(), "failed", "ok")
    )


@settings(max_examples=100, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), rows=st.integers(2, 300), decimals=st.integers(0, 3))
def test_metrics_equal_scikit_learns_in_any_order(seed, rows, decimals):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(rows) < rng.integers(1, rows))
    scores = (rng.normal(size=rows) + labels).round(decimals)
    found = compute_metrics(scores, labels)
    false_rate, true_rate, thresholds = metrics.roc_curve(labels, scores, drop_intermediate=False)
    precision, recall, _ = metrics.precision_recall_curve(labels, scores)
    at_5 = np.flatnonzero(false_rate <= 0.05)[-1]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert found["auprc"] == pytest.approx(metrics.auc(recall, precision))
    assert found["tpr_5"] == pytest.approx(true_rate[at_5])
    assert found["f1_5"] == pytest.approx(metrics.f1_score(labels, scores >= thresholds[at_5]))
    np.testing.assert_equal(compute_metrics(scores[::-1], labels[::-1]), found)


def test_metrics_that_upstream_does_not_sample_equal_its_own(reference_folder):
    cases = json.loads((reference_folder / "metric_cases.json").read_text())
    compared = 0
    for case in cases:
        scores, labels = np.array(case["scores"], dtype=float).ravel(), np.array(case["labels"])
        # Of fewer than five rows the top fifth is empty. Upstream calls its precision 1, and we NaN.
        if "error" in case or len(scores) < 5 or np.isnan(scores).any():
            continue
        found = compute_metrics(scores, labels)
        assert list(found) == list(METRICS)
        assert set(found) == {*case["metrics"], "ap"}
        # Upstream breaks ties by position, which is our rule when the normal rows come first.
        same_order = len(np.unique(scores)) == len(scores) or (np.diff(labels) >= 0).all()
        if same_order and "ties_rounded" not in case["name"]:  # there it also ranks -0.0 below 0.0
            compared += 1
            for name in METRICS:
                if name.startswith(("pat", "tpr")):
                    assert found[name] == pytest.approx(float(case["metrics"][name]), nan_ok=True), (case["name"], name)
    assert compared > 20


@pytest.mark.parametrize(("scores", "labels", "cause"), [([1, np.nan], [0, 1], "NaN"), ([1, 2], [0, 0], "both")])
def test_unusable_scores_are_refused(scores, labels, cause):
    with pytest.raises(ValueError, match=cause):
        compute_metrics(np.array(scores), np.array(labels))


@pytest.mark.parametrize("selection", ["mean_max", "max_mean"])
def test_selections_equal_upstreams(upstream_runs, reference_folder, selection):
    keys = ["dataset", "modelname"]
    expected = pd.read_csv(reference_folder / f"aggregate_{selection}.csv", dtype={"phash": str}).set_index(keys)
    found = pyqad.select(upstream_runs, selection=selection).set_index(keys).loc[expected.index, expected.columns]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-9)


@pytest.mark.parametrize("table", ["rank_table", "rank_table_max_mean", "rank_table_knn_variants"])
def test_rounded_ranks_equal_upstreams(upstream_runs, reference_folder, table):
    runs = upstream_runs
    if "knn" in table:
        runs = runs[runs["modelname"] == "knn"]
        runs = runs.assign(modelname="knn_" + runs["parameters"].str.extract("distance=([a-z]+)")[0])
    found = pyqad.rank_table(runs, ranks="upstream", selection="max_mean" if "max_mean" in table else "mean_max")
    expected = pd.read_csv(reference_folder / f"{table}.csv", index_col=0)
    pd.testing.assert_frame_equal(found, expected, check_names=False)


def test_average_ranks_share_ties_and_put_failures_last():
    runs = runs_of(
        *[("x", "a", "p", 1, 0.5, 0.901), ("x", "b", "p", 1, 0.5, 0.9), ("x", "c", "p", 1, 0.5, 0.9)],
        *[("y", "a", "p", 1, np.nan, np.nan), ("y", "b", "p", 1, 0.5, 0.1), ("y", "c", "p", 1, 0.5, 0.2)],
    )
    table = pyqad.rank_table(runs)
    assert table.loc["RANK"].tolist() == [2, 2.25, 1.75]
    np.testing.assert_allclose(table.loc["MEAN"], [np.nan, 0.5, 0.55])


def test_configurations_are_chosen_on_validation_rows_and_enough_seeds():
    runs = runs_of(
        *[("x", "a", "sound", seed, 0.8, 0.6) for seed in (1, 2, 3)],
        *[("x", "a", "best on test", seed, 0.7, 1.0) for seed in (1, 2, 3)],
        *[("x", "a", "lucky", 1, 1.0, 0.9), ("x", "a", "lucky", 2, np.nan, np.nan)],
    )
    assert pyqad.select(runs)[["phash", "failed"]].to_numpy().tolist() == [["sound", 1]]
    with pytest.raises(ValueError, match="validation metric"):
        pyqad.select(runs, "tst_auc")


def test_unlike_runs_are_never_pooled():
    runs = runs_of(("x", "a", "p", 1, 0.5, 0.9), ("x", "a", "p", 1, 0.5, 0.7))
    assert pyqad.select(runs.assign(contamination=[0, 0.05]))["tst_auc"].tolist() == [0.7, 0.9]
    with pytest.warns(UserWarning, match="same splits of x"):
        assert len(pyqad.select(runs.assign(host=["builtin", "generativead"], split=["1", "2"]))) == 2
