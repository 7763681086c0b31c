"""The detector that needs no tuning."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pyqad.detectors.base import ValidatingDetector, checked_rows, checked_training_rows, checked_validation_rows
from pyqad.detectors.evidence import (
    MAX_ROWS,
    Evidence,
    NeighbourDensity,
    labelled_weights,
    spread_of,
    unlabelled_weights,
)
from pyqad.detectors.flows import MAF
from pyqad.detectors.model_files import State, nest, nest_fields, unnest
from pyqad.detectors.neural import training_key
from pyqad.detectors.partition import HoldOut, Partition
from pyqad.detectors.repeats import Repeats, without_copies
from pyqad.errors import FitError
from pyqad.protocol import Outcome, Space, Stacking, attempt, fit_each
from pyqad.scaling import thin
from pyqad.sklearn_private import COUNT, COUNT_OR_ZERO

NOISE_LEVELS = (0.1, 0.3)
TYPICAL_ROWS = 500
CHUNK_CELLS = 500_000
# A row is never its own neighbour, and the flows have a minor say. So the score favours a training row only once
# the flows have drawn it this often, or less often in a table with more columns than this.
VISITS, WIDE_TABLE = 20, 25


@dataclass(kw_only=True, eq=False, repr=False)
class AutoDetector(ValidatingDetector):
    """The detector that needs no tuning. It joins distances to neighbours, two flows and broad densities in one score.

    Its score is not a normalised density, and its model file holds up to 10,000 of the training rows. docs/models.md
    describes the score.

    Parameters
    ----------
    max_iter : int
        The training steps of the flows.
    max_labels : int
        How many of its validation anomalies a study, or GenerativeAD.jl, gives to `learn_anomalies`.
    device : str
        Where the flows run: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.

    Attributes
    ----------
    n_iter_ : int
        The training steps that each flow took.
    n_params_ : int
        The weights of the flows, and the cells of the rows that it keeps.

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

    max_iter: int = 1000
    max_labels: int = 0
    device: str = "auto"

    search_space: ClassVar[Space] = {"max_labels": [0, MAX_ROWS]}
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
            Rows that set the weights of the evidence and calibrate the alarms. With them, all of `X` trains. Without
            them, some rows of `X` are held out.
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
        self.anomalies_ = thin(checked_rows(self, X), MAX_ROWS).copy()
        self.evidence_: Evidence = self.evidence_.with_anomalies(self.anomalies_)
        normal = self.evidence_.terms(self.rows_.stopping)
        self.labelled_weights_ = labelled_weights(normal, self.evidence_.terms(self.anomalies_), self.weights_)
        unlabelled, labelled = normal[:, : len(self.weights_)] @ self.weights_, normal @ self.labelled_weights_
        self.frontier_ = np.array([unlabelled.max() + spread_of(unlabelled), labelled.max()])
        self._prepare_calibration(self.rows_, memorised=self.calibrator_.memorised)
        return self

    @staticmethod
    def fit_stack(detectors: Sequence["AutoDetector"], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
        """Fit each detector on its table. The flows of all of them train in stacks."""
        outcomes = [attempt(each._start, X, X_val) for each, X, X_val in zip(detectors, Xs, X_vals, strict=True)]
        alike: dict[object, list[int]] = defaultdict(list)  # they differ only in the labels that they will get
        for index, each in enumerate(detectors):
            if outcomes[index].error is None:
                alike[training_key(each, Xs[index], X_vals[index])].append(index)
        leaders = [detectors[group[0]] for group in alike.values()]
        jobs = [(flow, each.rows_.train, each.rows_.stopping[:1]) for each in leaders for flow in each.flows_]
        trained = iter(fit_each(*zip(*jobs, strict=True)) if jobs else [])
        for leader, group in zip(leaders, alike.values(), strict=True):
            flows = [next(trained) for _ in leader.flows_]
            seconds, error = attempt(leader._finish, flows)
            for index in group:
                outcomes[index] = Outcome(seconds + sum(each.seconds for each in (outcomes[index], *flows)), error)
                if error is None:
                    detectors[index]._take_fit_of(leader)
                elif isinstance(error, FitError):
                    detectors[index].failure_ = str(error)
        return outcomes

    def stacking(self, rows: int, features: int) -> Stacking:
        self._validate_params()
        flow = self._flows(0)[0].stacking(rows, features)
        count = len(NOISE_LEVELS)
        return Stacking(flow.key, max(1, flow.members // count), count * flow.cost, self._training())

    def _training(self) -> Hashable:
        return tuple(value for name, value in self.get_params(deep=False).items() if name != "max_labels")

    def _flows(self, seed: int) -> list[MAF]:
        shared: dict[str, Any] = {"lr": 3e-3, "patience": None, "check_interval": 100, "max_iter": self.max_iter}
        return [
            MAF(noise=noise, ordering="random", random_state=seed + index, device=self.device, **shared)
            for index, noise in enumerate(NOISE_LEVELS)
        ]

    def _start(self, X: Any, X_val: Any) -> None:
        self._forget_fit()
        self._validate_params()
        X = checked_training_rows(self, X, minimum=3 if X_val is None else 2)
        state = self.random_state
        rng = np.random.default_rng(state.randint(2**31) if isinstance(state, np.random.RandomState) else state)
        if X_val is None:
            self.rows_ = HoldOut.draw(Repeats.of(X), self.validation_fraction, rng).of(X)
        else:
            self.rows_ = Partition.of_given(X, checked_validation_rows(self, X_val))
        self.flows_ = self._flows(int(rng.integers(2**31)))

    def _finish(self, flows: Sequence[Outcome]) -> None:
        for outcome in flows:
            outcome.check()
        for flow in self.flows_:
            flow._give_scores_only()
        rows, distinct = self.rows_, without_copies(self.rows_.train)
        typical = np.concatenate([thin(rows.train, TYPICAL_ROWS), rows.stopping])
        self.evidence_ = Evidence.fit(self.flows_, distinct if len(distinct) > 1 else rows.train, typical)
        self.weights_: NDArray = unlabelled_weights(self.evidence_.terms(typical))
        self.n_iter_ = self.max_iter
        self.n_params_ = sum(flow.n_params_ for flow in self.flows_) + self.evidence_.normal.rows.size
        visits = self.max_iter * self.flows_[0].batchsize / len(rows.train)
        self._prepare_calibration(rows, memorised=visits * max(1, rows.train.shape[1] / WIDE_TABLE) >= VISITS)
        self.rows_ = self.calibrator_.rows or rows  # of a large table, only a sample is kept

    def _take_fit_of(self, leader: "AutoDetector") -> None:
        for name in [name for name in vars(leader) if name.endswith("_")]:
            setattr(self, name, getattr(leader, name))
        self._mark_fitted()

    def _fit_again(self, Xs: Sequence[NDArray], X_val: NDArray | None) -> Sequence[Self]:
        others = super()._fit_again(Xs, X_val)
        return [each.learn_anomalies(self.anomalies_) for each in others] if hasattr(self, "anomalies_") else others

    def _score_rows(self, X: NDArray) -> NDArray:
        parts = np.array_split(X, min(len(X), 1 + len(X) * max(X.shape[1], 32) // CHUNK_CELLS))
        return -np.concatenate([self._weigh(self.evidence_.terms(part)) for part in parts])

    def _weigh(self, terms: NDArray) -> NDArray:
        """The anomaly score. Beyond the edge of the normal rows, labels can raise it but never lower it."""
        unlabelled = terms[:, : len(self.weights_)] @ self.weights_
        if not hasattr(self, "labelled_weights_"):
            return unlabelled
        labelled, (edge, top) = terms @ self.labelled_weights_, self.frontier_
        return np.where(unlabelled > edge, np.maximum(labelled, top + unlabelled - edge), labelled)

    def _get_own_state(self) -> State:
        evidence, state = self.evidence_, super()._get_own_state()
        for index, flow in enumerate(self.flows_):
            state |= nest(f"flow{index}", flow.get_model_state())
        for name, density in (("normal", evidence.normal), ("anomalous", evidence.anomalous)):
            if density is not None:
                state |= nest_fields(name, density)
        return state | nest("evidence", {name: getattr(evidence, name) for name in ("flow_scale", "metric", "rims")})

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        self.flows_ = self._flows(0)
        for index, flow in enumerate(self.flows_):
            flow.set_model_state(unnest(f"flow{index}", state), self.n_features_in_)
        anomalous = unnest("anomalous", state)
        self.evidence_ = Evidence(
            flows=self.flows_,
            scaler=self.flows_[0].scorer_.scaler,
            normal=NeighbourDensity(**unnest("normal", state)),
            anomalous=NeighbourDensity(**anomalous) if anomalous else None,
            **unnest("evidence", state),
        )


def _marked_rows(X_val: Any, y_val: Any) -> NDArray:
    labels = np.asarray(y_val)
    if X_val is None or labels.shape != (len(X_val),):
        rows = "no X_val" if X_val is None else f"{len(X_val)} rows"
        raise ValueError(f"y_val needs one label per row of X_val: got shape {labels.shape} for {rows}")
    if (other := ~np.isin(labels, (0, 1))).any():
        raise ValueError(f"y_val must be 1 for anomalies and 0 for normal rows; got {labels[other].tolist()[0]!r}")
    return labels == 1
