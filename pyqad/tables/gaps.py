"""Plausible values for missing cells, borrowed from similar rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.explanations import Explainer
from pyqad.scaling import thin

DONORS = 1000
ROUNDS = 3
BINS = 10
FEW_VALUES = 32
FARTHEST = 1e6
CHUNK_CELLS = 2_000_000


@dataclass(frozen=True)
class Filler:
    """A gap takes a near donor's value, moved along the linear regression on the row's known cells.

    The donor keeps the value in one of the column's modes, which a mean would fall between. The regression keeps
    tight relations between columns, which a donor alone would break.
    """

    donors: NDArray  # complete rows
    borrowed: NDArray  # the donors' cells that were themselves missing
    relevance: NDArray  # (features, features): how much two columns tell of each other, linearly or not

    @classmethod
    def fit(cls, X: NDArray) -> Self:
        rows = thin(X, DONORS)
        gaps, donors, rng = np.isnan(rows), rows.copy(), np.random.default_rng(0)
        for j in np.flatnonzero(gaps.any(0)):
            known = X[~np.isnan(X[:, j]), j]
            donors[gaps[:, j], j] = rng.choice(known, gaps[:, j].sum()) if len(known) else 0.0
        for _ in range(ROUNDS * gaps.any()):
            donors = cls(donors, gaps, _relevance(donors)).fill(rows)
        return cls(donors, gaps, _relevance(donors))

    def fill(self, X: NDArray) -> NDArray:
        """`X` completed from each row's nearest donor."""
        X = X.copy()
        for rows, completions in self.completions(X, 1):
            X[rows] = completions[:, 0]
        return X

    def completions(self, X: NDArray, count: int) -> Iterator[tuple[NDArray, NDArray]]:
        """Indices of incomplete rows, and those rows completed in `count` ways: rows × count × features."""
        gaps = np.isnan(X).sum(1)
        for size in np.unique(gaps[gaps > 0]):  # rows with as many gaps share one batched solve
            alike = np.flatnonzero(gaps == size)
            step = max(1, CHUNK_CELLS // (len(self.donors) + (count + size) * X.shape[1]))
            for rows in np.split(alike, range(step, len(alike), step)):
                yield rows, self._complete(X[rows], min(count, len(self.donors)))

    def _complete(self, X: NDArray, count: int) -> NDArray:
        gaps, scale, regressions = np.isnan(X), self._linear.scale, self._linear.regressions.T
        columns = gaps.nonzero()[1].reshape(len(X), -1)
        scaled, donors = self._scaled(np.where(gaps, self._linear.mean, X)), self._scaled(self.donors)
        nearest = self._nearest(scaled.clip(-10, 10), gaps, donors.clip(-10, 10), count)
        known = (scaled[:, None] - donors[nearest]) * ~gaps[:, None]
        among_gaps = np.eye(columns.shape[1]) - regressions[columns[:, :, None], columns[:, None]]
        moves = np.linalg.solve(among_gaps, regressions[columns] @ known.swapaxes(1, 2))
        if count > 1:
            moves[:, :, -1] = 0  # one donor as it is, for columns with a favourite value
        filled = self.donors[nearest[:, None], columns[:, :, None]] + moves * scale[columns][:, :, None]
        for j, allowed in self._few_values.items():
            here = columns == j
            filled[here] = allowed[np.searchsorted((allowed[1:] + allowed[:-1]) / 2, filled[here])]
        completed = np.repeat(X[:, None], count, 1)
        np.put_along_axis(completed, columns[:, None], filled.swapaxes(1, 2), 2)
        return completed

    def _nearest(self, scaled: NDArray, gaps: NDArray, donors: NDArray, count: int) -> NDArray:
        """By the known cells that bear on the missing ones. Donors that lack those too come last."""
        weights = (gaps @ self.relevance + 1e-3) * ~gaps
        terms = np.hstack([weights, -2 * weights * scaled, 1e3 * gaps])
        distances = terms @ np.hstack([donors**2, donors, self.borrowed]).T
        distances += 1e-9 * np.arange(len(donors))  # so that rounding never decides a tie
        nearest = np.empty((len(scaled), count), int)
        for rank in range(count):
            nearest[:, rank] = distances.argmin(1)
            distances[np.arange(len(scaled)), nearest[:, rank]] = np.inf
        return nearest

    def _scaled(self, X: NDArray) -> NDArray:
        with np.errstate(over="ignore"):
            return ((X - self._linear.mean) / self._linear.scale).clip(-FARTHEST, FARTHEST)

    @cached_property
    def _linear(self) -> Explainer:
        return Explainer.fit(self.donors)

    @cached_property
    def _few_values(self) -> dict[int, NDArray]:
        distinct = map(np.unique, self.donors.T)
        most = min(FEW_VALUES, len(self.donors) // 2)
        return {j: allowed for j, allowed in enumerate(distinct) if len(allowed) <= most}


def _relevance(X: NDArray) -> NDArray:
    """The share of one column's variance, in ranks, that bins of the other explain beyond chance; the larger way."""
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in X.T])
    centred = ranks - ranks.mean(0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    explained = np.empty((X.shape[1],) * 2, np.float32)
    for j, bins in enumerate(ranks.T * BINS // len(X)):
        members = (bins == np.unique(bins)[:, None]).astype(float)
        explained[j] = ((members @ centred) ** 2 / members.sum(1, keepdims=True)).sum(0)
    return np.maximum(np.maximum(explained, explained.T) - 2 * BINS / len(X), 0)
