"""Everything that is learnt from one set of rows: codes, fills and the detector. Calibration rows touch none of it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.explanations import Explainer
from pyqad.detectors.outlier import SMALL_TABLE_ROWS, OutlierDetector
from pyqad.detectors.state import State, nest, unnest
from pyqad.protocol import checked_scores, fit_each
from pyqad.scaling import thin
from pyqad.tables.encoding import Encoder
from pyqad.tables.gaps import Filler

COMPLETIONS = 6
TAIL_ROWS = 4000
FAR_NATS = 1e4
PARTS = {"encoder": Encoder, "filler": Filler, "explainer": Explainer}


@dataclass(frozen=True)
class Pipeline:
    """Scores are anomaly scores here. Rows are as `Schema.matrix` gives them."""

    encoder: Encoder
    filler: Filler
    explainer: Explainer
    detector: Any
    tail: NDArray  # (2, knots): the detector's scores, and −log of the share of rows above each

    @classmethod
    def fit_each(
        cls, detectors: Sequence[Any], Xs: Sequence[NDArray], anomalies: NDArray, levels: NDArray
    ) -> list[Self]:
        """One for each detector and its rows, which must be in random order."""
        encoders = [Encoder.fit(X, levels) for X in Xs]
        encoded = [encoder.encode(X)[0] for encoder, X in zip(encoders, Xs, strict=True)]
        fillers = [Filler.fit(X) for X in encoded]
        tables = [filler.fill(X) for filler, X in zip(fillers, encoded, strict=True)]
        for outcome in fit_each(detectors, tables, [None] * len(tables)):
            outcome.check()
        for detector, encoder, filler in zip(detectors, encoders, fillers, strict=True):
            if len(anomalies) and hasattr(detector, "learn_anomalies"):
                detector.learn_anomalies(filler.fill(encoder.encode(anomalies)[0]))
        return [
            cls(encoder, filler, Explainer.fit(thin(X, SMALL_TABLE_ROWS)), detector, _tail(detector, X))
            for encoder, filler, detector, X in zip(encoders, fillers, detectors, tables, strict=True)
        ]

    @classmethod
    def from_state(cls, state: State, detector: Any) -> Self:
        detector.set_state(unnest("detector", state))
        parts = {name: kind(**unnest(name, state)) for name, kind in PARTS.items()}
        return cls(**parts, detector=detector, tail=state["tail"])

    def get_state(self) -> State:
        if not hasattr(self.detector, "get_state"):
            raise TypeError(f"{type(self.detector).__name__} cannot be saved: it needs get_state() and set_state()")
        if isinstance(self.detector, OutlierDetector) and not hasattr(self.detector, "calibration_"):
            self.detector.calibration_ = np.empty(0)  # or saving would cross-fit p-values that are never used
        state = nest("detector", self.detector.get_state()) | {"tail": self.tail}
        for name in PARTS:
            part = getattr(self, name)
            state |= nest(name, {field.name: getattr(part, field.name) for field in fields(part)})
        return state

    def score(self, X: NDArray, calibrating: bool = False) -> NDArray:
        """A row with gaps gets the benefit of the doubt, its most normal completion.

        For calibration it gets its median one. Gaps at the fit would otherwise raise alarms on later, complete rows.
        """
        encoded, surprise = self.encoder.encode(X)
        return self._raised(self._complete(encoded, COMPLETIONS // 2 * calibrating), surprise.sum(1))

    def explain(self, X: NDArray) -> NDArray:
        encoded, surprise = self.encoder.encode(X)
        gaps = np.isnan(encoded)
        scores, total = self._complete(encoded), surprise.sum(1)
        gains = self.explainer.explain(lambda rows: -checked_scores(self.detector, rows), encoded)
        without = self._raised(scores[:, None] - np.where(gaps, 0, gains), total[:, None] - surprise)
        return np.maximum(self._raised(scores, total)[:, None] - without, 0)

    def _complete(self, X: NDArray, rank: int = 0) -> NDArray:
        """Fill `X` in place, each row with the completion of this rank from the most normal, and return its scores."""
        scores, whole = np.empty(len(X)), ~np.isnan(X).any(1)
        if whole.any():
            scores[whole] = checked_scores(self.detector, X[whole])
        for rows, completions in self.filler.completions(X, COMPLETIONS):
            tried = checked_scores(self.detector, completions.reshape(-1, X.shape[1])).reshape(len(rows), -1)
            chosen = np.arange(len(rows)), tried.argsort(1, kind="stable")[:, rank]
            scores[rows], X[rows] = tried[chosen], completions[chosen]
        return scores

    def _raised(self, scores: NDArray, surprise: NDArray) -> NDArray:
        """The scores of rows that are e^surprise times rarer, whatever the detector's scale."""
        knots, nats = self.tail
        now = np.interp(scores, knots, nats)
        return scores + (np.interp(now + surprise, nats, knots) - np.interp(now, nats, knots))


def _tail(detector: Any, X: NDArray) -> NDArray:
    scores = checked_scores(detector, thin(X, TAIL_ROWS))
    nats = np.linspace(0, np.log(len(scores)), 12)
    knots = np.quantile(scores, 1 - np.exp(-nats))
    slope = (knots[-1] - knots[0]) / nats[-1] or 1.0
    typical = (knots[4] - knots[0]) / nats[4] or slope  # an outlier among the rows must not set every step
    knots += 1e-3 * typical * nats  # strictly rising, even if scores tie
    return np.array([[*knots, knots[-1] + FAR_NATS * slope], [*nats, nats[-1] + FAR_NATS]])
