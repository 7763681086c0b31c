"""kNN and LOF over scikit-learn's neighbour search. Fitted together, all values of k share one search."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors
from sklearn.utils._param_validation import StrOptions

from pyqad.detectors.baselines import Baseline
from pyqad.detectors.memo import Memo
from pyqad.detectors.neural import COUNT
from pyqad.detectors.state import State
from pyqad.protocol import Outcome, Space, Stacking, attempt

Neighbours = tuple[NDArray, NDArray]  # distances and indices, nearest first
QUERY_ROWS = 65_536


class Search:
    """The neighbours of any rows among the training rows, as many as the largest k that asks."""

    def __init__(self, X: NDArray) -> None:
        self.X = X
        self._depth = 0
        self._index = NearestNeighbors().fit(X)
        self._memo = Memo[Neighbours]()

    def reserve(self, k: int) -> None:
        self._memo.users += 1
        self._depth = max(self._depth, k)

    def neighbours(self, X: NDArray, k: int) -> Neighbours:
        distances, indices = self._memo.answer(X, lambda X: self._index.kneighbors(X, self._depth))
        return distances[:, :k], indices[:, :k]

    @cached_property
    def among_training_rows(self) -> Neighbours:
        """Each training row's neighbours, itself excluded."""
        return self._index.kneighbors(None, self._depth)


class NeighbourDetector(Baseline, ABC):
    @abstractmethod
    def _neighbours_wanted(self, rows: int) -> int: ...

    @abstractmethod
    def _score_neighbours(self, X: NDArray, distances: NDArray, indices: NDArray) -> NDArray: ...

    @staticmethod
    def fit_stack(detectors: Sequence["NeighbourDetector"], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
        searches: dict[int, list[Search]] = defaultdict(list)

        def fit(detector: NeighbourDetector, X: Any) -> None:
            scaled, shared = detector._fit_scaler(X), searches[id(X)]
            if not shared:
                shared.append(Search(scaled))
            detector._join(shared[0])
            detector._mark_fitted()

        return [attempt(fit, detector, X) for detector, X in zip(detectors, Xs, strict=True)]

    def stacking(self, rows: int, features: int) -> Stacking:
        return Stacking(None, 10_000, 1e-3 + 1e-5 * rows)

    def _fit(self, X: NDArray) -> None:
        self._join(Search(X))

    def _get_own_state(self) -> State:
        return super()._get_own_state() | {"rows": self.search_.X}

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        self._fit(state["rows"])

    def _join(self, search: Search) -> None:
        self._validate_params()
        self.search_ = search
        self.k_ = self._neighbours_wanted(len(search.X))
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
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "k": [COUNT],
        "distance": [StrOptions({"kappa", "gamma", "delta"})],
    }

    def _neighbours_wanted(self, rows: int) -> int:
        return min(self.k, rows)

    def _score_neighbours(self, X: NDArray, distances: NDArray, indices: NDArray) -> NDArray:
        if self.distance == "delta":
            return np.linalg.norm(X - sum(self.search_.X[nth] for nth in indices.T) / self.k_, axis=1)
        return distances[:, -1] if self.distance == "kappa" else distances.mean(1)


@dataclass(kw_only=True, eq=False, repr=False)
class LOF(NeighbourDetector):
    """Local outlier factor of new rows (Breunig et al., 2000), as scikit-learn's with `novelty=True`."""

    n_neighbors: int = 20

    published_space: ClassVar[Space] = {"n_neighbors": range(1, 101)}
    search_space: ClassVar[Space] = {"n_neighbors": [20, 1, 2, 3, 5, 10, 35, 50, 100]}
    _parameter_constraints: ClassVar[dict[str, Any]] = {"n_neighbors": [COUNT]}

    def _neighbours_wanted(self, rows: int) -> int:
        return min(self.n_neighbors, rows - 1)

    def _score_neighbours(self, X: NDArray, distances: NDArray, indices: NDArray) -> NDArray:
        own_distances, own_indices = (each[:, : self.k_] for each in self.search_.among_training_rows)

        def reach(distances: NDArray, indices: NDArray) -> NDArray:
            return np.maximum(distances, own_distances[indices, -1]).mean(1) + 1e-10  # duplicates reach 0

        return (1 / reach(own_distances, own_indices))[indices].mean(1) * reach(distances, indices)
