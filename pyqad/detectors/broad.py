"""A score that is too smooth to learn a few anomalies among the training rows, and so can point them out."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.neighbours import Placement
from pyqad.scaling import SAMPLE_ROWS, thin
from pyqad.warping import WarpedScaler

CANDIDATES = 800
LANDMARKS = 200
DISTRUSTED = 0.12  # the share of the rows that lie too far out to serve as landmarks
RIDGE = 0.05
CHUNK_ROWS = 512


@dataclass(frozen=True)
class Envelope:
    """How uncertain a Gaussian process with a wide kernel is at a row, once it has seen the ordinary rows."""

    landmarks: NDArray  # in units of the kernel's width
    width: NDArray
    inverse_root: NDArray  # of the landmarks' covariance

    @classmethod
    def fit(cls, rows: NDArray) -> Self:
        """The kernel's width is the median distance between the landmarks."""
        from scipy.spatial.distance import cdist  # slow to import, and scoring does not need it

        rows = rows[np.random.default_rng(0).permutation(len(rows))[:CANDIDATES]]
        distances = np.sqrt(np.maximum(_squared_distances(rows, rows), 0))
        tenth = min(len(rows) // 10 + 1, len(rows) - 1)
        remoteness = np.partition(distances, tenth)[:, : tenth + 1].mean(1)
        landmarks = rows[remoteness <= np.quantile(remoteness, 1 - DISTRUSTED) + 1e-6][:LANDMARKS]
        squares = cdist(landmarks, landmarks, "sqeuclidean")
        apart = squares[squares > 1e-12]
        width = np.sqrt(np.median(apart) if len(apart) else 1.0)
        covariance = np.exp(-squares / width**2) + RIDGE * np.eye(len(landmarks))
        return cls(landmarks / width, width, np.linalg.inv(np.linalg.cholesky(covariance)).T)

    def log_variance(self, X: NDArray) -> NDArray:
        """A landmark gets the variance that it would have if it were left out."""
        variances = np.empty(len(X))
        for start in range(0, len(X), CHUNK_ROWS):
            squares = _squared_distances(X[start : start + CHUNK_ROWS] / self.width, self.landmarks)
            is_landmark = squares.min(1) < 1e-10
            explained = np.exp(-np.minimum(squares, 50, out=squares), out=squares) @ self.inverse_root
            left = np.maximum(1 - np.einsum("ij,ij->i", explained, explained), 0)
            left[is_landmark] *= RIDGE / np.maximum(RIDGE - left[is_landmark], RIDGE**2 / (1 + RIDGE))
            variances[start : start + CHUNK_ROWS] = left
        return np.log(variances + 1e-3)


def _squared_distances(A: NDArray, B: NDArray) -> NDArray:
    left = np.column_stack([A, np.einsum("ij,ij->i", A, A), np.ones(len(A))])
    return left @ np.column_stack([-2 * B, np.ones(len(B)), np.einsum("ij,ij->i", B, B)]).T


def broad_scores(X: NDArray) -> NDArray:
    """Score the rows of a table among themselves, higher for more normal ones."""
    sample = thin(X, SAMPLE_ROWS)
    scaler = WarpedScaler.fit(sample)
    views = scaler.views(sample)
    placement = Placement.fit(*views[:2], rank_share=0.6)
    envelope = Envelope.fit(placement.place(*views[:2]))
    parts = [views] if sample is X else map(scaler.views, np.array_split(X, 1 + len(X) // SAMPLE_ROWS))
    return -np.concatenate([envelope.log_variance(placement.place(*part[:2])) for part in parts])
