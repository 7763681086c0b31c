"""Analyses use the newest definition of a model, and keep the versions of a data set apart."""

import shutil
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from study_tools import blobs, study

import pyqad
from pyqad import analysis
from pyqad.bridge.generativead.result_tree import newest_files
from pyqad.cli import main
from pyqad.evaluation.versions import named_set_digest
from pyqad.store.folder import Store, read_status

pytestmark = pytest.mark.filterwarnings("ignore:Left out")
OLD_STUDY = Path(__file__).parents[1] / "fixtures" / "study-v1"


def signed(sign):
    class M:
        def fit(self, X, y=None, *, X_val=None):
            return self

        def anomaly_score(self, X):
            if sign == 0:
                raise KeyboardInterrupt
            return sign * X[:, 0]

    return M


def is_good(folder):
    """Whether the analyses take M to be the definition with the right sign."""
    runs = pyqad.read_results(folder)
    tables = pyqad.select(runs)["tst_auc"], pyqad.rank_table(runs).loc["MEAN"], analysis.Results(folder).values
    (value,) = {table.to_numpy().item() for table in tables}
    return value > 0.5


def test_the_newest_definition_is_the_last_one_asked_for_whatever_the_clock_says(tmp_path, monkeypatch):
    returned = []
    for step, sign in enumerate([1, -1, 1, -1]):
        monkeypatch.setattr(time, "time_ns", lambda: 1000 - step)  # noqa: B023
        returned.append(study(tmp_path, models=[signed(sign)]))
        assert is_good(tmp_path) == (sign > 0)
    pd.testing.assert_frame_equal(returned[0], returned[2])
    assert sorted(pyqad.read_results(tmp_path)["definition_age"]) == [0, 0, 1, 1]


def test_every_analysis_says_what_it_left_out(tmp_path, capsys):
    other = pyqad.Dataset("other", blobs().normal + 1, blobs().anomalous)
    study(tmp_path, models=[signed(1), "knn"], datasets=[blobs(), other], samples=1)
    study(tmp_path, models=[signed(-1)])
    note = "Left out: 4 run(s) of older definitions of M. The newest has not been run on other."
    results = analysis.Results(tmp_path)
    assert (results.notes, results.gaps.loc["other", "M"]) == ([note], "missing")
    assert main(["status", str(tmp_path)]) == 0
    assert {note, "6 done, 0 failed, 0 left"} <= set(capsys.readouterr().out.splitlines())
    with pytest.warns(UserWarning, match="Left out: 4"):
        pyqad.rank_table(pyqad.read_results(tmp_path))
    assert note in analysis.write_report(tmp_path).read_text()


def test_an_older_definition_can_be_analysed_on_request(tmp_path):
    for sign in (1, -1):
        study(tmp_path, models=[signed(sign)])
    with pytest.warns(UserWarning, match="older definition than the last study"):
        assert pyqad.select(pyqad.read_results(tmp_path).query("definition_age == 1"))["tst_auc"].item() > 0.5


def test_the_unfinished_runs_of_an_older_definition_are_not_left_to_do(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        study(tmp_path, models=[signed(0)])
    assert read_status(tmp_path).counts["left"].sum() == 2
    study(tmp_path, models=[signed(1)])
    assert read_status(tmp_path).counts.sum().to_dict() == {"done": 2, "failed": 0, "left": 0}


def test_joined_folders_use_the_later_study_and_joined_tables_show_both(tmp_path):
    tables = [study(tmp_path / str(sign), models=[signed(sign)]) for sign in (1, -1)]
    assert pyqad.select(pd.concat(tables))["method"].str.startswith("M [definition ").tolist() == [True, True]
    shutil.copytree(tmp_path / "1", tmp_path / "-1", dirs_exist_ok=True)
    assert not is_good(tmp_path / "-1")


def test_runs_that_record_no_definition_are_the_oldest_and_merge_whole(tmp_path):
    shutil.copytree(OLD_STUDY, tmp_path, dirs_exist_ok=True)
    old = pyqad.read_results(tmp_path)
    new = study(tmp_path, models="knn", samples=1)
    Store(tmp_path).merge()
    assert len(list(tmp_path.glob("runs-*"))) == 1
    runs = pyqad.read_results(tmp_path, verify=True)
    kept = runs[runs["definition"] == ""].reset_index(drop=True)
    pd.testing.assert_frame_equal(*(each.drop(columns=["definition_age", "data_age"]) for each in (kept, old)))
    assert set(old["pyqad_version"]) == {""}
    assert set(zip(new["pyqad_version"], new["torch_version"], strict=True)) == {(pyqad.__version__, version("torch"))}
    used = analysis.Results(tmp_path).runs
    assert set(used["run_id"]) == {*new["run_id"], *old.query("modelname == 'MAF'")["run_id"]}


def test_upstreams_own_ranks_get_only_the_newest_files(tmp_path):
    (folder := tmp_path / "generativead" / "experiments").mkdir(parents=True)
    for sign in (1, -1):
        newest = folder / f"run=r{study(tmp_path, models=[signed(sign)], seeds=1)['run_id'].item()}.bson"
        newest.touch()
    (folder / "k=3.bson").touch()
    assert newest_files(folder) == [folder / "k=3.bson", newest]


def table(*rows):
    runs = pd.DataFrame(rows, columns=["modelname", "data", "definition", "source"])
    return runs.assign(dataset="d", seed=1, phash="p", parameters="", val_auc=0.5, tst_auc=np.arange(len(runs)) / 10)


@pytest.mark.parametrize(
    ("data", "groups"),
    [
        (["one", "two"], 2),
        (["one", "one"], 1),
        (["one", named_set_digest("d"), ""], 1),
        ([named_set_digest("d"), ""], 1),
        (["one", "two", named_set_digest("d"), ""], 3),
    ],
)
def test_methods_are_ranked_together_only_on_the_same_data(data, groups):
    runs = table(*((f"m{number}", each, "x", "") for number, each in enumerate(data)))
    assert pyqad.select(runs)["dataset"].nunique() == groups


def test_imported_runs_are_neither_replaced_by_a_study_nor_pooled_with_it():
    runs = table(("native-knn", "", "", "a.bson"), ("native-knn", named_set_digest("d"), "x", ""))
    chosen = pyqad.select(runs.assign(definition_age=[1, 0]))
    assert chosen[["dataset", "method", "tst_auc"]].to_numpy().tolist() == [
        ["d", "native-knn [definition imported]", 0.0],
        ["d", "native-knn [definition x]", 0.1],
    ]


@pytest.mark.filterwarnings("ignore:The data set", "ignore:Not ranked")
def test_the_version_of_the_data_that_was_last_asked_for_is_ranked(tmp_path):
    rng = np.random.default_rng(0)
    normal, odd = rng.normal(size=(100, 3)), rng.normal(size=(20, 3))
    options = {"samples": 1, "seeds": 1, "workers": 1, "progress": False}
    for shift, models in ((0, "knn,lof"), (9, "knn"), (0, "knn"), (9, "knn,lof")):
        pyqad.study(tmp_path, datasets=pyqad.Dataset("d", normal, odd + shift), models=models, **options)
        assert (pyqad.rank_table(pyqad.read_results(tmp_path)).loc["MEAN", "KNN"] == 1) == (shift == 9)
