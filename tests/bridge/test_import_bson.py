"""`pyqad import`, on files that the real library wrote."""

import json
import shutil
from pathlib import Path

import bson
import numpy as np
import pandas as pd
import pytest

import pyqad
from pyqad.bridge.importing import Imported, import_results
from pyqad.cli import main


def datatype(*name, params=()):
    return {"tag": "datatype", "name": list(name), "params": list(params)}


def array(values):
    data = np.asarray(values, np.float32).tobytes()
    return {"tag": "array", "type": datatype("Core", "Float32"), "size": [len(values)], "data": data}


def result(**changes):
    """A file in BSON.jl's encoding, so that these tests need no reference data."""
    names = {"tag": "tuple", "data": [{"tag": "symbol", "name": name} for name in ("wreg", "sizes")]}
    wreg = {"tag": "struct", "type": datatype("Core", "Float32"), "data": np.float32(1e-6).tobytes()}
    values = [wreg, {"tag": "tuple", "data": [1, 2]}]
    entries = {"modelname": "MAF", "dataset": "iris", "seed": 1, "fit_t": 2.0, "_backrefs": [array([0, 0, 1, 1])]}
    entries["parameters"] = {"tag": "struct", "type": datatype("Core", "NamedTuple", params=[names]), "data": values}
    for part in ("tr", "val", "tst"):
        entries |= {f"{part}_scores": array([1, 3, 2, 4]), f"{part}_labels": {"tag": "backref", "ref": 1}}
    return bson.encode(entries | changes)


def imported(folder, files):
    for name, content in files.items():
        (folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "in" / name).write_bytes(content)
    return import_results(folder / "in", folder / "out"), pyqad.read_results(folder / "out")


def test_the_reference_results(reference_folder, tmp_path, capsys):
    assert main(["import", str(reference_folder / "bson"), "--out", str(tmp_path), "--no-progress"]) == 0
    assert "144 runs imported" in capsys.readouterr().out
    runs = pyqad.read_results(tmp_path)
    runs["file"] = runs["source"].str.rpartition("/bson/")[2]
    both = runs.merge(pd.read_csv(reference_folder / "stats.csv"), on=["file", "dataset", "seed", "npars"])
    assert len(both) == len(runs) == 144
    assert (both["modelname_x"] == "native-" + both["modelname_y"]).all()
    assert both.groupby("phash_y")["phash_x"].nunique().eq(1).all()
    for column in ("val_auc", "tst_auc"):
        np.testing.assert_allclose(both[f"{column}_x"], both[f"{column}_y"], atol=0.004, rtol=0)

    sptn = runs.query("modelname == 'native-sptn' and seed == 3").iloc[0]
    assert json.loads(sptn["config"]).items() >= {"activation": "identity", "sharing": "dense", "ncomp": 4}.items()
    (arrays,) = pyqad.read_arrays(tmp_path, sptn["run_id"]).values()
    assert len(arrays["history.training_loss"]) == 1680
    np.testing.assert_array_equal(arrays["history.validation_likelihood_step"], np.arange(10, 1681, 10))


def test_values_are_exact_and_old_files_get_their_contamination(tmp_path):
    _, runs = imported(tmp_path, {"tabular_contamination-0.05/a.bson": result(anomaly_class=3)})
    assert json.loads(runs["config"].item()) == {"wreg": 1e-6, "sizes": [1, 2]}
    assert runs.loc[0, ["dataset", "contamination", "tst_auc"]].tolist() == ["iris class 3", 0.05, 0.75]


def test_our_own_files_keep_their_definition_and_versions_if_they_record_them(tmp_path):
    texts = dict.fromkeys(["modelname", "dataset", "interval", "host", "scaling", "data", "split"], "x")
    files = {}
    for name, entries in {"old": {}, "new": {"definition": "new", "pyqad_version": "7", "torch_version": "8"}}.items():
        identity = texts | {"seed": 1, "config": {}, "contamination": 0.0, "definition": name}
        files[f"{name}.bson"] = result(pyqad=json.dumps(identity), **entries)
    runs = imported(tmp_path, files)[1].sort_values("definition")
    assert runs[["definition", "pyqad_version", "torch_version"]].to_numpy().tolist() == [
        ["", "", ""],
        ["new", "7", "8"],
    ]
    with pytest.warns(UserWarning, match="Left out: 1 run"):
        assert pyqad.select(runs)["phash"].item() == runs["phash"].iloc[1]


def test_repeats_are_runs_of_their_own_and_are_imported_once(tmp_path):
    assert imported(tmp_path, {"a.bson": result(), "model_a.bson": b"", "bayes_cache.bson": b""})[0] == Imported(1)
    shutil.move(tmp_path / "in/a.bson", tmp_path / "in/a_#1.bson")  # what upstream does before it saves again
    counts, runs = imported(tmp_path, {"a.bson": result(tst_scores=array([1, 2, 3, 4]))})
    assert counts == Imported(added=1, known=1)
    assert sorted(runs["tst_auc"]) == [0.75, 1]
    assert runs["phash"].nunique() == 1
    assert imported(tmp_path, {})[0] == Imported(known=2)


@pytest.mark.parametrize(
    "content",
    [b"", result()[:-40], b"\xff" * 99, bson.encode({"notes": 1}), result(_backrefs=[{"tag": "backref", "ref": 1}])],
    ids=["empty", "cut short", "noise", "no result", "cyclic"],
)
def test_a_damaged_file_is_named_and_the_rest_are_imported(tmp_path, content):
    with pytest.warns(UserWarning, match=r"a\.bson"):
        counts, runs = imported(tmp_path, {"a.bson": content, "b.bson": result()})
    assert (counts, len(runs)) == (Imported(added=1, damaged=1), 1)


def test_a_file_cut_anywhere_is_damaged(tmp_path):
    whole = result()
    with pytest.warns(UserWarning, match="damaged"):
        counts, _ = imported(tmp_path, {f"{count}.bson": whole[:count] for count in range(len(whole) + 1)})
    assert counts == Imported(added=1, damaged=len(whole))


def test_a_garbled_byte_is_refused_or_changes_no_score_but_its_own(tmp_path):
    """BSON has no checksum, so nothing can tell a garbled score from a true one."""
    scores = {part: np.float32([1, 3, 2, 4]) + shift for shift, part in enumerate(("tr", "val", "tst"))}
    whole, rng = (
        result(**{f"{part}_scores": array(values) for part, values in scores.items()}),
        np.random.default_rng(0),
    )
    files = {f"{index}.bson": bytearray(whole) for index in range(len(whole))}
    for index, content in enumerate(files.values()):
        content[index] ^= int(rng.integers(1, 256))
    with pytest.warns(UserWarning, match="damaged"):
        counts, runs = imported(tmp_path, files)
    assert counts.added + counts.known + counts.damaged == len(files)
    accepted = runs.query("status == 'ok'").set_index("run_id")["source"]
    assert len(accepted) > 40
    for run_id, arrays in pyqad.read_arrays(tmp_path / "out", accepted.index).items():
        content = files[Path(accepted[run_id]).name]
        for part, values in scores.items():
            in_place = np.frombuffer(content, np.float32, 4, offset=whole.index(values.tobytes()))
            np.testing.assert_array_equal(arrays[f"{part}_scores"], in_place)
            assert arrays[f"{part}_labels"].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("scores", [float("nan"), array([1, np.nan, 3, 4])], ids=["one NaN for all", "a NaN"])
def test_nan_scores_make_a_failed_run(tmp_path, scores):
    _, runs = imported(tmp_path, {"a.bson": result(val_scores=scores)})
    assert runs["status"].tolist() == ["failed"]
    assert "val_scores" in runs["error"].item()


def test_a_folder_without_results_is_an_error(tmp_path, capsys):
    assert main(["import", str(tmp_path), "--out", str(tmp_path / "out")]) == 1
    assert "no BSON result files" in capsys.readouterr().err


def test_real_files_of_five_experiments_stay_apart(reference_folder, tmp_path):
    import_results(reference_folder / "layouts", tmp_path)
    assert set(pyqad.read_results(tmp_path)[["modelname", "interval", "dataset", "scaling"]].itertuples(False)) == {
        ("native-knn", "", "iris", "upstream"),
        ("native-knn-ensemble", "", "iris", "upstream"),
        ("MAF-ensemble", "0.05:0.1", "iris", "train"),
        ("native-knn", "", "MNIST class 1 leave-one-in", "upstream"),
        ("native-knn", "", "MNIST class 1 leave-one-out", "upstream"),
    }
    with pytest.warns(UserWarning, match="not fair: native-knn, native-knn-ensemble ran on"):
        pyqad.select(pyqad.read_results(tmp_path))


def test_importing_again_renames_runs_that_were_merged(reference_folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("pyqad.bridge.generativead.layouts.Layout.applied", lambda _, identity, __: identity)
        import_results(reference_folder / "layouts", tmp_path / "old")
    assert import_results(reference_folder / "layouts", tmp_path / "old") == Imported(added=4, known=1)
    assert import_results(reference_folder / "layouts", tmp_path / "old") == Imported(known=5)
    import_results(reference_folder / "layouts", tmp_path / "new")
    pd.testing.assert_frame_equal(
        *(pyqad.read_results(tmp_path / each).drop(columns="retries") for each in ("old", "new"))
    )


def test_each_folder_is_an_experiment_even_for_a_copied_file_and_tables_are_skipped(tmp_path):
    folders = {
        "experiments/tabular": "native-MAF",
        "experiments/tabular_clean_val_score": "native-MAF-clean_val_score",
        "experiments/tabular_clean_val_default_contamination-0.05": "native-MAF-clean_val_default",
        "experiments/images_mvtec_contamination-0.1": "native-MAF",
        "experiments_bayes/tabular": "native-MAF-bayes",
    }
    files = {f"{folder}/MAF/iris/seed=1/a.bson": result() for folder in folders}
    others = {"evaluation/tabular_eval.bson": bson.encode({"df": {"tag": "struct"}}), "loose/a.bson": result()}
    counts, runs = imported(tmp_path, files | others)
    assert counts == Imported(added=5, known=1)
    assert dict(zip(runs["source"].str.extract("/in/(.*)/MAF/")[0], runs["modelname"], strict=True)) == folders
    assert imported(tmp_path, {})[0] == Imported(known=6)
