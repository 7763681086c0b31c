"""Quick models that show what a study did to them."""

import os
import time
from pathlib import Path

import numpy as np

from pyqad.protocol import Outcome, Stacking


class Stacked:
    """Its scores tell who else was in its stack, and in which order, as rounding does for a real model."""

    search_space = {"weight": range(1, 200), "shape": ["a", "b"]}  # noqa: RUF012

    def __init__(self, weight=1, shape="a", random_state=0, interval=(0, 1), gate=""):
        self.weight, self.shape, self.seed, self.interval, self.gate = weight, shape, random_state, interval, gate

    def stacking(self, rows, features):
        return Stacking(self.shape, 3, 1.0)

    @staticmethod
    def fit_stack(detectors, Xs, X_vals):
        company = [int(100 * d.interval[1]) + 1000 * d.weight + d.seed for d in detectors]
        for detector, X in zip(detectors, Xs, strict=True):
            detector.centre = X.mean(0) + np.random.default_rng([detector.weight, *company]).normal(size=X.shape[1])
        if detectors[0].gate:
            wait_at(Path(detectors[0].gate))
        return [Outcome(0.0)] * len(detectors)

    def anomaly_score(self, X):
        return np.abs(X - self.centre).sum(1)


def wait_at(gate):
    """While the folder holds the file `shut`, each process gets through once, then signs in and waits."""
    passed = gate / f"passed-{os.getpid()}"
    while passed.exists() and (gate / "shut").exists():
        (gate / f"waiting-{os.getpid()}").touch()
        time.sleep(0.02)
    passed.touch()


class Peaked:
    """Best at x = 70, y = 20 and the "right" kind, on rows whose first column tells the classes apart."""

    search_space = {"x": range(100), "y": np.arange(50.0)[::-1], "kind": ["left", "right", None]}  # noqa: RUF012

    def __init__(self, x, y, kind):
        self.error = abs(x - 70) / 15 + abs(y - 20) / 8 + (kind != "right")
        self.broken = x < 10

    def fit(self, X, y=None, *, X_val=None):
        if self.broken:
            raise ArithmeticError("too small")
        return self

    def anomaly_score(self, X):
        return X[:, 0] + self.error * X[:, 1]


class Hungry:
    """Runs out of memory while another of its kind is being fitted."""

    def __init__(self, number, folder):
        self.number, self.folder = number, Path(folder)

    def fit(self, X, y=None, *, X_val=None):
        own = self.folder / f"busy-{self.number}"
        own.touch()
        try:
            while not (self.folder / "met").exists():
                if len(list(self.folder.glob("busy-*"))) > 1:
                    (self.folder / "met").touch()
                    raise MemoryError
                time.sleep(0.01)
        finally:
            own.unlink()
        return self

    def anomaly_score(self, X):
        return X[:, 0]


class Slow:
    def __init__(self, seconds):
        self.seconds = seconds

    def fit(self, X, y=None, *, X_val=None):
        print("a model may print")
        time.sleep(self.seconds)
        return self

    def anomaly_score(self, X):
        return X[:, 0]
