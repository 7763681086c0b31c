"""The state that Julia keeps for a fitted model, without Julia."""

import numpy as np
import pytest

from pyqad.bridge import endpoint
from pyqad.bridge.transport.wire import plain
from pyqad.detectors import model_files
from pyqad.files import DamagedFileError

X = np.random.default_rng(0).normal(size=(40, 3))


def fitted(model, **parameters):
    (reply,) = endpoint.fit([{"model": model, "parameters": parameters, "X": X, "X_val": X + 1, "anomalies": None}])
    return endpoint.OBJECTS.pop(reply["token"]), plain(reply["state"])


@pytest.mark.parametrize(("model", "parameters"), [("MAF", {"max_iter": 2}), ("KNN", {}), ("IForest", {})])
def test_a_state_and_a_model_file_both_restore_the_detector(model, parameters):
    detector, state = fitted(model, **parameters)
    for kept in (state, plain(model_files.to_bytes(detector, calibrate=False))):
        restored = endpoint.OBJECTS.pop(endpoint.restore(model, parameters, kept))
        np.testing.assert_equal(restored.get_state(), detector.get_state())
        np.testing.assert_array_equal(restored.anomaly_score(X * 2), detector.anomaly_score(X * 2))


def test_a_damaged_or_newer_state_is_refused(monkeypatch):
    _, state = fitted("KNN")
    garbled = state.copy()
    garbled[-20] ^= 1
    for damaged in (state[:-1], garbled):
        with pytest.raises(DamagedFileError, match="fit it again"):
            endpoint.restore("KNN", {}, damaged)
    monkeypatch.setattr(model_files, "VERSION", model_files.VERSION - 1)
    with pytest.raises(NotImplementedError, match="upgrade pyqad"):
        endpoint.restore("KNN", {}, state)
