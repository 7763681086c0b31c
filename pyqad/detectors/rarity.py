"""How rare a row's values, and their combinations, are among the training rows.

Rarity is the negative logarithm of the share of training rows whose own value is at least as rare (Good, 1953). So an
unseen value counts for much in a column of codes, and for nothing in a column of measurements.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.warping import SPACING, WarpedScaler

MOSTLY_UNIQUE = 0.8  # a column in which this share of the cells occurs only once has no rare values
FLOAT32_ERROR = 2.0**-23
GRIDS = 32
LEAST_MISS, SIZES = 1e-4, 72  # in standard deviations; the largest size begins at 22


def _rarities(counts: NDArray) -> NDArray:
    """Rows × 2: the rarity of a value that occurs so often, for a new row and for a training row that is left out."""
    others = np.sort(counts[counts > 0]) - 1
    shares = np.r_[0, np.cumsum(others + 1)][others.searchsorted(np.column_stack([counts, counts - 1]), "right")]
    return -np.log((shares + 0.5) / (counts.sum() + 0.5))


def pooled_maximum(excess: NDArray) -> NDArray:
    """A soft maximum of each row."""
    return np.log(np.exp(excess).mean(1)) if excess.size else np.zeros(len(excess))


def pooled_squares(excess: NDArray) -> NDArray:
    """A sum over each row, in which large values count for more than small ones, and negative ones for nothing."""
    positive = np.maximum(excess, 0)
    return np.log(np.einsum("ij,ij->i", positive, positive) / max(1, excess.shape[1]) + 0.05)


@dataclass(frozen=True)
class ValueCounts:
    """The values of the columns in which values recur. They lie in one list, as the knots of `WarpedScaler` do."""

    columns: NDArray
    tolerances: NDArray  # a value is still the same after a trip through float32
    values: NDArray
    excess: NDArray  # (values, 2): as `_rarities`, less the column's mean
    unseen: NDArray  # that of any other value in each column

    @classmethod
    def fit(cls, scaled: NDArray, scaler: WarpedScaler) -> Self:
        magnitudes = np.abs(scaler.inner).max(0) / scaler.units
        tolerances = np.maximum(np.minimum(FLOAT32_ERROR * magnitudes, scaler.grain / 2), 1e-9)
        columns: list[int] = []
        values, excess, unseen = [np.empty(0)], [np.empty((0, 2))], []
        for index, column in enumerate(np.sort(scaled.T)):
            firsts = np.flatnonzero(np.r_[True, np.diff(column) > 2e-9])
            counts = np.diff(firsts, append=len(column))
            if (counts == 1).sum() < MOSTLY_UNIQUE * len(column):
                rarities = _rarities(np.r_[counts, 0])
                rarities -= counts @ rarities[:-1, 1] / len(column)
                values.append(column[firsts] + SPACING * len(columns))
                excess.append(rarities[:-1])
                unseen.append(rarities[-1, 0])
                columns.append(index)
        chosen = np.array(columns, int)
        return cls(chosen, tolerances[chosen], np.concatenate(values), np.concatenate(excess), np.array(unseen))

    def terms(self, scaled: NDArray, own: NDArray) -> tuple[NDArray, NDArray]:
        """`own` marks the training rows, whose own cells do not count."""
        keys = scaled[:, self.columns] + SPACING * np.arange(len(self.columns))
        nearest = self._borders.searchsorted(keys.T).T
        seen = np.abs(self.values[nearest] - keys) <= self.tolerances
        excess = np.where(seen, self.excess.ravel()[2 * nearest + own[:, None]], self.unseen)
        return pooled_maximum(excess), pooled_squares(excess)

    @cached_property
    def _borders(self) -> NDArray:
        return (self.values[1:] + self.values[:-1]) / 2


@dataclass(frozen=True)
class GridCounts:
    """The training rows in the cells of grids, each of which covers a few columns' shares of lower values."""

    columns: NDArray  # (axes, grids)
    offsets: NDArray  # of the grids' lines, so that few columns still give different grids
    lines: NDArray  # on each axis
    counts: NDArray  # (grids, cells)

    @classmethod
    def fit(cls, shares: NDArray, axes: int, lines: int) -> Self:
        rng = np.random.default_rng(0)
        columns = np.column_stack([np.resize(rng.permutation(shares.shape[1]), axes) for _ in range(GRIDS)])
        empty = cls(columns, rng.random(columns.shape), np.asarray(lines), np.empty(0))
        counts = np.bincount(empty._cells(shares).ravel(), minlength=GRIDS * (lines + 1) ** axes).reshape(GRIDS, -1)
        return replace(empty, counts=counts.astype(np.min_scalar_type(counts.max())))

    def term(self, shares: NDArray, own: NDArray) -> NDArray:
        """`own` marks the training rows, whose own cells do not count."""
        return pooled_maximum(self._excess[2 * self._cells(shares) + own].T)

    def _cells(self, shares: NDArray) -> NDArray:
        """Grids × rows: positions in the flattened counts."""
        places, cells = np.multiply(shares.T, self.lines, order="C"), np.arange(self.columns.shape[1])[:, None]
        for columns, offsets in zip(self.columns, self.offsets, strict=True):
            cells = cells * (self.lines + 1) + (places[columns] + offsets[:, None]).astype(np.intp)
        return cells

    @cached_property
    def _excess(self) -> NDArray:
        counts = self.counts.astype(np.intp)
        rarities = np.stack([_rarities(each) for each in counts])
        return (rarities - np.average(rarities[..., 1], 1, counts)[:, None, None]).ravel()


@dataclass(frozen=True)
class SizeCounts:
    """How rare it is for a cell to miss what its row's neighbours suggest by so much, in each column."""

    excess: NDArray  # (kinds of miss, features, sizes), less the column's mean

    @classmethod
    def fit(cls, misses: NDArray) -> Self:
        """`misses` are those of training rows, as (kinds, rows, features)."""
        kinds, rows, features = misses.shape
        counts = np.bincount(_sizes(misses).ravel(), minlength=kinds * features * SIZES).reshape(kinds, features, -1)
        rarities = -np.log((counts[..., ::-1].cumsum(2)[..., ::-1] + 0.5) / rows)
        return cls((rarities - (counts * rarities).sum(2, keepdims=True) / rows).astype(np.float32))

    def terms(self, misses: NDArray) -> list[NDArray]:
        return [pooled_maximum(each.astype(np.float64)) for each in self.excess.ravel()[_sizes(misses)]]


def _sizes(misses: NDArray) -> NDArray:
    """Positions in the flattened `SizeCounts.excess`. There are four sizes to each doubling."""
    kinds, _, features = misses.shape
    sizes = (4 * np.log2(np.maximum(misses / LEAST_MISS, 1))).astype(np.intp)
    return np.minimum(sizes, SIZES - 1) + SIZES * np.arange(kinds * features).reshape(kinds, 1, features)
