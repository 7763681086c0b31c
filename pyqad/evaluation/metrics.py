"""GenerativeAD.jl's metrics, computed exactly, and the average precision. docs/results.md defines each one."""

import math

import numpy as np
from numpy.typing import NDArray

# Each of these metrics is the precision among a top share of the rows, given here in hundredths of a percent.
TOP_SHARES = {"pat_001": 1, "pat_01": 10, "pat_1": 100, "pat_5": 500, "pat_10": 1000, "pat_20": 2000}
TOP_COUNTS = (5, 10, 50, 100, 500, 1000)
METRICS = (
    *("auc", "auprc", "tpr_5", "f1_5"),
    *TOP_SHARES,
    *(f"patn_{count}" for count in TOP_COUNTS),
    *(f"pac_{count}" for count in TOP_COUNTS),
    "ap",
)
METRIC_COLUMNS = tuple(f"{part}_{metric}" for part in ("val", "tst") for metric in METRICS)


def compute_metrics(scores: NDArray, labels: NDArray) -> dict[str, float]:
    """Compute every metric of a run from its anomaly scores.

    Parameters
    ----------
    scores : ndarray of shape (n_samples,)
        Anomaly scores, of which the higher are more anomalous. None may be NaN.
    labels : ndarray of shape (n_samples,)
        1 for an anomaly, and 0 for a normal row. Both must occur.

    Returns
    -------
    dict of str to float
        The value of each metric in `METRICS`. A precision among no rows is NaN.

    Examples
    --------
    >>> compute_metrics([0.1, 0.4, 0.3, 0.9], [0, 0, 1, 1])["auc"]
    0.75
    """
    scores, positive = _ranked(scores, labels)
    rows = len(scores)
    false, true = _counts(scores, positive)
    recall = true / true[-1]
    precision = np.append(1.0, true[1:] / (true[1:] + false[1:]))
    at_5 = np.searchsorted(20 * false, false[-1], side="right") - 1  # This is the last point with FPR ≤ 5%.
    hits = np.cumsum(positive)

    def precision_in_top(count: int) -> float:
        return hits[count - 1] / count if count else math.nan

    def auc_in_top(count: int) -> float:
        return _auc(*_counts(scores[:count], positive[:count]))

    values = [
        _auc(false, true),
        np.trapezoid(precision, recall),
        recall[at_5],
        2 * true[at_5] / (true[at_5] + false[at_5] + true[-1]),
        *(precision_in_top(rows * share // 10_000) for share in TOP_SHARES.values()),
        *(precision_in_top(min(count, rows // 5)) for count in TOP_COUNTS),
        *map(auc_in_top, TOP_COUNTS),
        np.diff(recall) @ precision[1:],
    ]
    return dict(zip(METRICS, map(float, values), strict=True))


def roc_curve(scores: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    """Compute the ROC curve at every threshold, from (0, 0) to (1, 1).

    Parameters
    ----------
    scores : ndarray of shape (n_samples,)
        Anomaly scores, of which the higher are more anomalous. None may be NaN.
    labels : ndarray of shape (n_samples,)
        1 for an anomaly, and 0 for a normal row. Both must occur.

    Returns
    -------
    false_positive_rates, true_positive_rates : ndarray
        The coordinates of the curve's points.
    """
    false, true = _counts(*_ranked(scores, labels))
    return false / false[-1], true / true[-1]


def _ranked(scores: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    """Sort the most anomalous rows first. Among equal scores normal rows lead, so a tie never helps a detector."""
    scores, positive = np.asarray(scores), np.asarray(labels) == 1
    if scores.ndim != 1 or scores.shape != positive.shape:
        raise ValueError(f"there must be one score per label; got shapes {scores.shape} and {positive.shape}")
    if missing := np.isnan(scores).sum():
        raise ValueError(f"{missing} of {len(scores)} scores are NaN")
    if positive.all() or not positive.any():
        raise ValueError("metrics need both normal and anomalous rows")
    order = np.lexsort((~positive, scores))[::-1]
    return scores[order], positive[order]


def _counts(scores: NDArray, positive: NDArray) -> tuple[NDArray, NDArray]:
    """Count the false and true positives of sorted rows, first with no alarm and then down to each distinct score."""
    flagged = np.concatenate([[0], np.flatnonzero(scores[1:] != scores[:-1]) + 1, [len(scores)]])
    true = np.concatenate([[0], positive.cumsum()])[flagged]
    return flagged - true, true


def _auc(false: NDArray, true: NDArray) -> float:
    if not (false[-1] and true[-1]):  # The top rows may all be of one class.
        return float(true[-1] > 0)
    return (false[1:] - false[:-1]) @ (true[1:] + true[:-1]) / (2 * false[-1] * true[-1])
