import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyqad
from pyqad.data import loda
from pyqad.data.bundled import BUNDLED
from pyqad.data.splits import split_dataset
from pyqad.scaling import Scaler
from pyqad.studies.datasets import load_datasets

NUMBERED = pyqad.Dataset("numbered", np.arange(103.0)[:, None], 1000 + np.arange(41.0)[:, None])


@pytest.fixture
def served(loda_folder, tmp_path, monkeypatch):
    """A local stand-in for the download site, with iris on it. Yields its folder."""
    shutil.copytree(loda_folder / "iris", tmp_path / "site" / "iris", copy_function=shutil.copyfile)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("PYQAD_LODA_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("PYQAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield tmp_path / "site" / "iris"
    server.shutdown()


def test_a_set_is_downloaded_once(served, loda_folder):
    first = pyqad.load_dataset("Iris")
    shutil.rmtree(served)
    assert first.digest == pyqad.load_dataset("iris").digest == pyqad.load_dataset("iris", loda_folder).digest
    assert len(loda.names()) == 32
    with pytest.raises(OSError, match=r"cannot download wine.*--data"):
        pyqad.load_dataset("wine")


def test_a_changed_download_is_refused_and_not_kept(served, tmp_path):
    (served / "normal.txt").write_text("1 2 3 4\n")
    with pytest.raises(OSError, match="not the file of commit"):
        pyqad.load_dataset("iris")
    assert not list((tmp_path / "cache").rglob("normal.txt"))


def test_folders_as_people_save_them(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "normal.txt").write_bytes(b"\xef\xbb\xbf1\t2\r\n\r\n3  4 \r\n")
    (tmp_path / "own" / "easy.txt").write_text("")
    (tmp_path / "own" / "medium.txt").write_text("5 6")
    (dataset,) = load_datasets(None, tmp_path)
    assert (dataset.normal.tolist(), dataset.anomalous.tolist()) == ([[1, 2], [3, 4]], [[5, 6]])
    for text, cause in [("5,6", "medium.txt must hold numbers"), ("5 6 7", "3 columns"), ("5 nan", "row 1 has NaN")]:
        (tmp_path / "own" / "medium.txt").write_text(text)
        with pytest.raises(ValueError, match=cause):
            load_datasets(["all"], tmp_path)
    with pytest.raises(ValueError, match=r"unknown data set 'nope'.*own"):
        pyqad.load_dataset("nope", tmp_path)


def test_the_default_sets_need_no_download():
    assert [dataset.name for dataset in load_datasets(None, None)] == list(BUNDLED)


def test_split_sizes_equal_upstreams(loda_folder, reference_folder):
    for case in json.loads((reference_folder / "splits.json").read_text())["cases"]:
        split = split_dataset(pyqad.load_dataset(case["dataset"], loda_folder), case["seed"], case["contamination"])
        for name, part in zip(("train", "val", "test"), split.parts, strict=True):
            assert np.bincount(part.y, minlength=2).tolist() == [len(case[name][c]) for c in ("normal", "anomalous")]


@pytest.mark.parametrize("contamination", [0, 0.1])
def test_parts_are_disjoint_and_rightly_labelled(contamination):
    split = split_dataset(NUMBERED, 1, contamination)
    rows, labels = (np.concatenate(each).ravel() for each in zip(*split.parts, strict=True))
    assert len(set(rows)) == len(rows)
    np.testing.assert_array_equal(labels, rows >= 1000)
    assert split.train.y.mean() == pytest.approx(contamination, abs=0.015)
    assert set(split.test.X.ravel()) <= set(split_dataset(NUMBERED, 1).test.X.ravel())
    assert split.digest == split_dataset(NUMBERED, 1, contamination).digest != split_dataset(NUMBERED, 2).digest


def test_scaling_sees_only_the_training_rows():
    moved = pyqad.Dataset("moved", NUMBERED.normal, 50 * NUMBERED.anomalous)
    trains = [split_dataset(dataset, 1).standardised().train.X for dataset in (NUMBERED, moved)]
    np.testing.assert_array_equal(*trains)
    assert (trains[0].mean(), trains[0].std()) == pytest.approx((0, 1))


def test_too_much_contamination_is_named():
    with pytest.raises(ValueError, match="41 anomalies, too few"):
        split_dataset(NUMBERED, 1, 0.5)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(value=st.floats(-1e12, 1e12), scale=st.floats(1e-3, 1e3))
def test_the_scaler_is_a_bijection_with_the_stated_jacobian(value, scale):
    scaler = Scaler.fit(scale * NUMBERED.normal)
    step = 1e-5 * max(abs(value), scale)
    scaled, log_determinant = scaler.transform(np.array([[value - step], [value], [value + step]]))
    assert scaler.invert(scaled)[1, 0] == pytest.approx(value, rel=1e-9, abs=1e-9)
    slope = (scaled[2, 0] - scaled[0, 0]) / (2 * step)
    assert np.broadcast_to(log_determinant, 3)[1] == pytest.approx(np.log(slope), abs=1e-3)


def test_artificial_anomalies_fill_the_box_and_ignore_a_stray_cell():
    X = np.random.default_rng(0).uniform([0, 10], [1, 20], (500, 2))
    X[0, 0] = 9999
    anomalies = pyqad.Dataset.unlabelled("plain", X).anomalous
    np.testing.assert_allclose(
        np.quantile(anomalies, [0, 0.5, 1], axis=0) / [1, 10], [[-0.1, 0.9], [0.5, 1.5], [1.1, 2.1]], atol=0.08
    )
