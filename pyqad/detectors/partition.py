"""Which rows of a fit train the model, which stop the training, and which calibrate the alarms."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.repeats import Repeats
from pyqad.scaling import thin

SMALL_TABLE_ROWS = 2000  # a smaller table spares no rows for the calibration alone
MIN_CALIBRATION_ROWS = 200  # fewer held-out rows are not enough by themselves
MAX_STOPPING_ROWS = 1024
MAX_HELD_OUT_ROWS = 10_000


def stopping_rows(train: int, held_out: int, most: int = MAX_STOPPING_ROWS) -> int:
    """How many held-out rows serve early stopping. A large table leaves at least half of them to the calibration."""
    large = train + held_out >= SMALL_TABLE_ROWS and held_out >= 2 * MIN_CALIBRATION_ROWS
    return min((held_out + 1) // 2 if large else held_out, most)


def given_sizes(rows: int, validation_rows: int) -> tuple[int, int]:
    """How many rows train, and how many stop the training, when `fit` is given `X_val`."""
    return rows, stopping_rows(rows, min(validation_rows, MAX_HELD_OUT_ROWS))


class Partition(NamedTuple):
    """A fit's rows, by what they are used for. They are copies, as the caller may change its table after the fit."""

    train: NDArray
    stopping: NDArray  # early stopping sees these
    calibration: NDArray  # nothing but the calibration sees these
    given: bool  # the caller split the rows, by passing `X_val`
    folds: NDArray = np.empty(0, int)  # of the training rows, if a cross-fit must not deal them at random

    @classmethod
    def whole(cls, X: NDArray, X_val: NDArray | None = None) -> Self:
        """For a model that trains on all of `X` and needs no early stopping."""
        nothing = np.empty((0, X.shape[1]), X.dtype)
        held_out = nothing if X_val is None else thin(X_val, MAX_HELD_OUT_ROWS).copy()
        return cls(X.copy(), nothing, held_out, X_val is not None)

    @classmethod
    def of_given(cls, X: NDArray, X_val: NDArray, most_stopping: int = MAX_STOPPING_ROWS) -> Self:
        """The order is fixed, so that fits on the same tables can share the result."""
        held_out = X_val[np.random.default_rng(0).permutation(len(X_val))[:MAX_HELD_OUT_ROWS]]
        stopping = stopping_rows(len(X), len(held_out), most_stopping)
        return cls(X.copy(), held_out[:stopping], held_out[stopping:], True)


class HoldOut(NamedTuple):
    """A random `Partition` as row numbers. Equal rows stay together, and frequent ones always train."""

    train: NDArray
    stopping: NDArray
    calibration: NDArray

    @classmethod
    def draw(
        cls,
        repeats: Repeats,
        fraction: float,
        rng: np.random.Generator,
        most_held_out: int = MAX_HELD_OUT_ROWS,
        most_stopping: int = MAX_STOPPING_ROWS,
    ) -> Self:
        ranks = repeats.shuffled_ranks(rng)
        order = ranks.argsort(kind="stable")
        frequent = repeats.frequent[repeats.group]
        rare = int((~repeats.frequent).sum())
        if rare < 2 or frequent.mean() > 0.9:  # new rows will repeat the training rows, so those can stop the training
            stopping = thin(rng.permutation(np.flatnonzero(frequent) if frequent.any() else order), most_stopping)
            return cls(order, stopping, order[:0])
        held = min(max(1, min(round(fraction * rare), rare - 1)), most_held_out)
        stopping, held = ranks[order].searchsorted([stopping_rows(rare - held, held, most_stopping), held])
        # The calibration must stand for all new rows, so it gets its share of the frequent ones too.
        share = round((held - stopping) * frequent.sum() / (~frequent).sum())
        calibration = np.concatenate([order[stopping:held], thin(np.flatnonzero(frequent), share)])
        return cls(order[held:], order[:stopping], calibration)

    def without_stopping(self) -> Self:
        """For a model that does not stop early, and so can train on those rows too."""
        train = np.concatenate([np.setdiff1d(self.stopping, self.train), self.train])
        return self._replace(train=train, stopping=self.stopping[:0])

    def of(self, X: NDArray) -> Partition:
        return Partition(X[self.train], X[self.stopping], X[self.calibration], False)
