"""Everything that is learnt from one set of rows: codes, fills and the detector. Calibration rows touch none of it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.base import EXPLAINER_ROWS, OutlierDetector
from pyqad.detectors.explanations import Explainer
from pyqad.detectors.model_files import State, can_be_saved, nest, unnest
from pyqad.protocol import Outcome, attempt, checked_scores, fit_each
from pyqad.scaling import thin
from pyqad.tables.encoding import Encoder
from pyqad.tables.gaps import Filler

COMPLETIONS = 6
TAIL_ROWS = 4000
FAR_NATS = 1e4
PARTS = {"encoder": Encoder, "filler": Filler, "explainer": Explainer}


class Lesson(NamedTuple):
    """What one pipeline learns from. Rows are as `Schema.matrix` gives them."""

    detector: Any  # unfitted
    train: NDArray  # in random order
    stopping: NDArray | None  # without these, the detector holds rows out itself if it needs any
    anomalies: NDArray
    levels: NDArray


@dataclass(frozen=True)
class Pipeline:
    """Scores are anomaly scores here. Rows are as `Schema.matrix` gives them."""

    encoder: Encoder
    filler: Filler
    explainer: Explainer
    detector: Any
    tail: NDArray  # (2, knots): the detector's scores, and −log of the share of rows above each

    @classmethod
    def fit_each(cls, lessons: Sequence[Lesson]) -> list[tuple[Self | None, Outcome]]:
        """The detectors train in stacks. One that fails has no pipeline, and stops no other."""
        encoders = [Encoder.fit(lesson.train, lesson.levels) for lesson in lessons]
        encoded = [encoder.encode(lesson.train)[0] for encoder, lesson in zip(encoders, lessons, strict=True)]
        fillers = [Filler.fit(X) for X in encoded]
        tables = [filler.fill(X) for filler, X in zip(fillers, encoded, strict=True)]
        pipelines: list[Self | None] = [None] * len(lessons)

        def completed(index: int, X: NDArray) -> NDArray:
            return fillers[index].fill(encoders[index].encode(X)[0])

        def finish(index: int) -> None:
            detector, anomalies, X = lessons[index].detector, lessons[index].anomalies, tables[index]
            if len(anomalies) and hasattr(detector, "learn_anomalies"):
                detector.learn_anomalies(completed(index, anomalies))
            if isinstance(detector, OutlierDetector):
                detector._give_scores_only()
            explainer = Explainer.fit(thin(X, EXPLAINER_ROWS))
            pipelines[index] = cls(encoders[index], fillers[index], explainer, detector, _tail(detector, X))

        X_vals = [None if each.stopping is None else completed(i, each.stopping) for i, each in enumerate(lessons)]
        outcomes = fit_each([lesson.detector for lesson in lessons], tables, X_vals)
        for index, (seconds, error) in enumerate(outcomes):
            if error is None:
                more, error = attempt(finish, index)
                outcomes[index] = Outcome(seconds + more, error)
        return list(zip(pipelines, outcomes, strict=True))

    @classmethod
    def from_state(cls, state: State, detector: Any) -> Self:
        detector.set_state(unnest("detector", state))
        parts = {name: kind(**unnest(name, state)) for name, kind in PARTS.items()}
        return cls(**parts, detector=detector, tail=state["tail"])

    def get_state(self) -> State:
        if not can_be_saved(self.detector):
            raise TypeError(f"{type(self.detector).__name__} cannot be saved: it needs get_state() and set_state()")
        state = nest("detector", self.detector.get_state()) | {"tail": self.tail}
        for name in PARTS:
            part = getattr(self, name)
            state |= nest(name, {field.name: getattr(part, field.name) for field in fields(part)})
        return state

    @property
    def memorises(self) -> bool:
        """Whether the detector can score a row as more normal for having trained on it."""
        return not isinstance(self.detector, OutlierDetector) or self.detector.calibrator_.memorised

    def score(self, X: NDArray, rank: int = 0) -> NDArray:
        """A row with gaps gets the benefit of the doubt: the most normal of its completions, which has `rank` 0."""
        encoded, surprise = self.encoder.encode(X)
        return self._raised(self._complete(encoded, rank), surprise.sum(1))

    def doubt(self, X: NDArray) -> NDArray:
        """How much higher each row's median completion scores.

        The calibration adds this. Gaps at the fit would otherwise raise alarms on later, complete rows.
        """
        return self.score(X, COMPLETIONS // 2) - self.score(X)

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
