"""Column scaling that a few stray cells cannot spoil, as a bijection with a known Jacobian."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

SAMPLE_ROWS = 50_000  # enough to fix a scale
ROWS_PER_STRAY = 500  # at most one cell in this many, and at least one, can count as stray at each end
TAIL_START = 6.0  # in standard deviations
LARGEST = float(np.finfo(np.float64).max)
FARTHEST = 1e30  # far enough for any ranking, and near enough that distances and polynomial kernels stay finite
CONSTANT_TOLERANCE = 1e-6  # relative; a constant is still the same after a trip through float32
CONSTANT_STEP = 3.0  # in standard deviations


def spread(rows: int, count: int) -> NDArray:
    """At most `count` evenly spaced indices below `rows`."""
    count = min(rows, count)
    return np.arange(count) * rows // max(1, count)


def thin(X: NDArray, count: int) -> NDArray:
    """At most `count` evenly spaced rows."""
    return X if len(X) <= count else X[spread(len(X), count)]


def moments(X: NDArray, where: NDArray | bool = True) -> tuple[NDArray, NDArray]:
    """Each column's mean and standard deviation. That of a column which is constant up to rounding is 0."""
    magnitude = np.abs(X).max(0, where=where, initial=np.finfo(np.float64).tiny)
    relative = np.where(where, X, 0) / magnitude  # so that no square overflows
    deviation = relative.std(0, where=where)
    constant = deviation < 1e-14
    return relative.mean(0, where=where) * magnitude, np.where(constant, 0.0, deviation * magnitude)


def standardised(X: NDArray, centre: NDArray, scale: NDArray) -> NDArray:
    """A constant column shows nothing of its unit, so all of its other values are one fixed step away."""
    with np.errstate(over="ignore"):
        if np.count_nonzero(scale) == len(scale):
            return (X - centre) / scale
        constant = scale == 0
        scaled = (X - centre) / np.where(constant, 1, scale)
    changes = scaled[:, constant]
    changed = np.abs(changes) > CONSTANT_TOLERANCE * np.abs(centre[constant])
    scaled[:, constant] = np.where(changed, np.copysign(CONSTANT_STEP, changes), 0)
    return scaled


@dataclass(frozen=True)
class Scaler:
    centre: NDArray
    scale: NDArray  # 0 for a constant column, which is left out of the Jacobian and is sampled as that constant
    inner: NDArray  # (2, features): each column's range without its most extreme cells

    @classmethod
    def fit(cls, X: NDArray) -> Self:
        ordered = np.sort(thin(X, SAMPLE_ROWS).astype(np.float64), 0)
        rows = len(ordered)
        strays = -(-rows // ROWS_PER_STRAY) if rows >= 10 else 0
        inner = ordered[[strays, -1 - strays]]
        ordered = _tamed(ordered, inner)
        low, high = ordered[[rows // 20, -1 - rows // 20]]
        bulk = _within(ordered, low, high, spans=5) | (low == high)
        return cls(*moments(ordered, bulk), inner)

    def tame(self, X: NDArray) -> NDArray:
        """Pull stray cells back into their column's range. For rows to learn from, never for rows to score."""
        return _tamed(X, self.inner)

    def standardise(self, X: NDArray) -> NDArray:
        return standardised(X, self.centre, self.scale)

    def standardise_for_distances(self, X: NDArray) -> NDArray:
        return self.standardise(X).clip(-FARTHEST, FARTHEST)

    @property
    def units(self) -> NDArray:
        """`scale`, with 1 for a constant column."""
        return np.where(self.scale == 0, 1, self.scale)

    @cached_property
    def _log_determinant(self) -> float:
        return -float(np.log(self.units).sum())

    def transform(self, X: NDArray) -> tuple[NDArray, NDArray | float]:
        """Standardise, and compress the far tails logarithmically. Also returns log |det| of the Jacobian."""
        scaled = self.standardise(X)
        log_determinant = self._log_determinant
        far = np.abs(scaled) > TAIL_START
        if not far.any():
            return scaled, log_determinant
        cells = scaled[far]
        excess = np.log1p(np.minimum(np.abs(cells), LARGEST) - TAIL_START)
        scaled[far] = np.copysign(TAIL_START + excess, cells)
        return scaled, log_determinant - np.bincount(far.nonzero()[0], excess, len(X))

    def for_training(self, X: NDArray, rng: np.random.Generator) -> NDArray:
        """The rows as a model should learn them."""
        return Scaler.transform(self, self.tame(X))[0]

    @property
    def log_slopes_at_centre(self) -> NDArray:
        """What each column adds to the logarithm of the Jacobian, if its cell is `centre`."""
        return -np.log(self.units)

    def invert(self, scaled: NDArray) -> NDArray:
        excess = np.maximum(np.abs(scaled) - TAIL_START, 0)
        with np.errstate(over="ignore"):
            X = self.centre + self.scale * (scaled + np.copysign(np.expm1(excess) - excess, scaled))
        return X.clip(-LARGEST, LARGEST)


def _within(X: NDArray, low: NDArray, high: NDArray, spans: float) -> NDArray:
    with np.errstate(over="ignore"):
        margin = spans * (high - low)
        return (low - margin <= X) & (high + margin >= X)


def _tamed(X: NDArray, inner: NDArray) -> NDArray:
    low, high = inner
    return np.where(_within(X, low, high, spans=2), X, X.clip(low, high))


def whitening(scaled: NDArray, power: float = 1.0, ridge: float = 0.01) -> NDArray:
    """W such that `rows @ W` is white under the second moments of `scaled`, plus `ridge`, raised to `power`.

    Power 1 stresses the narrow directions of the data, 0 none, and −1 the wide ones. Lengths keep their mean square.
    """
    variances, axes = np.linalg.eigh(np.matmul(scaled.T, scaled, dtype=np.float64) / len(scaled))
    variances = np.maximum(variances, 0) / (variances.mean() or 1) + ridge
    return axes / np.sqrt(variances**power * np.mean(variances ** (1 - power)))
