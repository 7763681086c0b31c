import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

import pyqad
from pyqad import loading
from pyqad.catalogue import MODELS
from pyqad.detectors import model_files
from pyqad.files import DamagedFileError
from pyqad.registry import find_factory, takes

ROWS = pd.DataFrame(np.random.default_rng(0).gamma(2, size=(80, 3)), columns=["a", "höhe", "c/d"])
FIXTURES = Path(__file__).parent / "fixtures"


class Mean:
    def fit(self, X, y=None, *, X_val=None):
        self.mean = np.mean(X, 0)
        return self

    def get_state(self):
        return {"mean": self.mean}

    def set_state(self, state):
        self.mean = state["mean"]


@pytest.fixture(scope="module")
def maf():
    return pyqad.MAF(bn=True, ordering="random", interval=(0.05, 1), hdim=4, max_iter=20, random_state=0).fit(ROWS)


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_gives_identical_scores(name, tmp_path):
    factory = find_factory(name)
    detector = factory(**({"max_iter": 20} if takes(factory, "max_iter") else {})).fit(ROWS)
    detector.save(tmp_path / "model.h5")
    loaded = pyqad.load(tmp_path / "model.h5")
    assert loaded.get_params() == detector.get_params()
    np.testing.assert_array_equal(loaded.anomaly_score(ROWS * 1.5), detector.anomaly_score(ROWS * 1.5))
    with pytest.raises(ValueError, match="feature names"):
        loaded.anomaly_score(ROWS.rename(columns={"a": "z"}))


def test_threshold_history_and_batch_norm_survive(maf):
    loaded = loading.from_bytes(model_files.to_bytes(maf))
    np.testing.assert_array_equal(loaded.decision_function(ROWS), maf.decision_function(ROWS))
    np.testing.assert_equal(loaded.history_, maf.history_)
    assert (loaded.n_iter_, loaded.n_params_, loaded.stop_reason_) == (20, maf.n_params_, "max_iter")


def test_loading_an_sptn_chooses_no_starting_weights(monkeypatch):
    data = model_files.to_bytes(pyqad.SPTN(max_iter=1).fit(ROWS))
    monkeypatch.delattr("sklearn.cluster.kmeans_plusplus")
    assert loading.from_bytes(data).n_iter_ == 1


def test_a_file_cannot_name_code_to_run(tmp_path):
    model_files.save(Mean().fit(ROWS.to_numpy()), tmp_path / "own.h5")
    with pytest.raises(ValueError, match="factory="):
        pyqad.load(tmp_path / "own.h5")
    np.testing.assert_array_equal(pyqad.load(tmp_path / "own.h5", factory=Mean).mean, ROWS.to_numpy().mean(0))


def test_plain_h5py_reads_a_model_and_a_newer_format_is_refused(maf, tmp_path):
    maf.save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        assert json.loads(file["header"][()].tobytes())["parameters"]["hdim"] == 4
        file.attrs["version"] = model_files.VERSION + 1
    with pytest.raises(NotImplementedError, match="upgrade pyqad"):
        pyqad.load(tmp_path / "model.h5")


def test_a_failed_save_keeps_the_old_file(maf, tmp_path, monkeypatch):
    path = tmp_path / "model.h5"
    path.write_bytes(b"old")
    with pytest.raises(NotFittedError):
        pyqad.MAF().save(path)
    with pytest.raises(ValueError, match="act_loc was set after the fit"):
        loading.from_bytes(model_files.to_bytes(maf)).set_params(act_loc="tanh").save(path)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        maf.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(position=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_damage_gives_an_error_or_the_same_model(maf, position, flip):
    data = bytearray(model_files.to_bytes(maf))
    index = int(position * len(data))
    data[index] ^= flip
    try:
        loaded = loading.from_bytes(bytes(data if flip else data[:index]))
    except DamagedFileError:
        return
    np.testing.assert_array_equal(loaded.decision_function(ROWS), maf.decision_function(ROWS))


@pytest.fixture(scope="module")
def table_model():
    return model_files.to_bytes(pyqad.TableDetector("knn").fit(ROWS.assign(kind=["x", "y"] * 40)))


def rewritten(path, data, change):
    """A well-formed file whose header was changed by hand."""
    path.write_bytes(data)
    with h5py.File(path, "r+") as file:
        header = json.loads(file.pop("header")[()].tobytes())
        change(header)
        file["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    return path


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header.update(model="planted:Detector"),
        lambda header: header["parameters"].update(detector="planted:Detector"),
        lambda header: header["parameters"]["detector"].update(model="planted:Detector"),
    ],
)
def test_code_that_a_file_names_is_never_imported(table_model, change, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises((ValueError, DamagedFileError), match=r"factory=|damaged"):
        pyqad.load(rewritten(tmp_path / "model.h5", table_model, change))


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header.pop("model"),
        lambda header: header["shapes"].pop("tail"),
        lambda header: header["shapes"].update(tail=[7]),
        lambda header: header.update(shapes=3),
        lambda header: header["parameters"].update(colour="red"),
    ],
)
def test_parts_that_make_no_model_are_an_error(table_model, change, tmp_path):
    with pytest.raises(DamagedFileError, match=r"model\.h5 is damaged"):
        pyqad.load(rewritten(tmp_path / "model.h5", table_model, change))


def test_a_model_is_read_from_its_own_file_alone(table_model, tmp_path):
    for name in ("model.h5", "other.h5"):
        (tmp_path / name).write_bytes(table_model)
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        del file["state/tail"]
        file["state/tail"] = h5py.ExternalLink("other.h5", "state/tail")
    with pytest.raises(DamagedFileError):
        pyqad.load(tmp_path / "model.h5")


def test_every_format_has_stored_models():
    assert all((FIXTURES / f"model-v{version}/table.h5").exists() for version in range(1, model_files.VERSION + 1))


@pytest.mark.parametrize(
    ("version", "name"), sorted((int(file.parent.name[7:]), file.stem) for file in FIXTURES.glob("model-v*/*.h5"))
)
def test_stored_models_of_every_format_still_give_their_results(version, name):
    folder = FIXTURES / f"model-v{version}"
    model, expected = pyqad.load(folder / f"{name}.h5"), pd.read_csv(folder / f"{name}.csv")
    rows = pd.read_csv(folder / "rows.csv")[model.feature_names_in_]
    np.testing.assert_allclose(model.anomaly_score(rows), expected["anomaly_score"], rtol=1e-4, atol=1e-4)
    # Version 1 had no tail, so it gave its least p-value, 1/41, to all rows beyond the calibration.
    np.testing.assert_allclose(model.p_values(rows).clip(min=1 / 41 if version == 1 else 0), expected["p_value"], 1e-3)
