"""The space in which `AutoDetector` compares rows, and the search for a row's nearest training rows in it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.scaling import thin, whitening

METRIC_QUERIES, METRIC_ROWS, METRIC_NEIGHBOURS, METRIC_RIDGE = 500, 3000, 5, 0.2

WHOLE_SEARCH_ROWS = 3000  # a larger table is divided into regions, and a query searches only its own
ROWS_PER_REGION = 400
REGIONS_PER_ROW = 4  # regions overlap, so that few neighbours lie across a border
MAX_REGION_ROWS = 4096
# Coordinates become whole numbers so small that 3 · QUERY_LENGTH² · MAX_REGION_ROWS is exact in float64.
ROW_LENGTH, QUERY_LENGTH = 2.0**18, 2.0**19.5
CHUNK_DISTANCES = 100_000  # these stay in the cache
SAME_ROW = 1e-12  # a squared distance per feature; far above rounding, far below any real difference


class Search:
    """Finds near rows in a time that hardly grows with their number.

    The arithmetic is exact, so a query gets the same neighbours in any company, even where distances tie.
    """

    def __init__(self, rows: NDArray, centres: NDArray | None = None) -> None:
        self._unit = (np.sqrt(_squares(rows).max()) or 1.0) / ROW_LENGTH
        self._points = self._whole(rows)
        self.centres = self._choose_centres() if centres is None else centres
        if len(self.centres) == 1:
            self._regions = [np.arange(len(rows))]
            return
        homes = _nearest(self._points, self.centres, min(REGIONS_PER_ROW, len(self.centres)))
        # A crowded region keeps the rows to which it is nearest.
        members = [each % len(rows) for each in _groups(homes.T.ravel(), len(self.centres))]
        self._regions = [each[:MAX_REGION_ROWS] for each in members]

    def neighbours(self, X: NDArray, count: int) -> NDArray:
        """The numbers of `count` rows for each query, nearest first."""
        queries = self._whole(X)
        if len(self.centres) == 1:
            return _nearest(queries, self._points, count)
        found = np.empty((len(X), count), np.intp)
        homes = _nearest(queries, self.centres, 1)[:, 0]
        visited, homes = np.unique(homes, return_inverse=True)
        for home, asking in zip(visited, _groups(homes, len(visited)), strict=True):
            if len(region := self._regions[home]) < count:
                region = np.union1d(region, thin(np.arange(len(self._points)), WHOLE_SEARCH_ROWS))
            found[asking] = region[_nearest(queries[asking], self._points[region], count)]
        return found

    def _whole(self, X: NDArray) -> NDArray:
        """A query that is too long keeps its direction, which is all that decides its neighbours."""
        return np.rint(X / np.maximum(np.sqrt(_squares(X)) / QUERY_LENGTH, self._unit)[:, None])

    def _choose_centres(self) -> NDArray:
        """A few steps of k-means, which make the regions about equally large."""
        points, rng = self._points, np.random.default_rng(0)
        if len(points) <= WHOLE_SEARCH_ROWS:
            return points[:1]
        centres = points[rng.choice(len(points), len(points) // ROWS_PER_REGION, replace=False)]
        sample = thin(points, 50 * len(centres))
        for _ in range(3):
            groups = _groups(_nearest(sample, centres, 1)[:, 0], len(centres))
            centres = np.rint([sample[group].mean(0) for group in groups if len(group)])
        return centres if len(centres) > 1 else np.repeat(centres, 2, 0)


def _squares(X: NDArray) -> NDArray:
    return np.einsum("...i,...i->...", X, X)


def _groups(labels: NDArray, count: int) -> list[NDArray]:
    return np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=count).cumsum()[:-1])


def _nearest(queries: NDArray, points: NDArray, count: int) -> NDArray:
    """Each key holds a point's number in its last digits, because selecting values is far faster than indices."""
    factors = np.vstack(
        [-2.0 * MAX_REGION_ROWS * points.T, MAX_REGION_ROWS * _squares(points) + np.arange(len(points))]
    )
    queries = np.column_stack([queries, np.ones(len(queries))])
    step, smallest = max(32, CHUNK_DISTANCES // len(points)), np.empty((len(queries), count))
    for start in range(0, len(queries), step):
        keys = queries[start : start + step] @ factors
        if count == 1:
            smallest[start : start + step, 0] = keys.min(1)
        else:
            keys.partition(count - 1)
            smallest[start : start + step] = keys[:, :count]
    return np.sort(smallest).astype(np.intp) & (MAX_REGION_ROWS - 1)


@dataclass(frozen=True)
class Placement:
    """Places a row between its standardised values and their ranks, in a metric that is learnt from neighbours.

    Ranks suit skewed amounts, and plain values keep the straight relations between measurements.
    """

    rank_weights: NDArray
    metric: NDArray  # stretches the directions in which neighbours agree, as a small step along those leaves the data

    @classmethod
    def fit(cls, scaled: NDArray, ranked: NDArray, rank_share: float) -> Self:
        deviations = ranked.std(0)
        weights = rank_share / (1 - rank_share) / np.where(deviations > 1e-9, deviations, 1)
        rows = thin(scaled, METRIC_ROWS) + weights * thin(ranked, METRIC_ROWS)
        queries = thin(rows, METRIC_QUERIES)
        steps = rows[Search(rows).neighbours(queries, min(METRIC_NEIGHBOURS + 1, len(rows)))] - queries[:, None]
        return cls(weights, (1 - rank_share) * whitening(steps.reshape(-1, rows.shape[1]), ridge=METRIC_RIDGE))

    def place(self, scaled: NDArray, ranked: NDArray) -> NDArray:
        return np.add(scaled, self.rank_weights * ranked, order="C") @ self.metric
