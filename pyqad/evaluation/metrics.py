"""GenerativeAD.jl's metrics, computed exactly. docs/results.md defines each one."""

import math

import numpy as np
from numpy.typing import NDArray

# Precision among the top share of rows, in hundredths of a percent.
TOP_SHARES = {"pat_001": 1, "pat_01": 10, "pat_1": 100, "pat_5": 500, "pat_10": 1000, "pat_20": 2000}
TOP_COUNTS = (5, 10, 50, 100, 500, 1000)
METRICS = (
    *("auc", "auprc", "tpr_5", "f1_5"),
    *TOP_SHARES,
    *(f"patn_{count}" for count in TOP_COUNTS),
    *(f"pac_{count}" for count in TOP_COUNTS),
)
METRIC_COLUMNS = tuple(f"{part}_{metric}" for part in ("val", "tst") for metric in METRICS)


def compute_metrics(scores: NDArray, labels: NDArray) -> dict[str, float]:
    """All of `METRICS`, from anomaly scores and labels that are 1 for anomalies."""
    scores, positive = _ranked(scores, labels)
    rows = len(scores)
    false, true = _counts(scores, positive)
    recall = true / true[-1]
    precision = np.append(1.0, true[1:] / (true[1:] + false[1:]))
    at_5 = np.searchsorted(20 * false, false[-1], side="right") - 1  # the last point with FPR ≤ 5%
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
    ]
    return dict(zip(METRICS, map(float, values), strict=True))


def roc_curve(scores: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    """False and true positive rates at every threshold, from (0, 0) to (1, 1)."""
    false, true = _counts(*_ranked(scores, labels))
    return false / false[-1], true / true[-1]


def _ranked(scores: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    """Most anomalous first. Among equal scores normal rows lead, so a tie never helps a detector."""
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
    """False and true positives: none, then at each distinct score."""
    flagged = np.concatenate([[0], np.flatnonzero(scores[1:] != scores[:-1]) + 1, [len(scores)]])
    true = np.concatenate([[0], positive.cumsum()])[flagged]
    return flagged - true, true


def _auc(false: NDArray, true: NDArray) -> float:
    if not (false[-1] and true[-1]):  # the top rows may be of one class
        return float(true[-1] > 0)
    return (false[1:] - false[:-1]) @ (true[1:] + true[:-1]) / (2 * false[-1] * true[-1])
