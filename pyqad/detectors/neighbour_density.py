"""A nearest-neighbour density, in a metric learnt from the neighbours themselves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

from pyqad.detectors.reference import whitening
from pyqad.scaling import thin

MAX_ROWS = 10_000
METRIC_ROWS = 2000
NEIGHBOURS = 32
LOCAL_NEIGHBOURS = 10
METRIC_RIDGE = 0.5
SAME_ROW = 1e-10  # a squared distance per feature; far above rounding, far below any real difference


def neighbour_metric(scaled: NDArray) -> NDArray:
    """Stretches the directions in which neighbours agree: a small step along them already leaves the data."""
    rows = thin(scaled, METRIC_ROWS)
    indices = NearestNeighbors(n_neighbors=min(5, len(rows) - 1), algorithm="brute").fit(rows).kneighbors()[1]
    return whitening((rows[indices] - rows[:, None]).reshape(-1, rows.shape[1]), ridge=METRIC_RIDGE)


@dataclass(frozen=True)
class NeighbourDensity:
    """Log-distances to the nearest rows. Each is a negative log-density per dimension, up to a constant."""

    rows: NDArray  # in the metric
    floor: NDArray  # under squared distances, as tables repeat rows
    sparsity: NDArray  # each row's own mean log-distance

    @classmethod
    def fit(cls, rows: NDArray) -> Self:
        rows = thin(rows, MAX_ROWS)
        squares = cls(rows, np.zeros(()), np.empty(0)).neighbours(rows)[0][:, :LOCAL_NEIGHBOURS]
        apart = squares[squares > SAME_ROW * rows.shape[1]]
        floor = np.asarray(0.01 * (np.median(apart) if len(apart) else 1.0))
        return cls(rows, floor, np.log(squares + floor).mean(1) / 2)

    def __getstate__(self) -> dict[str, NDArray]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def terms(self, X: NDArray) -> NDArray:
        """Rows × 3: the log-distance to the very nearest rows, to a wide ring of them, and among those rows."""
        squares, indices = self.neighbours(X)
        logs = np.log(squares + self.floor) / 2
        weights = np.arange(1, squares.shape[1] + 1) ** -1.5
        local = self.sparsity[indices[:, :LOCAL_NEIGHBOURS]].mean(1)
        return np.column_stack([logs @ (weights / weights.sum()), logs.mean(1), local])

    def neighbours(self, X: NDArray) -> tuple[NDArray, NDArray]:
        """Squared distances and indices. One exact match is skipped, so a row is never its own neighbour."""
        distances, indices = self._index.kneighbors(X)
        if len(self.rows) == 1:
            return distances**2, indices
        picks = np.arange(distances.shape[1] - 1) + (distances[:, :1] ** 2 < SAME_ROW * X.shape[1])
        return np.take_along_axis(distances, picks, 1) ** 2, np.take_along_axis(indices, picks, 1)

    @cached_property
    def _index(self) -> NearestNeighbors:
        algorithm = "kd_tree" if self.rows.shape[1] <= 6 else "brute"
        return NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(self.rows)), algorithm=algorithm).fit(self.rows)
