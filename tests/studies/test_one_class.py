"""The collections of .npz files, and studies with the one-class split. All files here are made up."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

import pyqad
from pyqad import analysis
from pyqad.cli import main
from pyqad.data import benchmarks
from pyqad.data.splits import OneClassSet, split_dataset
from pyqad.studies.datasets import load_datasets

QUIET = {"split": "one-class", "seeds": 1, "workers": 1, "progress": False}


def write_set(file, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(50) < 10)
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, train=rng.normal(size=(60, 3)), test=rng.normal(size=(50, 3)) + labels[:, None], test_labels=labels)


@pytest.fixture
def checkout(tmp_path):
    for seed in range(45):
        write_set(tmp_path / "repository/benchmarks/oddbench" / f"Set{seed}.npz", seed)
    return tmp_path / "repository"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(8, 400), st.integers(2, 80), st.integers(12, 300), st.booleans(), st.sampled_from([0, 0.05, 0.3]))
def test_a_split_keeps_to_its_limits_and_tests_no_training_row(normals, anomalies, max_rows, has_own, rate):
    own = normals * 2 // 3 if has_own else None
    rows = np.arange(normals)[:, None], -1 - np.arange(anomalies)[:, None]
    dataset = OneClassSet.of(pyqad.Dataset("numbered", *rows, own), max_rows)
    train, validation, test = split_dataset(dataset, 1, rate).parts
    assert len({*train.X.ravel(), *test.X.ravel()}) == len(train.X) + len(test.X)
    assert set(validation.X.ravel()) <= set(train.X.ravel())
    assert not validation.y.any()
    assert all(((part.X.ravel() < 0) == part.y).all() for part in (train, test))
    assert len(train.X) <= max_rows
    assert 0 < (test.y == 0).sum() <= max_rows // 3
    assert 0 < test.y.sum() <= max_rows // 6
    assert train.y.sum() == anomalies // 2 or 0 <= rate * len(train.y) - train.y.sum() < 1
    assert own is None or train.X.max() < own <= test.X[test.y == 0].min()
    assert set(test.X.ravel()) <= set(split_dataset(dataset, 1).test.X.ravel())


def test_a_collection_is_found_from_any_folder_above_it_and_its_halves_make_it_up(checkout):
    def names(collection, folder=""):
        return {each.name for each in load_datasets([collection], checkout / folder)}

    assert names("OddBench") == names("oddbench", "benchmarks") == names("oddbench", "benchmarks/oddbench")
    development = {name for name in names("oddbench") if hashlib.sha256(name.encode()).digest()[-1] % 2 == 0}
    assert names("oddbench-development") == development == names("oddbench") - names("oddbench-held-back")
    assert pyqad.load_dataset("set7", checkout).training_rows == 60
    with pytest.raises(ValueError, match=r"no \.npz files of adbench"):
        names("adbench")


@pytest.mark.parametrize(
    ("arrays", "cause"), [({"rows": np.ones((9, 2))}, "train, test"), ({"X": np.ones((2, 2)), "y": [1, 2]}, "0 or 1")]
)
def test_a_file_that_is_no_data_set_is_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "odd.npz", **arrays)
    with pytest.raises(ValueError, match=rf"odd\.npz.*{cause}"):
        load_datasets(["oddbench"], tmp_path)


def test_a_collection_is_downloaded(tmp_path, monkeypatch):
    write_set(file := tmp_path / "site" / "iris.npz")
    content = file.read_bytes()
    listed = {file.name: hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()}
    monkeypatch.setitem(vars(benchmarks.COLLECTIONS["ovrbench"].source), "hashes", listed)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=file.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("PYQAD_OVRBENCH_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("PYQAD_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        (dataset,) = load_datasets(["ovrbench"], None)
        server.shutdown()
    assert (dataset.name, dataset.normal.shape, dataset.anomalous.shape) == ("ovr-iris", (100, 3), (10, 3))


def test_a_study_runs_each_model_once_and_is_summed_up_in_a_line_each(checkout, tmp_path, capsys):
    runs = pyqad.study(tmp_path / "out", datasets="oddbench", data=checkout, models="knn,dte", **QUIET)
    assert runs.groupby("modelname").size().to_dict() == {"DTE": 45, "KNN": 45}
    run = runs.query("modelname == 'DTE' and dataset == 'Set3'").iloc[0]
    split = split_dataset(OneClassSet.of(pyqad.load_dataset("Set3", checkout), 100_000), 1).standardised()
    expected = np.sort(cdist(split.test.X, split.train.X, "sqeuclidean"))[:, :5].mean(1)
    assert run["tst_ap"] == pytest.approx(average_precision_score(split.test.y, expected))

    table, auc = analysis.summary_table(analysis.Results(runs), "knn"), runs.groupby("modelname")["tst_auc"].mean()
    assert table.loc["DTE", "gain"] == pytest.approx(auc["DTE"] - auc["KNN"])
    assert main(["ranks", str(tmp_path / "out"), "--against", "dte"]) == 0
    assert len(capsys.readouterr().out.splitlines()) < 15
    assert main(["report", str(tmp_path / "out")]) == 0
    assert "average precision" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.parametrize("option", [{"space": "published"}, {"sampling": "bayes"}, {"space": {"KNN": {"k": [1, 3]}}}])
def test_no_search_goes_with_the_one_class_split(tmp_path, option):
    with pytest.raises(ValueError, match="no validation anomalies"):
        pyqad.study(tmp_path, datasets="sklearn-iris", models="knn", **option, **QUIET)
