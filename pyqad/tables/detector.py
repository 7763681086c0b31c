"""`pyqad.TableDetector`, which joins a table's schema, its preprocessing and a detector for numbers."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import check_random_state

from pyqad.detectors.base import ValidatingDetector
from pyqad.detectors.calibration import FOLDS, Calibration
from pyqad.detectors.explanations import ExplainerOnDemand
from pyqad.detectors.model_files import State, nest_fields, unnest
from pyqad.detectors.partition import MIN_CALIBRATION_ROWS, SMALL_TABLE_ROWS, HoldOut, Partition
from pyqad.detectors.repeats import Repeats
from pyqad.protocol import Outcome, attempt
from pyqad.registry import find_factory
from pyqad.sklearn_private import HasMethods, StrOptions
from pyqad.tables import periods
from pyqad.tables.cells import Cells, name_key, quoted_list
from pyqad.tables.mixed import MixedPipeline
from pyqad.tables.preprocessing import TablePipeline, TrainingJob
from pyqad.tables.schema import roles
from pyqad.tables.schema.columns import Schema
from pyqad.tables.schema.labels import training_labels, validation_anomalies
from pyqad.tables.scoring import Scoring
from pyqad.tables.tally import Baseline
from pyqad.tables.usual import Usual

MIN_ROWS = 2 * FOLDS
MAX_CALIBRATION_ROWS = 100_000
# Given more rows for early stopping, the inner detector would keep half of them for a calibration of its own.
MOST_STOPPING_ROWS = 2 * MIN_CALIBRATION_ROWS - 1
ROLE_PARAMETERS = {
    "identifiers": roles.IDENTIFIER,
    "categorical": roles.CATEGORY,
    "numeric": roles.NUMBER,
    "ignore": roles.IGNORED,
}
Names = str | Sequence[str]
Pipeline = TablePipeline | MixedPipeline
NO_TIME = "none"
SUMMARIES: dict[str, type] = {"usual_": Usual, "baseline_": Baseline}  # of the rows; older model files have none


@dataclass(eq=False, repr=False)
class TableDetector(ValidatingDetector):
    """A detector for tables as they come, with identifiers, dates, categories and missing cells.

    It guesses what each column is for, and takes the hour, the weekday and the time between them from its dates. By
    default, a table with categories is modelled by `CellNet` beside `AutoDetector`. For any other detector, the
    categories are encoded and the gaps are filled. The columns of a later table are matched by name.
    See docs/tables.md.

    Parameters
    ----------
    detector : str or detector
        The name of a model, or an unfitted detector. A copy of it is trained.
    label : str or None
        The column that marks known anomalies, or "column=value" to say which value marks them. These rows are kept out
        of the training, and help the default detector to choose how it scores.
    identifiers : str or list of str
        Columns that `report` passes through, and that are not learnt from.
    categorical : str or list of str
        Columns that hold categories, even if those are written as numbers.
    numeric : str or list of str
        Columns that hold measurements, even if they look like identifiers.
    ignore : str or list of str
        Columns to leave out altogether.
    time : str or None
        The column that puts the rows in order of time. The alarms are then calibrated on whole periods, and columns
        that wander count for less. None takes a date column that suits, and "none" treats the rows as unordered.
    group : str or None
        A column such as a machine or a customer, if later rows will come from other ones. Each one's rows stay on one
        side of every split. It is not learnt from, unless it is named as categorical too.
    by : str or None
        A column of categories, within each of which the rate of false alarms is kept.
    missing : str or list of str
        Words or numbers that stand for a missing cell, beside the usual ones such as "NA" and "?".
    decimal : {".", ","} or None
        The decimal mark of the numbers that the training table holds as text. None finds it from the cells.
    allow_empty : bool
        Whether to score a table in which a feature has no value at all, although it was filled at the fit.
    random_state : int, RandomState or None
        The seed of the whole fit. The inner detector is seeded from it, unless it has a seed of its own.
    device : str
        Where the inner detector runs, unless it names a device itself: "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    roles_ : dict of str to str
        The role of each column, such as "number", "category" or "identifier".
    feature_names_in_ : ndarray of str
        The columns that are features, and then the dates that give any.
    time_ : str
        The column that has put the rows in order, or "".

    Examples
    --------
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
    time: str | None = None
    group: str | None = None
    by: str | None = None
    missing: Names = ()
    decimal: str | None = None
    allow_empty: bool = False
    random_state: int | np.random.RandomState | None = 0
    device: str = "auto"

    _plain_state = (*ValidatingDetector._plain_state, "seed_", "time_", "wander_")
    _parameter_constraints: ClassVar[dict[str, Any]] = ValidatingDetector._parameter_constraints | {
        "detector": [str, HasMethods(["fit", "anomaly_score"])],
        **{name: [str, None] for name in ("label", "time", "group", "by")},
        "decimal": [StrOptions({".", ","}), None],
        "allow_empty": ["boolean"],
    }

    def fit(self, X: Any, y: Any = None, *, X_val: Any = None) -> Self:
        """Learn what the rows of a table normally look like. Known anomalies are kept out of the training.

        Parameters
        ----------
        X : table
            Mostly normal rows: a table of pandas, Polars or Arrow, a dictionary of columns, or an array.
        y : array-like of shape (rows,), default=None
            Marks known anomalies, as a `label` column would: 1 and 0, true and false, or -1 and +1. The anomalies must
            be the fewer. A column of `X` that marks the same rows is not used as a feature.
        X_val : table, default=None
            Rows on which to stop the training and to calibrate the alarms. Those that the label column marks are
            treated like the anomalies of `X`. Without `X_val`, a large table has `validation_fraction` of its rows held
            out, and a small one is cross-fitted.

        Returns
        -------
        TableDetector
            This detector, fitted.
        """
        with self._fitting():
            rows, job = self._start(X, y, X_val)
            ((pipeline, outcome),) = _fit_pipelines([job])
            self._finish(rows, pipeline, outcome)
        return self

    @staticmethod
    def fit_stack(detectors: Sequence[TableDetector], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
        """Fit several detectors, training their inner detectors together. `pyqad.fit_many` calls this.

        Parameters
        ----------
        detectors : sequence of TableDetector
            The detectors to fit.
        Xs : sequence of tables
            The training table of each.
        X_vals : sequence of tables or None
            The validation table of each, or None where it has none.

        Returns
        -------
        list of Outcome
            How long each fit took, and its error if it failed.
        """
        started: dict[int, tuple[Partition, TrainingJob]] = {}

        def start(index: int) -> None:
            started[index] = detectors[index]._start(Xs[index], None, X_vals[index])

        outcomes = [attempt(start, index) for index in range(len(detectors))]
        fits = _fit_pipelines([job for _, job in started.values()])
        for (index, (rows, _)), (pipeline, outcome) in zip(started.items(), fits, strict=True):
            error = attempt(detectors[index]._finish, rows, pipeline, outcome).error
            outcomes[index] = Outcome(outcomes[index].seconds + outcome.seconds, error)
        return outcomes

    def _start(self, X: Any, y: Any, X_val: Any) -> tuple[Partition, TrainingJob]:
        """Do the part of a fit that comes before the training: read the tables, and decide what each row is for."""
        self._forget_fit()
        self._validate_params()
        self._remember_parameters()
        cells = Cells.of(X)
        labels = self._learn_schema(cells, y)
        rows = self._matrix(cells, self.decimal)
        normal = np.flatnonzero((labels != 1) & ~np.isnan(rows).all(1))
        if len(normal) < MIN_ROWS:
            raise ValueError(f"{cells.source} has {len(normal)} normal rows; a fit needs at least {MIN_ROWS}")
        self.anomalies_, held_out = rows[labels == 1], None
        if X_val is not None:
            held_out, anomalies = self._validation_rows(Cells.of(X_val), cells, labels)
            self.anomalies_ = np.concatenate([self.anomalies_, anomalies])
        rng = check_random_state(np.random.RandomState() if self.random_state is None else self.random_state)
        normal = normal[rng.permutation(len(normal))]
        self.seed_ = int(rng.randint(2**31))
        detector = self._new_detector()
        given, times = self._time_given(cells), None
        self.time_ = ""
        if given or self.time is None:
            self.time_, times = periods.by_time(cells, normal, self.schema_, given)
        groups = None if self.group is None else periods.by_group(cells, normal, self.group, rng)
        rows, measured = rows[normal], self._measured()
        self.wander_ = rows[:0] if times is None else periods.wander(rows, times, measured)
        self.usual_, self.baseline_ = Usual.fit(rows, ~measured), Baseline.fit(rows, ~measured)
        most_stopping = MOST_STOPPING_ROWS if getattr(detector, "_takes_stopping_rows", True) else 0
        partition = self._partition(rows, held_out, times if groups is None else groups, most_stopping)
        return partition, self._job(detector, partition.train, partition.stopping if len(partition.stopping) else None)

    def _learn_schema(self, cells: Cells, y: Any) -> NDArray:
        """Decide each column's role and notation, and return each row's label."""
        given = {role: self.lists_[parameter] for parameter, role in ROLE_PARAMETERS.items()}
        decided = {cells.require(name) for names in given.values() for name in names}
        for name, role in (
            (self._time_given(cells), roles.DATE),
            (self.by, roles.CATEGORY),
            (self.group, roles.IDENTIFIER),
        ):
            if name is not None and (name := cells.require(name)) not in decided:
                given[role] = [*given.get(role, []), name]
                decided.add(name)
        label_columns, labels = training_labels(cells, self.label, y, decided)
        self.schema_ = Schema.infer(cells, {roles.LABEL: label_columns} | given, self.lists_["missing"], self.decimal)
        if suspects := self.schema_.names([roles.LIKELY_LABEL]):
            warnings.warn(
                f"{quoted_list(suspects)} looks like a label, so it is not used as a feature. Name it as the label to "
                "keep its anomalies out of training, or as categorical or numeric to learn from it",
                stacklevel=2,
            )
        if self.by is not None:
            self._group_column(self.by)
        dates = [name for each in self.schema_.derived for name in (each.since, each.name) if name]
        self.feature_names_in_ = np.array(list(dict.fromkeys([*self.schema_.names(roles.FEATURES), *dates])), object)
        self.n_features_in_ = len(self.feature_names_in_)
        return labels

    def _time_given(self, cells: Cells) -> str | None:
        return None if self.time is None or (self.time.lower() == NO_TIME and not cells.find(self.time)) else self.time

    def _validation_rows(self, validation: Cells, training: Cells, labels: NDArray) -> tuple[NDArray, NDArray]:
        """Split `X_val` into its normal rows and the anomalies that its label column marks."""
        rows, marked = self._matrix(validation), np.zeros(len(validation), bool)
        for name in self.schema_.names([roles.LABEL]):
            marked |= validation_anomalies(training, labels, name, validation, self.label)
        if marked.any() and marked.all():
            raise ValueError("every row of X_val is labelled as an anomaly, but the calibration needs normal rows")
        return rows[~marked], rows[marked]

    def _matrix(self, cells: Cells, decimal: str | None = None) -> NDArray:
        """Return the features in the order of their names, which is how the pipeline and the calibration have them."""
        return self.schema_.matrix(cells, decimal, self.allow_empty)[:, self.schema_.order]

    def _remember_parameters(self) -> None:
        """Copy the parameters that the caller could change in place before the calibration fits more models."""
        self.template_ = self.detector if isinstance(self.detector, str) else clone(self.detector, safe=False)
        self.lists_ = {name: _listed(getattr(self, name)) for name in (*ROLE_PARAMETERS, "missing")}

    def _partition(
        self, normal: NDArray, held_out: NDArray | None, blocks: NDArray | None, most_stopping: int
    ) -> Partition:
        """Hold rows out of a large table, once for both detectors. A small one is cross-fitted, and so trains whole."""
        if held_out is not None:
            return Partition.of_given(normal, held_out, most_stopping)
        if blocks is not None:
            return periods.partition(normal, blocks, self.validation_fraction, most_stopping)
        repeats = Repeats.of(normal)
        if repeats.counted.sum() < SMALL_TABLE_ROWS:
            return Partition.whole(normal)
        rng = np.random.default_rng(self.seed_)
        return HoldOut.draw(repeats, self.validation_fraction, rng, MAX_CALIBRATION_ROWS, most_stopping).of(normal)

    def _job(self, detector: Any, train: NDArray, stopping: NDArray | None) -> TrainingJob:
        """A wandering column is shifted at random, so that the model takes a later period's values for normal."""
        rng = np.random.default_rng(self.seed_)

        def shifted(X: NDArray) -> NDArray:
            return X + rng.standard_normal((len(X), len(self.wander_))) @ self.wander_ if self.wander_.any() else X

        train, stopping = shifted(train), None if stopping is None else shifted(stopping)
        return TrainingJob(detector, train, stopping, shifted(self.anomalies_), self.schema_.levels[self.schema_.order])

    def _finish(self, rows: Partition, pipeline: Pipeline | None, outcome: Outcome) -> None:
        """Do the part of a fit that comes after the training, or raise the training's error."""
        with self._fitting():
            outcome.check()
        assert pipeline is not None
        self.pipeline_ = pipeline
        self._prepare_calibration(rows, memorised=pipeline.memorises, slack=2 * np.linalg.norm(self.wander_, axis=0))
        self.explainer_ = ExplainerOnDemand(None)  # the pipeline has an explainer of its own
        self._mark_fitted()

    def fit_predict(self, X: Any, y: Any = None) -> NDArray:
        """Fit on a table, and find the anomalies among its own rows. Unlike in scikit-learn, `y` is used.

        Parameters
        ----------
        X : table
            Mostly normal rows: a table of pandas, Polars or Arrow, a dictionary of columns, or an array.
        y : array-like of shape (rows,), default=None
            Marks known anomalies, as a `label` column would: 1 and 0, true and false, or -1 and +1. The anomalies must
            be the fewer. A column of `X` that marks the same rows is not used as a feature.

        Returns
        -------
        ndarray of shape (rows,)
            -1 for an anomaly, and +1 for a normal row.
        """
        return self.fit(X, y).predict(X)

    @property
    def roles_(self) -> dict[str, str]:
        """The role of each column of the training table."""
        self._require_fit()
        return {column.name: column.role for column in self.schema_.columns}

    def score_samples(self, X: Any) -> NDArray:
        """Score each row, higher for more normal ones.

        The scores are in the order of the p-values, also for the training table's own rows. After a fit with `X_val`,
        they are the model's plain scores instead.

        Parameters
        ----------
        X : table
            The rows, with the columns that the detector was fitted on, in any order.

        Returns
        -------
        ndarray of shape (rows,)
            The scores.
        """
        X = self._checked(X)
        return self._score_rows(X) if self.in_sample_ else self._judged_rows(X)

    def explain(self, X: Any) -> pd.DataFrame:
        """Say how much each cell is to blame for its row's score.

        Parameters
        ----------
        X : table
            The rows, with the columns that the detector was fitted on, in any order.

        Returns
        -------
        pandas.DataFrame
            For each row and feature, how far the row's anomaly score would fall if only that cell were ordinary.
            Where `CellNet` models the table, it is the cell's surprise.
        """
        cells = Cells.of(X)
        gains = self._explain_rows(self._checked(cells))[:, np.argsort(self.schema_.order)]
        table = pd.DataFrame(gains, cells.rows, self.schema_.sources).T.groupby(level=0).max().T
        return table.reindex(columns=self.feature_names_in_, fill_value=0.0)

    def report(
        self,
        X: Any,
        *,
        fpr: float | None = None,
        fdr: float | None = None,
        by: str | None = None,
        explain: str = "alarms",
        top: int = 3,
    ) -> pd.DataFrame:
        """Score each row, and give the table that `pyqad score` writes.

        Parameters
        ----------
        X : table
            The rows, with the columns that the detector was fitted on, in any order. One row may be a dictionary.
        fpr : float, default=None
            The share of normal rows that may raise an alarm. If neither rate is given, this is `alpha`.
        fdr : float, default=None
            The share of the alarms that may be false. It cannot be combined with `fpr`.
        by : str, default=None
            A column of categories, within each of which the rate is kept. None takes the detector's own `by`.
        explain : {"alarms", "all", "none"}, default="alarms"
            The rows for which the most unusual features are named.
        top : int, default=3
            The most features to name for a row.

        Returns
        -------
        pandas.DataFrame
            The identifiers, dates and labels of `X`, then `anomaly_score`, `p_value`, `alarm`, `top_features` and
            `reason`. It has the index of `X`. Its `attrs["summary"]` is the text with which `pyqad score` ends.

        Examples
        --------
        >>> orders = pd.DataFrame(np.random.default_rng(0).normal(50, 5, (100, 2)), columns=["price", "weight"])
        >>> detector = TableDetector("knn").fit(orders)
        >>> detector.report(pd.DataFrame({"price": [500], "weight": [50]}))[["alarm", "top_features"]]
           alarm top_features
        0   True        price
        """
        cells = Cells.of(X)
        scoring = self.scoring().with_options(fpr=fpr, fdr=fdr, by=by, explain=explain, top=top)
        (batch,) = scoring.batches(lambda: [cells], tally := scoring.tally())
        table = batch.table.to_pandas(use_threads=False)
        table.index, table.attrs["summary"] = cells.rows, "\n".join(tally.summary())
        return table

    def scoring(self) -> Scoring:
        """Prepare to score a table that is too large for memory, as `pyqad score` does.

        Returns
        -------
        Scoring
            An object whose `results` method scores one chunk of rows after another.
        """
        self._require_fit()
        return Scoring(self, self.schema_, self.schema_.order, allow_empty=self.allow_empty)

    def unfitted_detector(self) -> Any:
        """Make a new inner detector.

        Returns
        -------
        detector
            An unfitted detector with the parameters of `detector`. After a fit, they are the ones that it had then.
        """
        template = getattr(self, "template_", self.detector)
        return find_factory(template)() if isinstance(template, str) else clone(template, safe=False)

    def _new_detector(self) -> Any:
        """Make an inner detector, and give it our seed and device unless it has its own."""
        detector = self.unfitted_detector()
        for name, unset, value in (("random_state", None, self.seed_), ("device", "auto", self.device)):
            if getattr(detector, name, ...) == unset:
                setattr(detector, name, value)
        return detector

    def _checked(self, X: Any) -> NDArray:
        self._require_fit()
        return self._matrix(Cells.of(X))

    def _score_unit(self) -> float | None:
        return self.pipeline_.unit

    def _measured(self) -> NDArray:
        return self.schema_.levels[self.schema_.order] == 0

    def _group_column(self, by: str) -> int:
        """Return the position of a categorical feature among the detector's columns."""
        columns = [self.schema_.features[j] for j in self.schema_.order[: len(self.schema_.features)]]
        named = [j for j, column in enumerate(columns) if name_key(column.name) == name_key(by)]
        named = [j for j in named if columns[j].name == by] or named
        if not named or columns[named[0]].role != roles.CATEGORY:
            choices = quoted_list(self.schema_.names([roles.CATEGORY])) or "none"
            raise ValueError(
                f"the rate cannot be kept by {by!r}, which is not among the model's categories ({choices}); "
                "give it as --by when fitting"
            )
        return named[0]

    def _calibrations(self, X: NDArray, by: str | None = None) -> Sequence[tuple[Any, Calibration]]:
        if (by := by or self.by) is None:
            return super()._calibrations(X)
        column = self._group_column(by)
        return self.calibrator_.within_groups(self, int((~self._measured()[:column]).sum()), X[:, column])

    def _renew(self, X: NDArray) -> None:
        super()._renew(X := X[~np.isnan(X).all(1)])
        self.baseline_ = Baseline.fit(X, ~self._measured())

    def _expected(self, X: NDArray) -> NDArray:
        return self.pipeline_.expected(X)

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
        fits = _fit_pipelines([self._job(self._new_detector(), X, X_val) for X in Xs])
        for other, (pipeline, outcome) in zip(others, fits, strict=True):
            outcome.check()
            assert pipeline is not None
            other.pipeline_ = pipeline.comparable_with(self.pipeline_)
        return others

    def _get_own_state(self) -> State:
        if changed := [name for name, names in self.lists_.items() if _listed(getattr(self, name)) != names]:
            raise ValueError(f"{changed[0]} was changed after the fit; fit again before saving")
        columns = {"columns": np.frombuffer(self.schema_.to_json(), np.uint8)}
        if self.schema_.missing:  # the file's parameters cannot hold a set or an index of pandas
            columns["missing"] = np.array(self.schema_.missing, str)
        pending = {} if self.calibrator_.rows is None else {"anomalies": self.anomalies_}
        for name in SUMMARIES:
            columns |= nest_fields(name, getattr(self, name)) if hasattr(self, name) else {}
        return super()._get_own_state() | self.pipeline_.get_state() | columns | pending

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        self._remember_parameters()
        missing = _listed(state.get("missing", self.missing))
        self.schema_ = Schema.from_json(state["columns"].tobytes(), missing, self.decimal)
        self.seed_, self.anomalies_ = getattr(self, "seed_", 0), state.get("anomalies", np.empty(0))
        self.wander_ = getattr(self, "wander_", np.empty((0, len(self.schema_.order))))
        self.pipeline_ = (MixedPipeline if unnest("mixed", state) else TablePipeline).from_state(
            state, self._new_detector()
        )
        for name, kind in SUMMARIES.items():
            if fields := unnest(name, state):
                setattr(self, name, kind(**fields))


def _fit_pipelines(jobs: Sequence[TrainingJob]) -> list[tuple[Pipeline | None, Outcome]]:
    """Fit each job by the kind of pipeline that suits it."""
    fits: dict[int, tuple[Pipeline | None, Outcome]] = {}
    for kind in (MixedPipeline, TablePipeline):
        own = [index for index, job in enumerate(jobs) if MixedPipeline.suits(job) == (kind is MixedPipeline)]
        fits.update(zip(own, kind.fit_each([jobs[index] for index in own]), strict=True))
    return [fits[index] for index in range(len(jobs))]


def _listed(names: Any) -> list[str]:
    """Return one name, or any collection of names, as a list of text."""
    return [str(name) for name in ([names] if np.isscalar(names) else names)]
