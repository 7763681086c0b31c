"""Which cells make a row unusual, for any score."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.scaling import Scaler

QUANTILES = (0.02, 0.15, 0.35, 0.5, 0.65, 0.85, 0.98)
SUSPECTS = 4  # the cells of a row that are tried
TWINS = 0.98  # columns with this correlation move together
RIDGE = 1e-3
CHUNK_CELLS = 4_000_000


@dataclass(frozen=True)
class Explainer:
    """Tries plausible values in each cell: its column's quantiles, and what the row's other cells predict."""

    quantiles: NDArray  # (quantiles, features)
    mean: NDArray
    scale: NDArray
    regressions: NDArray  # (features, features): predicts each standardised column from the others
    # For each column: the first of those that move with it, and the spread of its regression's errors.
    leaders: NDArray = field(default_factory=lambda: np.empty(0, int))
    errors: NDArray = field(default_factory=lambda: np.ones(()))

    @classmethod
    def fit(cls, X: NDArray) -> Self:
        scaler = Scaler.fit(X)
        scaled = scaler.transform(scaler.tame(X))[0]
        rows, features = X.shape
        moments = scaled.T @ scaled / rows
        precision = np.linalg.inv(moments + (RIDGE + (features / rows) ** 2) * np.eye(features))
        regressions = (np.eye(features) - precision / precision.diagonal()).astype(np.float32)
        leaders = (moments > TWINS * np.sqrt(np.outer(*[moments.diagonal()] * 2))) | np.eye(features, dtype=bool)
        quantiles = np.quantile(X, QUANTILES, axis=0, method="nearest")
        return cls(quantiles, scaler.centre, scaler.units, regressions, leaders.argmax(0), precision.diagonal() ** -0.5)

    def predict(self, X: NDArray) -> NDArray:
        """What each cell's others suggest for it."""
        return self.mean + self.scale * (self._scaled(X) @ self.regressions)

    def _scaled(self, X: NDArray) -> NDArray:
        with np.errstate(over="ignore"):
            return ((X - self.mean) / self.scale).clip(-1e6, 1e6)

    def explain(self, score: Callable[[NDArray], NDArray], X: NDArray) -> NDArray:
        step = max(1, CHUNK_CELLS // (2 * SUSPECTS * X.shape[1]))
        chunks = np.split(X.astype(np.float64), range(step, len(X), step))
        return np.concatenate([self._gains(score, rows) for rows in chunks])

    def _gains(self, score: Callable[[NDArray], NDArray], rows: NDArray) -> NDArray:
        """The cells that lie farthest from their prediction or their mean try that prediction and the median.

        The likeliest culprit then tries the other quantiles. A cell takes its twins along to any quantile.
        """
        every, middle = np.arange(len(rows))[:, None], len(self.quantiles) // 2
        leaders = self.leaders if len(self.leaders) else np.arange(rows.shape[1])

        def scores_of(variants: NDArray) -> NDArray:
            """Rows × variants, from variants × rows × features."""
            return score(variants.reshape(-1, rows.shape[1])).reshape(-1, len(rows)).T

        predicted, scaled = self.predict(rows), self._scaled(rows)
        misses = np.square((scaled - self._scaled(predicted)) / self.errors)
        suspicion = np.maximum(np.square(scaled), misses)
        suspects = np.argsort(-suspicion, axis=1, kind="stable")[:, :SUSPECTS]
        alone, with_twins = np.full((2, *rows.shape), -np.inf)
        single, joint = suspects.T[..., None] == np.arange(rows.shape[1]), leaders[suspects.T, None] == leaders
        variants = [rows[None], np.where(single, predicted, rows), np.where(joint, self.quantiles[middle], rows)]
        own, *tried = np.split(scores_of(np.concatenate(variants)), [1, 1 + suspects.shape[1]], 1)
        alone[every, suspects], with_twins[every, suspects] = tried
        culprits = np.maximum(alone, with_twins).argmax(1)[:, None]
        others = np.where(leaders[culprits] == leaders, np.delete(self.quantiles, middle, 0)[:, None], rows)
        with_twins[every, culprits] = np.maximum(with_twins[every, culprits], scores_of(others).max(1, keepdims=True))
        alone, with_twins = np.maximum(alone - own, 0), np.maximum(with_twins - own, 0)
        # Under a normal density, gains are in proportion to the misses. Other cells get the lowest rate of any suspect.
        missed = misses[every, suspects]
        rates = np.where(missed > 0.1, alone[every, suspects] / np.maximum(missed, 0.1), np.inf).min(1, keepdims=True)
        alone = np.where(single.any(0), alone, misses * np.nan_to_num(rates, posinf=0))
        for leader in np.unique(leaders[leaders != np.arange(len(leaders))]):
            twins = leaders == leader
            best = with_twins[:, twins].max(1, keepdims=True)
            # Where mending one of them does nearly as much, they have not moved together.
            with_twins[:, twins] = best * (best > 1.5 * alone[:, twins].max(1, keepdims=True))
        return np.maximum(alone, with_twins)


class ExplainerOnDemand:
    """Holds rows until an explainer is first asked for, and the explainer from then on. It may hold neither."""

    def __init__(self, held: NDArray | Explainer | None) -> None:
        self._held = held

    def get(self) -> Explainer | None:
        if isinstance(self._held, np.ndarray):
            self._held = Explainer.fit(self._held)
        return self._held
