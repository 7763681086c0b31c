"""What all detectors share: checking their input, their fitted state, and the way from scores to alarms."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Number, Real
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, OutlierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import validate_data

from pyqad.detectors import model_files
from pyqad.detectors.calibration import Calibration, Calibrator
from pyqad.detectors.docstrings import completed_docstring
from pyqad.detectors.explanations import Explainer, ExplainerOnDemand
from pyqad.detectors.model_files import State, nest, unnest
from pyqad.detectors.partition import Partition
from pyqad.errors import FitError, lack_of_memory_as_fit_error
from pyqad.protocol import Outcome
from pyqad.scaling import thin
from pyqad.sklearn_private import SHARE

FLOATS = (np.float64, np.float32)
MAX_SPARSE_CELLS = 2_000_000_000
EXPLAINER_ROWS = 2000
FREE_AFTER_FIT = ("alpha", "device")  # these parameters change nothing that was learnt


def checked_training_rows(detector: BaseEstimator, X: Any, minimum: int) -> NDArray:
    """Check `X`, and note its columns on the detector."""
    return _validated(detector, X, ensure_min_samples=minimum)


def _validated(detector: BaseEstimator, X: Any, **options: Any) -> NDArray:
    finite = "allow-nan" if get_tags(detector).input_tags.allow_nan else True
    return dense(validate_data(detector, X, accept_sparse="csr", dtype=FLOATS, ensure_all_finite=finite, **options))


def checked_rows(detector: BaseEstimator, X: Any) -> NDArray:
    """Check `X` against the columns that the detector was fitted on."""
    # The general check takes longer than scoring a few rows does.
    if (
        type(X) is np.ndarray
        and X.dtype in FLOATS
        and X.shape[1:] == (detector.n_features_in_,)
        and 0 < X.size <= 100_000
        and not hasattr(detector, "feature_names_in_")
        and np.isfinite(X).all()
    ):
        return X
    return _validated(detector, X, reset=False)


def checked_validation_rows(detector: BaseEstimator, X_val: Any) -> NDArray:
    try:
        return checked_rows(detector, X_val)
    except ValueError as error:
        raise ValueError(f"X_val is not usable: {error}") from error


def checked_incomplete_rows(detector: BaseEstimator, X: Any) -> NDArray:
    return validate_data(detector, X, dtype=FLOATS, reset=False, ensure_all_finite="allow-nan")


def dense(X: Any) -> Any:
    """No model can skip a sparse matrix's zeros, so they are filled in. Anything else is left as it is."""
    if not issparse(X):
        return X
    if (cells := math.prod(X.shape)) > MAX_SPARSE_CELLS:
        raise ValueError(f"the sparse table has {cells:,} cells with its zeros; the limit is {MAX_SPARSE_CELLS:,}")
    return X.toarray()


def _same(now: Any, then: Any) -> bool:
    """Whether a parameter is unchanged. After pickling, a number or a text is equal to what it was, not identical."""
    return now is then or (isinstance(then, Number | str | tuple | list) and type(now) is type(then) and now == then)


class StatefulDetector(BaseEstimator, ABC):
    """What all of pyqad's detectors share: knowing whether they are fitted, and being saved."""

    # Fitted attributes that are numbers, text or arrays. Each is saved if it is there.
    _plain_state: ClassVar[tuple[str, ...]] = ()
    _fitted_parameters: dict[str, Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__ and cls.__module__.startswith("pyqad."):
            cls.__doc__ = completed_docstring(
                cls, [base for base in cls.__mro__[1:] if issubclass(base, StatefulDetector)]
            )

    @abstractmethod
    def _get_own_state(self) -> State: ...

    @abstractmethod
    def _set_own_state(self, state: State) -> None: ...

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted detector to an HDF5 file that `pyqad.load` reads.

        Parameters
        ----------
        path : str or path
            The file. One that exists is replaced, whole or not at all.
        """
        model_files.save(self, path)

    def get_state(self) -> State:
        """Return all that the fit has learnt, as a dictionary of arrays."""
        self._require_fit()
        now = self.get_params(deep=False)
        if changed := [name for name, value in self._fitted_parameters.items() if not _same(now[name], value)]:
            raise ValueError(f"{changed[0]} was set after the fit; fit again before saving")
        plain = {name: getattr(self, name) for name in ("n_features_in_", *self._plain_state) if hasattr(self, name)}
        if hasattr(self, "feature_names_in_"):
            plain["feature_names_in_"] = self.feature_names_in_.astype(str)
        return nest("attributes", plain) | self._get_own_state()

    def set_state(self, state: State) -> None:
        """Become the fitted detector whose `get_state` gave `state`. The parameters must be the same."""
        self._forget_fit()
        for name, value in unnest("attributes", state).items():
            if name == "feature_names_in_":
                self.feature_names_in_: NDArray = value.astype(object)
            elif name in ("n_features_in_", *self._plain_state):
                setattr(self, name, value if value.ndim else value.item())
        self._set_own_state(state)
        self._mark_fitted()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.__sklearn_is_fitted__() and str(state.get("device", "cpu")) not in ("cpu", "auto"):
            from pyqad.training.devices import device_or_auto  # it imports PyTorch, which baselines do not need

            self.device = device_or_auto(state["device"])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_parameters")

    def _mark_fitted(self) -> None:
        self._fitted_parameters = {
            name: value for name, value in self.get_params(deep=False).items() if name not in FREE_AFTER_FIT
        }

    def _forget_fit(self) -> None:
        """A refit that fails must not leave the old model answering for the new table."""
        for name in [name for name in vars(self) if name == "_fitted_parameters" or name.endswith("_")]:
            delattr(self, name)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Around a fit, or a part of it. After a `FitError`, any use of the detector gives the reason."""
        try:
            with lack_of_memory_as_fit_error():
                yield
        except FitError as error:
            self.failure_ = str(error)
            raise

    def _require_fit(self) -> None:
        if hasattr(self, "failure_"):
            raise FitError(f"this {type(self).__name__} is not fitted, because its fit failed: {self.failure_}")
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")


# A dataclass gives scikit-learn the signature that it reads, with no subclass repeating the shared hyperparameters.
@dataclass(kw_only=True, eq=False, repr=False)
class OutlierDetector(OutlierMixin, StatefulDetector, ABC):
    """A scikit-learn outlier detector whose p-values and alarms come from rows that its model has not seen.

    The calibration is made when it is first needed, and can take five more fits. See docs/alarms.md.

    Parameters
    ----------
    alpha : float
        The share of normal rows that `predict` flags at most. It can be changed after the fit.

    Attributes
    ----------
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        The names of the features, if the training table had names.
    offset_ : float
        The lowest score that raises no alarm at the level `alpha`.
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

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None) -> Self:
        """Learn what the rows normally look like.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The training rows, which should be mostly normal. All cells must be finite numbers.
        y : None
            It is ignored, and only there for scikit-learn.
        X_val : array or data frame, default=None
            Normal rows that calibrate the alarms, and that stop the training if the model has steps. With them, all of
            `X` trains. Without them, such a model holds out some rows of `X`.

        Returns
        -------
        self
            The fitted detector.
        """
        self.fit_stack([self], [X], [X_val])[0].check()
        return self

    def score_samples(self, X: Any) -> NDArray:
        """Score each row, higher for more normal ones. A density gives its logarithm, in the units of `X`.

        A row of the training table gets the score of a model that never saw it, unless `fit` was given `X_val`.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The rows, with the columns that the detector was fitted on.

        Returns
        -------
        ndarray of shape (rows,)
            The scores.
        """
        X = self._checked(X)
        return self._score_rows(X) if self.in_sample_ else self.calibrator_.held_out_scores(self, X)

    def anomaly_score(self, X: Any) -> NDArray:
        """Score each row, higher for more anomalous ones, as GenerativeAD.jl and PyOD do.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The rows, with the columns that the detector was fitted on.

        Returns
        -------
        ndarray of shape (rows,)
            The negative of `score_samples`.
        """
        return -self.score_samples(X)

    def p_values(self, X: Any) -> NDArray:
        """Give each row the share of normal rows that are at least as unusual.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The rows, with the columns that the detector was fitted on.

        Returns
        -------
        ndarray of shape (rows,)
            The p-values. They do not depend on `alpha`.
        """
        X = self._checked(X)
        return self._p_values(X, self._judged_rows(X))

    def predict(self, X: Any) -> NDArray:
        """Decide which rows are anomalies.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The rows, with the columns that the detector was fitted on.

        Returns
        -------
        ndarray of shape (rows,)
            -1 for the rows whose p-value is at most `alpha`, and +1 for the others.
        """
        return np.where(self.p_values(X) <= self._checked_alpha(), -1, 1)

    def decision_function(self, X: Any) -> NDArray:
        """Give each row a number that is negative exactly where `predict` finds an anomaly.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The rows, with the columns that the detector was fitted on.

        Returns
        -------
        ndarray of shape (rows,)
            `score_samples` less `offset_`, and lower still for a row with a value beyond its column's fence.
        """
        X, alpha = self._checked(X), self._checked_alpha()
        margins = self._judged_rows(X)
        for rows, calibration in self._calibrations(X):
            margins[rows] -= calibration.threshold(alpha)
        return margins

    @property
    def offset_(self) -> float:
        """The lowest score that raises no alarm at the level `alpha`."""
        return self._calibration().threshold(self._checked_alpha())

    def explain(self, X: Any) -> NDArray:
        """Say how much each cell is to blame for its row's score.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The rows, with the columns that the detector was fitted on.

        Returns
        -------
        ndarray of shape (rows, features)
            How far the row's score would rise if only that cell took its most plausible value.
        """
        return self._explain_rows(self._checked(X))

    def calibrate(self) -> Self:
        """Make the calibration now, rather than when it is first needed, as saving does. Returns the detector."""
        self._require_fit()
        self.calibrator_.complete(self)
        return self

    def recalibrate(self, X: Any) -> Self:
        """Renew the thresholds of the alarms from recent rows, without training.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            At least 20 mostly normal rows, and better a few hundred. They replace the rows that calibrated before.

        Returns
        -------
        self
            The detector.
        """
        self._renew(self._checked(X))
        return self

    def _renew(self, X: NDArray) -> None:
        self.calibrator_: Calibrator = self.calibrator_.renewed(self, X, self._measured())

    def _measured(self) -> NDArray | None:
        """Which columns hold numbers rather than categories. None says that all do."""
        return None

    def _calibrations(self, X: NDArray, by: str | None = None) -> Sequence[tuple[Any, Calibration]]:
        """The rows of `X` in groups, each with the calibration that judges it."""
        if by is not None:
            raise ValueError("only a model from `pyqad fit` or TableDetector can keep the rate within groups")
        return [(slice(None), self._calibration())]

    def _p_values(self, X: NDArray, scores: NDArray, by: str | None = None) -> NDArray:
        p_values = np.empty(len(X))
        for rows, calibration in self._calibrations(X, by):
            p_values[rows] = calibration.p_values(scores[rows])
        return p_values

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

    def _prepare_calibration(self, rows: Partition, *, memorised: bool = True, slack: NDArray | float = 0.0) -> None:
        """The last step of a fit. It computes nothing."""
        self.in_sample_ = rows.given
        self.calibrator_ = Calibrator(rows, memorised, self._measured(), slack)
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
        state, explainer = nest("calibration", self.calibrator_.get_state()), self.explainer_.get()
        return state | nest("explainer", vars(explainer) if explainer else {})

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
    validation_fraction : float
        The share of the rows that is held out when `fit` gets no `X_val`.
    random_state : int, RandomState or None
        The seed of the whole fit. The same seed gives the same model on the same machine.
    """

    validation_fraction: float = 0.2
    random_state: int | np.random.RandomState | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = OutlierDetector._parameter_constraints | {
        "validation_fraction": [SHARE],
        "random_state": ["random_state"],
    }

    def _fit_again(self, Xs: Sequence[NDArray], X_val: NDArray | None) -> Sequence[Self]:
        return super()._fit_again(Xs, Xs[0][:1] if X_val is None else X_val)  # any X_val lets a whole table train


REMEMBERED_QUERIES = 4  # a study scores three parts of a split, and a fit its held-out rows
MAX_REMEMBERED_ROWS = 100_000


class Memo[T]:
    """Answers a query once for all the detectors that share the work behind it."""

    def __init__(self) -> None:
        self.users = 0
        self._answers: dict[tuple[bytes, str], T] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_answers": {}}

    def answer(self, X: NDArray, compute: Callable[[NDArray], T]) -> T:
        """`compute(X)`, which the caller must not change."""
        if (self.users < 2 and not self._answers) or len(X) > MAX_REMEMBERED_ROWS:
            return compute(X)
        if (answer := self._answers.get(self._key(X))) is None:
            self.remember(X, answer := compute(X))
        return answer

    def remember(self, X: NDArray, answer: T) -> None:
        self._answers = dict([*self._answers.items(), (self._key(X), answer)][-REMEMBERED_QUERIES:])

    @staticmethod
    def _key(X: NDArray) -> tuple[bytes, str]:
        return hashlib.sha256(np.ascontiguousarray(X).data).digest(), X.dtype.str
