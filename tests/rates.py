"""Judging a rate of alarms that was measured over many fits."""

import numpy as np

LEVELS = np.array([0.02, 0.05, 0.2])


def assert_at_most(shares, levels):
    """The mean over seeds is within three standard errors of its bound, and not uselessly far below it."""
    mean, error = np.mean(shares, 0), np.std(shares, 0, ddof=1) / np.sqrt(len(shares))
    assert np.all(mean <= levels + 3 * error), mean
    assert np.all(mean >= 0.4 * levels), mean
