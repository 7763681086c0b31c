import numpy as np
import pandas as pd
import pytest
from invented import run, runs_of
from scipy import stats

from pyqad.analysis import Results, compare_intervals, friedman


def drawn(datasets, shifts):
    rng = np.random.default_rng(0)
    return {method: rng.normal(0.7 + shift, 0.02, datasets) for method, shift in shifts.items()}


def test_friedman_agrees_with_scipy_and_with_demsar():
    values = drawn(14, {"a": 0, "b": 0.01, "c": 0.03, "d": 0.06})
    test = friedman(Results(runs_of(values)))
    assert test.p_value == pytest.approx(stats.friedmanchisquare(*values.values()).pvalue)
    assert test.critical_difference == pytest.approx(1.25, abs=0.005)  # his example: 4 methods on 14 sets
    distances = abs(np.subtract.outer(test.ranks.to_numpy(), test.ranks.to_numpy()))
    assert test.different.any(axis=None)
    np.testing.assert_array_equal(test.different, distances > test.critical_difference)


def test_two_methods_get_the_exact_sign_test():
    test = friedman(Results(runs_of({"a": [0.9] * 5 + [0.5], "b": [0.5] * 6})))
    assert test.p_value == pytest.approx(2 / 2**5)
    assert not test.different.any(axis=None)


def test_ties_and_failures_everywhere_show_no_difference():
    assert friedman(Results(runs_of({name: [1.0, None, 1.0] for name in "abc"}))).p_value == 1


def test_failing_on_the_hard_sets_ranks_last_there():
    test = friedman(Results(runs_of({"quitter": [1.0, None, None], "a": [0.9, 0.2, 0.1], "b": [0.8, 0.3, 0.2]})))
    assert test.ranks.index[-1] == "quitter"


def test_friedman_says_what_it_needs():
    with pytest.raises(ValueError, match="two methods and two data sets; got 2 and 1"):
        friedman(Results(runs_of({"a": [0.5], "b": [0.6]})))


def test_paired_comparison_agrees_with_scipy():
    values = drawn(20, {"MAF 0:1": 0, "MAF 0.05:0.1": 0.03, "MAF 0:0.05": -0.03, "MAF 0.05:1": 0, "KNN": 0})
    table = compare_intervals(Results(runs_of(values)))
    assert table["verdict"].to_dict() == {
        "MAF 0.05:0.1": "better",
        "MAF 0.05:1": "not significant",
        "MAF 0:0.05": "worse",
    }
    for method, row in table.iterrows():
        pair = values[method], values["MAF 0:1"]
        assert row["p_value"] == pytest.approx(stats.wilcoxon(*pair).pvalue)
        assert (row["low"], row["high"]) == pytest.approx(tuple(stats.ttest_rel(*pair).confidence_interval()))
    ordered = table.sort_values("p_value")
    np.testing.assert_allclose(ordered["p_holm"], np.maximum.accumulate(ordered["p_value"] * [3, 2, 1]))


def test_failures_count_against_an_interval_and_absent_runs_do_not():
    def compared(rest):
        values = {"MAF 0:1": [0.5] * 16, "MAF 0.05:0.1": [*np.linspace(0.6, 0.7, 8), *[rest] * 8]}
        return compare_intervals(Results(runs_of(values))).iloc[0]

    assert compared(np.nan)[["datasets", "losses", "verdict"]].tolist() == [8, 0, "better"]
    assert compared(None)[["datasets", "losses", "failed", "verdict"]].tolist() == [16, 8, 8, "not significant"]


@pytest.mark.parametrize(("datasets", "verdict"), [(1, "too few sets"), (5, "too few sets"), (6, "better")])
def test_a_clean_sweep_needs_six_sets(datasets, verdict):
    values = {"MAF 0:1": [0.5] * datasets, "MAF 0.05:0.1": np.linspace(0.6, 0.7, datasets)}
    assert compare_intervals(Results(runs_of(values)))["verdict"].item() == verdict


def test_intervals_pair_within_one_host():
    rows = [run("x", "MAF 0:1", 0.5, host="one"), run("x", "MAF 0:1", 0.9, host="two")]
    table = compare_intervals(Results(pd.DataFrame([*rows, run("x", "MAF 0.05:0.1", 0.6, host="two")])))
    assert table["difference"].item() == pytest.approx(-0.3)
    assert compare_intervals(Results(pd.DataFrame(rows))).empty
