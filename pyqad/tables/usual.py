"""What is usual in a column, overall and beside the value of another column, as a sample of the training rows shows.

Anybody can check these figures by filtering the training table, which is why reasons are made of them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.associations import associations, twin_groups
from pyqad.scaling import thin

MOST_ROWS, MOST_CELLS, FEWEST_ROWS = 20_000, 600_000, 500
PARENTS = 8
WEAKEST_PARENT = 0.03
RANGES = 20  # of a number that is the context of another cell
LEAST_ROWS = 8  # of a context
CLEAR, UNUSUAL = 0.025, 0.06  # shares of a context's rows that are as far out
MOST_REMEMBERED_CELLS = 5_000_000


class Context(NamedTuple):
    """The cells of one column in those sampled rows whose `parent` lies from `low` to `high`, or in all of them."""

    cells: NDArray  # sorted
    parent: int | None = None
    low: float = np.nan
    high: float = np.nan

    def count(self, value: float) -> int:
        return int(self.cells.searchsorted(value, "right") - self.cells.searchsorted(value))

    def quantile(self, share: float) -> float:
        return float(self.cells[round(share * (len(self.cells) - 1))])

    def share_as_unusual(self, value: float, categorical: bool) -> float:
        """For a category the share of the cells that have it, and for a number that of those which are as far out."""
        if categorical:
            return (self.count(value) + 0.4) / (len(self.cells) + 1)
        beyond = min(self.cells.searchsorted(value, "right"), len(self.cells) - self.cells.searchsorted(value))
        return (int(beyond) + 0.4) / (len(self.cells) + 1)


@dataclass(frozen=True)
class Usual:
    """Rows are as `Schema.matrix` gives them.

    Attributes
    ----------
    rows : ndarray
        The sample.
    categorical : ndarray of bool
        Which columns hold categories.
    parents : ndarray of shape (features, parents)
        The columns that say most about each column, the best first, padded with −1.
    twins : ndarray
        A number for each column, which near-copies share.
    """

    rows: NDArray
    categorical: NDArray
    parents: NDArray
    twins: NDArray

    @classmethod
    def fit(cls, X: NDArray, categorical: NDArray) -> Self:
        rows = thin(X, int(np.clip(MOST_CELLS // X.shape[1], FEWEST_ROWS, MOST_ROWS)))
        strengths = associations(rows, categorical)
        parents = np.argsort(-strengths.T, axis=1, kind="stable")[:, :PARENTS]
        # Among many columns, some seem related by chance.
        strong = np.take_along_axis(strengths.T, parents, 1) > (WEAKEST_PARENT if X.shape[1] < 200 else 0.25)
        return cls(rows.copy(), categorical, np.where(strong, parents, -1), twin_groups(strengths, categorical))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def telling_context(self, row: NDArray, column: int) -> Context | None:
        """Return the context that best shows a cell to be unusual, or None if none does.

        For a category that is the one with the fewest alternatives. For a number it is the one that says most about it.
        """
        value, categorical, found = row[column], self.categorical[column], []
        for parent in self.parents[column].tolist():
            if parent >= 0 and not np.isnan(row[parent]):
                context = self.context(column, parent, row[parent])
                if len(context.cells) >= LEAST_ROWS:
                    found.append((context.share_as_unusual(value, categorical), context))
                    # A twin that is as far out would only say that both are large.
                    if not categorical and self.twins[parent] == self.twins[column] and not self._within(row, parent):
                        found.pop()
                    elif found[-1][0] <= CLEAR and (not categorical or self._is_nearly_constant(context)):
                        return context
        overall = self.context(column)
        share, best = min(found, key=lambda each: each[0], default=(1.0, overall))
        if share <= UNUSUAL:
            return best
        return overall if len(overall.cells) and overall.share_as_unusual(value, categorical) <= UNUSUAL else None

    def context(self, column: int, parent: int | None = None, value: float = np.nan) -> Context:
        """Return a column's cells in the rows whose `parent` has this category or is near this number, or in all."""
        low = high = value
        if parent is not None and not self.categorical[parent]:
            low, high = self._range(parent, value)
        if (key := (column, parent) if parent is None else (column, parent, low, high)) not in self._contexts:
            if len(self._contexts) * len(self.rows) > 50 * MOST_REMEMBERED_CELLS:
                self._contexts.clear()
            cells = self._columns[column]
            if parent is not None:
                cells = cells[(self._columns[parent] >= low) & (self._columns[parent] <= high)]
            self._contexts[key] = Context(np.sort(cells[~np.isnan(cells)]), parent, low, high)
        return self._contexts[key]

    def _range(self, column: int, value: float) -> tuple[float, float]:
        """One of the column's `RANGES`. A frequent value is a range by itself, and one beyond all has no rows."""
        overall = self.context(column)
        cells = overall.cells
        if not len(cells) or not cells[0] <= value <= cells[-1]:
            return np.inf, np.inf
        if overall.count(value) * RANGES >= len(cells):
            return value, value
        index = int(cells.searchsorted(value)) * RANGES // len(cells)
        return overall.quantile(index / RANGES), overall.quantile((index + 1) / RANGES)

    def _within(self, row: NDArray, column: int) -> bool:
        return self.context(column).share_as_unusual(row[column], False) > UNUSUAL

    @staticmethod
    def _is_nearly_constant(context: Context) -> bool:
        return context.count(context.quantile(0.5)) >= 0.9 * len(context.cells)

    @cached_property
    def _contexts(self) -> dict[tuple[Any, ...], Context]:
        return {}

    @cached_property
    def _columns(self) -> NDArray:
        return np.ascontiguousarray(self.rows.T)
