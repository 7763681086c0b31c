"""The classical detectors, on scikit-learn's algorithms: one-class SVM, Isolation Forest, kNN, DTE and LOF."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import IsolationForest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import OneClassSVM

from pyqad.detectors.base import Memo, OutlierDetector, checked_training_rows, checked_validation_rows
from pyqad.detectors.model_files import State, nest_fields, unnest
from pyqad.detectors.partition import Partition
from pyqad.detectors.repeats import Repeats
from pyqad.protocol import Outcome, Space, Stacking, attempt
from pyqad.scaling import Scaler, thin
from pyqad.sklearn_private import COUNT, StrOptions


@dataclass
class ScaledRows:
    """A table that is ready to be learnt. Baselines that are fitted on it together share one."""

    rows: Partition
    scaler: Scaler
    X: NDArray  # the scaled training rows
    search: Any = None  # the neighbour search among them, once a detector has made one


class Baseline(OutlierDetector, ABC):
    """A classical detector. It standardises the columns, and trains on all of its rows."""

    _takes_stopping_rows = False

    @staticmethod
    def fit_stack(detectors: Sequence[Baseline], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
        """Fit each detector on its table. Those on the same table share its scaling and its neighbour search."""
        tables: dict[tuple[int, int], ScaledRows] = {}
        return [attempt(each._fit_on, X, X_val, tables) for each, X, X_val in zip(detectors, Xs, X_vals, strict=True)]

    def _fit_on(self, X: Any, X_val: Any, tables: dict[tuple[int, int], ScaledRows]) -> None:
        self._forget_fit()
        self._validate_params()
        with self._fitting():
            key, X = (id(X), id(X_val)), checked_training_rows(self, X, minimum=2)
            if X_val is not None:
                X_val = checked_validation_rows(self, X_val) if np.shape(X_val)[0] else X[:0]
            if key not in tables:
                scaler = Scaler.fit(X)
                tables[key] = ScaledRows(Partition.whole(X, X_val), scaler, scaler.standardise_for_distances(X))
            self.scaler_ = tables[key].scaler
            self._fit(tables[key])
        self._prepare_calibration(tables[key].rows)
        self._mark_fitted()

    def _score_rows(self, X: NDArray) -> NDArray:
        return -self._score(self.scaler_.standardise_for_distances(X))

    def _get_own_state(self) -> State:
        return super()._get_own_state() | nest_fields("scaler", self.scaler_)

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        self.scaler_ = Scaler(**unnest("scaler", state))

    @abstractmethod
    def _fit(self, table: ScaledRows) -> None: ...

    @abstractmethod
    def _score(self, X: NDArray) -> NDArray:
        """The anomaly scores of scaled rows."""


@dataclass(kw_only=True, eq=False, repr=False)
class OCSVM(Baseline):
    """One-class support vector machine.

    Parameters
    ----------
    kernel : {"rbf", "sigmoid", "poly", "linear"}
        The kernel, as in scikit-learn's `OneClassSVM`.
    gamma : float or None
        The kernel's coefficient. None makes it one over the number of features.
    nu : float
        The most training rows that may lie outside the boundary, as a share.
    max_rows : int
        It trains on at most this many evenly spaced rows, because its cost grows with their square.

    References
    ----------
    B. Schölkopf and others (2001), Estimating the Support of a High-Dimensional Distribution, Neural Computation
    13.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.OCSVM().fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    kernel: str = "rbf"
    gamma: float | None = None
    nu: float = 0.5
    max_rows: int = 10_000

    _plain_state = (*Baseline._plain_state, "gamma_", "support_", "coefficients_")
    published_space: ClassVar[Space] = {
        "kernel": ["rbf", "sigmoid", "poly"],
        "gamma": [round(10 ** (tenths / 10), 5) for tenths in range(-40, 21)],
        "nu": [0.5, 0.01, 0.99],
    }
    search_space: ClassVar[Space] = {
        **published_space,
        "gamma": [0.1, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.3, 1.0, 3.0, 10.0],
        "max_rows": [2000],
    }

    def stacking(self, rows: int, features: int) -> Stacking:
        return Stacking(None, 5, 5e-8 * rows * min(rows, self.max_rows))

    def _fit(self, table: ScaledRows) -> None:
        X = thin(table.X, self.max_rows)
        # libsvm's tolerance is absolute, so with a large polynomial kernel it would never stop by itself.
        self.gamma_ = 1 / X.shape[1] if self.gamma is None else self.gamma
        svm = OneClassSVM(kernel=self.kernel, gamma=self.gamma_, nu=self.nu, max_iter=50 * len(X))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm.fit(X)
        self.support_, self.coefficients_ = svm.support_vectors_, svm.dual_coef_[0]

    def _score_unit(self) -> float:
        return float(self.coefficients_.sum())

    def _score(self, X: NDArray) -> NDArray:
        # As matrix products, which are many times faster than libsvm's loop over pairs of rows.
        options = {"metric": self.kernel, "filter_params": True, "gamma": self.gamma_, "coef0": 0}
        parts = np.array_split(X, min(len(X), 1 + len(X) * len(self.support_) // 500_000))
        return -np.concatenate([pairwise_kernels(p, self.support_, **options) @ self.coefficients_ for p in parts])


@dataclass(kw_only=True, eq=False, repr=False)
class IForest(Baseline):
    """Isolation Forest. A row is anomalous if random cuts soon separate it from the others.

    Its model file holds the training rows and the seed, from which the trees are grown again.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_samples : int, float or "auto"
        The rows that each tree draws, as a number or a share. "auto" is 256, or all if there are fewer.
    max_features : int or float
        The features that each tree draws, as a number or a share.
    random_state : int or None
        The seed of the trees.

    References
    ----------
    F. T. Liu, K. M. Ting and Z.-H. Zhou (2008), Isolation Forest, ICDM.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.IForest(n_estimators=20, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    n_estimators: int = 100
    max_samples: int | float | str = "auto"
    max_features: int | float = 1.0
    random_state: int | None = None

    _plain_state = (*Baseline._plain_state, "rows_", "seed_")
    published_space: ClassVar[Space] = {
        "n_estimators": range(50, 501, 50),
        "max_samples": [tenths / 10 for tenths in range(5, 11)],
        "max_features": [tenths / 10 for tenths in range(5, 11)],
    }
    search_space: ClassVar[Space] = {
        "n_estimators": [100],
        "max_samples": ["auto", 0.5, 1.0],
        "max_features": [1.0, 0.5, 0.7],
    }

    def stacking(self, rows: int, features: int) -> Stacking:
        return Stacking(None, 5, self.n_estimators * (1e-3 + 3e-7 * rows))

    def _fit(self, table: ScaledRows) -> None:
        # With no seed, scikit-learn would draw from the global state.
        self.rows_, self.seed_ = table.X, int(np.random.default_rng(self.random_state).integers(2**31))
        self._grow()

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        self._grow()

    def _grow(self) -> None:
        settings = {name: getattr(self, name) for name in ("n_estimators", "max_samples", "max_features")}
        self.forest_ = IsolationForest(**settings, random_state=self.seed_).fit(self.rows_)

    def _score(self, X: NDArray) -> NDArray:
        return -self.forest_.score_samples(X)


Neighbours = tuple[NDArray, NDArray]  # distances and indices, nearest first
QUERY_ROWS = 65_536


class NeighbourSearch:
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

    def with_repeats(self, distances: NDArray, indices: NDArray, k: int) -> Neighbours:
        """Let each neighbour take as many of the k places as it counts for."""
        if not self.repeated:
            return distances, indices
        places = np.diff(self.counts[indices].cumsum(1).clip(max=k), axis=1, prepend=0).ravel()
        return np.repeat(distances, places).reshape(-1, k), np.repeat(indices, places).reshape(-1, k)

    @cached_property
    def among_training_rows(self) -> Neighbours:
        """Each training row's neighbours, itself excluded."""
        return self._index.kneighbors(None, min(self._depth, len(self.X) - 1))


class NeighbourDetector(Baseline, ABC):
    """A baseline that scores a row by its nearest training rows."""

    @abstractmethod
    def _neighbours_wanted(self) -> int: ...

    @abstractmethod
    def _score_neighbours(self, X: NDArray, distances: NDArray, indices: NDArray) -> NDArray: ...

    def stacking(self, rows: int, features: int) -> Stacking:
        return Stacking(None, 10_000, 1e-3 + 1e-5 * rows)

    def _fit(self, table: ScaledRows) -> None:
        table.search = table.search or NeighbourSearch.among(table.X)
        self._join(table.search)

    def _get_own_state(self) -> State:
        return super()._get_own_state() | {"rows": self.search_.X, "counts": self.search_.counts}

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        self._validate_params()
        self._join(NeighbourSearch(state["rows"], state.get("counts", np.ones(len(state["rows"]), int))))

    def _join(self, search: NeighbourSearch) -> None:
        self.search_ = search
        self.k_ = self._neighbours_wanted()
        search.reserve(self.k_)

    def _score(self, X: NDArray) -> NDArray:
        parts = (X[start : start + QUERY_ROWS] for start in range(0, len(X), QUERY_ROWS))
        return np.concatenate([self._score_neighbours(p, *self.search_.neighbours(p, self.k_)) for p in parts])


@dataclass(kw_only=True, eq=False, repr=False)
class KNN(NeighbourDetector):
    """The distance to the k nearest training rows.

    Parameters
    ----------
    k : int
        The number of neighbours. If there are fewer training rows, all of them are taken.
    distance : {"gamma", "kappa", "delta"}
        The anomaly score is the mean distance to the neighbours ("gamma"), the distance to the farthest of them
        ("kappa"), or the distance to their mean ("delta").

    References
    ----------
    S. Harmeling and others (2006), From Outliers to Prototypes: Ordering Data, Neurocomputing 69.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.KNN(k=5).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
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
        distances, indices = self.search_.with_repeats(distances, indices, self.k_)
        if self.distance == "delta":
            return np.linalg.norm(X - sum(self.search_.X[nth] for nth in indices.T) / self.k_, axis=1)
        return distances[:, -1] if self.distance == "kappa" else distances.mean(1)


@dataclass(kw_only=True, eq=False, repr=False)
class DTE(NeighbourDetector):
    """Non-parametric diffusion time estimation: how much noise would have carried a training row to this one.

    The variance of that noise has an inverse gamma posterior, and the anomaly score is its mode: the mean squared
    distance to the k nearest training rows, per feature. The authors' code rounds this to one of 300 steps of a
    diffusion, which ties all far rows. Here it is not rounded.

    Parameters
    ----------
    k : int
        The number of neighbours. If there are fewer training rows, all of them are taken.

    References
    ----------
    V. Livernoche, V. Jain, Y. Hezaveh and S. Ravanbakhsh (2024), On Diffusion Modeling for Anomaly Detection,
    arXiv:2305.18593.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.DTE().fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    k: int = 5

    search_space: ClassVar[Space] = {"k": [5, 1, 3, 10, 32, 100]}
    _parameter_constraints: ClassVar[dict[str, Any]] = Baseline._parameter_constraints | {"k": [COUNT]}

    def _neighbours_wanted(self) -> int:
        return min(self.k, int(self.search_.counts.sum()))

    def _score_neighbours(self, X: NDArray, distances: NDArray, indices: NDArray) -> NDArray:
        return np.square(self.search_.with_repeats(distances, indices, self.k_)[0]).mean(1) / X.shape[1]


@dataclass(kw_only=True, eq=False, repr=False)
class LOF(NeighbourDetector):
    """Local outlier factor: how much sparser the data is around a row than around its neighbours.

    On a table with no repeated rows, it scores new rows as scikit-learn's does with `novelty=True`.

    Parameters
    ----------
    n_neighbors : int
        The number of different rows in a neighbourhood. Their repeats count too, but take none of these places, or a
        row with many repeats would have an infinite density.

    References
    ----------
    M. M. Breunig and others (2000), LOF: Identifying Density-Based Local Outliers, SIGMOD.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.LOF().fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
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
