"""What the benchmarks share: synthetic data, a clock, and the printing of each row as soon as it is measured."""

import time
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import psutil
import torch

from pyqad.evaluation.metrics import compute_metrics


class Problem(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    anomalies: np.ndarray

    @classmethod
    def make(cls, features, rows=20_000):
        """Make rows that are noisy curved functions of a few factors.

        An anomaly is such a row with a fifth of its cells taken from other rows.
        """
        rng = np.random.default_rng(features)
        factors = rng.normal(size=(rows + 2200, 1 + features // 4))
        X = np.tanh(factors @ rng.normal(size=(factors.shape[1], features)) / factors.shape[1] ** 0.5 + 0.5)
        train, validation, test, others = np.split(X + 0.1 * rng.normal(size=X.shape), np.cumsum([rows, 200, 1000]))
        swapped = rng.permuted(np.tile(np.arange(features) % 5 == 0, (1000, 1)), axis=1)
        return cls(train, validation, test, np.where(swapped, rng.permutation(others), others))

    def quality(self, model):
        """Give the mean log-density of the held-out normal rows, and the AUC."""
        scores = model.score_samples(np.vstack([self.test, self.anomalies]))
        return scores[:1000].mean(), compute_metrics(-scores, np.repeat([0, 1], 1000))["auc"]


def timed(function, repeats=1):
    """Give the shortest wall time of `function()`, and its last result."""
    best = np.inf
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        best = min(best, time.perf_counter() - started)
    return best, result


@contextmanager
def on_cores(count):
    """Keep this thread, and those that it starts, on so many cores. JAX has no setting for its number of threads."""
    process = psutil.Process()
    allowed = process.cpu_affinity()
    process.cpu_affinity(allowed[:count])
    try:
        yield
    finally:
        process.cpu_affinity(allowed)


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(_text, cells)), "|", flush=True)


def ratio(theirs, ours):
    return f"**{theirs / ours:.1f}×**"


def _text(cell):
    if isinstance(cell, tuple):
        return f"{cell[0]:.2f} / {cell[1]:.3f}"
    return f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell)
