"""`pyqad.TableDetector`."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import check_random_state

from pyqad.detectors.base import OutlierDetector, ValidatingDetector
from pyqad.detectors.baselines import Baseline
from pyqad.detectors.calibration import FOLDS
from pyqad.detectors.explanations import ExplainerOnDemand
from pyqad.detectors.model_files import State
from pyqad.detectors.partition import MIN_CALIBRATION_ROWS, SMALL_TABLE_ROWS, HoldOut, Partition
from pyqad.detectors.repeats import Repeats
from pyqad.protocol import Outcome, attempt
from pyqad.registry import find_factory
from pyqad.sklearn_private import HasMethods, StrOptions
from pyqad.tables.cells import Cells, quoted_list
from pyqad.tables.preprocessing import TablePipeline, TrainingJob
from pyqad.tables.schema import roles
from pyqad.tables.schema.columns import Schema
from pyqad.tables.schema.labels import training_labels, validation_anomalies
from pyqad.tables.scoring import Scoring

MIN_ROWS = 2 * FOLDS
MAX_CALIBRATION_ROWS = 100_000
MOST_STOPPING_ROWS = 2 * MIN_CALIBRATION_ROWS - 1  # of more, the detector would keep half for a calibration of its own
LIST_PARAMETERS = ("identifiers", "categorical", "numeric", "ignore", "missing")
Names = str | Sequence[str]


@dataclass(eq=False, repr=False)
class TableDetector(ValidatingDetector):
    """A detector for DataFrames as they come: with identifiers, dates, categories and missing cells.

    Columns are matched by name. See docs/tables.md for how their roles are guessed.

    Parameters
    ----------
    detector : an unfitted detector, or a model's name. It gets the encoded rows.
    label : a column that marks known anomalies, or "column=value". They are kept out of training, and help
        `AutoDetector` to choose.
    identifiers, categorical, numeric, ignore : columns whose role should not be guessed.
    missing : further words or numbers that stand for a missing cell.
    decimal : "." or ",", for numbers that come as text and could be read either way.
    allow_empty : score a table even if a feature that was filled at the fit has no value in any of its rows.
    validation_fraction : the share of a large table that is held out of the training. A small one is cross-fitted.

    Attributes
    ----------
    roles_ : each column's role.
    feature_names_in_ : the columns that are features.

    >>> sales = pd.DataFrame({"shop": ["north", "south"] * 50, "price": np.tile([9.5, 20.0, 9.9, None], 25)})
    >>> TableDetector("knn").fit(sales).predict(pd.DataFrame({"price": [9.5, 9.5], "shop": ["North", "west"]}))
    array([ 1, -1])
    """

    detector: Any = "auto"
    _: KW_ONLY
    label: str | None = None
    identifiers: Names = ()
    categorical: Names = ()
    numeric: Names = ()
    ignore: Names = ()
    missing: Names = ()
    decimal: str | None = None
    allow_empty: bool = False
    random_state: int | np.random.RandomState | None = 0
    device: str = "auto"

    _plain_state = (*ValidatingDetector._plain_state, "seed_")
    _parameter_constraints: ClassVar[dict[str, Any]] = ValidatingDetector._parameter_constraints | {
        "detector": [str, HasMethods(["fit", "anomaly_score"])],
        "label": [str, None],
        "decimal": [StrOptions({".", ","}), None],
        "allow_empty": ["boolean"],
    }

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None) -> Self:
        """Learn from the rows of `X` that are no known anomalies. `y` marks those as a `label` column would.

        `X_val` is a table of normal rows to stop the training and to calibrate on. Without it, rows are held out.
        """
        with self._fitting():
            rows, job = self._start(X, y, X_val)
            ((pipeline, outcome),) = TablePipeline.fit_each([job])
            self._finish(rows, pipeline, outcome)
        return self

    @staticmethod
    def fit_stack(detectors: Sequence["TableDetector"], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
        started: dict[int, tuple[Partition, TrainingJob]] = {}

        def start(index: int) -> None:
            started[index] = detectors[index]._start(Xs[index], None, X_vals[index])

        outcomes = [attempt(start, index) for index in range(len(detectors))]
        fits = TablePipeline.fit_each([job for _, job in started.values()])
        for (index, (rows, _)), (pipeline, outcome) in zip(started.items(), fits, strict=True):
            error = attempt(detectors[index]._finish, rows, pipeline, outcome).error
            outcomes[index] = Outcome(outcomes[index].seconds + outcome.seconds, error)
        return outcomes

    def _start(self, X: Any, y: Any, X_val: Any) -> tuple[Partition, TrainingJob]:
        self._forget_fit()
        self._validate_params()
        self._remember_parameters()
        cells = Cells.of(X)
        given = {
            roles.IDENTIFIER: _listed(self.identifiers),
            roles.CATEGORY: _listed(self.categorical),
            roles.NUMBER: _listed(self.numeric),
            roles.IGNORED: _listed(self.ignore),
        }
        decided = {cells.require(name) for names in given.values() for name in names}
        label_columns, labels = training_labels(cells, self.label, y, decided)
        label = label_columns[0] if label_columns else None
        self.schema_ = Schema.infer(cells, {roles.LABEL: label_columns} | given, _listed(self.missing), self.decimal)
        if suspects := self.schema_.names([roles.LIKELY_LABEL]):
            warnings.warn(
                f"{quoted_list(suspects)} looks like a label, so it is no feature. Name it as the label to keep its "
                "anomalies out of training, or as categorical or numeric to learn from it",
                stacklevel=2,
            )
        rows = self.schema_.matrix(cells, self.decimal, self.allow_empty)[:, self.schema_.order]
        normal = rows[(labels != 1) & ~np.isnan(rows).all(1)]
        if len(normal) < MIN_ROWS:
            raise ValueError(f"{cells.source} has {len(normal)} normal rows; a fit needs at least {MIN_ROWS}")
        self.feature_names_in_ = np.array(self.schema_.names(roles.FEATURES), object)
        self.n_features_in_ = len(self.feature_names_in_)
        self.anomalies_ = rows[labels == 1]
        held_out = None
        if X_val is not None:
            validation = Cells.of(X_val)
            held_out = self.schema_.matrix(validation, allow_empty=self.allow_empty)[:, self.schema_.order]
            if label:
                marked = validation_anomalies(cells, labels, label, validation, self.label)
                if marked.any() and marked.all():
                    raise ValueError(f"{label!r} marks every row of X_val as an anomaly, but X_val needs normal rows")
                self.anomalies_, held_out = np.concatenate([self.anomalies_, held_out[marked]]), held_out[~marked]
        rng = check_random_state(np.random.RandomState() if self.random_state is None else self.random_state)
        normal = normal[rng.permutation(len(normal))]
        self.seed_ = int(rng.randint(2**31))
        detector = self._new_detector()
        partition = self._partition(normal, held_out, 0 if isinstance(detector, Baseline) else MOST_STOPPING_ROWS)
        return partition, self._job(detector, partition.train, partition.stopping if len(partition.stopping) else None)

    def _remember_parameters(self) -> None:
        """The calibration fits more models later, by when the caller may have changed the objects that it gave us."""
        self.template_ = self.detector if isinstance(self.detector, str) else clone(self.detector, safe=False)
        self.lists_ = {name: _listed(getattr(self, name)) for name in LIST_PARAMETERS}

    def _partition(self, normal: NDArray, held_out: NDArray | None, most_stopping: int) -> Partition:
        """A large table is held out here, once. The detector gets all of a small one, which is cross-fitted."""
        if held_out is not None:
            return Partition.of_given(normal, held_out, most_stopping)
        repeats = Repeats.of(normal)
        if repeats.counted.sum() < SMALL_TABLE_ROWS:
            return Partition.whole(normal)
        rng = np.random.default_rng(self.seed_)
        return HoldOut.draw(repeats, self.validation_fraction, rng, MAX_CALIBRATION_ROWS, most_stopping).of(normal)

    def _job(self, detector: Any, train: NDArray, stopping: NDArray | None) -> TrainingJob:
        return TrainingJob(detector, train, stopping, self.anomalies_, self.schema_.levels[self.schema_.order])

    def _finish(self, rows: Partition, pipeline: TablePipeline | None, outcome: Outcome) -> None:
        with self._fitting():
            outcome.check()
        assert pipeline is not None
        self.pipeline_ = pipeline
        measured = self.schema_.levels[self.schema_.order] == 0
        self._prepare_calibration(rows, memorised=pipeline.memorises, measured=measured)
        self.explainer_ = ExplainerOnDemand(None)  # the pipeline has its own
        self._mark_fitted()

    def fit_predict(self, X: Any, y: Any = None) -> NDArray:
        """`predict` of the table that was just fitted. Unlike scikit-learn's, it passes `y` on."""
        return self.fit(X, y).predict(X)

    @property
    def roles_(self) -> dict[str, str]:
        self._require_fit()
        return {column.name: column.role for column in self.schema_.columns}

    def score_samples(self, X: Any) -> NDArray:
        """Higher is more normal. These scores are in the order of the p-values, also for the table's own rows."""
        X = self._checked(X)
        return self._score_rows(X) if self.in_sample_ else self._judged_rows(X)

    def explain(self, X: Any) -> pd.DataFrame:
        """Rows × features: how far each row's anomaly score would fall if only that cell were ordinary."""
        cells = Cells.of(X)
        gains = self._explain_rows(self._checked(cells))
        return pd.DataFrame(gains[:, np.argsort(self.schema_.order)], cells.rows, self.feature_names_in_)

    def report(
        self, X: Any, *, fpr: float | None = None, fdr: float | None = None, explain: str = "alarms", top: int = 3
    ) -> pd.DataFrame:
        """What `pyqad score` writes, with the index of `X`. Without a rate, alarms are at the `fpr` of `alpha`."""
        cells = Cells.of(X)
        (table,) = self.scoring().with_options(fpr=fpr, fdr=fdr, explain=explain, top=top).results(lambda: [cells])
        return table.to_pandas().set_axis(cells.rows)

    def scoring(self) -> Scoring:
        self._require_fit()
        return Scoring(self, self.schema_, self.schema_.order, allow_empty=self.allow_empty)

    def unfitted_detector(self) -> Any:
        template = getattr(self, "template_", self.detector)
        return find_factory(template)() if isinstance(template, str) else clone(template, safe=False)

    def _new_detector(self) -> Any:
        detector = self.unfitted_detector()
        for name, unset, value in (("random_state", None, self.seed_), ("device", "auto", self.device)):
            if getattr(detector, name, ...) == unset:
                setattr(detector, name, value)
        return detector

    def _checked(self, X: Any) -> NDArray:
        """The features in the order of their names, which is how everything below this class has them."""
        self._require_fit()
        return self.schema_.matrix(Cells.of(X), allow_empty=self.allow_empty)[:, self.schema_.order]

    def _score_unit(self) -> float | None:
        detector = self.pipeline_.detector
        return detector._score_unit() if isinstance(detector, OutlierDetector) else None

    def _score_rows(self, X: NDArray) -> NDArray:
        return -self.pipeline_.score(X)

    def _calibration_scores(self, X: NDArray, scores: NDArray) -> NDArray:
        scores, incomplete = scores.copy(), np.isnan(X).any(1)
        if incomplete.any():
            scores[incomplete] -= self.pipeline_.doubt(X[incomplete])
        return scores

    def _model_gains(self, X: NDArray) -> NDArray:
        return self.pipeline_.explain(X)

    def _fit_again(self, Xs: Sequence[NDArray], X_val: NDArray | None) -> Sequence[Self]:
        others = [copy.copy(self) for _ in Xs]
        fits = TablePipeline.fit_each([self._job(self._new_detector(), X, X_val) for X in Xs])
        for other, (pipeline, outcome) in zip(others, fits, strict=True):
            outcome.check()
            assert pipeline is not None
            other.pipeline_ = pipeline
            # A rare category must cost the same in all of these fits, or their scores could not be compared.
            factor = (other._score_unit() or 1) / (self._score_unit() or 1)
            other.pipeline_ = replace(pipeline, tail=self.pipeline_.tail * [[factor], [1]])
        return others

    def _get_own_state(self) -> State:
        if changed := [name for name, names in self.lists_.items() if _listed(getattr(self, name)) != names]:
            raise ValueError(f"{changed[0]} was changed after the fit; fit again before saving")
        columns = {"columns": np.frombuffer(self.schema_.to_json(), np.uint8)}
        if self.schema_.missing:  # the file's parameters cannot hold a set or an index of pandas
            columns["missing"] = np.array(self.schema_.missing, str)
        pending = {} if self.calibrator_.rows is None else {"anomalies": self.anomalies_}
        return super()._get_own_state() | self.pipeline_.get_state() | columns | pending

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        self._remember_parameters()
        missing = _listed(state.get("missing", self.missing))
        self.schema_ = Schema.from_json(state["columns"].tobytes(), missing, self.decimal)
        self.seed_, self.anomalies_ = getattr(self, "seed_", 0), state.get("anomalies", np.empty(0))
        self.pipeline_ = TablePipeline.from_state(state, self._new_detector())


def _listed(names: Any) -> list[str]:
    return [str(name) for name in ([names] if np.isscalar(names) else names)]
