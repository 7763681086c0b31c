"""The detector that needs no tuning."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pyqad.detectors.base import ValidatingDetector, checked_rows, checked_training_rows, checked_validation_rows
from pyqad.detectors.evidence import TYPICAL_ROWS, WEIGHTS, Evidence, labelled_weights, spread_of
from pyqad.detectors.flows import MAF
from pyqad.detectors.migrations import FORMAT_2_EVIDENCE, Format2Evidence
from pyqad.detectors.model_files import State, unnest
from pyqad.detectors.neural import training_key
from pyqad.detectors.partition import HoldOut, Partition
from pyqad.detectors.repeats import Repeats, without_copies
from pyqad.errors import FitError
from pyqad.protocol import Outcome, Space, Stacking, attempt, fit_each
from pyqad.scaling import thin
from pyqad.sklearn_private import COUNT, COUNT_OR_ZERO
from pyqad.training.threads import map_on_cores, usable_threads

MAX_LABELS = 10_000
FEW_ROWS = 20  # so few validation rows cannot stand for the normal ones
CHUNK_CELLS = 500_000
ROWS_PER_THREAD = 1000  # fewer would not repay a thread
# A row is never its own neighbour, and the flow has a minor say. So the score favours a training row only once
# the flow has drawn it this often, or less often in a table with more columns than this.
VISITS, WIDE_TABLE = 20, 25


@dataclass(kw_only=True, eq=False, repr=False)
class AutoDetector(ValidatingDetector):
    """The detector that needs no tuning. It weighs a row's neighbours, its rare values, a flow and a broad density.

    Its score is not a normalised density, and its model file holds up to 200,000 of the training rows. docs/models.md
    describes the score.

    Parameters
    ----------
    max_iter : int
        The training steps of the flow.
    max_labels : int
        How many of its validation anomalies a study, or GenerativeAD.jl, gives to `learn_anomalies`.
    device : str
        Where the flow runs: "cpu", "cuda", "cuda:N", or "auto" for a GPU only where that pays.

    Attributes
    ----------
    n_iter_ : int
        The training steps that the flow took.
    n_params_ : int
        The weights of the flow, and the cells of the rows that it keeps.

    References
    ----------
    The combination is pyqad's own. `MAF`, `KNN` and `LOF` name the papers behind its parts.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.AutoDetector(max_iter=50, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    max_iter: int = 300
    max_labels: int = 0
    device: str = "auto"

    search_space: ClassVar[Space] = {"max_labels": [0, MAX_LABELS]}
    _plain_state: ClassVar[tuple[str, ...]] = (
        *ValidatingDetector._plain_state,
        *("weights_", "labelled_weights_", "frontier_", "anomalies_", "n_iter_", "n_params_"),
    )
    _parameter_constraints: ClassVar[dict[str, Any]] = ValidatingDetector._parameter_constraints | {
        "max_iter": [COUNT],
        "max_labels": [COUNT_OR_ZERO],
        "device": [str, torch.device],
    }

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Learn from `X`, which may hold some unlabelled anomalies.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The training rows, which should be mostly normal. All cells must be finite numbers.
        y : None
            It is ignored, and only there for scikit-learn.
        X_val : array or data frame, default=None
            Rows that calibrate the alarms. With them, all of `X` trains. Without them, a large table has some of its
            rows held out.
        y_val : array of shape (rows,), default=None
            1 for the rows of `X_val` that are anomalies, which go to `learn_anomalies`, and 0 for the others.

        Returns
        -------
        self
            The fitted detector.
        """
        marked = np.zeros(0, bool) if y_val is None else _marked_rows(X_val, y_val)
        if marked.any():
            table = X_val if hasattr(X_val, "iloc") else np.asarray(X_val)
            anomalies, X_val = table[marked], None if marked.all() else table[~marked]
        self.fit_stack([self], [X], [X_val])[0].check()
        return self.learn_anomalies(anomalies) if marked.any() else self

    def learn_anomalies(self, X: Any) -> Self:
        """Weigh the evidence towards known anomalies, in place of any that were given before. Nothing is retrained.

        Rows far beyond all normal ones still score as anomalies, however unlike the known ones they are.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The anomalies.

        Returns
        -------
        self
            The detector.
        """
        self._require_fit()
        if not hasattr(self, "rows_"):
            raise ValueError("a model file holds no validation rows to weigh labels against; fit again first")
        self.anomalies_ = thin(checked_rows(self, X), MAX_LABELS).copy()
        assert isinstance(self.evidence_, Evidence)
        self.evidence_: Evidence | Format2Evidence = self.evidence_.with_anomalies(self.anomalies_)
        unseen = self.rows_.stopping
        normal = self.evidence_.terms(unseen if len(unseen) > FEW_ROWS else thin(self.rows_.train, TYPICAL_ROWS))
        # Being near a known anomaly, which the last terms measure, never makes a row more normal.
        anomalous = self.evidence_.terms(self.anomalies_)
        self.labelled_weights_ = labelled_weights(normal, anomalous, free=1 + len(WEIGHTS), trust=np.ones(1))
        unlabelled, labelled = normal[:, 0], normal @ self.labelled_weights_
        self.frontier_ = np.array([unlabelled.max() + spread_of(unlabelled), labelled.max()])
        self._prepare_calibration(self.rows_, memorised=self.calibrator_.memorised)
        return self

    @staticmethod
    def fit_stack(detectors: Sequence[AutoDetector], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
        """Fit each detector on its table. The flows of all of them train in stacks."""
        outcomes = [attempt(each._start, X, X_val) for each, X, X_val in zip(detectors, Xs, X_vals, strict=True)]
        alike: dict[object, list[int]] = defaultdict(list)  # they differ only in the labels that they will get
        for index, each in enumerate(detectors):
            if outcomes[index].error is None:
                alike[training_key(each, Xs[index], X_vals[index])].append(index)
        leaders = [detectors[group[0]] for group in alike.values()]
        jobs = [(each.flow_, each.rows_.train, each.rows_.train[:1]) for each in leaders]
        trained = fit_each(*zip(*jobs, strict=True)) if jobs else []
        for leader, group, flow in zip(leaders, alike.values(), trained, strict=True):
            seconds, error = attempt(leader._finish, flow)
            for index in group:
                outcomes[index] = Outcome(seconds + outcomes[index].seconds + flow.seconds, error)
                if error is None:
                    detectors[index]._take_fit_of(leader)
                elif isinstance(error, FitError):
                    detectors[index].failure_ = str(error)
        return outcomes

    def stacking(self, rows: int, features: int) -> Stacking:
        self._validate_params()
        flow = self._flow(0).stacking(rows, features)
        return Stacking(flow.key, flow.members, flow.cost + 3e-5 * rows, self._training(), flow.arithmetic)

    def _training(self) -> Hashable:
        return tuple(value for name, value in self.get_params(deep=False).items() if name != "max_labels")

    def _flow(self, seed: int) -> MAF:
        """It leaves out the tenth of the rows that are likeliest to be anomalies."""
        size: dict[str, Any] = {"nflows": 3, "hdim": 48, "lr": 1e-2, "max_iter": self.max_iter}
        return MAF(interval=(0.1, 1), random_state=seed, device=self.device, **size)

    def _start(self, X: Any, X_val: Any) -> None:
        self._forget_fit()
        self._validate_params()
        X = checked_training_rows(self, X, minimum=3 if X_val is None else 2)
        state = self.random_state
        rng = np.random.default_rng(state.randint(2**31) if isinstance(state, np.random.RandomState) else state)
        if X_val is None:
            self.rows_ = HoldOut.draw(Repeats.of(X), self.validation_fraction, rng).without_stopping().of(X)
        else:
            self.rows_ = Partition.of_given(X, checked_validation_rows(self, X_val))
        self.flow_ = self._flow(int(rng.integers(2**31)))

    def _finish(self, flow: Outcome) -> None:
        flow.check()
        self.flow_._give_scores_only()
        rows, distinct = self.rows_, without_copies(self.rows_.train)
        self.evidence_ = evidence = Evidence.fit(self.flow_, distinct if len(distinct) > 1 else rows.train)
        self.weights_: NDArray = np.ones(1)  # of the leading terms, where there are no labels
        self.n_iter_ = self.max_iter
        self.n_params_ = self.flow_.n_params_ + evidence.normal.rows.size
        visits = self.max_iter * self.flow_.batchsize / len(rows.train)
        self._prepare_calibration(rows, memorised=visits * max(1, rows.train.shape[1] / WIDE_TABLE) >= VISITS)
        self.rows_ = self.calibrator_.rows or rows  # of a large table, only a sample is kept

    def _take_fit_of(self, leader: AutoDetector) -> None:
        for name in [name for name in vars(leader) if name.endswith("_")]:
            setattr(self, name, getattr(leader, name))
        self._mark_fitted()

    def _fit_again(self, Xs: Sequence[NDArray], X_val: NDArray | None) -> Sequence[Self]:
        others = super()._fit_again(Xs, X_val)
        return [each.learn_anomalies(self.anomalies_) for each in others] if hasattr(self, "anomalies_") else others

    def _score_rows(self, X: NDArray) -> NDArray:
        threads = max(1, min(usable_threads(), len(X) // ROWS_PER_THREAD))
        rounds = 1 + len(X) * max(X.shape[1], 32) // (threads * CHUNK_CELLS)
        parts = np.array_split(X, min(len(X), threads * rounds))
        return -np.concatenate(map_on_cores(lambda part: self._weigh(self.evidence_.terms(part)), parts))

    def _weigh(self, terms: NDArray) -> NDArray:
        """The anomaly score. Beyond the edge of the normal rows, labels can raise it but never lower it."""
        unlabelled = terms[:, : len(self.weights_)] @ self.weights_
        if not hasattr(self, "labelled_weights_"):
            return unlabelled
        labelled, (edge, top) = terms @ self.labelled_weights_, self.frontier_
        return np.where(unlabelled > edge, np.maximum(labelled, top + unlabelled - edge), labelled)

    def _get_own_state(self) -> State:
        return super()._get_own_state() | self.evidence_.get_state()

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        if earlier := unnest(FORMAT_2_EVIDENCE, state):
            self.evidence_ = Format2Evidence(earlier, self.n_features_in_, self.device)
        else:
            self.evidence_ = Evidence.from_state(state, self._flow(0), self.n_features_in_)


def _marked_rows(X_val: Any, y_val: Any) -> NDArray:
    labels = np.asarray(y_val)
    if X_val is None or labels.shape != (len(X_val),):
        rows = "no X_val" if X_val is None else f"{len(X_val)} rows"
        raise ValueError(f"y_val needs one label per row of X_val: got shape {labels.shape} for {rows}")
    if (other := ~np.isin(labels, (0, 1))).any():
        raise ValueError(f"y_val must be 1 for anomalies and 0 for normal rows; got {labels[other].tolist()[0]!r}")
    return labels == 1
