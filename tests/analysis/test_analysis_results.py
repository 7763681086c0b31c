import numpy as np
import pandas as pd
import pytest
from invented import run, runs_of, write_store
from sklearn.metrics import roc_curve

import pyqad
from pyqad import analysis
from pyqad.analysis import Results


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    methods = {"MAF 0:1": 1.0, "MAF 0.05:0.1": 1.5, "KNN": 2.0}
    folder = tmp_path_factory.mktemp("results")
    return write_store(folder, ["a", "b"], methods, configs=4, seeds=3, fails=lambda *run: run[:2] == ("b", "KNN"))


@pytest.mark.parametrize("selection", ["mean_max", "max_mean"])
def test_the_chosen_runs_average_to_the_rank_table(store, selection):
    results = Results(store, selection=selection)
    expected = pyqad.rank_table(pyqad.read_results(store), selection=selection)
    means = results.chosen_runs.groupby(["dataset", "method"])["tst_auc"].mean().unstack()
    np.testing.assert_allclose(means[expected.columns], expected.iloc[:-2])
    np.testing.assert_allclose(results.ranks.mean(), expected.loc["RANK"].sort_values(kind="stable"))


def test_test_labels_choose_nothing(store):
    runs = pyqad.read_results(store)
    reversed_runs = runs.assign(tst_auc=1 - runs["tst_auc"])
    assert list(Results(runs).chosen_runs["run_id"]) == list(Results(reversed_runs).chosen_runs["run_id"])
    with pytest.raises(ValueError, match="validation metric"):
        Results(runs, criterion="tst_auc")


def test_every_gap_has_its_reason():
    rows = [run("x", "whole", 0.5, seed=seed) for seed in range(5)]
    rows += [run("x", "short", 0.9 if seed < 3 else None, seed=seed) for seed in range(5)]
    rows += [run("x", "lucky", 1.0 if seed < 2 else None, seed=seed) for seed in range(5)]
    rows += [run("x", "unmeasured", np.nan), run("y", "whole", 0.5)]
    results = Results(pd.DataFrame(rows))
    assert results.gaps.loc["x"].to_dict() == {"whole": "", "short": "", "lucky": "failed", "unmeasured": "undefined"}
    assert results.gaps.loc["y", "short"] == "missing"
    assert results.short_of_seeds.stack().loc[lambda short: short].index.tolist() == [("x", "short")]
    assert results.ranks.loc["x", "lucky"] > results.ranks.loc["x", "whole"]


def test_capacity_repeats_the_selection_among_the_smallest(store):
    runs = pyqad.read_results(store).query("modelname == 'MAF'")
    table = analysis.rank_by_capacity(Results(store), [0.01, 0.5, 0.51, 1])
    assert "KNN" not in table
    for share, most in zip(table.index, [10, 20, 30, 40], strict=True):
        assert table.loc[share].to_dict() == pyqad.rank_table(runs[runs["npars"] <= most]).loc["RANK"].to_dict()


def test_capacity_shows_a_method_that_wins_only_when_large():
    rows = [
        run("x", method, value, config=str(size), npars=size)
        for method, values in {"steady": [0.8, 0.8], "hungry": [0.6, 0.9]}.items()
        for size, value in enumerate(values, 1)
    ]
    results = Results(pd.DataFrame(rows))
    assert analysis.rank_by_capacity(results, [0.5, 1])["hungry"].tolist() == [2, 1]
    with pytest.raises(ValueError, match="shares"):
        analysis.rank_by_capacity(results, [50])


def test_overfitting_agrees_with_scikit_learn(store):
    results = Results(store, "tst_tpr_5")
    table = analysis.overfitting_table(results)
    rates = []
    for arrays in results.arrays("a")["KNN"]:
        # The training rows hold anomalies too, which are no negatives.
        normal = arrays["tr_scores"][arrays["tr_labels"] == 0]
        anomalous = arrays["tst_scores"][arrays["tst_labels"] == 1]
        labels = np.repeat([0, 1], [len(normal), len(anomalous)])
        false, true, _ = roc_curve(labels, np.concatenate([normal, anomalous]), drop_intermediate=False)
        rates.append(true[false <= 0.05].max())
    assert table.loc[("a", "KNN"), "train"] == pytest.approx(np.mean(rates))
    np.testing.assert_allclose(table["test"].unstack().reindex_like(results.values), results.values)
    assert table.loc[("b", "KNN")].isna().all()


def test_scores_need_their_folder(store):
    with pytest.raises(ValueError, match="folder"):
        analysis.overfitting_table(Results(pyqad.read_results(store)))


def test_published_figures_appear_only_for_clean_loda_sets():
    rows = [
        run("abalone", "MAF 0.025:0.075", 0.7),
        run("abalone", "native-RealNVP", 0.6),
        run("abalone", "MAF 0.05:0.1", 0.7),
        run("abalone", "MAF 0.025:0.075", 0.5, contamination=0.01),
        run("sklearn-wine", "MAF 0:1", 0.7),
    ]
    table = analysis.beside_published(Results(pd.DataFrame(rows))).droplevel("dataset")
    assert table.to_dict("index") == {
        "MAF 0.025:0.075": {"ours": 0.7, "published": 0.9},
        "native-RealNVP": {"ours": 0.6, "published": 0.9},
    }
    assert analysis.beside_published(Results(runs_of({"MAF 0:1": [0.5]}))).empty


def test_upstreams_own_table_can_be_analysed(reference_folder):
    runs = pd.read_csv(reference_folder / "stats.csv")
    results = Results(runs)
    assert results.ranks.mean().to_dict() == pyqad.rank_table(runs).loc["RANK"].to_dict()
    assert set(results.chosen_runs["method"]) == set(results.values.dropna(axis=1, how="all"))
