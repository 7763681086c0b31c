"""Preparing a table's rows for a detector that takes only complete rows of numbers.

`CategoryEncoder` turns categories into numbers, and `GapFiller` fills missing cells. `TablePipeline` holds both, with
the detector that was trained on their output. All three learn from the training rows alone, so the rows that calibrate
the alarms stay unseen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.base import EXPLAINER_ROWS, OutlierDetector
from pyqad.detectors.explanations import Explainer
from pyqad.detectors.model_files import State, can_be_saved, nest, unnest
from pyqad.protocol import Outcome, attempt, checked_scores, fit_each
from pyqad.scaling import SAMPLE_ROWS, thin

MIN_CATEGORY_ROWS = 5  # a category needs so many rows before we learn what its rows look like
RARE = 0.1  # only the rarest categories, which together hold this share of the rows, are a surprise

DONORS = 1000  # the most training rows that are kept to fill gaps from
ROUNDS = 3  # how often the donors' own gaps are filled again, each time from better donors
BINS = 10  # a column is cut into so many, to measure how much it says about another
FEW_VALUES = 32  # a column with no more distinct values is only ever filled with one of them
FARTHEST = 1e6  # standardised values are clipped here, so that nothing overflows
CHUNK_CELLS = 2_000_000  # bounds the memory for filling many rows at once

COMPLETIONS = 6  # how many ways of filling a row's gaps are scored
TAIL_ROWS = 4000  # so many training rows show how rare each score is
FAR_NATS = 1e4  # how far that relation is extended beyond the highest training score


@dataclass(frozen=True)
class CategoryEncoder:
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
    common, codes = np.flatnonzero(rows >= MIN_CATEGORY_ROWS), np.full(len(rows), np.nan)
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


@dataclass(frozen=True)
class GapFiller:
    """A gap takes a near donor's value, moved along the linear regression on the row's known cells.

    The donor keeps the value in one of the column's modes, which a mean would fall between. The regression keeps
    tight relations between columns, which a donor alone would break.
    """

    donors: NDArray  # complete rows
    borrowed: NDArray  # the donors' cells that were themselves missing
    relevance: NDArray  # (features, features): how much two columns tell of each other, linearly or not

    @classmethod
    def fit(cls, X: NDArray) -> Self:
        rows = thin(X, DONORS)
        gaps, donors, rng = np.isnan(rows), rows.copy(), np.random.default_rng(0)
        for j in np.flatnonzero(gaps.any(0)):
            known = X[~np.isnan(X[:, j]), j]
            donors[gaps[:, j], j] = rng.choice(known, gaps[:, j].sum()) if len(known) else 0.0
        for _ in range(ROUNDS * gaps.any()):
            donors = cls(donors, gaps, _relevance(donors)).fill(rows)
        return cls(donors, gaps, _relevance(donors))

    def fill(self, X: NDArray) -> NDArray:
        """`X` completed from each row's nearest donor."""
        X = X.copy()
        for rows, completions in self.completions(X, 1):
            X[rows] = completions[:, 0]
        return X

    def completions(self, X: NDArray, count: int) -> Iterator[tuple[NDArray, NDArray]]:
        """Indices of incomplete rows, and those rows completed in `count` ways: rows × count × features."""
        gaps = np.isnan(X).sum(1)
        for size in np.unique(gaps[gaps > 0]):  # rows with as many gaps share one batched solve
            alike = np.flatnonzero(gaps == size)
            step = max(1, CHUNK_CELLS // (len(self.donors) + (count + size) * X.shape[1]))
            for rows in np.split(alike, range(step, len(alike), step)):
                yield rows, self._complete(X[rows], min(count, len(self.donors)))

    def _complete(self, X: NDArray, count: int) -> NDArray:
        gaps, scale, regressions = np.isnan(X), self._linear.scale, self._linear.regressions.T
        columns = gaps.nonzero()[1].reshape(len(X), -1)
        scaled, donors = self._scaled(np.where(gaps, self._linear.mean, X)), self._scaled(self.donors)
        nearest = self._nearest(scaled.clip(-10, 10), gaps, donors.clip(-10, 10), count)
        known = (scaled[:, None] - donors[nearest]) * ~gaps[:, None]
        among_gaps = np.eye(columns.shape[1]) - regressions[columns[:, :, None], columns[:, None]]
        moves = np.linalg.solve(among_gaps, regressions[columns] @ known.swapaxes(1, 2))
        if count > 1:
            moves[:, :, -1] = 0  # one donor as it is, for columns with a favourite value
        filled = self.donors[nearest[:, None], columns[:, :, None]] + moves * scale[columns][:, :, None]
        for j, allowed in self._few_values.items():
            here = columns == j
            filled[here] = allowed[np.searchsorted((allowed[1:] + allowed[:-1]) / 2, filled[here])]
        completed = np.repeat(X[:, None], count, 1)
        np.put_along_axis(completed, columns[:, None], filled.swapaxes(1, 2), 2)
        return completed

    def _nearest(self, scaled: NDArray, gaps: NDArray, donors: NDArray, count: int) -> NDArray:
        """By the known cells that bear on the missing ones. Donors that lack those too come last."""
        weights = (gaps @ self.relevance + 1e-3) * ~gaps
        terms = np.hstack([weights, -2 * weights * scaled, 1e3 * gaps])
        distances = terms @ np.hstack([donors**2, donors, self.borrowed]).T
        distances += 1e-9 * np.arange(len(donors))  # so that rounding never decides a tie
        nearest = np.empty((len(scaled), count), int)
        for rank in range(count):
            nearest[:, rank] = distances.argmin(1)
            distances[np.arange(len(scaled)), nearest[:, rank]] = np.inf
        return nearest

    def _scaled(self, X: NDArray) -> NDArray:
        with np.errstate(over="ignore"):
            return ((X - self._linear.mean) / self._linear.scale).clip(-FARTHEST, FARTHEST)

    @cached_property
    def _linear(self) -> Explainer:
        return Explainer.fit(self.donors)

    @cached_property
    def _few_values(self) -> dict[int, NDArray]:
        distinct = map(np.unique, self.donors.T)
        most = min(FEW_VALUES, len(self.donors) // 2)
        return {j: allowed for j, allowed in enumerate(distinct) if len(allowed) <= most}


def _relevance(X: NDArray) -> NDArray:
    """The share of one column's variance, in ranks, that bins of the other explain beyond chance; the larger way."""
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in X.T])
    centred = ranks - ranks.mean(0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    explained = np.empty((X.shape[1],) * 2, np.float32)
    for j, bins in enumerate(ranks.T * BINS // len(X)):
        members = (bins == np.unique(bins)[:, None]).astype(float)
        explained[j] = ((members @ centred) ** 2 / members.sum(1, keepdims=True)).sum(0)
    return np.maximum(np.maximum(explained, explained.T) - 2 * BINS / len(X), 0)


PARTS = {"encoder": CategoryEncoder, "filler": GapFiller, "explainer": Explainer}


class TrainingJob(NamedTuple):
    """What one pipeline learns from. Rows are as `Schema.matrix` gives them."""

    detector: Any  # unfitted
    train: NDArray  # in random order
    stopping: NDArray | None  # without these, the detector holds rows out itself if it needs any
    anomalies: NDArray
    levels: NDArray


@dataclass(frozen=True)
class TablePipeline:
    """Scores are anomaly scores here. Rows are as `Schema.matrix` gives them."""

    encoder: CategoryEncoder
    filler: GapFiller
    explainer: Explainer
    detector: Any
    tail: NDArray  # (2, knots): the detector's scores, and −log of the share of rows above each

    @classmethod
    def fit_each(cls, jobs: Sequence[TrainingJob]) -> list[tuple[Self | None, Outcome]]:
        """The detectors train in stacks. One that fails has no pipeline, and stops no other."""
        encoders = [CategoryEncoder.fit(job.train, job.levels) for job in jobs]
        encoded = [encoder.encode(job.train)[0] for encoder, job in zip(encoders, jobs, strict=True)]
        fillers = [GapFiller.fit(X) for X in encoded]
        tables = [filler.fill(X) for filler, X in zip(fillers, encoded, strict=True)]
        pipelines: list[Self | None] = [None] * len(jobs)

        def completed(index: int, X: NDArray) -> NDArray:
            return fillers[index].fill(encoders[index].encode(X)[0])

        def finish(index: int) -> None:
            detector, anomalies, X = jobs[index].detector, jobs[index].anomalies, tables[index]
            if len(anomalies) and hasattr(detector, "learn_anomalies"):
                detector.learn_anomalies(completed(index, anomalies))
            if isinstance(detector, OutlierDetector):
                detector._give_scores_only()
            explainer = Explainer.fit(thin(X, EXPLAINER_ROWS))
            pipelines[index] = cls(encoders[index], fillers[index], explainer, detector, _tail(detector, X))

        X_vals = [None if each.stopping is None else completed(i, each.stopping) for i, each in enumerate(jobs)]
        outcomes = fit_each([job.detector for job in jobs], tables, X_vals)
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
