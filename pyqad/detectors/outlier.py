"""From scores to decisions: the p-values, alarms and explanations that all detectors share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin, clone
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval as Range

from pyqad.detectors.calibration import Calibration, Calibrator
from pyqad.detectors.explanations import Explainer, ExplainerOnDemand
from pyqad.detectors.inputs import checked_rows
from pyqad.detectors.partition import Partition
from pyqad.detectors.state import State, StatefulDetector, nest, unnest
from pyqad.protocol import Outcome
from pyqad.scaling import thin

EXPLAINER_ROWS = 2000
SHARE = Range(Real, 0, 1, closed="neither")


@dataclass(kw_only=True, eq=False, repr=False)
class OutlierDetector(OutlierMixin, StatefulDetector, ABC):
    """A scikit-learn outlier detector whose p-values and alarms come from rows that its model has not seen.

    The calibration is made when it is first needed, and can take five more fits. See docs/alarms.md.

    Parameters
    ----------
    alpha : the share of normal rows that `predict` flags at most. It can be changed after the fit.
    """

    alpha: float = 0.05

    _plain_state: ClassVar[tuple[str, ...]] = ("in_sample_",)
    _parameter_constraints: ClassVar[dict[str, Any]] = {"alpha": [SHARE]}

    @staticmethod
    @abstractmethod
    def fit_stack(detectors: Sequence[Any], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
        """Fit each detector on its table, sharing what work can be shared. See `pyqad.fit_many`."""

    @abstractmethod
    def _score_rows(self, X: NDArray) -> NDArray:
        """The fitted model's own scores of rows that are already checked, higher for more normal ones."""

    def score_samples(self, X: Any) -> NDArray:
        """Higher is more normal. For a density, the log-density in the units of `X`.

        A row of the training table gets the score of a model that never saw it, unless `fit` was given `X_val`.
        """
        X = self._checked(X)
        return self._score_rows(X) if self.in_sample_ else self.calibrator_.held_out_scores(self, X)

    def anomaly_score(self, X: Any) -> NDArray:
        """The negative of `score_samples`."""
        return -self.score_samples(X)

    def p_values(self, X: Any) -> NDArray:
        """For each row, the share of normal rows that are at least as unusual."""
        scores = self._judged_rows(self._checked(X))
        return self._calibration().p_values(scores)

    def predict(self, X: Any) -> NDArray:
        """-1 for the rows whose p-value is at most `alpha`, and +1 for the others."""
        return np.where(self.p_values(X) <= self._checked_alpha(), -1, 1)

    def decision_function(self, X: Any) -> NDArray:
        """Negative for the rows that `predict` flags.

        It is `score_samples` less `offset_`, and lower still for a row with a value beyond its column's fence.
        """
        return self._judged_rows(self._checked(X)) - self.offset_

    @property
    def offset_(self) -> float:
        """The lowest score that raises no alarm at the level `alpha`."""
        return self._calibration().threshold(self._checked_alpha())

    def explain(self, X: Any) -> NDArray:
        """Rows × features: how far each row's score would rise if only that cell took its most plausible value."""
        return self._explain_rows(self._checked(X))

    def calibrate(self) -> Self:
        """Make the calibration now, rather than when it is first needed. Saving does this too."""
        self._require_fit()
        self.calibrator_.complete(self)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any) -> NDArray:
        self._require_fit()
        return checked_rows(self, X)

    def _checked_alpha(self) -> float:
        if not (isinstance(self.alpha, Real) and 0 < float(self.alpha) < 1):
            raise ValueError(f"alpha must lie between 0 and 1, such as 0.01 for 1%; got {self.alpha!r}")
        return float(self.alpha)

    def _calibration(self) -> Calibration:
        self._require_fit()
        return self.calibrator_.calibration(self)

    def _judged_rows(self, X: NDArray) -> NDArray:
        return self.calibrator_.fenced(self, X, self.calibrator_.held_out_scores(self, X))

    def _explain_rows(self, X: NDArray) -> NDArray:
        gains = self._model_gains(X)
        ceilings = self.calibrator_.ceilings(self, X)
        if len(crossed := np.flatnonzero(np.isfinite(ceilings).any(1))):
            scores, ceilings = self._score_rows(X[crossed])[:, None], ceilings[crossed]
            # A cell beyond its fence also lifts its own ceiling. Any other cell helps only up to the lowest ceiling.
            room = np.maximum(ceilings.min(1, keepdims=True) - scores, 0)
            lifted = gains[crossed] + np.maximum(scores - ceilings, 0)
            gains[crossed] = np.where(np.isfinite(ceilings), lifted, np.minimum(gains[crossed], room))
        return gains

    def _model_gains(self, X: NDArray) -> NDArray:
        if (explainer := self.explainer_.get()) is None:
            raise ValueError(f"the file of this {type(self).__name__} holds nothing to explain with; fit it again")
        return explainer.explain(self._score_rows, X)

    def _prepare_calibration(self, rows: Partition, *, memorised: bool = True, measured: NDArray | None = None) -> None:
        """The last step of a fit. It computes nothing."""
        self.in_sample_ = rows.given
        self.calibrator_ = Calibrator(rows, memorised, measured)
        self.explainer_: ExplainerOnDemand = ExplainerOnDemand(thin(rows.train, EXPLAINER_ROWS))

    def _give_scores_only(self) -> None:
        """For a detector inside another, which calibrates the scores itself."""
        memorised = self.calibrator_.memorised
        self.in_sample_, self.calibrator_ = True, Calibrator.from_state({}, self.n_features_in_)
        self.calibrator_.memorised = memorised
        self.explainer_ = ExplainerOnDemand(None)

    def _score_unit(self) -> float | None:
        """Divided by this, the scores of fits on similar rows can be compared. None says that it is not known."""
        return 1.0

    def _calibration_scores(self, X: NDArray, scores: NDArray) -> NDArray:
        """The scores with which these rows enter the calibration, given the `scores` that they get otherwise."""
        return scores

    def _fit_again(self, Xs: Sequence[NDArray], X_val: NDArray | None) -> Sequence[Self]:
        """Detectors with the settings of this fit, each fitted on one of the tables."""
        settings = dict(self._fitted_parameters)
        others = [clone(self).set_params(**settings) for _ in Xs]
        if "random_state" in settings:
            seed = settings["random_state"]
            for other in others:
                other.set_params(random_state=seed if isinstance(seed, Integral) else 0)
        for outcome in self.fit_stack(others, Xs, [X_val] * len(Xs)):
            outcome.check()
        return others

    def _get_own_state(self) -> State:
        explainer = self.explainer_.get()
        return nest("calibration", self.calibrator_.get_state()) | nest(
            "explainer", vars(explainer) if explainer else {}
        )

    def _set_own_state(self, state: State) -> None:
        self.in_sample_ = getattr(self, "in_sample_", False)
        self.calibrator_ = Calibrator.from_state(unnest("calibration", state), self.n_features_in_)
        explainer = unnest("explainer", state)
        self.explainer_ = ExplainerOnDemand(Explainer(**explainer) if explainer else None)


@dataclass(kw_only=True, eq=False, repr=False)
class ValidatingDetector(OutlierDetector, ABC):
    """A detector that holds rows out of its training, to stop it in time or to calibrate its alarms.

    Parameters
    ----------
    validation_fraction : the share of `X` that is held out when `fit` gets no `X_val`.
    random_state : decides the whole fit.
    """

    validation_fraction: float = 0.2
    random_state: int | np.random.RandomState | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = OutlierDetector._parameter_constraints | {
        "validation_fraction": [SHARE],
        "random_state": ["random_state"],
    }
