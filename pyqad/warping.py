"""A fitted, monotone map of each column towards a standard normal, as a bijection with a known Jacobian."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from pyqad.scaling import Scaler, thin

SAMPLE_ROWS = 20_000
REFINEMENTS = 20  # each one can double a column's pieces
SIGNIFICANCE = 2.0  # a piece is cut where its cells stray most from it, if they do so by this many standard errors
GRAIN_SHARE = 0.5  # of the small gaps between a column's values
FINEST_GRAIN = 1e-3  # of the interquartile range of its distinct values
BUCKETS, BUCKETS_PER_UNIT = 1024, 64
SPACING = 2048.0  # more than the range of a scaled column, whose tails are logarithmic


class Pieces(NamedTuple):
    """The linear pieces of all columns in one list, so that one search serves a whole table."""

    shifts: NDArray  # moves each column's values clear of the others'
    starts: NDArray
    image_starts: NDArray
    anchors: NDArray
    images: NDArray
    slopes: NDArray
    log_slopes: NDArray


@dataclass(frozen=True)
class WarpedScaler(Scaler):
    """A `Scaler` followed by a piecewise linear map that follows each column's ranks. Its ends have slope 1."""

    knots: NDArray  # of all columns, one after the other
    images: NDArray  # where the knots go
    counts: NDArray  # of each column's knots
    grain: NDArray  # the width of the interval that a cell stands for, on the scale of `Scaler`

    @classmethod
    def fit(cls, X: NDArray, strength: float = 1.0) -> Self:
        """With `strength` 1 a cell goes to the normal score of its rank, and with less only that share of the way."""
        scaler = Scaler.fit(X)
        columns = np.sort(scaler.transform(scaler.tame(thin(X, SAMPLE_ROWS).astype(np.float64)))[0].T)
        scores = ndtri((np.arange(columns.shape[1]) + 0.5) / columns.shape[1])
        knots, images, grains = [], [], []
        for column in columns:
            cells, grain = _without_ties(column)
            chosen, share = (_knots(cells, scores), strength) if grain else (np.zeros(1, int), 0.0)
            knots.append(cells[chosen])
            images.append(cells[chosen] + share * (scores[chosen] - cells[chosen]))
            grains.append(grain)
        warp = np.concatenate(knots), np.concatenate(images), np.array([len(each) for each in knots]), np.array(grains)
        return cls(scaler.centre, scaler.scale, scaler.inner, *warp)

    def transform(self, X: NDArray) -> tuple[NDArray, NDArray]:
        scaled, log_determinant = super().transform(X)
        warped, log_slopes = self.warp(scaled)
        return warped, log_determinant + log_slopes.sum(1)

    def views(self, X: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The cells as `Scaler` transforms them, their images, and the logarithm of the map's slope at each."""
        scaled = super().transform(X)[0]
        return scaled, *self.warp(scaled)

    def for_training(self, X: NDArray, rng: np.random.Generator) -> NDArray:
        """Each cell moves to a random place within its grain, or a model would collapse onto repeated values."""
        scaled = super().for_training(X, rng)
        return self.warp(scaled + self.grain * rng.uniform(-0.5, 0.5, X.shape))[0]

    def invert(self, scaled: NDArray) -> NDArray:
        pieces = self._pieces
        which = self._find(pieces.image_starts, scaled)
        return super().invert(pieces.anchors[which] + (scaled - pieces.images[which]) / pieces.slopes[which])

    @property
    def log_slopes_at_centre(self) -> NDArray:
        return super().log_slopes_at_centre + self.warp(np.zeros((1, len(self.counts))))[1][0]

    def warp(self, scaled: NDArray) -> tuple[NDArray, NDArray]:
        """The images of cells that `Scaler` has transformed, and the logarithm of the map's slope at each."""
        pieces = self._pieces
        which = self._find(pieces.starts, scaled) if len(scaled) < BUCKETS else self._look_up(scaled)
        warped = scaled - pieces.anchors.take(which)
        warped *= pieces.slopes.take(which)
        warped += pieces.images.take(which)
        return warped, pieces.log_slopes.take(which)

    def _find(self, starts: NDArray, cells: NDArray, columns: NDArray | slice = slice(None)) -> NDArray:
        keys = cells.clip(1 - SPACING / 2, SPACING / 2 - 1) + self._pieces.shifts[columns]
        return starts.searchsorted(keys.T, "right").T - 1

    def _look_up(self, cells: NDArray) -> NDArray:
        """The same pieces as a search gives. Only the cells in a bucket with a knot need one."""
        buckets = np.fmin(np.fmax(cells * BUCKETS_PER_UNIT + BUCKETS // 2, 0), BUCKETS - 1).astype(np.intp)
        which = self._bucket_pieces.take(buckets + BUCKETS * np.arange(cells.shape[1]))
        rows, columns = np.divmod(np.flatnonzero(which < 0), cells.shape[1])
        which[rows, columns] = self._find(self._pieces.starts, cells[rows, columns], columns)
        return which

    @cached_property
    def _bucket_pieces(self) -> NDArray:
        """Columns × buckets: the piece in which all of a bucket lies, with a margin for rounding, or else -1."""
        lows = (np.arange(BUCKETS)[:, None] - BUCKETS // 2) / BUCKETS_PER_UNIT
        first, last = (self._find(self._pieces.starts, lows + end / BUCKETS_PER_UNIT) for end in (-0.01, 1.01))
        first[first != last] = first[[0, -1]] = -1
        return np.ascontiguousarray(first.T)

    @cached_property
    def _pieces(self) -> Pieces:
        """A column has one piece below its first knot, and one from each knot on."""
        ends = self.counts.cumsum()
        firsts, shifts = ends - self.counts, SPACING * np.arange(len(ends))
        rise, run = (np.diff(each, append=0) for each in (self.images, self.knots))
        rise[ends - 1] = run[ends - 1] = 1
        slopes = np.insert(rise / run, firsts, 1)
        starts, image_starts = (
            np.insert(each, firsts, -SPACING / 2) + np.repeat(shifts, self.counts + 1)
            for each in (self.knots, self.images)
        )
        anchors, images = (np.insert(each, firsts, each[firsts]) for each in (self.knots, self.images))
        return Pieces(shifts, starts, image_starts, anchors, images, slopes, np.log(slopes))


def _without_ties(column: NDArray) -> tuple[NDArray, float]:
    """Spread the equal cells of a sorted column evenly over its grain. A constant column has none."""
    firsts = np.flatnonzero(np.r_[True, column[1:] > column[:-1]])
    if len(firsts) == 1:
        return column, 0.0
    values, counts = column[firsts], np.diff(firsts, append=len(column))
    gaps, quarter = np.sort(np.diff(values)), len(values) // 4
    grain = max(GRAIN_SHARE * gaps[len(gaps) // 20], FINEST_GRAIN * (values[-1 - quarter] - values[quarter]), 1e-6)
    places = (np.arange(len(column)) - np.repeat(firsts, counts) + 0.5) / np.repeat(counts, counts)
    return np.sort(column + grain * (places - 0.5)), grain


def _knots(cells: NDArray, scores: NDArray) -> NDArray:
    """The positions in a sorted column at which its map must bend. A normal column needs hardly any."""
    rows = len(cells)
    position, chosen = np.arange(rows - 1), np.array([0, rows - 1])
    for _ in range(REFINEMENTS):
        sizes = np.diff(chosen)
        before, size = position - np.repeat(chosen[:-1], sizes), np.repeat(sizes, sizes)
        expected = rows * ndtr(np.interp(cells[:-1], cells[chosen], scores[chosen])) - 0.5
        gaps, standard_errors = np.abs(expected - position), np.sqrt(before * (size - before) / size + 1)
        widest = np.repeat(np.maximum.reduceat(gaps, chosen[:-1]), sizes)
        if not len(cuts := np.flatnonzero((gaps == widest) & (gaps > SIGNIFICANCE * standard_errors))):
            break
        chosen = np.union1d(chosen, cuts)
        chosen = chosen[np.r_[True, np.diff(cells[chosen]) > 0]]
        chosen[-1] = rows - 1
    return chosen
