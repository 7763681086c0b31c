"""The way from a fit's rows to the arrays on which a stacked model trains."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.broad import broad_scores
from pyqad.detectors.cell_scaling import CellScaler
from pyqad.detectors.partition import Partition
from pyqad.intervals import LIKELIHOOD, Interval, kept_ranks
from pyqad.scaling import Scaler
from pyqad.warping import WarpedScaler

AnyScaler = Scaler | CellScaler
CHUNK_CELLS = 1_000_000  # bounds the float64 temporaries


def scaler_from_state(state: dict[str, NDArray]) -> AnyScaler:
    return (CellScaler if "levels" in state else WarpedScaler if "knots" in state else Scaler)(**state)


class Preparation(NamedTuple):
    """All that decides how the rows are prepared."""

    dtype: str
    warp: float = 0.0
    kept: Interval = LIKELIHOOD  # of the training rows, in the order of a broad score from the least normal on
    levels: tuple[int, ...] | None = None  # for a model of typed cells: each column's number of categories, or 0


class TrainingTable(NamedTuple):
    """Rows ready for training. Fits that prepare the same rows alike share one."""

    rows: Partition  # in the data's units
    scaler: AnyScaler
    train: NDArray
    validation: NDArray

    @classmethod
    def prepare(cls, rows: Partition, how: Preparation) -> Self:
        train, rng = rows.train, np.random.default_rng(0)
        if how.kept != LIKELIHOOD:
            # The rows go before the columns' map is fitted, or that would learn the anomalies in the model's place.
            ranks = kept_ranks(how.kept, len(train))
            train = train[np.sort(broad_scores(train).argsort(kind="stable")[ranks.start : ranks.stop])]
        scaler: AnyScaler
        if how.levels is not None:
            scaler = CellScaler.fit(train, np.array(how.levels))
        else:
            scaler = WarpedScaler.fit(train, how.warp) if how.warp else Scaler.fit(train)

        def scaled(X: NDArray) -> NDArray:
            parts = np.array_split(X, 1 + X.size // CHUNK_CELLS)
            return np.concatenate([scaler.for_training(part, rng).astype(how.dtype) for part in parts])

        # A stack validates all of its members or none, so one that does not stop early needs a row too.
        return cls(rows, scaler, scaled(train), scaled(rows.stopping if len(rows.stopping) else train[:1]))
