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
CHANCE_OF_A_REPEAT = 0.05  # above this, per row, the repeats of a table count as natural


def row_keys(X: NDArray, origin: NDArray) -> NDArray:
    """A 64-bit hash of each row. Model files store these, so the formula is part of their format."""
    columns = np.arange(1, X.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys, step = np.empty(len(X), np.uint64), max(1, CHUNK_CELLS // X.shape[1])
    for start in range(0, len(X), step):
        cells = X[start : start + step] / np.float64(2) - origin / 2  # halved, so that the difference is finite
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

    origin: NDArray  # of `row_keys`: a point among the rows, so that a large offset costs no digits
    keys: NDArray  # of each group
    first: NDArray  # each group's first row
    group: NDArray  # of each row
    frequent: NDArray  # the groups that make up so much of the table that new rows will repeat them
    counted: NDArray  # the rows that are more than a copy of an earlier one

    @classmethod
    def of(cls, X: NDArray) -> Self:
        origin = _origin(X)
        keys = row_keys(X, origin)
        ordered = np.sort(keys)
        if (ordered[1:] != ordered[:-1]).all():
            every = np.arange(len(X))
            return cls(origin, keys, every, every, np.zeros(len(X), bool), np.ones(len(X), bool))
        _, first, group, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        order = first.argsort()
        first, group, sizes = first[order], order.argsort()[group], sizes[order]
        natural = _chance_of_a_repeat(X[thin(first, SAMPLE_ROWS)], len(first)) > CHANCE_OF_A_REPEAT
        typical = 1 if natural else np.quantile(sizes, 0.5, method="lower")
        frequent = (sizes >= FREQUENT_COPIES * typical) | (sizes > max(2, len(X) / 10))
        counted = np.ones(len(X), bool)
        if not natural and not frequent.all():
            # A rare row counts once. A frequent one is thinned as much as those are, and so keeps its share.
            steps = np.repeat(np.where(frequent, sizes[~frequent].mean(), np.inf), sizes)
            occurrence = np.arange(len(X)) - np.repeat(sizes.cumsum() - sizes, sizes)
            counted[group.argsort(kind="stable")] = occurrence % steps < 1
        return cls(origin, keys[first], first, group, frequent, counted)

    def shuffled_ranks(self, rng: np.random.Generator) -> NDArray:
        """Each row's place in a random order of the groups that are not frequent. The frequent ones come last."""
        rare = np.flatnonzero(~self.frequent)
        ranks = np.full(len(self.keys), len(rare))
        ranks[rare[rng.permutation(len(rare))]] = np.arange(len(rare))
        return ranks[self.group]


def without_copies(X: NDArray) -> NDArray:
    """The rows of `X`, less those that only copy another."""
    counted = Repeats.of(X).counted
    return X if counted.all() else X[counted]


def _origin(X: NDArray) -> NDArray:
    ordered = np.sort(thin(X, SAMPLE_ROWS).astype(np.float64), 0)
    known = np.maximum((~np.isnan(ordered)).sum(0) - 1, 0)
    low, high = np.nan_to_num(np.take_along_axis(ordered, np.stack([known // 4, known - known // 4]), 0))
    return 0.381966 * low + 0.618034 * high  # seldom a cell's own value, whose last digit would then matter


def _chance_of_a_repeat(distinct: NDArray, groups: int) -> float:
    """How many of the table's distinct rows a new row would equal, if its columns were independent."""
    shares = (np.unique(column, return_counts=True)[1] / len(column) for column in distinct.T)
    return groups * float(np.prod([each @ each for each in shares]))
