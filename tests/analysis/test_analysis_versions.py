"""Versions of a data set are all shown, but never enter one mean, rank or test together."""

import pandas as pd
import pytest
from invented import run, runs_of, write_store

import pyqad
from pyqad import analysis
from pyqad.analysis import Results

pytestmark = pytest.mark.filterwarnings("ignore:The data set", "ignore:Not ranked")
VALUES = {"MAF 0:1": [0.7, 0.8, 0.6], "MAF 0:0.5": [0.9, 0.7, 0.8], "KNN": [0.5, 0.9, 0.7]}


def test_a_method_that_ran_only_on_another_version_is_shown_but_not_ranked():
    rows = [run("d", "KNN", 0.5, data="old"), run("d", "OCSVM", 0.6, data="old"), run("d", "LOF", 1.0, data="new")]
    with pytest.warns(UserWarning, match=r"Only d \[data old\] enters"):
        table = pyqad.rank_table(pd.DataFrame(rows))
    assert table.loc["d [data new]", "LOF"] == 1
    assert table.loc["RANK"].dropna().to_dict() == {"OCSVM": 1, "KNN": 2}
    assert table.loc["MEAN"].dropna().to_dict() == {"OCSVM": 0.6, "KNN": 0.5}
    results = Results(pd.DataFrame(rows))
    assert results.notes[-1].endswith("counts: LOF.")
    assert "d [data new]‡" in analysis.format_ranks(results)


def test_runs_on_a_second_version_change_no_summary():
    runs = runs_of(VALUES).assign(data="old", npars=5)
    others = [run("set00", method, value, data="new", npars=5) for method, value in (("MAF 0:1", 1), ("MAF 0:0.5", 0))]
    both = pd.concat([runs, pd.DataFrame(others)])
    for summarise in (
        lambda runs: pyqad.rank_table(runs).tail(2),
        lambda runs: pyqad.rank_table(runs, ranks="upstream").tail(3),
        lambda runs: analysis.friedman(Results(runs)).pairwise,
        lambda runs: analysis.compare_intervals(Results(runs)),
        lambda runs: analysis.rank_by_capacity(Results(runs)),
    ):
        pd.testing.assert_frame_equal(summarise(both), summarise(runs))


def test_a_set_counts_once_whatever_the_order_of_its_runs():
    runs = pd.concat([runs_of(VALUES).assign(data=data) for data in ("one", "two")])
    results = Results(runs)
    assert (len(results.values), analysis.friedman(results).datasets) == (6, 3)
    assert "need not be the newest" in results.notes[0]
    assert list(Results(runs[::-1]).ranks.index) == list(results.ranks.index)


def test_no_method_ranks_last_for_having_run_on_another_version():
    runs = runs_of(VALUES)
    is_changed = runs["dataset"].eq("set01") & runs["modelname"].eq("KNN")
    results = Results(runs.assign(data=is_changed.map({True: "new", False: "old"})))
    assert list(results.ranks.index) == ["set00", "set02"]
    assert "because KNN did not run on the same version" in results.notes[0]


@pytest.mark.parametrize(
    ("versions", "words"),
    [
        ({"MAF 0:1": "11", "MAF 0:0.5": "11", "KNN": "22"}, "among 2 methods on 2 data sets"),
        ({"MAF 0:1": "11", "MAF 0:0.5": "22"}, "the only method that is ranked"),
        ({"MAF 0:1": "12", "MAF 0:0.5": "21"}, "none is ranked"),
    ],
)
def test_the_report_ranks_one_version(tmp_path, versions, words):
    for method, own in versions.items():
        for dataset, version in zip(["wine", "x"], own, strict=True):
            write_store(tmp_path, [dataset], {method: 1}, version=version)
    page = analysis.write_report(tmp_path).read_text(encoding="utf-8")
    assert words in page
    assert "The data set wine has 2 versions" in page
    assert "ranks last where it has none" not in page
    assert "‡" in analysis.format_ranks(Results(tmp_path), ranks="upstream")
