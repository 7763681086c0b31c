import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from own_models import Distance, Troubled
from sklearn.metrics import roc_auc_score

import pyqad
from pyqad.catalogue import MODELS
from pyqad.cli import main
from pyqad.evaluation.records import TIME_COLUMNS
from pyqad.registry import find_factory, takes
from pyqad.spaces import draw_configurations, space_of

QUICK = {"datasets": "sklearn-iris", "seeds": 2, "workers": 1, "progress": False, "device": "cpu"}
SHORT = {"max_iter": [10], "lr": [1e-3, 1e-2]}


def results(runs):
    return runs.drop(columns=list(TIME_COLUMNS))


def test_every_registered_model_runs_in_a_study(tmp_path):
    factories = {name: find_factory(name) for name in MODELS}
    spaces = {
        factory.__name__: dict(space_of(factory, "default"))
        | ({"max_iter": [10]} if takes(factory, "max_iter") else {})
        for factory in factories.values()
    }
    runs = pyqad.study(tmp_path, models=[*MODELS, "hbos"], space=spaces, samples=1, **QUICK)
    assert runs["error"].tolist() == [""] * len(runs)
    assert set(runs["modelname"]) == {*spaces, "HBOS"}
    assert set(runs[runs["modelname"] == "KNN"]["interval"]) == {""}


def test_records_hold_their_scores_and_intervals_share_configurations_and_splits(tmp_path):
    runs = pyqad.study(tmp_path, models="maf", space={"maf": SHORT}, samples=2, **QUICK)
    likelihood, narrow = (
        group[["phash", "seed", "split"]].to_numpy().tolist() for _, group in runs.groupby("interval")
    )
    assert len(likelihood) == 4
    assert likelihood == narrow
    arrays = pyqad.read_arrays(tmp_path, runs["run_id"])
    for run in runs.itertuples():
        own = arrays[run.run_id]
        assert run.tst_auc == pytest.approx(roc_auc_score(own["tst_labels"], own["tst_scores"]))
        assert (len(own["tr_scores"]), len(own["history.training_loss"]), run.niter) == (60, 10, 10)
        assert run.fit_t > 0 < run.npars


def test_a_second_call_does_only_what_is_missing(tmp_path, monkeypatch):
    fits = []
    fit = Distance.fit
    monkeypatch.setattr(Distance, "fit", lambda *args, **kwargs: fits.append(1) or fit(*args, **kwargs))
    first = pyqad.study(tmp_path, models=[Distance], samples=2, **QUICK)
    pd.testing.assert_frame_equal(pyqad.study(tmp_path, models=[Distance], samples=2, **QUICK), first)
    assert len(fits) == 4
    assert len(pyqad.study(tmp_path, models=[Distance], samples=50, **QUICK)) == len(fits) == 6
    assert first["tst_auc"].nunique() > 1  # the careless fit has not spoilt the shared splits


def test_changed_data_under_an_old_name_is_new_work(tmp_path):
    iris = pyqad.load_dataset("sklearn-iris")
    for dataset in (iris, pyqad.Dataset(iris.name, iris.normal, iris.anomalous + 1)):
        pyqad.study(tmp_path, models="knn", samples=1, **QUICK | {"datasets": dataset})
    assert len(pyqad.read_results(tmp_path)) == 4
    assert len(pyqad.select(pyqad.read_results(tmp_path))) == 2


def test_results_do_not_depend_on_the_workers(tmp_path):
    options = {"models": ["maf", "sptn", Distance, "iforest"], "space": {"maf": SHORT, "sptn": SHORT}, "samples": 2}
    one, two = (pyqad.study(tmp_path / str(n), **options, **QUICK | {"workers": n}) for n in (1, 2))
    pd.testing.assert_frame_equal(results(one), results(two), check_exact=True)


def test_failures_are_records_with_reasons(tmp_path):
    spaces = {
        "Troubled": {"trouble": ["none", "raises", "nan", "short"]},
        "maf": {"lr": [1e12]},
        "ffjord": {"hdim": [10**6]},
    }
    runs = pyqad.study(tmp_path, models=[Troubled, "maf", "ffjord"], space=spaces, intervals="0:1", samples=4, **QUICK)
    reasons = {"raises": "no luck", "nan": "NaN", "short": "one score per row", "lr": "diverged", "hdim": "memory"}
    for setting, reason in reasons.items():
        failed = runs[runs["parameters"].str.contains(setting)]
        assert failed["status"].tolist() == ["failed"] * 2
        assert failed["error"].str.contains(reason).all()
        assert failed["tst_auc"].isna().all()
    assert pyqad.rank_table(runs).loc["RANK"].to_dict() == {"FFJORD 0:1": 2.5, "MAF 0:1": 2.5, "Troubled": 1}


def test_a_run_past_its_time_limit_fails(tmp_path):
    runs = pyqad.study(tmp_path, models="maf", samples=1, time_limit=1e-9, **QUICK)
    assert runs["error"].str.contains("time limit").all()


def test_a_killed_worker_is_replaced(tmp_path):
    space = {"Troubled": {"trouble": ["dies once", "dies"], "marker": [str(tmp_path / "marker")]}}
    runs = pyqad.study(tmp_path, models=[Troubled], space=space, samples=2, **QUICK | {"workers": 2})
    assert runs.groupby("config")["status"].first().tolist() == ["ok", "failed"]
    assert "worker process died" in runs["error"].max()


def test_draws_are_distinct_balanced_and_extendable():
    space = pyqad.OCSVM.published_space
    few, many = (draw_configurations(space, count, seed=1, first_as_listed=False) for count in (3, 100))
    assert few == many[:3]
    assert {each["kernel"] for each in few} == {"rbf", "poly", "sigmoid"}
    assert len({str(each) for each in many}) == 100


def test_the_command_prints_ranks(tmp_path, loda_folder, capsys):
    options = f"--data {loda_folder} --datasets iris,Wine --models knn,own_models:Distance --contamination 0.05"
    assert main(["study", "--out", str(tmp_path), "--workers", "1", *options.split()]) == 0
    table = capsys.readouterr().out
    assert all(word in table for word in ("RANK", "wine", "KNN", "Distance"))
    assert set(pyqad.read_results(tmp_path)["contamination"]) == {0.05}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--models mfa", "unknown model 'mfa'"),
        ("--models nowhere:Model", "cannot load"),
        ("--intervals 0.1:0.05", "interval must be"),
        ("--samples 0", "samples"),
        ("--contamination 5", "contamination"),
        ("--device cuda:99", "not available"),
        ("--data /no/such/folder", "does not exist"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(tmp_path, capsys, options, cause):
    assert main(["study", "--out", str(tmp_path / "out"), *options.split()]) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_reading_results_imports_no_torch_and_help_no_pandas(tmp_path):
    pyqad.study(tmp_path, models="knn", samples=1, **QUICK)
    script = (
        "import contextlib, sys, pyqad.cli\n"
        "with contextlib.suppress(SystemExit): pyqad.cli.main(['--help'])\n"
        "assert not {'numpy', 'pandas'} & set(sys.modules)\n"
        "pyqad.rank_table(pyqad.read_results(sys.argv[1]))\n"
        "assert not {'torch', 'juliacall', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, str(tmp_path)], check=True)
    assert np.isfinite(pyqad.read_results(tmp_path)["tst_auc"]).all()
