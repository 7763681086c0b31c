"""Categories as numbers that a density can use, and how surprising a rare one is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.scaling import SAMPLE_ROWS, thin

MIN_ROWS = 5  # of a category, to learn what its rows look like
RARE = 0.1  # the share of a column's rows, from its rarest categories up, that surprise at all


@dataclass(frozen=True)
class Encoder:
    """Each categorical column becomes one number, in which categories with similar rows are neighbours.

    `codes` and `surprises` hold, column after column, an entry for an unseen category and then one per category.
    """

    levels: NDArray  # each feature's number of categories; 0 for a number
    codes: NDArray  # NaN where too few rows say what the category's rows look like
    surprises: NDArray  # in nats
    # (2, features): a number column's only value, or NaN, and the surprise of any other. Only a stored model that
    # has no fences has such values.
    constants: NDArray

    @classmethod
    def fit(cls, X: NDArray, levels: NDArray) -> Self:
        sample = thin(X, SAMPLE_ROWS)
        context = _ranks(sample[:, levels == 0])
        codes, surprises, constants = [np.empty(0)], [np.empty(0)], np.full((2, len(levels)), np.nan)
        for j in np.flatnonzero(levels):
            rows = np.bincount(X[~np.isnan(X[:, j]), j].astype(int) + 1, minlength=levels[j] + 1)
            codes.append(_codes(np.nan_to_num(sample[:, j], nan=-1).astype(int) + 1, rows, context))
            surprises.append(_surprises(rows))
        return cls(levels, np.concatenate(codes), np.concatenate(surprises), constants)

    def encode(self, X: NDArray) -> tuple[NDArray, NDArray]:
        """`X` with codes for its categories, and each cell's surprise. A missing cell has none."""
        usual, otherwise = self.constants
        surprise = np.where(np.abs(X - usual) > 1e-6 * np.abs(usual), otherwise, 0.0)
        encoded, start = X.copy(), 0
        for j in np.flatnonzero(self.levels):
            known = ~np.isnan(X[:, j])
            entries = start + 1 + X[known, j].astype(int)
            encoded[known, j], surprise[known, j] = self.codes[entries], self.surprises[entries]
            start += self.levels[j] + 1
        return encoded, surprise


def _ranks(X: NDArray) -> NDArray:
    """Between -1 and 1, and 0 for a missing cell."""
    ranks = np.zeros(X.shape)
    for j, column in enumerate(X.T):
        known = ~np.isnan(column)
        _, which, counts = np.unique(column[known], return_inverse=True, return_counts=True)
        ranks[known, j] = (2 * counts.cumsum() - counts)[which] / max(1, known.sum()) - 1
    return ranks


def _codes(entries: NDArray, rows: NDArray, context: NDArray) -> NDArray:
    """Spread over (0, 1) by their shares, along the direction in which the categories' numbers differ most."""
    common, codes = np.flatnonzero(rows >= MIN_ROWS), np.full(len(rows), np.nan)
    if len(common) > 2 and context.size:
        sizes = np.bincount(entries, minlength=len(rows))[common, None] + 1
        means = np.column_stack([np.bincount(entries, column, len(rows))[common] for column in context.T]) / sizes
        direction = np.linalg.svd(means * np.sqrt(sizes), full_matrices=False)[2][0]
        common = common[np.argsort(means @ direction * np.sign(direction[np.abs(direction).argmax()]), kind="stable")]
    codes[common] = (rows[common].cumsum() - rows[common] / 2) / max(1, rows[common].sum())
    return codes


def _surprises(rows: NDArray) -> NDArray:
    """From the share of rows whose category is as rare or rarer.

    A category seen once counts as unseen, so that a training row cannot vouch for itself. The share of such rows
    is also the chance that a normal row brings a new category (Good, 1953), and the less it is, the more one weighs.
    """
    ordered, total = np.sort(rows), max(1, rows.sum())
    as_rare = ordered.cumsum()[np.searchsorted(ordered, np.maximum(rows, 1), side="right") - 1]
    rarity = np.maximum(np.log(RARE * total / np.maximum(as_rare, 0.5)), 0)
    # Among equally common categories, the one that happened to come least often is no surprise.
    rarity_of_seen = np.minimum(rarity, np.log(max(1, ordered[-1]) / np.maximum(rows, 1)))
    return np.where(rows > 1, rarity_of_seen, 1 + 2 * rarity + np.log(total) * (as_rare <= 1))
