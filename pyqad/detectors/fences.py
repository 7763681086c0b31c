"""The range that each column can plausibly take, whatever a model makes of it.

A model can miss a value that no normal row could have. Trees and ranks give every value beyond the data the same
score, a subspace ignores its own directions, and a few large amounts make a negative one look close to the rest.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.scaling import CONSTANT_TOLERANCE, FARTHEST, LARGEST, SAMPLE_ROWS, thin

TAIL_VALUES, TAIL_SHARE = 10, 0.02  # a column's tail is its last ten distinct values, or this share of them
MARGIN = 2  # a fence stands this many lengths of the tail beyond the last value
GROSS = 100  # a value with this reach is no part of the table's distribution
# The most training cells that one fence may leave outside: any, gross ones, and gross ones of many different values.
# One far value that is more common than that is a code, such as -999, and new rows will have it too.
STRAY_SHARE, CODE_SHARE, GROSS_SHARE = 0.005, 0.02, 0.05
OUTSIDE_SHARE = 0.01  # the most training rows that all fences together may leave outside, apart from gross ones
SKEWED = 5  # one side of the median is this many times as long as the other


@dataclass(frozen=True)
class Fences:
    """A cell's reach is 0 between its column's fences. Beyond, it starts at 1 and grows by 1 with each margin."""

    limits: NDArray  # (2, features): the upper fences, and the lower ones with their signs changed
    margins: NDArray  # (2, features)
    usual: NDArray  # the reach that too many of the training rows have for it to be remarkable, or 0

    @classmethod
    def fit(cls, X: NDArray, measured: NDArray | None = None, slack: NDArray | float = 0.0) -> Self:
        """Cells may be NaN. Only the `measured` columns get fences, by default all, and `slack` moves them out."""
        X = thin(X, SAMPLE_ROWS).astype(np.float64, copy=False)
        limits, margins = np.full((2, X.shape[1]), np.inf), np.ones((2, X.shape[1]))
        with np.errstate(over="ignore", invalid="ignore"):
            for j in range(X.shape[1]) if measured is None else np.flatnonzero(measured):
                values, counts = np.unique(X[~np.isnan(X[:, j]), j], return_counts=True)
                if len(values):
                    limits[:, j], margins[:, j] = zip(
                        _fence(values[::-1], counts[::-1]), _fence(-values, counts), strict=True
                    )
        limits, margins = limits + slack, np.where(margins > 0, margins + slack, margins)
        reach = cls(limits, margins, np.zeros(())).reach(X).max(1)
        ordinary = np.sort(reach[reach < GROSS])[::-1]
        allowed = _allowance(len(X), OUTSIDE_SHARE)
        return cls(limits, margins, np.asarray(ordinary[allowed] if len(ordinary) > allowed else 0.0))

    def widened(self, other: Self) -> Self:
        """On each side, the outer of the two fences."""
        outer = np.isfinite(other.limits) & (other.limits > self.limits)
        limits, margins = np.where(outer, other.limits, self.limits), np.where(outer, other.margins, self.margins)
        return type(self)(limits, margins, np.maximum(self.usual, other.usual))

    def reach(self, X: NDArray) -> NDArray:
        """Rows × features."""
        reach = np.zeros(X.shape)
        for sign, limits, margins in zip((1, -1), self.limits, self.margins, strict=True):
            rows, columns = np.nonzero(limits < X if sign > 0 else -limits > X)
            with np.errstate(over="ignore"):
                beyond = 1 + (sign * X[rows, columns] - limits[columns]) / np.abs(margins[columns])
            # A constant column has a negative margin. All of its other values are alike, unless they are gross.
            beyond = np.where(margins[columns] < 0, np.maximum(2, beyond / GROSS), beyond).clip(max=FARTHEST)
            reach[rows, columns] = np.where(beyond > self.usual * (1 + 1e-9), beyond / max(1, self.usual), 0)
        return reach

    def crossed(self, X: NDArray) -> NDArray:
        """The numbers of the rows that may have a reach above 0."""
        return np.flatnonzero(((self.limits[0] < X) | (-self.limits[1] > X)).any(1))


def _allowance(rows: int, share: float) -> int:
    return max(int(share * rows), 3 if rows >= 100 else int(rows >= 10))


def _fence(values: NDArray, counts: NDArray) -> tuple[float, float]:
    """The upper fence of descending distinct values, and its margin.

    A table holds errors of its own. So the fence stands before the last few values if they lie beyond the fence
    that the others would have.
    """
    above = counts.cumsum() - counts
    rows = int(counts.sum())
    last = np.flatnonzero(above <= _allowance(rows, GROSS_SHARE))  # the candidates for the last ordinary value
    edges, remaining = values[last], len(values) - last
    tails = np.minimum(np.maximum(TAIL_VALUES, TAIL_SHARE * remaining).astype(int), remaining // 2)
    median, far_end = values[above.searchsorted([rows // 2, rows - 1 - rows // 200], side="right") - 1]
    # On the short side of a heavy tail the values crowd against a wall. Any other side may well reach further.
    crowded = median - far_end > SKEWED * (edges - median)
    margins = np.maximum(MARGIN * (edges - values[last + tails]), np.where(crowded, 0, edges - median)).clip(
        max=LARGEST
    )
    constant = margins <= 1e-14 * np.abs(edges)
    limits = edges + np.where(constant, CONSTANT_TOLERANCE * np.abs(edges), margins)
    limits = np.where(crowded & ~constant & (edges <= 0), np.minimum(limits, 0), limits)  # amounts never pass zero
    previous = np.r_[np.inf, edges[:-1]]
    few = above[last] <= _allowance(rows, STRAY_SHARE)
    apart = previous > np.where(few, limits, np.where(constant, np.inf, limits + GROSS * margins))
    apart &= (above[last] <= _allowance(rows, CODE_SHARE)) | (2 * last >= above[last])
    chosen = max(np.flatnonzero(apart), default=0)
    return limits[chosen], -(abs(edges[chosen]) or np.inf) if constant[chosen] else margins[chosen]
