"""Recognising a row that occurs again, and telling copies from rows that recur by nature.

Overlapping exports and joins make copies, which say nothing about new rows. In a table of counts or categories
the same row also turns up by itself, and will do so again.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.scaling import thin

SAMPLE_ROWS = 2000
CHUNK_CELLS = 65_536
IGNORED_BITS = 22  # of 52, so that a number still matches after a parser has moved its last digit
FREQUENT_COPIES = 10  # times as many as the typical row has
FREQUENT_SHARE = 0.02  # a rarer row in a table of measurements is more likely a fault, such as a stuck sensor
CHANCE_OF_A_REPEAT = 0.05  # above this, per row, the repeats of a table count as natural


def row_keys(X: NDArray, origin: NDArray) -> NDArray:
    """A 64-bit hash of each row. Model files store these, so the formula is part of their format.

    A cell counts by its distance from its column's `origin`, or, where that is NaN, by its value in float32.
    """
    columns = np.arange(1, X.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys, step = np.empty(len(X), np.uint64), max(1, CHUNK_CELLS // X.shape[1])
    single = np.isnan(origin)
    for start in range(0, len(X), step):
        rows = X[start : start + step]
        with np.errstate(over="ignore"):
            rounded = rows.astype(np.float32).astype(np.float64)
        # Halving keeps the difference finite.
        cells = rounded if single.all() else np.where(single, rounded, rows / np.float64(2) - origin / 2)
        cells[np.isnan(cells)] = np.inf
        cells += 0.0  # -0.0 becomes 0.0
        bits = cells.view(np.uint64)
        bits += 1 << (IGNORED_BITS - 1)
        bits >>= IGNORED_BITS
        bits ^= columns
        for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            bits *= factor
            bits ^= bits >> 31
        keys[start : start + step] = bits.sum(1)
    return keys


@dataclass(frozen=True)
class Repeats:
    """The rows of a table in groups of equal ones. Groups are numbered in the order in which they first appear."""

    first: NDArray  # each group's first row
    group: NDArray  # of each row
    frequent: NDArray  # the groups that make up so much of the table that new rows will repeat them
    counted: NDArray  # the rows that are more than a copy of an earlier one

    @classmethod
    def of(cls, X: NDArray) -> Self:
        keys = row_keys(X, _origin(X))
        ordered = np.sort(keys)
        if (ordered[1:] != ordered[:-1]).all():
            every = np.arange(len(X))
            return cls(every, every, np.zeros(len(X), bool), np.ones(len(X), bool))
        _, first, group, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        order = first.argsort()
        first, group, sizes = first[order], order.argsort()[group], sizes[order]
        natural = _chance_of_a_repeat(X[thin(first, SAMPLE_ROWS)], len(first)) > CHANCE_OF_A_REPEAT
        typical = 1 if natural else np.quantile(sizes, 0.5, method="lower")
        recurring = (sizes >= FREQUENT_COPIES * typical) | (sizes > max(2, len(X) / 10))
        frequent = recurring & (natural | (sizes > FREQUENT_SHARE * len(X)))
        counted = np.ones(len(X), bool)
        if not natural and not recurring.all():
            # A copied row counts once. A recurring one is thinned as much as those are, and so keeps its share.
            steps = np.repeat(np.where(recurring, sizes[~recurring].mean(), np.inf), sizes)
            occurrence = np.arange(len(X)) - np.repeat(sizes.cumsum() - sizes, sizes)
            counted[group.argsort(kind="stable")] = occurrence % steps < 1
        return cls(first, group, frequent, counted)

    def shuffled_ranks(self, rng: np.random.Generator) -> NDArray:
        """Each row's place in a random order of the groups that are not frequent. The frequent ones come last."""
        rare = np.flatnonzero(~self.frequent)
        ranks = np.full(len(self.first), len(rare))
        ranks[rare[rng.permutation(len(rare))]] = np.arange(len(rare))
        return ranks[self.group]


def without_copies(X: NDArray) -> NDArray:
    """The rows of `X`, less those that only copy another."""
    counted = Repeats.of(X).counted
    return X if counted.all() else X[counted]


def tolerant_origin(X: NDArray) -> NDArray:
    """The origin with which `row_keys` still knows a row of `X` after a trip through float32.

    That is left out for a column whose values float32 could not tell apart.
    """
    sample = thin(X, SAMPLE_ROWS)
    with np.errstate(over="ignore"):
        merged = [len(np.unique(column.astype(np.float32))) < 0.99 * len(np.unique(column)) for column in sample.T]
    return np.where(merged, _origin(sample), np.nan)


def _origin(X: NDArray) -> NDArray:
    """A point among each column's values, so that a large offset costs no digits."""
    ordered = np.sort(thin(X, SAMPLE_ROWS).astype(np.float64), 0)
    last = np.maximum((~np.isnan(ordered)).sum(0) - 1, 0)
    low, high = np.nan_to_num(np.take_along_axis(ordered, np.stack([last // 4, last - last // 4]), 0))
    return 0.381966 * low + 0.618034 * high  # seldom a cell's own value, whose last digit would then matter


def _chance_of_a_repeat(distinct: NDArray, groups: int) -> float:
    """How many of the table's distinct rows a new row would equal, if its columns were independent."""
    shares = (np.unique(column, return_counts=True)[1] / len(column) for column in distinct.T)
    return groups * float(np.prod([each @ each for each in shares]))
