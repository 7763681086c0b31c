"""Any scikit-learn or PyOD detector behind the protocol, with the right sign."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.protocol import Space
from pyqad.scaling import Scaler

KNOWN_SPACES: dict[str, Space] = {
    "HBOS": {"n_bins": [10, 5, 20, 40, 80], "alpha": [0.1, 0.5], "tol": [0.5, 0.1]},
    "LODA": {"n_bins": [10, 5, 20, 40], "n_random_cuts": [100, 50, 200]},
    "ABOD": {"n_neighbors": [5, 10, 20]},
}


class ForeignFactory:
    """Stands in for a foreign class: it has the class's name and keywords, and makes detectors."""

    def __init__(self, kind: Callable[..., Any]) -> None:
        self.kind = kind
        self.__name__ = kind.__name__
        self.__signature__ = inspect.signature(kind)
        self.search_space = KNOWN_SPACES.get(kind.__name__, {}) if _is_pyod(kind) else {}

    def __call__(self, **hyperparameters: Any) -> "ForeignDetector":
        if "novelty" in self.__signature__.parameters:  # without it, LOF scores only its training rows
            hyperparameters.setdefault("novelty", True)
        return ForeignDetector(self.kind(**hyperparameters))


class ForeignDetector:
    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None) -> Self:
        X = np.asarray(X, dtype=np.float64)
        self.scaler_ = Scaler.fit(X)
        with _seeded_global_state():
            self.estimator.fit(self.scaler_.standardise(X))
        return self

    def anomaly_score(self, X: Any) -> NDArray:
        X = self.scaler_.standardise(np.asarray(X, dtype=np.float64))
        if _is_pyod(type(self.estimator)):  # the same method name as in scikit-learn, and the opposite sign
            return self.estimator.decision_function(X)
        return -(getattr(self.estimator, "score_samples", None) or self.estimator.decision_function)(X)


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
