"""How well a row fits in among its nearest training rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.neighbours import SAME_ROW, Search

NEIGHBOURS = 12
PATCH_RIDGE = 0.1
CHUNK_CELLS = 100_000  # these stay in the cache


class Local(NamedTuple):
    """What a row's neighbours say about it. The distances are logarithms."""

    own: NDArray  # whether it equals a training row, which then is not among its neighbours
    near: NDArray  # the distance to the very nearest ones
    ring: NDArray  # to all of them
    patch: NDArray  # to the flat patch that they span
    sparsity: NDArray  # from them to their own neighbours
    neighbours: NDArray  # (rows, neighbours): their numbers
    shares: NDArray  # their weights in the nearest point of the patch


@dataclass(frozen=True)
class Neighbourhoods:
    """Rows among which to look for neighbours, as `Placement` places them."""

    rows: NDArray
    centres: NDArray  # of the search's regions
    floor: NDArray  # is added to squared distances, so that a repeated row has a finite logarithm
    sparsity: NDArray  # each row's mean log-distance to its neighbours

    @classmethod
    def fit(cls, rows: NDArray) -> Self:
        search = Search(rows)
        squares = np.concatenate([each[-1] for each in _steps(rows, search, rows)])
        apart = squares[squares > SAME_ROW * rows.shape[1]]
        floor = np.asarray(0.01 * (np.median(apart) if len(apart) else 1.0))
        fitted = cls(rows, search.centres, floor, np.log(squares + floor).mean(1) / 2)
        vars(fitted)["_search"] = search
        return fitted

    def __getstate__(self) -> dict[str, NDArray]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def describe(self, X: NDArray) -> Local:
        parts = []
        for own, indices, steps, squares in _steps(self.rows, self._search, X):
            logs, weights = np.log(squares + self.floor) / 2, np.arange(1, squares.shape[1] + 1) ** -1.5
            patch, shares = _nearest_on_patch(steps, PATCH_RIDGE * squares.mean(1) + self.floor / 10)
            near = logs @ (weights / weights.sum())
            parts.append((own, near, logs.mean(1), patch, self.sparsity[indices].mean(1), indices, shares))
        return Local(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def _search(self) -> Search:
        return Search(self.rows, self.centres)


def cell_misses(cells: NDArray, rows: NDArray, local: Local) -> tuple[NDArray, NDArray]:
    """Compare the cells of some rows with those of their neighbours among `rows`, column by column.

    Returns each row's mean difference from its most similar neighbour. Also returns, as (3, rows, features), how far
    each cell lies from the neighbours' patch, from the nearest of their cells, and outside the range of their cells.
    """
    differences, misses = np.empty(len(cells)), np.empty((3, *cells.shape), rows.dtype)
    size = max(1, CHUNK_CELLS // (NEIGHBOURS * cells.shape[1]))
    for part in (slice(start, start + size) for start in range(0, len(cells), size)):
        steps = rows.take(local.neighbours[part].T, 0)
        steps -= cells[part].astype(rows.dtype)
        misses[0, part] = np.abs(np.einsum("kij,ik->ij", steps, local.shares[part].astype(rows.dtype)))
        misses[2, part] = np.maximum(steps.min(0), -steps.max(0))
        misses[1, part] = np.abs(steps, out=steps).min(0)
        differences[part] = np.einsum("kij->ki", steps).min(0) / cells.shape[1]
    return differences, misses


def _steps(rows: NDArray, search: Search, X: NDArray) -> Iterator[tuple[NDArray, ...]]:
    """Yield in parts: whether each row is one of `rows`, its neighbours, the steps to them, and their squares."""
    found = search.neighbours(X, min(NEIGHBOURS + 1, len(rows)))
    size = max(1, CHUNK_CELLS // (found.shape[1] * max(X.shape[1], NEIGHBOURS)))
    for start in range(0, len(X), size):
        part, indices = X[start : start + size], found[start : start + size]
        own = np.square(rows[indices[:, 0]] - part).mean(1) < SAME_ROW
        if len(rows) > 1:
            indices = np.where(own[:, None], indices[:, 1:], indices[:, :-1])
        steps = rows.take(indices, 0)
        steps -= part[:, None]
        yield own, indices, steps, np.einsum("ijk,ijk->ij", steps, steps)


def _nearest_on_patch(steps: NDArray, ridge: NDArray) -> tuple[NDArray, NDArray]:
    """The log-length and the weights of the shortest mean of the steps, as in Roweis and Saul's embedding (2000)."""
    gram = steps @ steps.swapaxes(1, 2)
    gram.reshape(len(gram), -1)[:, :: gram.shape[1] + 1] += ridge[:, None]
    weights = np.linalg.solve(gram, np.ones((*gram.shape[:2], 1)))[..., 0]
    total = weights.sum(1)
    return -np.log(total) / 2, weights / total[:, None]
