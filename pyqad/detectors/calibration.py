"""The one calibration behind every p-value and alarm. See docs/alarms.md.

Scores are higher for more normal rows throughout.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.fences import GROSS, Fences
from pyqad.detectors.model_files import State, nest, nest_fields, unnest
from pyqad.detectors.partition import MIN_CALIBRATION_ROWS, Partition
from pyqad.detectors.repeats import Repeats, row_keys, tolerant_origin, without_copies
from pyqad.scaling import thin

FOLDS = 5
MIN_TRAINING_ROWS = 3
MIN_RENEWING_ROWS, MAX_RENEWING_ROWS = 20, 100_000
MAX_REFERENCE_ROWS = 20_000  # of the training rows that are kept for a model that cannot know them one by one
ALIGNING_ROWS = 500  # enough to compare the scales of two fits
EXTREME = 1e150  # scores are clipped to this, so that their differences and ratios stay finite
MIN_GROUP_ROWS = 40  # groups with fewer calibration rows share one calibration
TAIL_ROWS = 50  # the most calibration rows from which the tail's power is estimated
TAIL_POWERS = (0.4, 3.0)  # its limits


@dataclass(frozen=True)
class Calibration:
    """Turns scores into p-values, by their rank among the scores of normal rows that the model has not seen.

    Beyond the last of those, a p-value falls as a power of the score's distance from their median.
    """

    scores: NDArray  # ascending
    gross: int = 0  # further rows, which rank last but are too far out to say anything about the tail
    own: bool = False  # the scores are those of the table's own rows, none of which must count against itself

    def p_values(self, scores: NDArray) -> NDArray:
        ranks = np.searchsorted(self._steps, scores, side="right")
        p_values = self._level(ranks)
        beyond = (ranks == 0) & (scores < self._steps[0])
        p_values[beyond] *= (1 + (self._steps[0] - scores[beyond]) / self.width) ** -self._power
        return p_values

    def threshold(self, alpha: float) -> float:
        """The lowest score whose p-value is above `alpha`."""
        levels = self._level(np.arange(len(self.scores) + 1))
        if flagged := int(np.searchsorted(levels, alpha, side="right")):
            return float(self._steps[flagged - 1])
        return float(self._steps[0] - self.width * ((levels[0] / alpha) ** (1 / self._power) - 1))

    @cached_property
    def width(self) -> float:
        """From the median to the lowest score."""
        width = float(self.scores[len(self.scores) // 2] - self.scores[0])
        return width if width > 1e-6 * abs(self.scores[0]) else max(1.0, 1e-3 * abs(self.scores[0]))

    def _level(self, ranks: NDArray) -> NDArray:
        return (1 + self.gross + ranks) / (1 + self.gross + len(self.scores))

    @cached_property
    def _steps(self) -> NDArray:
        """The scores at which the p-value rises. A tie, up to float32 rounding, counts against an alarm."""
        scores, count = self.scores, len(self.scores)
        steps = scores - 1e-6 * np.abs(scores) - 1e-5 * (scores[count // 2] - scores[count // 10])
        if self.own:
            last_of_its_value = np.r_[scores[1:] > scores[:-1], False]
            steps = np.sort(np.where(last_of_its_value, np.nextafter(scores, np.inf), steps))
        return steps

    @cached_property
    def _power(self) -> float:
        """Hill's estimate of the tail index, lowered by enough to cover its error, and the more so for few rows."""
        count = min(TAIL_ROWS, len(self.scores) // 4)
        distances = self.scores[len(self.scores) // 2] - self.scores[: count + 1]
        if count < 2 or distances[-1] <= 0:
            return TAIL_POWERS[0]
        heaviness = (1.5 + 5 / count) * np.log(distances[:-1] / distances[-1]).mean()
        return float(np.clip(1 / max(heaviness, 1e-9), *TAIL_POWERS))


@dataclass(frozen=True)
class KnownRows:
    """Rows of the training table, each with the score that it would have got as a new row."""

    origin: NDArray
    keys: NDArray  # ascending
    scores: NDArray

    @classmethod
    def of(cls, rows: NDArray, scores: NDArray, origin: NDArray) -> Self:
        keys = row_keys(rows, origin)
        order = keys.argsort(kind="stable")
        return cls(origin, keys[order], scores[order])

    def find(self, X: NDArray) -> tuple[NDArray, NDArray]:
        """Which rows of `X` are known, and their scores."""
        if not len(self.keys):
            return np.zeros(len(X), bool), self.scores
        keys = row_keys(X, self.origin)
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        found = self.keys[places] == keys
        return found, self.scores[places[found]]


class Fitted(Protocol):
    """What the calibration needs of a fitted detector. `OutlierDetector` explains each method."""

    def _score_unit(self) -> float | None: ...
    def _score_rows(self, X: NDArray) -> NDArray: ...
    def _calibration_scores(self, X: NDArray, scores: NDArray) -> NDArray: ...
    def _fit_again(self, Xs: Sequence[NDArray], X_val: NDArray | None) -> Sequence[Fitted]: ...


class Reference:
    """A fit's rows as the calibration sees them, whatever the model.

    `memorised` says whether the model can score a row higher for having trained on it. Only the `measured` columns
    are numbers with a range, and `slack` is how far each may wander beyond it.
    """

    def __init__(self, rows: Partition, memorised: bool, measured: NDArray | None, slack: NDArray | float) -> None:
        # The training rows come first, so a held-out row that copies one of them is not counted.
        self.table = np.concatenate([rows.train, rows.stopping, rows.calibration])
        self.repeats = repeats = Repeats.of(self.table)
        position, frequent = np.arange(len(self.table)), repeats.frequent[repeats.group]
        trained = position < len(rows.train)
        self.fences = Fences.fit(self.table[trained & repeats.counted], measured, slack)
        self.held_out = np.flatnonzero(repeats.counted & (position >= len(self.table) - len(rows.calibration)))
        self.cross_fitted = len(self.held_out) < MIN_CALIBRATION_ROWS
        # Unless the caller split the rows, a frequent row that is held out also trains, and counts only there.
        whole = np.flatnonzero(repeats.counted & (trained | rows.given | ~frequent))
        self.calibrating = whole if self.cross_fitted else self.held_out
        # These groups' scores are looked up. That of a frequent one then ties with itself in any company.
        self.own = np.flatnonzero(trained[repeats.first] & (repeats.frequent | memorised | self.cross_fitted))
        own_rows, unscored = self.table[repeats.first[self.own]], np.full(len(self.own), np.nan)
        self.known = KnownRows.of(own_rows, unscored, tolerant_origin(self.table))


class Calibrator:
    """Judges rows for one fitted model. It does its work when that is first needed, so a host never pays for it."""

    def __init__(
        self,
        rows: Partition | None,
        memorised: bool = True,
        measured: NDArray | None = None,
        slack: NDArray | float = 0.0,
    ) -> None:
        if rows is not None and not memorised and len(rows.calibration) >= MIN_CALIBRATION_ROWS:
            rows = rows._replace(train=thin(rows.train, MAX_REFERENCE_ROWS), folds=thin(rows.folds, MAX_REFERENCE_ROWS))
        self.rows, self.memorised, self.measured, self.slack = rows, memorised, measured, slack
        self._ranking: Calibration | None = None
        self._known: KnownRows | None = None
        self._group_scores: NDArray | None = None
        self._groups = np.empty((0, 0), np.int32)  # the categories of the calibration's rows, in its order
        self._by_group: dict[int, tuple[NDArray, list[Calibration]]] = {}
        self._fence_scores = np.empty(0)  # the lowest score that the model gave a calibration row, and their width

    def calibration(self, model: Fitted) -> Calibration:
        """What turns `fenced` scores into p-values. It is an error if there are too few rows for that."""
        if len((ranking := self._ranked(model)).scores) < 2:
            raise ValueError(
                f"this {type(model).__name__} gives scores, but no p-values or alarms: it has too few different "
                "rows to calibrate them, or comes from a file that holds no calibration. Fit it again, on more rows."
            )
        return ranking

    def within_groups(self, model: Fitted, column: int, categories: NDArray) -> list[tuple[NDArray, Calibration]]:
        """Divide rows by their `categories` in one of the columns that are not measured, which `column` counts.

        Gives the numbers of each group's rows, with a calibration made of that group alone.
        """
        whole = self.calibration(model)
        if not self._groups.size:
            raise ValueError("this model holds no groups; fit it again, or recalibrate it")
        if column not in self._by_group:
            groups = self._groups[:, column]
            found, counts = np.unique(groups, return_counts=True)
            large = found[(counts >= MIN_GROUP_ROWS) & (found != -1)]
            members = [*(groups == each for each in large), ~np.isin(groups, large)]
            own = [Calibration(whole.scores[each], own=whole.own) for each in members]
            self._by_group[column] = large, [each if len(each.scores) >= MIN_GROUP_ROWS else whole for each in own]
        large, calibrations = self._by_group[column]
        categories = _group_numbers(categories)
        places = np.where(np.isin(categories, large), large.searchsorted(categories), len(large))
        return [(np.flatnonzero(places == place), calibrations[place]) for place in np.unique(places)]

    def renewed(self, model: Fitted, X: NDArray, measured: NDArray | None) -> Calibrator:
        """A calibrator that ranks among these rows. Its fences take in both them and the training rows."""
        self.complete(model)
        X = thin(without_copies(X), MAX_RENEWING_ROWS)
        if len(X) < MIN_RENEWING_ROWS:
            raise ValueError(f"a calibration needs at least {MIN_RENEWING_ROWS} different rows; got {len(X)}")
        other = Calibrator(None, self.memorised, measured)
        other._known, other._fences = self._known, self._fences.widened(Fences.fit(X, measured))
        other._rank(X, model._calibration_scores(X, _finite(self.held_out_scores(model, X))), own=False)
        return other

    def held_out_scores(self, model: Fitted, X: NDArray) -> NDArray:
        """The model's scores, except that a row of its training table gets that of a model which never saw it."""
        found, known = (self._known or self._reference.known).find(X)
        if not found.any():
            return model._score_rows(X)
        if self._known is None:
            self._score_own_rows(model)
            return self.held_out_scores(model, X)
        scores = np.empty(len(X))
        scores[found] = known
        if not found.all():
            scores[~found] = model._score_rows(X[~found])
        return scores

    def fenced(self, model: Fitted, X: NDArray, scores: NDArray) -> NDArray:
        """The rows' `held_out_scores`, lowered where a cell crosses a fence. These are what the calibration ranks."""
        scores = _finite(scores)
        if len(crossed := self._fences.crossed(X)):
            scores[crossed] = np.minimum(scores[crossed], self.ceilings(model, X[crossed]).min(1))
        return scores

    def ceilings(self, model: Fitted, X: NDArray) -> NDArray:
        """Rows × features: the highest score that each cell allows its row."""
        reach = self._fences.reach(X)
        if reach.any() and len(self._ranked(model).scores) > 1:
            return _ceilings(reach, self._fence_scores)
        return np.full(X.shape, np.inf)

    def complete(self, model: Fitted) -> None:
        """Do all that is left, and let go of the rows."""
        if self.rows is not None:
            self._ranked(model)
            self._score_own_rows(model)
            self.rows = None
            del self._reference

    def get_state(self) -> State:
        """Until the calibration is complete, its state is the rows from which it will be made."""
        if self.rows is not None:
            options: dict[str, Any] = {"memorised": self.memorised, "slack": self.slack} | (
                {} if self.measured is None else {"measured": self.measured}
            )
            return nest("rows", self.rows._asdict()) | nest("options", options)
        parts: dict[str, Any] = {"ranking": self._ranking, "known": self._known, "fences": self._fences}
        state: State = {"fence_scores": self._fence_scores, "groups": self._groups}
        for name, part in parts.items():
            state |= nest_fields(name, part)
        return state

    @classmethod
    def from_state(cls, state: State, features: int) -> Self:
        """A part that the state lacks does nothing."""
        parts: dict[str, Any] = {
            name: unnest(name, state) for name in ("rows", "options", "ranking", "known", "fences")
        }
        if parts["rows"]:
            return cls(Partition(**parts["rows"]), **parts["options"])
        calibrator, nothing = cls(None), np.empty(0)
        calibrator._ranking = Calibration(**parts["ranking"]) if parts["ranking"] else Calibration(nothing)
        calibrator._known = KnownRows(**parts["known"]) if parts["known"] else KnownRows(nothing, nothing, nothing)
        calibrator._fences = Fences(**parts["fences"]) if parts["fences"] else Fences.fit(np.empty((0, features)))
        calibrator._fence_scores = state.get("fence_scores", nothing)
        calibrator._groups = state.get("groups", calibrator._groups)
        return calibrator

    @cached_property
    def _reference(self) -> Reference:
        assert self.rows is not None
        return Reference(self.rows, self.memorised, self.measured, self.slack)

    @cached_property
    def _fences(self) -> Fences:
        return self._reference.fences

    def _ranked(self, model: Fitted) -> Calibration:
        if self._ranking is not None:
            return self._ranking
        reference = self._reference
        X = reference.table[reference.calibrating]
        if reference.cross_fitted:
            scores = self._score_own_rows(model)[reference.repeats.group[reference.calibrating]]
        else:
            scores = model._calibration_scores(X, _finite(self.held_out_scores(model, X)))
        return self._rank(X, scores, reference.cross_fitted)

    def _rank(self, X: NDArray, scores: NDArray, own: bool) -> Calibration:
        reach = self._fences.reach(X).max(1)
        ordinary = (reach < GROSS) & ~np.isnan(scores)
        scores = scores[ordinary]
        if len(scores) > 1:
            unfenced = Calibration(np.sort(scores))
            self._fence_scores = np.array([unfenced.scores[0], unfenced.width])
            scores = np.minimum(scores, _ceilings(reach[ordinary], self._fence_scores))
        order = scores.argsort()
        if self.measured is not None:
            self._groups = _group_numbers(X[:, ~self.measured][ordinary][order])
        self._ranking = Calibration(scores[order], int((reach >= GROSS).sum()), own)
        return self._ranking

    def _score_own_rows(self, model: Fitted) -> NDArray:
        """Score each rare training row by a model that was fitted without it, and any other row by `model`.

        Returns each group's score for the calibration, or NaN throughout if the rows are too few for that.
        """
        if self._group_scores is not None:
            return self._group_scores
        reference, repeats = self._reference, self._reference.repeats
        distinct = reference.table[repeats.first]
        scores, for_calibration = np.full((2, len(distinct)), np.nan)

        def score(groups: NDArray, by: Fitted, convert: Callable[[NDArray], NDArray] = np.asarray) -> None:
            if len(groups):
                own = _finite(by._score_rows(distinct[groups]))
                scores[groups] = convert(own)
                if reference.cross_fitted:
                    for_calibration[groups] = convert(by._calibration_scores(distinct[groups], own))

        rare = reference.own[~repeats.frequent[reference.own]]
        score(np.setdiff1d(np.arange(len(distinct)) if reference.cross_fitted else reference.own, rare), model)
        if fits := self._cross_fits(model, rare):
            for fold, shared, other in fits:
                score(fold, other, _conversion(other, model, shared if reference.cross_fitted else None))
        elif len(rare):
            score(rare, model)
            for_calibration[:] = np.nan
        self._known = KnownRows.of(distinct[reference.own], scores[reference.own], reference.known.origin)
        self._group_scores = for_calibration
        return for_calibration

    def _cross_fits(self, model: Fitted, groups: NDArray) -> list[tuple[NDArray, NDArray, Fitted]]:
        """For each fold of the groups: the fold, the training rows that are left, and a model fitted on those."""
        assert self.rows is not None
        train, stopping, reference = self.rows.train, self.rows.stopping, self._reference
        if not len(groups):
            return []
        folds = np.array_split(np.random.default_rng(0).permutation(groups), min(FOLDS, len(groups)))
        if self.rows.folds.size and np.ptp(given := self.rows.folds[reference.repeats.first[groups]]):
            folds = [groups[given == each] for each in np.unique(given)]
        shared = [train[~np.isin(reference.repeats.group[: len(train)], fold)] for fold in folds]
        if min(map(len, shared)) < MIN_TRAINING_ROWS:
            return []
        # Calibration rows take the fold's place, so that these models learn from as many rows as `model` did.
        unseen = reference.held_out[~np.isin(reference.repeats.group[reference.held_out], reference.own)]
        spare = reference.table[unseen[:0] if reference.cross_fitted else unseen]
        tables = [np.concatenate([rows, spare[: len(train) - len(rows)]]) for rows in shared]
        return list(zip(folds, shared, model._fit_again(tables, stopping if len(stopping) else None), strict=True))


def _group_numbers(categories: NDArray) -> NDArray:
    """An unseen category is −1, and the rows that have none are a group too."""
    return np.nan_to_num(categories, nan=-2).astype(np.int32)


def _finite(scores: NDArray) -> NDArray:
    return np.nan_to_num(np.asarray(scores, np.float64), nan=-EXTREME).clip(-EXTREME, EXTREME)


def _ceilings(reach: NDArray, fence_scores: NDArray) -> NDArray:
    """A row just across a fence ranks after all that the model has scored, and one farther out ranks later still."""
    lowest, width = fence_scores
    return np.where(reach > 0, (lowest - width * (reach - 0.9) * np.maximum(1, reach / GROSS)).clip(-EXTREME), np.inf)


def _conversion(source: Fitted, target: Fitted, shared: NDArray | None) -> Callable[[NDArray], NDArray]:
    """Brings the scores of one fit onto the scale of another. `shared` are rows that both trained on.

    For a model whose unit is unknown, the scale is estimated on those rows. That can go wrong if it memorises them,
    so the estimate is only followed where it makes alarms rarer.
    """
    if (unit := source._score_unit()) and (wanted := target._score_unit()):
        return lambda scores: scores * (wanted / unit)
    if shared is None:
        return np.asarray
    (low, middle), (wanted_low, wanted_middle) = (
        np.quantile(_finite(each._score_rows(thin(shared, ALIGNING_ROWS))), [0.1, 0.5]) for each in (source, target)
    )
    factor = np.clip((wanted_middle - wanted_low) / (middle - low), 0.5, 2) if middle > low else 1
    return lambda scores: np.minimum(scores, wanted_middle + factor * (scores - middle))
