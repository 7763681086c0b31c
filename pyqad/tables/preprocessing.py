"""Preparing a table's rows for a detector that takes only complete rows of numbers.

`CategoryEncoder` turns categories into numbers, and `GapFiller` fills missing cells. `TablePipeline` holds both, with
the detector that was trained on their output. All three learn from the training rows alone, so the rows that calibrate
the alarms stay unseen.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.base import EXPLAINER_ROWS, OutlierDetector
from pyqad.detectors.explanations import Explainer
from pyqad.detectors.model_files import State, can_be_saved, nest, nest_fields, unnest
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
    """Turns each categorical column into one number, in which categories with similar rows lie close together.

    It also gives each category a surprise, which is added to the score of a row with a rare or unseen one.

    Attributes
    ----------
    levels : ndarray of shape (features,)
        Each feature's number of categories, which is 0 for a column of numbers.
    codes : ndarray
        The number that stands for each category, or NaN if the category has too few rows. Column after column, there is
        one entry for an unseen category and then one for each known category.
    surprises : ndarray
        Each category's surprise in nats, in the same order.
    constants : ndarray of shape (2, features)
        The only value of a constant column, or NaN, and the surprise of any other value. Only older model files have
        such values; newer models guard a constant column with a fence.
    """

    levels: NDArray
    codes: NDArray
    surprises: NDArray
    constants: NDArray

    @classmethod
    def fit(cls, X: NDArray, levels: NDArray) -> Self:
        """Learn the codes and the surprises from training rows, as `Schema.matrix` gives them."""
        sample = thin(X, SAMPLE_ROWS)
        context = _ranks(sample[:, levels == 0])
        codes, surprises, constants = [np.empty(0)], [np.empty(0)], np.full((2, len(levels)), np.nan)
        for j in np.flatnonzero(levels):
            rows = np.bincount(X[~np.isnan(X[:, j]), j].astype(int) + 1, minlength=levels[j] + 1)
            codes.append(_codes(np.nan_to_num(sample[:, j], nan=-1).astype(int) + 1, rows, context))
            surprises.append(_surprises(rows))
        return cls(levels, np.concatenate(codes), np.concatenate(surprises), constants)

    def encode(self, X: NDArray) -> tuple[NDArray, NDArray]:
        """Return `X` with codes for its categories, and each cell's surprise, which is 0 for a missing cell."""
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
    """Return each cell's rank in its column, scaled to lie between -1 and 1. A missing cell gets 0."""
    ranks = np.zeros(X.shape)
    for j, column in enumerate(X.T):
        known = ~np.isnan(column)
        _, which, counts = np.unique(column[known], return_inverse=True, return_counts=True)
        ranks[known, j] = (2 * counts.cumsum() - counts)[which] / max(1, known.sum()) - 1
    return ranks


def _codes(entries: NDArray, rows: NDArray, context: NDArray) -> NDArray:
    """Give each common category a code between 0 and 1, with room in proportion to its number of `rows`.

    `entries` holds each sampled row's category, and `context` the ranks of its numbers. The categories are sorted along
    the direction in which the means of those ranks differ most.
    """
    common, codes = np.flatnonzero(rows >= MIN_CATEGORY_ROWS), np.full(len(rows), np.nan)
    if len(common) > 2 and context.size:
        sizes = np.bincount(entries, minlength=len(rows))[common, None] + 1
        means = np.column_stack([np.bincount(entries, column, len(rows))[common] for column in context.T]) / sizes
        direction = np.linalg.svd(means * np.sqrt(sizes), full_matrices=False)[2][0]
        common = common[np.argsort(means @ direction * np.sign(direction[np.abs(direction).argmax()]), kind="stable")]
    codes[common] = (rows[common].cumsum() - rows[common] / 2) / max(1, rows[common].sum())
    return codes


def _surprises(rows: NDArray) -> NDArray:
    """Give each category a surprise, from the share of rows whose category is as rare or rarer.

    A category that was seen once counts as unseen, so that a training row cannot vouch for itself. The share of such
    rows is also the chance that a normal row brings a new category (Good, 1953). The smaller that chance is, the more
    an unseen category weighs.
    """
    ordered, total = np.sort(rows), max(1, rows.sum())
    as_rare = ordered.cumsum()[np.searchsorted(ordered, np.maximum(rows, 1), side="right") - 1]
    rarity = np.maximum(np.log(RARE * total / np.maximum(as_rare, 0.5)), 0)
    # Among equally common categories, the one that happened to come least often is no surprise.
    rarity_of_seen = np.minimum(rarity, np.log(max(1, ordered[-1]) / np.maximum(rows, 1)))
    return np.where(rows > 1, rarity_of_seen, 1 + 2 * rarity + np.log(total) * (as_rare <= 1))


@dataclass(frozen=True)
class GapFiller:
    """Fills a missing cell with the value of a similar training row, its donor, adjusted by a linear regression.

    The donor keeps the value in one of the column's modes, whereas a mean could fall between them. The regression on
    the row's known cells keeps tight relations between columns, which a donor alone would break.

    Attributes
    ----------
    donors : ndarray of shape (donors, features)
        Training rows, with their own gaps filled.
    borrowed : ndarray of bool, of the same shape
        Which of the donors' cells were missing.
    relevance : ndarray of shape (features, features)
        How much each two columns say about each other, whether their relation is linear or not.
    """

    donors: NDArray
    borrowed: NDArray
    relevance: NDArray

    @classmethod
    def fit(cls, X: NDArray) -> Self:
        """Choose the donors among encoded training rows. Their own gaps are filled at random, then from each other."""
        rows = thin(X, DONORS)
        gaps, donors, rng = np.isnan(rows), rows.copy(), np.random.default_rng(0)
        for j in np.flatnonzero(gaps.any(0)):
            known = X[~np.isnan(X[:, j]), j]
            donors[gaps[:, j], j] = rng.choice(known, gaps[:, j].sum()) if len(known) else 0.0
        for _ in range(ROUNDS * gaps.any()):
            donors = cls(donors, gaps, _relevance(donors)).fill(rows)
        return cls(donors, gaps, _relevance(donors))

    def fill(self, X: NDArray) -> NDArray:
        """Return a copy of `X` in which each row is completed from its nearest donor."""
        X = X.copy()
        for rows, completions in self.completions(X, 1):
            X[rows] = completions[:, 0]
        return X

    def completions(self, X: NDArray, count: int) -> Iterator[tuple[NDArray, NDArray]]:
        """Complete each row that has gaps from its `count` nearest donors.

        This yields, a batch at a time, the rows' indices and an array of shape (rows, count, features).
        """
        gaps = np.isnan(X).sum(1)
        for size in np.unique(gaps[gaps > 0]):  # rows with the same number of gaps are solved together
            alike = np.flatnonzero(gaps == size)
            step = max(1, CHUNK_CELLS // (len(self.donors) + (count + size) * X.shape[1]))
            for rows in np.split(alike, range(step, len(alike), step)):
                yield rows, self._complete(X[rows], min(count, len(self.donors)))

    def _complete(self, X: NDArray, count: int) -> NDArray:
        """Complete rows that all have the same number of gaps."""
        gaps, scale, regressions = np.isnan(X), self._linear.scale, self._linear.regressions.T
        columns = gaps.nonzero()[1].reshape(len(X), -1)
        scaled, donors = self._scaled(np.where(gaps, self._linear.mean, X)), self._scaled(self.donors)
        nearest = self._nearest(scaled.clip(-10, 10), gaps, donors.clip(-10, 10), count)
        # Move each donor's values as far as the regression expects from the row's differences in its known cells.
        known = (scaled[:, None] - donors[nearest]) * ~gaps[:, None]
        among_gaps = np.eye(columns.shape[1]) - regressions[columns[:, :, None], columns[:, None]]
        moves = np.linalg.solve(among_gaps, regressions[columns] @ known.swapaxes(1, 2))
        if count > 1:
            moves[:, :, -1] = 0  # the last donor is not adjusted, which suits a column with one frequent value
        filled = self.donors[nearest[:, None], columns[:, :, None]] + moves * scale[columns][:, :, None]
        for j, allowed in self._few_values.items():
            here = columns == j
            filled[here] = allowed[np.searchsorted((allowed[1:] + allowed[:-1]) / 2, filled[here])]
        completed = np.repeat(X[:, None], count, 1)
        np.put_along_axis(completed, columns[:, None], filled.swapaxes(1, 2), 2)
        return completed

    def _nearest(self, scaled: NDArray, gaps: NDArray, donors: NDArray, count: int) -> NDArray:
        """Find the donors that are nearest in those known cells which say most about the missing ones.

        A donor that lacked the missing cells itself comes last.
        """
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
    """Measure how much each two columns say about each other.

    One column is cut into bins, and the measure is the share of the variance of the other's ranks that those bins
    explain, less what chance would explain. Of the two directions, the larger value counts.
    """
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in X.T])
    centred = ranks - ranks.mean(0)
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    explained = np.empty((X.shape[1],) * 2, np.float32)
    for j, bins in enumerate(ranks.T * BINS // len(X)):
        members = (bins == np.unique(bins)[:, None]).astype(float)
        explained[j] = ((members @ centred) ** 2 / members.sum(1, keepdims=True)).sum(0)
    return np.maximum(np.maximum(explained, explained.T) - 2 * BINS / len(X), 0)


# The parts of a pipeline that a model file holds as arrays, by their names in that file.
PARTS = {"encoder": CategoryEncoder, "filler": GapFiller, "explainer": Explainer}


class TrainingJob(NamedTuple):
    """All that one pipeline learns from. The rows are as `Schema.matrix` gives them.

    Attributes
    ----------
    detector : detector
        The unfitted detector.
    train : ndarray
        The training rows, in random order.
    stopping : ndarray or None
        The rows for early stopping. Without them, the detector holds rows out itself if it needs any.
    anomalies : ndarray
        The known anomalies, which may guide the detector.
    levels : ndarray
        Each feature's number of categories.
    """

    detector: Any
    train: NDArray
    stopping: NDArray | None
    anomalies: NDArray
    levels: NDArray


@dataclass(frozen=True)
class TablePipeline:
    """A fitted detector with the preprocessing before it, which scores rows that have categories and gaps.

    Rows are as `Schema.matrix` gives them, and a higher score means a more anomalous row.

    Attributes
    ----------
    encoder : CategoryEncoder
        Turns the categories into numbers.
    filler : GapFiller
        Fills the missing cells.
    explainer : Explainer
        Finds the cells that make a row unusual.
    detector : detector
        Scores the encoded and completed rows.
    tail : ndarray of shape (2, knots)
        Some of the detector's scores, and the negative logarithm of the share of training rows above each. It converts
        a category's surprise into the detector's own unit.
    """

    encoder: CategoryEncoder
    filler: GapFiller
    explainer: Explainer
    detector: Any
    tail: NDArray

    @classmethod
    def fit_each(cls, jobs: Sequence[TrainingJob]) -> list[tuple[Self | None, Outcome]]:
        """Fit a pipeline for each job, with the detectors trained together where they can be.

        A job that fails gets None and its error, and does not stop the others.
        """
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
        """Restore a pipeline from `get_state`, around an unfitted `detector` with the right parameters."""
        detector.set_state(unnest("detector", state))
        parts = {name: kind(**unnest(name, state)) for name, kind in PARTS.items()}
        return cls(**parts, detector=detector, tail=state["tail"])

    def get_state(self) -> State:
        """Return all that was learnt as named arrays, for a model file."""
        if not can_be_saved(self.detector):
            raise TypeError(f"{type(self.detector).__name__} cannot be saved: it needs get_state() and set_state()")
        state = nest("detector", self.detector.get_state()) | {"tail": self.tail}
        for name in PARTS:
            state |= nest_fields(name, getattr(self, name))
        return state

    @property
    def memorises(self) -> bool:
        """Whether the detector can score a row as more normal for having trained on it."""
        return not isinstance(self.detector, OutlierDetector) or self.detector.calibrator_.memorised

    @property
    def unit(self) -> float | None:
        """Divided by this, the scores of fits on similar rows can be compared. None says that it is not known."""
        return self.detector._score_unit() if isinstance(self.detector, OutlierDetector) else None

    def comparable_with(self, other: Any) -> Self:
        """Make a rare category add as much to a score as it does in another fit on the same table."""
        return replace(self, tail=other.tail * [[(self.unit or 1) / (other.unit or 1)], [1]])

    def expected(self, X: NDArray) -> NDArray:
        """Return what a linear regression on each cell's others suggests for it. It is NaN for a category."""
        predicted = self.explainer.predict(self.filler.fill(self.encoder.encode(X)[0]))
        return np.where(self.encoder.levels, np.nan, predicted)

    def score(self, X: NDArray) -> NDArray:
        """Score each row. One with gaps gets its most normal completion, so that a gap raises no alarm by itself."""
        encoded, surprise = self.encoder.encode(X)
        return self._raised(self._complete(encoded), surprise.sum(1))

    def doubt(self, X: NDArray) -> NDArray:
        """Return how much higher each row scores with its median completion than with its most normal one.

        The calibration adds this to its rows. Otherwise gaps at the fit would make those rows look too normal, and
        later, complete rows would raise too many alarms.
        """
        encoded, surprise = self.encoder.encode(X)
        ends = np.zeros((len(X), 2))
        for rows, _, tried in self._scored_completions(encoded):
            ends[rows] = np.sort(tried, 1)[:, [0, COMPLETIONS // 2]]
        best, median = self._raised(ends, surprise.sum(1)[:, None]).T
        return median - best

    def explain(self, X: NDArray) -> NDArray:
        """Return, for each cell, how far its row's score would fall if only that cell were ordinary."""
        encoded, surprise = self.encoder.encode(X)
        gaps = np.isnan(encoded)
        scores, total = self._complete(encoded), surprise.sum(1)
        gains = self.explainer.explain(lambda rows: -checked_scores(self.detector, rows), encoded)
        without = self._raised(scores[:, None] - np.where(gaps, 0, gains), total[:, None] - surprise)
        return np.maximum(self._raised(scores, total)[:, None] - without, 0)

    def _complete(self, X: NDArray) -> NDArray:
        """Fill the gaps of `X` in place with the most normal completions, and return the rows' scores."""
        scores, whole = np.empty(len(X)), ~np.isnan(X).any(1)
        if whole.any():
            scores[whole] = checked_scores(self.detector, X[whole])
        for rows, completions, tried in self._scored_completions(X):
            chosen = np.arange(len(rows)), tried.argsort(1, kind="stable")[:, 0]
            scores[rows], X[rows] = tried[chosen], completions[chosen]
        return scores

    def _scored_completions(self, X: NDArray) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
        """Yield the numbers of some rows with gaps, their completions, and the detector's score of each."""
        for rows, completions in self.filler.completions(X, COMPLETIONS):
            tried = checked_scores(self.detector, completions.reshape(-1, X.shape[1]))
            yield rows, completions, tried.reshape(len(rows), -1)

    def _raised(self, scores: NDArray, surprise: NDArray) -> NDArray:
        """Raise each score to that of a row which is exp(surprise) times rarer, on the detector's own scale."""
        knots, nats = self.tail
        now = np.interp(scores, knots, nats)
        return scores + (np.interp(now + surprise, nats, knots) - np.interp(now, nats, knots))


def _tail(detector: Any, X: NDArray) -> NDArray:
    """Measure how rare each of the detector's scores is among the training rows. See `TablePipeline.tail`."""
    scores = checked_scores(detector, thin(X, TAIL_ROWS))
    nats = np.linspace(0, np.log(len(scores)), 12)
    knots = np.quantile(scores, 1 - np.exp(-nats))
    slope = (knots[-1] - knots[0]) / nats[-1] or 1.0
    typical = (knots[4] - knots[0]) / nats[4] or slope  # the slope near the bulk, which no outlier affects
    knots += 1e-3 * typical * nats  # the knots must rise strictly, even if scores tie
    return np.array([[*knots, knots[-1] + FAR_NATS * slope], [*nats, nats[-1] + FAR_NATS]])
