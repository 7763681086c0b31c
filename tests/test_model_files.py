import json

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

import pyqad
from pyqad.detectors import files
from pyqad.files import DamagedFileError
from pyqad.registry import MODELS, find_factory, takes

ROWS = pd.DataFrame(np.random.default_rng(0).gamma(2, size=(80, 3)), columns=["a", "höhe", "c/d"])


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
    loaded = files.from_bytes(files.to_bytes(maf))
    np.testing.assert_array_equal(loaded.decision_function(ROWS), maf.decision_function(ROWS))
    np.testing.assert_equal(loaded.history_, maf.history_)
    assert (loaded.n_iter_, loaded.n_params_, loaded.stop_reason_) == (20, maf.n_params_, "max_iter")


def test_a_file_cannot_name_code_to_run(tmp_path):
    files.save(Mean().fit(ROWS.to_numpy()), tmp_path / "own.h5")
    with pytest.raises(ValueError, match="factory="):
        pyqad.load(tmp_path / "own.h5")
    np.testing.assert_array_equal(pyqad.load(tmp_path / "own.h5", factory=Mean).mean, ROWS.to_numpy().mean(0))


def test_plain_h5py_reads_a_model_and_a_newer_format_is_refused(maf, tmp_path):
    maf.save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        assert json.loads(file["header"][()].tobytes())["parameters"]["hdim"] == 4
        file.attrs["version"] = files.VERSION + 1
    with pytest.raises(NotImplementedError, match="upgrade pyqad"):
        pyqad.load(tmp_path / "model.h5")


def test_a_failed_save_keeps_the_old_file(maf, tmp_path, monkeypatch):
    path = tmp_path / "model.h5"
    path.write_bytes(b"old")
    with pytest.raises(NotFittedError):
        pyqad.MAF().save(path)
    with pytest.raises(ValueError, match="act_loc was set after the fit"):
        files.from_bytes(files.to_bytes(maf)).set_params(act_loc="tanh").save(path)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        maf.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(position=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_damage_gives_an_error_or_the_same_model(maf, position, flip):
    data = bytearray(files.to_bytes(maf))
    index = int(position * len(data))
    data[index] ^= flip
    try:
        loaded = files.from_bytes(bytes(data if flip else data[:index]))
    except DamagedFileError:
        return
    np.testing.assert_array_equal(loaded.decision_function(ROWS), maf.decision_function(ROWS))
