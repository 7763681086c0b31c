"""Data that needs no download: scikit-learn's real sets as anomaly problems, and the Gaussian flower."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray


def flower(rows: int, rng: np.random.Generator) -> NDArray:
    """Draw points in the plane that lie on nine equally likely petals around the origin.

    Parameters
    ----------
    rows : int
        The number of points.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    ndarray of shape (rows, 2)
        The points.

    Examples
    --------
    >>> flower(100, np.random.default_rng(0)).shape
    (100, 2)
    """
    along = np.tanh(rng.normal(-1, 1, rows)) + 4 + rng.normal(0, 0.05, rows)
    points = (along + 1j * rng.normal(0, 0.3, rows)) * np.exp(2j * np.pi * rng.integers(9, size=rows) / 9)
    return np.column_stack([points.real, points.imag])


def flower_anomalies(rows: int, rng: np.random.Generator) -> NDArray:
    """Draw anomalies for `flower`, uniformly from the square from -5 to 5 in which it lies.

    Parameters
    ----------
    rows : int
        The number of points.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    ndarray of shape (rows, 2)
        The points.
    """
    return rng.uniform(-5, 5, (rows, 2))


def _flower_problem() -> tuple[NDArray, NDArray]:
    rng = np.random.default_rng(0)
    return flower(5000, rng), flower_anomalies(1000, rng)


def _class_problem(loader: str, anomalous_class: int) -> tuple[NDArray, NDArray]:
    from sklearn import datasets  # it is slow to import, and rarely needed

    X, y = getattr(datasets, loader)(return_X_y=True)
    return X[y != anomalous_class], X[y == anomalous_class]


# Each function returns the normal rows and the anomalous ones.
BUNDLED: dict[str, Callable[[], tuple[NDArray, NDArray]]] = {
    "sklearn-cancer": partial(_class_problem, "load_breast_cancer", 0),  # the malignant tumours are the anomalies
    "sklearn-digits": partial(_class_problem, "load_digits", 8),
    "sklearn-iris": partial(_class_problem, "load_iris", 1),  # versicolor, which lies between the other two species
    "sklearn-wine": partial(_class_problem, "load_wine", 1),
    "flower": _flower_problem,
}
