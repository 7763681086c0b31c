"""kNN and LOF over scikit-learn's neighbour search. Fitted together, all values of k share one search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors
from sklearn.utils._param_validation import StrOptions

from pyqad.detectors.baselines import Baseline, ScaledRows
from pyqad.detectors.memo import Memo
from pyqad.detectors.neural import COUNT
from pyqad.detectors.repeats import Repeats
from pyqad.detectors.state import State
from pyqad.protocol import Space, Stacking

Neighbours = tuple[NDArray, NDArray]  # distances and indices, nearest first
QUERY_ROWS = 65_536


class Search:
    """The neighbours of any rows among the distinct training rows, as many as the largest k that asks."""

    def __init__(self, X: NDArray, counts: NDArray) -> None:
        self.X, self.counts = X, counts  # how many neighbours each row counts as
        self.repeated = bool((counts > 1).any())
        self._depth = 0
        self._index = NearestNeighbors().fit(X)
        self._memo = Memo[Neighbours]()

    @classmethod
    def among(cls, X: NDArray) -> Self:
        """A row that recurs by nature counts each time. Mere copies would only crowd out the other neighbours."""
        repeats = Repeats.of(X)
        return cls(X[repeats.first], np.bincount(repeats.group[repeats.counted]))

    def reserve(self, k: int) -> None:
        self._memo.users += 1
        self._depth = max(self._depth, min(k, len(self.X)))

    def neighbours(self, X: NDArray, k: int) -> Neighbours:
        distances, indices = self._memo.answer(X, lambda X: self._index.kneighbors(X, self._depth))
        return distances[:, :k], indices[:, :k]

    @cached_property
    def among_training_rows(self) -> Neighbours:
        """Each training row's neighbours, itself excluded."""
        return self._index.kneighbors(None, min(self._depth, len(self.X) - 1))


class NeighbourDetector(Baseline, ABC):
    @abstractmethod
    def _neighbours_wanted(self) -> int: ...

    @abstractmethod
    def _score_neighbours(self, X: NDArray, distances: NDArray, indices: NDArray) -> NDArray: ...

    def stacking(self, rows: int, features: int) -> Stacking:
        return Stacking(None, 10_000, 1e-3 + 1e-5 * rows)

    def _fit(self, table: ScaledRows) -> None:
        table.search = table.search or Search.among(table.X)
        self._join(table.search)

    def _get_own_state(self) -> State:
        return super()._get_own_state() | {"rows": self.search_.X, "counts": self.search_.counts}

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        self._validate_params()
        self._join(Search(state["rows"], state.get("counts", np.ones(len(state["rows"]), int))))

    def _join(self, search: Search) -> None:
        self.search_ = search
        self.k_ = self._neighbours_wanted()
        search.reserve(self.k_)

    def _score(self, X: NDArray) -> NDArray:
        parts = (X[start : start + QUERY_ROWS] for start in range(0, len(X), QUERY_ROWS))
        return np.concatenate([self._score_neighbours(p, *self.search_.neighbours(p, self.k_)) for p in parts])


@dataclass(kw_only=True, eq=False, repr=False)
class KNN(NeighbourDetector):
    """Distance to the k nearest training rows (Harmeling et al., 2006); all of them, if there are fewer.

    `distance` is "kappa" (to the k-th), "gamma" (the mean distance) or "delta" (to the neighbours' mean).
    """

    k: int = 5
    distance: str = "gamma"

    published_space: ClassVar[Space] = {"k": range(1, 102, 2), "distance": ["gamma", "kappa", "delta"]}
    search_space: ClassVar[Space] = {**published_space, "k": [3, 1, 5, 9, 15, 25, 51, 101]}
    _parameter_constraints: ClassVar[dict[str, Any]] = Baseline._parameter_constraints | {
        "k": [COUNT],
        "distance": [StrOptions({"kappa", "gamma", "delta"})],
    }

    def _neighbours_wanted(self) -> int:
        return min(self.k, int(self.search_.counts.sum()))

    def _score_neighbours(self, X: NDArray, distances: NDArray, indices: NDArray) -> NDArray:
        if self.search_.repeated:  # each row takes as many of the k places as it counts for
            places = np.diff(self.search_.counts[indices].cumsum(1).clip(max=self.k_), axis=1, prepend=0).ravel()
            distances, indices = (np.repeat(each, places).reshape(len(X), -1) for each in (distances, indices))
        if self.distance == "delta":
            return np.linalg.norm(X - sum(self.search_.X[nth] for nth in indices.T) / self.k_, axis=1)
        return distances[:, -1] if self.distance == "kappa" else distances.mean(1)


@dataclass(kw_only=True, eq=False, repr=False)
class LOF(NeighbourDetector):
    """Local outlier factor of new rows (Breunig et al., 2000), as scikit-learn's with `novelty=True`.

    A neighbourhood holds `n_neighbors` different rows, with all of their repeats, as that paper proposes. Otherwise
    a row with many repeats would have an infinite density.
    """

    n_neighbors: int = 20

    published_space: ClassVar[Space] = {"n_neighbors": range(1, 101)}
    search_space: ClassVar[Space] = {"n_neighbors": [20, 1, 2, 3, 5, 10, 35, 50, 100]}
    _parameter_constraints: ClassVar[dict[str, Any]] = Baseline._parameter_constraints | {"n_neighbors": [COUNT]}

    def _neighbours_wanted(self) -> int:
        return max(1, min(self.n_neighbors, len(self.search_.X) - 1))

    def _score_neighbours(self, X: NDArray, distances: NDArray, indices: NDArray) -> NDArray:
        counts = self.search_.counts
        if len(counts) == 1:
            return 1 + distances[:, 0]
        own_distances, own_indices = (each[:, : self.k_] for each in self.search_.among_training_rows)
        radii = own_distances[:, -1]

        def mean_reach(
            distances: NDArray, indices: NDArray, copies: NDArray | int = 0, own: NDArray | int = 0
        ) -> NDArray:
            total = (np.maximum(distances, radii[indices]) * counts[indices]).sum(1) + copies * own
            return total / (counts[indices].sum(1) + copies) + 1e-10

        densities = 1 / mean_reach(own_distances, own_indices, counts - 1, radii)
        return np.average(densities[indices], axis=1, weights=counts[indices]) * mean_reach(distances, indices)
