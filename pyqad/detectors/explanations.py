"""Which cells make a row unusual, for any score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.scaling import Scaler

QUANTILES = (0.02, 0.15, 0.35, 0.5, 0.65, 0.85, 0.98)
RIDGE = 1e-3
CHUNK_CELLS = 4_000_000


@dataclass(frozen=True)
class Explainer:
    """Tries plausible values in each cell: its column's quantiles, and what the row's other cells predict."""

    quantiles: NDArray  # (quantiles, features)
    mean: NDArray
    scale: NDArray
    regressions: NDArray  # (features, features): predicts each standardised column from the others

    @classmethod
    def fit(cls, X: NDArray) -> Self:
        scaler = Scaler.fit(X)
        scaled = scaler.transform(scaler.tame(X))[0]
        rows, features = X.shape
        precision = np.linalg.inv(scaled.T @ scaled / rows + (RIDGE + (features / rows) ** 2) * np.eye(features))
        regressions = (np.eye(features) - precision / precision.diagonal()).astype(np.float32)
        return cls(np.quantile(X, QUANTILES, axis=0, method="nearest"), scaler.centre, scaler.scale, regressions)

    def explain(self, score: Callable[[NDArray], NDArray], X: NDArray) -> NDArray:
        gains = np.empty(X.shape)
        tries = len(self.quantiles) + 1
        step = max(1, CHUNK_CELLS // (tries * X.shape[1]))
        for start in range(0, len(X), step):
            rows = X[start : start + step].astype(np.float64)
            with np.errstate(over="ignore"):
                scaled = ((rows - self.mean) / self.scale).clip(-1e6, 1e6)
            predicted = self.mean + self.scale * (scaled @ self.regressions)
            own, variants = score(rows), np.tile(rows, (tries, 1, 1))
            for column in range(X.shape[1]):
                variants[:-1, :, column] = self.quantiles[:, column, None]
                variants[-1, :, column] = predicted[:, column]
                best = score(variants.reshape(-1, X.shape[1])).reshape(tries, -1).max(0)
                gains[start : start + step, column] = np.maximum(best - own, 0)
                variants[:, :, column] = rows[:, column]
        return gains
