"""Which cells make a row unusual, for any score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.scaling import Scaler

QUANTILES = (0.02, 0.15, 0.35, 0.5, 0.65, 0.85, 0.98)
CULPRITS = 3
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
        return cls(np.quantile(X, QUANTILES, axis=0, method="nearest"), scaler.centre, scaler.units, regressions)

    def explain(self, score: Callable[[NDArray], NDArray], X: NDArray) -> NDArray:
        step = max(1, CHUNK_CELLS // (len(self.quantiles) * X.shape[1]))
        chunks = np.split(X.astype(np.float64), range(step, len(X), step))
        return np.concatenate([self._gains(score, rows) for rows in chunks])

    def _gains(self, score: Callable[[NDArray], NDArray], rows: NDArray) -> NDArray:
        """Every cell tries its prediction and the median. Only the row's likeliest culprits try the other quantiles."""
        every, middle = np.arange(len(rows)), len(self.quantiles) // 2

        def best_with(columns: NDArray | int, values: NDArray) -> NDArray:
            variants = np.tile(rows, (len(values), 1, 1))
            variants[:, every, columns] = values
            return score(variants.reshape(-1, rows.shape[1])).reshape(len(values), -1).max(0)

        with np.errstate(over="ignore"):
            scaled = ((rows - self.mean) / self.scale).clip(-1e6, 1e6)
        predicted = self.mean + self.scale * (scaled @ self.regressions)
        guesses = np.stack(np.broadcast_arrays(predicted, self.quantiles[middle]))
        best = np.column_stack([best_with(column, guesses[..., column]) for column in range(rows.shape[1])])
        others = np.delete(self.quantiles, middle, 0)
        for columns in np.argsort(-best, axis=1, kind="stable")[:, :CULPRITS].T:
            best[every, columns] = np.maximum(best[every, columns], best_with(columns, others[:, columns]))
        return np.maximum(best - score(rows)[:, None], 0)


class ExplainerOnDemand:
    """Holds rows until an explainer is first asked for, and the explainer from then on. It may hold neither."""

    def __init__(self, held: NDArray | Explainer | None) -> None:
        self._held = held

    def get(self) -> Explainer | None:
        if isinstance(self._held, np.ndarray):
            self._held = Explainer.fit(self._held)
        return self._held
