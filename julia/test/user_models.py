"""Detectors as a user would write them, and some that misbehave."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np


class Distance:
    """Meets the protocol and no more."""

    search_space = {"power": [2, 1, 3, 0.5]}  # noqa: RUF012

    def __init__(self, power=2):
        self.power = power

    def fit(self, X, y=None, *, X_val=None):
        self.centre = X.mean(0)
        return self

    def anomaly_score(self, X):
        return (np.abs(X - self.centre) ** self.power).sum(1)


class SavedDistance(Distance):
    def get_state(self):
        return {"centre": self.centre}

    def set_state(self, state):
        self.centre = state["centre"]


class Witness:
    """Its history tells what it was given."""

    def __init__(self, **parameters):
        self.parameters = parameters
        self.max_labels = parameters.get("max_labels", 0)

    def fit(self, X, y=None, *, X_val=None):
        seen = repr(sorted(self.parameters.items())).encode()
        self.history_ = {"parameters": list(seen), "shape": X.shape, "itemsize": [X.itemsize], "X_val": X_val}
        X[:] = 0
        return self

    def learn_anomalies(self, X):
        self.history_["anomalies"] = X

    def anomaly_score(self, X):
        return X[:, 0]


class Unruly(Distance):
    search_space = {"act": ["chatter"]}  # noqa: RUF012

    def __init__(self, act, marker=None):
        super().__init__()
        self.act, self.marker = act, marker

    def fit(self, X, y=None, *, X_val=None):
        getattr(self, self.act)()
        return super().fit(X)

    def complain(self):
        raise ArithmeticError("no luck today")

    def chatter(self):
        print("chatter from Python")
        os.write(1, b"chatter from C\n")
        assert sys.stdin.read() == ""

    def garble(self):
        from pyqad.bridge.transport import wire

        wire._checksum = lambda _: b"oops"

    def crash(self):
        if os.fork() == 0:  # a process that outlives the crash must not keep Julia waiting
            time.sleep(600)
        os.kill(os.getpid(), signal.SIGKILL)

    def hang(self):
        Path(f"{self.marker}.partial").write_text(str(os.getpid()))
        Path(f"{self.marker}.partial").rename(self.marker)
        time.sleep(600)
