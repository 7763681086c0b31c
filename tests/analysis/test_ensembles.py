import json

import numpy as np
import pytest

import pyqad
from pyqad.bridge.importing import import_results
from pyqad.cli import main

QUIET = {"datasets": "sklearn-cancer", "models": "knn", "seeds": 2, "workers": 1, "progress": False}


def test_an_ensemble_combines_the_best_runs_and_follows_the_study(tmp_path):
    for samples in (3, 7):
        runs = pyqad.study(tmp_path, samples=samples, **QUIET)
        ensembles = pyqad.make_ensembles(tmp_path)
        assert len(ensembles) == 2 * 18
        arrays = pyqad.read_arrays(tmp_path, [*runs["run_id"], *ensembles["run_id"]])
        for ensemble in ensembles.itertuples():
            config = json.loads(ensemble.config)
            own = runs[runs["seed"] == ensemble.seed].sort_values("parameters")
            best = own.sort_values(config["criterion"], ascending=False, kind="stable")[: config["size"]]
            expected = getattr(np, config["method"])([arrays[run]["tst_scores"] for run in best["run_id"]], 0)
            np.testing.assert_allclose(arrays[ensemble.run_id]["tst_scores"], expected)
    assert pyqad.make_ensembles(tmp_path).equals(ensembles)


def test_imported_runs_make_ensembles_too(reference_folder, tmp_path, capsys):
    import_results(reference_folder / "bson", tmp_path)
    assert main(["ensemble", str(tmp_path)]) == 0
    assert "native-knn-ensemble" in capsys.readouterr().out


def test_single_runs_make_no_ensemble(tmp_path):
    pyqad.study(tmp_path, samples=1, **QUIET)
    with pytest.raises(ValueError, match="no method with two runs"):
        pyqad.make_ensembles(tmp_path)
