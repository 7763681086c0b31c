"""Any scikit-learn or PyOD detector behind the protocol, with the right sign and our calibration."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.baselines import Baseline, ScaledRows
from pyqad.protocol import Space
from pyqad.scaling import thin

COMPANY_ROWS = 64
KNOWN_SPACES: dict[str, Space] = {
    "HBOS": {"n_bins": [10, 5, 20, 40, 80], "alpha": [0.1, 0.5], "tol": [0.5, 0.1]},
    "LODA": {"n_bins": [10, 5, 20, 40], "n_random_cuts": [100, 50, 200]},
    "ABOD": {"n_neighbors": [5, 10, 20]},
    "LUNAR": {"n_neighbours": [5, 20, 50]},
}


class ForeignFactory:
    """Stands in for a foreign class: it has the class's name and keywords, and makes detectors."""

    def __init__(self, kind: Callable[..., Any]) -> None:
        self.kind = kind
        self.__name__ = kind.__name__
        self.__signature__ = inspect.signature(kind)
        self.search_space = KNOWN_SPACES.get(kind.__name__, {}) if _is_pyod(kind) else {}

    def __call__(self, **hyperparameters: Any) -> ForeignDetector:
        if "novelty" in self.__signature__.parameters:  # without it, LOF scores only its training rows
            hyperparameters.setdefault("novelty", True)
        return ForeignDetector(self.kind(**hyperparameters))


@dataclass(eq=False, repr=False)
class ForeignDetector(Baseline):
    """Gives `estimator` our scaling and our calibration, and scores each row without regard to the others."""

    estimator: Any

    get_state = None  # type: ignore[assignment]  # the estimator has no state that a model file could hold

    def _fit(self, table: ScaledRows) -> None:
        self.estimator_ = copy.deepcopy(self.estimator)
        with _seeded_global_state():
            self.estimator_.fit(table.X.copy())  # which it may write into
        kind = type(self.estimator)
        X = table.X
        self.columns_ = np.sort(X, 0) if _is_pyod(kind) and kind.__name__ in ("ECOD", "COPOD") else None
        self.company_ = thin(X, COMPANY_ROWS) if self.columns_ is None and self._depends_on_company(X) else None

    def _score(self, X: NDArray) -> NDArray:
        if self.columns_ is not None:
            return _tail_scores(self.columns_, X, averaged=type(self.estimator).__name__ == "COPOD")
        if self.company_ is not None:
            return np.array([self._estimated(np.vstack([self.company_, row]))[-1] for row in X])
        return self._estimated(X)

    def _score_unit(self) -> None:
        return None

    def _estimated(self, X: NDArray) -> NDArray:
        with _seeded_global_state():
            if _is_pyod(type(self.estimator)):  # the same method name as in scikit-learn, and the opposite sign
                return np.ravel(self.estimator_.decision_function(X))
            return -np.ravel((getattr(self.estimator_, "score_samples", None) or self.estimator_.decision_function)(X))

    def _depends_on_company(self, X: NDArray) -> bool:
        """Some of PyOD's detectors pool the rows that they score, so that many alike anomalies hide each other."""
        if not _is_pyod(type(self.estimator)):
            return False
        rows = thin(X, COMPANY_ROWS)
        odd = rows + 3
        first, second = (self._estimated(np.vstack([others, odd[:3]]))[-3:] for others in (rows, odd + 0.01))
        return not np.allclose(first, second, rtol=1e-4, atol=0, equal_nan=True)


def _tail_scores(columns: NDArray, X: NDArray, *, averaged: bool) -> NDArray:
    """ECOD's score (Li et al., 2022), or `averaged` COPOD's (2020), of each row as if it were scored alone.

    `columns` holds the training rows, with each column sorted.
    """
    scores, count = np.zeros(len(X)), len(columns)
    for column, cells in zip(columns.T, X.T, strict=True):
        left = -np.log((1 + column.searchsorted(cells, "right")) / (1 + count))
        right = -np.log((1 + count - column.searchsorted(cells, "left")) / (1 + count))
        # The skewness of the column with this cell added picks the tail.
        centred, shift = column - column.mean(), (cells - column.mean()) / (1 + count)
        skewness = (centred**3).sum() - 3 * shift * (centred**2).sum() + (count**3 - count) * shift**3
        picked = left * (skewness <= 0) + right * (skewness >= 0)
        scores += np.maximum(picked, (left + right) / 2 if averaged else np.maximum(left, right))
    return scores


def _is_pyod(kind: Any) -> bool:
    return any(base.__module__.startswith("pyod.") for base in getattr(kind, "__mro__", ()))


@contextmanager
def _seeded_global_state() -> Iterator[None]:
    """Some of PyOD's detectors take no seed and draw from NumPy's global state."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(0)  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002
