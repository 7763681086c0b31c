"""How much the columns of a table say about each other, whether they hold numbers or categories.

A table is an array with NaN for a missing cell, and `categorical` marks the columns that hold indices of categories.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from pyqad.scaling import thin

MAX_ROWS, MIN_ROWS, MAX_COMPARISONS = 4000, 100, 200_000_000
TWIN_NUMBERS, TWIN_CATEGORIES = 0.8, 0.9  # for numbers, this is a correlation of about 0.98


def associations(X: NDArray, categorical: NDArray) -> NDArray:
    """Entry (i, j) runs from 0 if column i says nothing about column j to 1 if it decides it.

    It compares rows that are neighbours in column i with rows drawn at random, as Chatterjee's coefficient does
    (2021). So a column with thousands of categories does not seem to decide all the others.
    """
    features = X.shape[1]
    X = thin(X, int(np.clip(MAX_COMPARISONS // features**2, MIN_ROWS, MAX_ROWS)))
    X = X[np.random.default_rng(0).permutation(len(X))]
    ranks = pd.DataFrame(X).rank().to_numpy(np.float32)  # scipy.stats would add half a second to every start
    most = np.where(categorical, 0.5, np.inf).astype(np.float32)  # two categories are equal or they are not

    def total_distances(rows: NDArray, others: NDArray) -> tuple[NDArray, NDArray]:
        distances = np.minimum(np.abs(ranks[rows] - ranks[others]), most)
        return np.fmax(distances, 0).sum(0), (distances == distances).sum(0)

    every = np.arange(len(X))
    totals, counts = np.sum([total_distances(every, np.roll(every, shift)) for shift in (1, 2, 3)], 0)
    by_chance, result = totals / np.maximum(counts, 1), np.zeros((features, features), np.float32)
    for i, column in enumerate(X.T):
        order = column.argsort(kind="stable")
        steps = np.diff(column[order])
        paired = steps == 0 if categorical[i] else steps >= 0
        totals, counts = total_distances(order[1:][paired], order[:-1][paired])
        # A few pairs that count as random keep a small table from showing what is only chance.
        result[i] = 1 - (totals + 3 * by_chance + 1e-9) / ((counts + 3) * by_chance + 1e-9)
    np.fill_diagonal(result, 0)
    return np.maximum(result, 0)


def twin_groups(strengths: NDArray, categorical: NDArray) -> NDArray:
    """Number the columns so that near-copies, such as a code and its description, get the same number."""
    mutual = np.minimum(strengths, strengths.T) > np.where(categorical, TWIN_CATEGORIES, TWIN_NUMBERS)
    return connected_components(mutual & (categorical == categorical[:, None]), directed=False)[1]
