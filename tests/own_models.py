"""Detectors as a user would write them: plain classes that import nothing of pyqad."""

import os
import signal
from pathlib import Path

import numpy as np


class Distance:
    search_space = {"power": [2, 1, 4]}  # noqa: RUF012

    def __init__(self, power=2):
        self.power = power

    def fit(self, X, y=None, *, X_val=None):
        self.centre = X.mean(0)
        X[:] = 0  # careless, and it must not reach any other run
        self.history_ = [3.0, 2.0]
        return self

    def anomaly_score(self, X):
        return (np.abs(X - self.centre) ** self.power).sum(1)


class Troubled:
    def __init__(self, trouble, marker=None):
        self.trouble, self.marker = trouble, marker

    def fit(self, X, y=None, *, X_val=None):
        if self.trouble == "raises":
            raise ArithmeticError("no luck")
        if self.trouble == "dies" or (self.trouble == "dies once" and not Path(self.marker).exists()):
            Path(self.marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return self

    def anomaly_score(self, X):
        scores = np.abs(X).sum(1)
        scores[0] = np.nan if self.trouble == "nan" else scores[0]
        return scores[1:] if self.trouble == "short" else scores
