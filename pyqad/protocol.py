"""The protocol that every detector meets, ours or a user's, and how a host fits and reads such detectors."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from pyqad.errors import FitError, describe, lack_of_memory_as_fit_error
from pyqad.scaling import thin


@runtime_checkable
class Detector(Protocol):
    """What a model must offer to run in a study, from Python or from Julia.

    A model is any callable that takes hyperparameters as keywords and returns an object with these two methods. It
    need not inherit from this class. docs/adding-a-model.md lists what else it may offer, such as a search space, a
    training history, a state to save, and fitting in stacks.

    Examples
    --------
    >>> import pyqad
    >>> class Distance:
    ...     def fit(self, X, y=None, *, X_val=None):
    ...         self.centre = X.mean(0)
    ...         return self
    ...
    ...     def anomaly_score(self, X):
    ...         return abs(X - self.centre).sum(1)
    >>> isinstance(Distance(), pyqad.Detector)
    True
    """

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None) -> Self:
        """Learn from `X`, rows × features. `X_val` holds the host's normal validation rows."""

    def anomaly_score(self, X: Any) -> NDArray:
        """One score per row; higher is more anomalous."""


Factory = Callable[..., Detector]
Space = Mapping[str, Sequence[Any]]  # the values that a search may give each hyperparameter
# With device="auto", work that takes one core less than this stays on the CPU. Starting a GPU takes about as long.
GPU_PAYS_SECONDS = 3.0


class Outcome(NamedTuple):
    """How one fit went. A class's `fit_stack(detectors, Xs, X_vals)` returns one for each detector."""

    seconds: float  # for a member of a stack, its share
    error: Exception | None = None

    def check(self) -> None:
        if self.error is not None:
            raise self.error


class Stacking(NamedTuple):
    """What a study's planner needs to know of an unfitted detector. Its `stacking(rows, features)` returns this."""

    key: Any  # detectors of one class with equal keys gain from one `fit_stack` call
    members: int  # the most that one call should take
    cost: float  # a rough guess at its seconds on one core, only to start long fits first
    training: Any = None  # detectors on the same rows share one training if this is equal and not None
    arithmetic: float = math.inf  # the part of `cost` that a GPU would take over


def attempt(fit: Callable[..., object], *args: Any, **kwargs: Any) -> Outcome:
    """Call `fit`, and return its time and its error, if any, in place of raising that."""
    started = perf_counter()
    try:
        with lack_of_memory_as_fit_error():
            fit(*args, **kwargs)
    except Exception as error:  # a user's detector can fail in any way; the outcome carries the reason
        return Outcome(perf_counter() - started, error)
    return Outcome(perf_counter() - started)


def fit_each(detectors: Sequence[Detector], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
    """Fit every detector, in stacks where its class can. A failure is an outcome and stops no other fit."""
    by_class: dict[Any, list[int]] = defaultdict(list)
    for index, detector in enumerate(detectors):
        by_class[type(detector)].append(index)
    outcomes: dict[int, Outcome] = {}
    for kind, indices in by_class.items():
        if _stacks_its_own_fit(kind):
            group = ([items[i] for i in indices] for items in (detectors, Xs, X_vals))
            outcomes.update(zip(indices, kind.fit_stack(*group), strict=True))
        else:
            outcomes.update((i, attempt(detectors[i].fit, Xs[i], X_val=X_vals[i])) for i in indices)
    return [outcomes[index] for index in range(len(detectors))]


def _stacks_its_own_fit(kind: Any) -> bool:
    """A subclass that replaces `fit` alone has changed the fit, which an inherited `fit_stack` would not know."""
    owner = next(base for base in kind.__mro__ if base is object or {"fit", "fit_stack"} & vars(base).keys())
    return "fit_stack" in vars(owner)


def fit_many[D: Detector](detectors: Sequence[D], Xs: Sequence[Any], X_vals: Sequence[Any] | None = None) -> list[D]:
    """Fit many detectors at once. Those whose models have the same shape train as one stack, which is far faster.

    A fit that diverges or runs out of memory fails alone: a warning gives the reason, and so does any use of that
    detector. Any other error, such as invalid input, is raised once the rest are fitted.

    Parameters
    ----------
    detectors : sequence of detectors
        The detectors, of any classes. Each must be an object of its own.
    Xs : sequence of tables
        The training rows of each detector. The same table may be given several times.
    X_vals : sequence of tables, default=None
        The normal validation rows of each detector, or None for one that should hold rows out itself.

    Returns
    -------
    list
        The same detectors, fitted.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detectors = [pyqad.MAF(max_iter=20, random_state=seed) for seed in range(5)]
    >>> [detector.n_iter_ for detector in pyqad.fit_many(detectors, [X] * 5)]
    [20, 20, 20, 20, 20]
    """
    detectors = list(detectors)
    X_vals = [None] * len(detectors) if X_vals is None else X_vals
    for name, tables in (("Xs", Xs), ("X_vals", X_vals)):
        if len(tables) != len(detectors):
            raise ValueError(f"{name} needs one table per detector: got {len(tables)} for {len(detectors)}")
    if len(set(map(id, detectors))) < len(detectors):
        raise ValueError("the same detector object appears twice; make one detector per fit")
    for index, (_, error) in enumerate(fit_each(detectors, Xs, X_vals)):
        if isinstance(error, FitError):
            warnings.warn(f"detector {index} is not fitted. {describe(error)}", RuntimeWarning, stacklevel=2)
        elif error is not None:
            error.add_note(f"while fitting detector {index}")
            raise error
    return detectors


def checked_scores(detector: Detector, X: NDArray) -> NDArray:
    """The detector's anomaly scores as a float64 vector, one per row."""
    scores = np.asarray(detector.anomaly_score(X), dtype=np.float64)
    if scores.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(f"anomaly_score must give one score per row: got shape {scores.shape} for {len(X)} rows")
    return scores.ravel()


def handed_over(detector: Detector, X: NDArray) -> NDArray:
    """The rows as a detector may have them. The host keeps using its own, so a user's detector gets a copy."""
    return X if type(detector).__module__.startswith("pyqad.") else X.copy()


def show_anomalies(detector: Detector, outcome: Outcome, anomalies: NDArray) -> Outcome:
    """After a fit, give the validation anomalies to a detector that asks for labels."""
    wanted = thin(anomalies, getattr(detector, "max_labels", 0))
    if outcome.error is not None or not len(wanted):
        return outcome
    seconds, error = attempt(detector.learn_anomalies, wanted.copy())  # type: ignore[attr-defined]
    return Outcome(outcome.seconds + seconds, error)


def summary_of(detector: Detector) -> dict[str, Any]:
    """The size, the steps and the end of a fit, under the names that a record has for them."""
    steps = getattr(detector, "n_iter_", None)
    return {
        "npars": int(getattr(detector, "n_params_", None) or 0),
        "niter": 0 if steps is None else int(np.max(steps)),
        "stop_reason": str(getattr(detector, "stop_reason_", "")),
    }


def history_of(detector: Detector) -> dict[str, NDArray]:
    """`history_` as named numeric vectors. A plain sequence is the training loss."""
    history = getattr(detector, "history_", None)
    if history is None:
        return {}
    named = history if isinstance(history, Mapping) else {"training_loss": history}
    vectors = {str(name).replace("/", "."): np.ravel(values) for name, values in named.items()}
    return {name: values for name, values in vectors.items() if values.dtype.kind in "iuf"}
