"""The way from a table of numbers, categories and gaps to the cells that `Conditionals` takes, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.models.cells import MISSING, MOST_READ, STEP
from pyqad.scaling import FARTHEST, SAMPLE_ROWS, thin

LEAST_ROWS = 2  # a category with fewer is not told from an unseen one
FARTHEST_SCALED = 500.0


@dataclass(frozen=True)
class CellScaler:
    """A number x becomes (asinh((x − origin) / knee) − centre) / spread, which is a logarithm for skewed amounts."""

    levels: NDArray  # each column's number of categories, or 0
    curves: NDArray  # (4, numbers): origin, knee, centre and spread
    places: NDArray  # column after column: 0 for an unseen category, then each category's place by frequency
    rarities: NDArray  # in the same order: −log of the chance of a category that is at most as frequent
    unseen: NDArray  # in the same order: whether no training row has the category

    @classmethod
    def fit(cls, X: NDArray, levels: NDArray) -> Self:
        order = levels.argsort(kind="stable")
        numbers = thin(X, SAMPLE_ROWS)[:, levels == 0].astype(np.float64).clip(-(FARTHEST**4), FARTHEST**4)
        curves = np.reshape([_curve(column[~np.isnan(column)]) for column in numbers.T], (-1, 4)).T
        places, rarities, unseen = [np.empty(0, int)], [np.empty(0)], [np.empty(0, bool)]
        for j in order[levels[order] > 0]:
            counts = np.bincount(_entries(X[~np.isnan(X[:, j]), j], levels[j]), minlength=levels[j] + 1)
            counts[0] = 0
            place = 1 + (-counts).argsort(kind="stable").argsort()
            places.append(np.where((counts >= LEAST_ROWS) & (place <= MOST_READ), place, 0))
            rarities.append(_rarities(counts))
            unseen.append(counts == 0)
        return cls(levels, curves, *map(np.concatenate, (places, rarities, unseen)))

    @cached_property
    def order(self) -> NDArray:
        """The columns as the model has them."""
        return self.levels.argsort(kind="stable")

    def transform(self, X: NDArray) -> tuple[NDArray, float]:
        origin, knee, centre, spread = self.curves
        with np.errstate(over="ignore"):
            numbers = (np.arcsinh((X[:, self.order[: len(knee)]] - origin) / knee) - centre) / spread
        cells = np.hstack([numbers.clip(-FARTHEST_SCALED, FARTHEST_SCALED), STEP * self.places[self.entries(X)]])
        return np.where(np.isnan(X[:, self.order]), MISSING, cells), 0.0

    def for_training(self, X: NDArray, rng: np.random.Generator) -> NDArray:
        cells = self.transform(X)[0]
        numbers = cells[:, : self.curves.shape[1]]
        np.clip(numbers, -10, 10, out=numbers, where=numbers != MISSING)
        return cells

    def invert(self, cells: NDArray) -> NDArray:
        """Categories come as plain places. The place 0, which stands for many categories, becomes NaN."""
        origin, knee, centre, spread = self.curves
        X = np.empty(cells.shape)
        X[:, self.order[: len(knee)]] = origin + knee * np.sinh((centre + spread * cells[:, : len(knee)]).clip(-99, 99))
        for position, (j, start) in enumerate(zip(self.order[len(knee) :], self._starts, strict=True), len(knee)):
            categories = np.full(MOST_READ + 1, np.nan)
            categories[self.places[start + 1 : start + 1 + self.levels[j]]] = np.arange(self.levels[j])
            categories[0] = np.nan
            X[:, j] = categories[cells[:, position].astype(int)]
        return X

    def log_slopes(self, X: NDArray) -> NDArray:
        """Rows × numbers in `order`: what brings a density to the units of `X`."""
        origin, knee, _, spread = self.curves
        return np.nan_to_num(-np.log(spread * np.hypot(knee, X[:, self.order[: len(knee)]] - origin)))

    def entries(self, X: NDArray) -> NDArray:
        """Rows × categorical columns in `order`: positions in `places`, `rarities` and `unseen`."""
        columns = self.order[self.curves.shape[1] :]
        return self._starts + _entries(X[:, columns], self.levels[columns])

    @cached_property
    def _starts(self) -> NDArray:
        sizes = np.sort(self.levels[self.levels > 0]) + 1
        return sizes.cumsum() - sizes


def _entries(cells: NDArray, levels: NDArray) -> NDArray:
    return np.where((cells >= 0) & (cells < levels), cells + 1, 0).astype(np.intp)


def _rarities(counts: NDArray) -> NDArray:
    """A category that was seen once is as likely as a new one (Good, 1953)."""
    ordered = np.sort(counts)
    below, own = np.r_[0, ordered.cumsum()], np.maximum(counts, 1)
    rarer = ordered.searchsorted(own, "right")
    chances = below[rarer] + np.where(counts >= LEAST_ROWS, own * (len(ordered) - rarer), 0.1)
    return np.log((counts.sum() + 0.1) / chances)


def _curve(column: NDArray) -> tuple[float, float, float, float]:
    """Of a nearly straight curve and a nearly logarithmic one, choose that which makes the column more normal."""
    values = np.unique(column)
    if len(values) < 2:
        return (values[0], 1e-3 * abs(values[0]) or 1.0, 0.0, 1.0) if len(values) else (0.0, 1.0, 0.0, 1.0)
    # A value that fills much of the column says nothing about the spread of the others.
    middle = np.median(column)
    others = column[column != middle]
    straight = middle, 5 * np.median(np.abs(others - middle))
    logarithmic = 0.0, np.quantile(np.abs(column[column != 0]), 0.1)
    curves, costs = [], []
    for origin, knee in (straight, logarithmic):
        bent = np.arcsinh((np.r_[others, middle] - origin) / knee)
        spread = max(bent.clip(*np.quantile(bent, [0.005, 0.995])).std(), np.median(np.abs(bent[:-1] - bent[-1])) / 2)
        curves.append((origin, knee, bent.mean(), spread := spread or 1.0))
        costs.append(np.log(spread) + np.log(np.hypot(knee, others - origin)).mean())
    return curves[int(costs[1] < costs[0] - 0.02)]
