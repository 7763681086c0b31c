"""From scores to decisions: the threshold, p-values and explanations that all our own detectors share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin, clone
from sklearn.utils._param_validation import Interval as Range

from pyqad.detectors.explanations import Explainer
from pyqad.detectors.inputs import checked_rows
from pyqad.detectors.state import State, StatefulDetector, nest, unnest
from pyqad.intervals import quantile_rank
from pyqad.protocol import fit_each
from pyqad.scaling import thin

SMALL_TABLE_ROWS = 2000  # below this, no rows are spared for calibration alone: it is cross-fitted
MAX_STOPPING_ROWS = 1024
MAX_HELD_OUT_ROWS = 10_000
FOLDS = 5
SHARE = Range(Real, 0, 1, closed="neither")


class Partition(NamedTuple):
    """A fit's rows, by what they are used for."""

    train: NDArray
    held_out: NDArray  # gives the threshold; early stopping may see its first `stopping` rows
    stopping: int
    sample: NDArray  # all rows of a small table, or some of a large one

    @staticmethod
    def sizes(rows: int, given: int | None, fraction: float) -> tuple[int, int, int]:
        """How many rows train, are held out, and serve early stopping, if `given` come as `X_val`."""
        held = min(max(1, min(round(fraction * rows), rows - 1)) if given is None else given, MAX_HELD_OUT_ROWS)
        train = rows - held if given is None else rows
        return train, held, min(held if train + held < SMALL_TABLE_ROWS else (held + 1) // 2, MAX_STOPPING_ROWS)

    @classmethod
    def draw(cls, X: NDArray, X_val: NDArray | None, fraction: float, rng: np.random.Generator) -> "Partition":
        _, held, stopping = cls.sizes(len(X), None if X_val is None else len(X_val), fraction)
        if X_val is None:
            order = rng.permutation(len(X))
            train, held_out = X[order[held:]], X[order[:held]]
        else:  # in a fixed order, so that fits on the same tables can share the result
            train, held_out = X, X_val[np.random.default_rng(0).permutation(len(X_val))[:held]]
        small = len(train) + held < SMALL_TABLE_ROWS
        sample = np.concatenate([train, held_out]) if small else thin(train, SMALL_TABLE_ROWS).copy()
        return cls(train, held_out, stopping, sample)


@dataclass(kw_only=True, eq=False, repr=False)
class OutlierDetector(OutlierMixin, StatefulDetector, ABC):
    """A scikit-learn outlier detector whose threshold and p-values come from rows it has not trained on.

    Parameters
    ----------
    alpha : the share of new normal rows that `predict` should flag.
    validation_fraction : the share of `X` held out when `fit` gets no `X_val`.
    random_state : decides the whole fit.

    Attributes
    ----------
    offset_ : the threshold on `score_samples`.
    """

    alpha: float = 0.05
    validation_fraction: float = 0.2
    random_state: int | np.random.RandomState | None = None

    _plain_state: ClassVar[tuple[str, ...]] = ("offset_", "calibration_")
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "alpha": [SHARE],
        "validation_fraction": [SHARE],
        "random_state": ["random_state"],
    }

    @abstractmethod
    def _score_rows(self, X: NDArray) -> NDArray:
        """`score_samples` of rows that are already checked."""

    def score_samples(self, X: Any) -> NDArray:
        """Higher is more normal. For a density, the log-density in the units of `X`."""
        self._require_fit()
        return self._score_rows(checked_rows(self, X))

    def anomaly_score(self, X: Any) -> NDArray:
        """The negative of `score_samples`."""
        return -self.score_samples(X)

    def decision_function(self, X: Any) -> NDArray:
        """Negative for the rows that `predict` flags."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray:
        """+1 for normal rows and -1 for anomalies. About `alpha` of new normal rows get -1."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def p_values(self, X: Any) -> NDArray:
        """Conformal p-values: on average at most a share α of new normal rows get one of α or less.

        After a fit on under 2,000 rows, the first call cross-fits five more models for the calibration.
        """
        return conformal_p_values(self.calibration_scores(self.alpha), self.score_samples(X))

    def calibration_scores(self, level: float = 1.0) -> NDArray:
        """Ascending scores of normal rows that served neither training nor early stopping; enough for `level`."""
        self._require_fit()
        if not hasattr(self, "calibration_"):
            self.calibration_ = self._cross_fitted_scores()
        if (len(self.calibration_) + 1) * level < 1:
            raise ValueError(
                f"too few rows for the level {level:g}: it needs {int(np.ceil(1 / level)) - 1} calibration rows, "
                f"and this fit has {len(self.calibration_)}. Fit on more rows, or raise the level."
            )
        return self.calibration_

    def explain(self, X: Any) -> NDArray:
        """Rows × features: how far each row's score would rise if only that cell took its most plausible value."""
        self._require_fit()
        return self._explainer().explain(self._score_rows, checked_rows(self, X))

    def _calibrate(self, rows: Partition) -> None:
        scores = self._score_rows(rows.held_out)
        self.offset_ = threshold(scores, self.alpha)
        if len(rows.train) + len(rows.held_out) >= SMALL_TABLE_ROWS:
            self.calibration_ = np.sort(scores[rows.stopping :])
        self.sample_ = rows.sample  # for what is computed on demand; a model file never holds it

    def _cross_fitted_scores(self) -> NDArray:
        if len(self.sample_) < 2 * FOLDS:
            return np.empty(0)
        fold = np.random.default_rng(0).permutation(len(self.sample_)) % FOLDS
        seed = self.random_state if isinstance(self.random_state, int) else 0
        twins = [clone(self).set_params(**self._fitted_parameters | {"random_state": seed + k}) for k in range(FOLDS)]
        self._fit_twins(twins, [self.sample_[fold != k] for k in range(FOLDS)])
        return np.sort(np.concatenate([twin._score_rows(self.sample_[fold == k]) for k, twin in enumerate(twins)]))

    def _fit_twins(self, twins: Sequence[Self], Xs: Sequence[NDArray]) -> None:
        for outcome in fit_each(twins, Xs, [None] * len(twins)):
            outcome.check()

    def _explainer(self) -> Explainer:
        if not hasattr(self, "explainer_"):
            self.explainer_ = Explainer.fit(self.sample_)
        return self.explainer_

    def _complete(self) -> None:
        self.calibration_scores()

    def _get_own_state(self) -> State:
        return nest("explainer", vars(self._explainer()))

    def _set_own_state(self, state: State) -> None:
        self.explainer_ = Explainer(**unnest("explainer", state))


def threshold(scores: NDArray, alpha: float) -> float:
    """Just below the ⌈alpha · n⌉-th lowest score, so that rounding cannot flag the rows that tie with it."""
    score = float(np.sort(scores)[quantile_rank(alpha, len(scores)) - 1])
    return score - 1e-5 * (1 + abs(score))


def conformal_p_values(calibration: NDArray, scores: NDArray) -> NDArray:
    """Each score's rank among the ascending `calibration` scores. Ties, up to float32 rounding, count against it."""
    return (1 + np.searchsorted(calibration, scores + 1e-6 * np.abs(scores), side="right")) / (len(calibration) + 1)
