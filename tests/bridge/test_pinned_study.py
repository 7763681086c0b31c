"""Python drives the real, pinned GenerativeAD.jl over the pipe."""

import json
import os
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from julias import TINY, installation

import pyqad
from pyqad.bridge import JuliaError, connect
from pyqad.bridge.generativead.natives import NATIVES
from pyqad.bridge.importing import import_results

SHORT = {"patience": [2], "lr": [1e-2], "nflows": [2], "hdim": [16]}
SHORT_NATIVES = {
    "native-MAF": SHORT,
    "native-RealNVP": SHORT,
    "native-sptn": {"patience": [1], "check_interval": [2], "ncomp": [2], "nlayers": [1]},
    "native-DeepSVDD": {"iters": [60], "ae_iters": [60]},
}


@pytest.fixture(scope="module")
def library():
    with mock.patch.dict(os.environ, installation("PYQAD_TEST_PINNED", "the pinned library")), connect() as session:
        yield session


def study(out, **options):
    return pyqad.study(out, host="generativead", **{"samples": 1, "workers": 1, "progress": False} | options)


def test_splits_are_upstreams(library, reference_folder, loda_folder):
    assert "pipe" in repr(library)
    assert sorted(library.contents["natives"]) == sorted(NATIVES)
    theirs = library.load_data("iris", seed=1, scaling="upstream")
    ours = library.load_data("iris", seed=1)
    own_rows = library.load_data(pyqad.load_dataset("iris", loda_folder), seed=1)
    reference = json.loads((reference_folder / "splits.json").read_text())["iris_seed1"]
    for part, name in zip(theirs.parts, ("train", "val", "test"), strict=True):
        np.testing.assert_allclose(part.X, reference[name]["x"], atol=1e-5)
    centre, scale = theirs.train.X.mean(0), theirs.train.X.std(0)
    assert np.abs(centre).max() > 0.1  # the leak
    for leaky, part, own in zip(theirs.parts, ours.parts, own_rows.parts, strict=True):
        np.testing.assert_allclose(part.X, (leaky.X - centre) / scale, atol=1e-4)
        np.testing.assert_allclose(part.X, own.X, atol=1e-4)
        np.testing.assert_array_equal(part.y, own.y)
    assert library.load_data("wine", contamination=0.05).train.y.sum() == 3


def test_upstreams_scaling_reproduces_its_results(library, reference_folder, tmp_path):
    reference = pd.read_csv(reference_folder / "stats.csv")
    space = {"native-knn": {"k": [5], "distance": ["gamma", "kappa", "delta"]}}
    runs = study(tmp_path, models="native-knn", datasets="haberman", samples=3, space=space, scaling="upstream")
    both = runs.merge(reference, on=["dataset", "seed", "parameters"], suffixes=("", "_reference"))
    assert len(both) == 15
    np.testing.assert_allclose(both["upstream_tst_auc"], both["tst_auc_reference"], rtol=1e-12)


def test_compute_stats(library, reference_folder):
    reference = pd.read_csv(reference_folder / "stats.csv").query("modelname == 'MAF'").sort_values("seed")
    stats = library.compute_stats(reference_folder / "bson/experiments/tabular/MAF")
    np.testing.assert_allclose(stats["val_auprc"], reference["val_auprc"], rtol=1e-12)

    scores, labels = np.arange(40), np.arange(40) >= 20
    perfect = {"val_scores": scores, "val_labels": labels, "tst_scores": -scores, "tst_labels": labels}
    assert library.compute_stats(perfect).loc[0, ["val_tpr_5", "tst_tpr_5"]].tolist() == [1, 0]
    with pytest.raises(JuliaError, match=r"(?s)too many NaN.*stats\.jl"):
        library.compute_stats(perfect | {"val_scores": np.full(40, np.nan)})


def test_upstream_accepts_a_study_of_ours_and_its_own_models(library, tmp_path):
    options = {
        "models": [*TINY, "native-knn", "native-MAF"],
        "datasets": "iris,wine,haberman",
        "space": TINY | {"native-MAF": SHORT},
        "seeds": 3,
    }
    runs = study(tmp_path, **options)
    assert runs["status"].tolist() == ["ok"] * 3 * 3 * (4 * 2 + 2), runs["error"].unique()
    assert (runs.groupby(["dataset", "seed"])["split"].nunique() == 1).all()

    stats = library.compute_stats(tmp_path / "generativead")
    names = "pyqad-" + runs["modelname"] + "-" + runs["interval"].str.replace(":", "-")
    runs["filed"] = names.where(runs["interval"] != "", runs["modelname"])
    both = runs.merge(stats.rename(columns={"modelname": "filed"}), on=["filed", "dataset", "seed"], validate="1:1")
    assert len(both) == len(stats) == len(runs)
    np.testing.assert_array_equal(both["upstream_tst_auc"], both["tst_auc_y"])
    np.testing.assert_array_equal(both["fit_t_x"], both["fit_t_y"])
    np.testing.assert_allclose(both["tst_auc_x"], both["tst_auc_y"], atol=0.06)  # upstream samples its curves

    table = library.rank_table(tmp_path / "generativead")
    means = runs.pivot_table("upstream_tst_auc", "dataset", "filed")
    np.testing.assert_allclose(table.loc[means.index, means.columns], means, atol=0.00501)
    assert table.loc["RANK"].between(1, 10).all()

    pd.testing.assert_frame_equal(study(tmp_path, **options), runs.drop(columns="filed"))
    assert import_results(tmp_path / "generativead", tmp_path).added == 0


def test_every_native_model_runs(library, tmp_path):
    runs = study(tmp_path, models=[f"native-{n}" for n in NATIVES], datasets="wine", seeds=1, space=SHORT_NATIVES)
    assert runs["status"].tolist() == ["ok"] * len(NATIVES), runs["error"].unique()
    runs = runs.set_index("modelname")
    assert (runs.loc[["native-knn", "native-lof", "native-ocsvm", "native-if"], "tst_auc"] > 0.8).all()  # the sign
    for name in SHORT_NATIVES:
        (arrays,) = pyqad.read_arrays(tmp_path, runs.loc[name, "run_id"]).values()
        assert runs.loc[name, "npars"] > 0
        assert any(key.startswith("history.") for key in arrays)


def test_a_native_failure_is_a_record(library, tmp_path):
    runs = study(
        tmp_path, models="native-knn", datasets="iris", seeds=1, samples=2, space={"native-knn": {"k": [1, 999]}}
    )
    failed = runs[runs["status"] == "failed"]
    assert [json.loads(config)["k"] for config in failed["config"]] == [999]
    assert "ArgumentError" in failed["error"].item()
    with pytest.raises(ValueError, match="hdmi"):
        study(tmp_path, models="native-MAF", space={"native-MAF": {"hdmi": [16]}})
