"""`pyqad.TableDetector`."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import HasMethods, StrOptions

from pyqad.detectors.outlier import FOLDS, SMALL_TABLE_ROWS, OutlierDetector, threshold
from pyqad.detectors.state import State
from pyqad.registry import find_factory
from pyqad.tables import roles
from pyqad.tables.cells import Cells, listing
from pyqad.tables.labels import training_labels
from pyqad.tables.pipeline import Pipeline
from pyqad.tables.schema import Schema
from pyqad.tables.scoring import Scoring

MIN_ROWS = 2 * FOLDS
MAX_CALIBRATION_ROWS = 100_000
Names = str | Sequence[str]


@dataclass(eq=False, repr=False)
class TableDetector(OutlierDetector):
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
    validation_fraction : the share of a large table that is kept for p-values. A small one is cross-fitted.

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

    _parameter_constraints: ClassVar[dict[str, Any]] = OutlierDetector._parameter_constraints | {
        "detector": [str, HasMethods(["fit", "anomaly_score"])],
        "label": [str, None],
        "decimal": [StrOptions({".", ","}), None],
        "allow_empty": ["boolean"],
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the rows of `X` that are no known anomalies. `y` marks those as a `label` column would."""
        self._forget_fit()
        self._validate_params()
        cells = Cells.of(X)
        label, labels = training_labels(cells, self.label, y)
        given = {
            roles.LABEL: [label] if label else [],
            roles.IDENTIFIER: _listed(self.identifiers),
            roles.CATEGORY: _listed(self.categorical),
            roles.NUMBER: _listed(self.numeric),
            roles.IGNORED: _listed(self.ignore),
        }
        self.schema_ = Schema.infer(cells, given, _listed(self.missing), self.decimal)
        if suspects := self.schema_.names([roles.LIKELY_LABEL]):
            warnings.warn(
                f"{listing(suspects)} looks like a label, so it is no feature. Name it as the label to keep its "
                "anomalies out of training, or as categorical or numeric to learn from it",
                stacklevel=2,
            )
        rows = self.schema_.matrix(cells, self.decimal, self.allow_empty)[:, self.schema_.order]
        normal = rows[(labels != 1) & ~np.isnan(rows).all(1)]
        if len(normal) < MIN_ROWS:
            raise ValueError(f"{cells.source} has {len(normal)} normal rows; a fit needs at least {MIN_ROWS}")
        self._fit_rows(normal, rows[labels == 1])
        self.feature_names_in_ = np.array(self.schema_.names(roles.FEATURES), object)
        self.n_features_in_ = len(self.feature_names_in_)
        self._mark_fitted()
        return self

    def fit_predict(self, X: Any, y: Any = None) -> NDArray:
        """`predict` of the table that was just fitted. Unlike scikit-learn's, it passes `y` on."""
        return self.fit(X, y).predict(X)

    @property
    def roles_(self) -> dict[str, str]:
        self._require_fit()
        return {column.name: column.role for column in self.schema_.columns}

    def score_samples(self, X: Any) -> NDArray:
        """Higher is more normal."""
        return self._score_rows(self._matrix(Cells.of(X)))

    def explain(self, X: Any) -> pd.DataFrame:
        """Rows × features: how far each row's anomaly score would fall if only that cell were ordinary."""
        cells = Cells.of(X)
        return pd.DataFrame(self._explain_rows(self._matrix(cells)), cells.rows, self.feature_names_in_)

    def report(
        self, X: Any, *, fpr: float | None = None, fdr: float | None = None, explain: str = "alarms", top: int = 3
    ) -> pd.DataFrame:
        """What `pyqad score` writes, with the index of `X`. Without a rate, alarms are at the `fpr` of `alpha`."""
        cells = Cells.of(X)
        (table,) = self.scoring().with_options(fpr=fpr, fdr=fdr, explain=explain, top=top).results(lambda: [cells])
        return table.to_pandas().set_axis(cells.rows)

    def scoring(self) -> Scoring:
        self._require_fit()
        return Scoring(self, self.schema_, self._score_rows, self._explain_rows, allow_empty=self.allow_empty)

    def _fit_rows(self, normal: NDArray, anomalies: NDArray) -> None:
        rng = check_random_state(np.random.RandomState() if self.random_state is None else self.random_state)
        normal = normal[rng.permutation(len(normal))]
        if len(normal) < SMALL_TABLE_ROWS:
            fold = np.arange(len(normal)) % FOLDS
            Xs, held_out = (
                [normal, *(normal[fold != k] for k in range(FOLDS))],
                [normal[k::FOLDS] for k in range(FOLDS)],
            )
        else:
            count = int(np.clip(self.validation_fraction * len(normal), 1, MAX_CALIBRATION_ROWS))
            Xs, held_out = [normal[count:]], [normal[:count]]
        detectors = [self._new_detector(int(rng.randint(2**31))) for _ in Xs]
        pipelines = Pipeline.fit_each(detectors, Xs, anomalies, self.schema_.levels[self.schema_.order])
        scores = [
            -each.score(X, calibrating=True) for each, X in zip(pipelines[-len(held_out) :], held_out, strict=True)
        ]
        self.pipeline_, self.calibration_ = pipelines[0], np.sort(np.concatenate(scores))
        self.offset_ = threshold(self.calibration_, self.alpha)

    def unfitted_detector(self) -> Any:
        return find_factory(self.detector)() if isinstance(self.detector, str) else clone(self.detector, safe=False)

    def _new_detector(self, seed: int) -> Any:
        detector = self.unfitted_detector()
        for name, unset, value in (("random_state", None, seed), ("device", "auto", self.device)):
            if getattr(detector, name, ...) == unset:
                setattr(detector, name, value)
        return detector

    def _matrix(self, cells: Cells) -> NDArray:
        self._require_fit()
        return self.schema_.matrix(cells, allow_empty=self.allow_empty)

    def _score_rows(self, X: NDArray) -> NDArray:
        return -self.pipeline_.score(X[:, self.schema_.order])

    def _explain_rows(self, X: NDArray) -> NDArray:
        return self.pipeline_.explain(X[:, self.schema_.order])[:, np.argsort(self.schema_.order)]

    def _get_own_state(self) -> State:
        return self.pipeline_.get_state() | {"columns": np.frombuffer(self.schema_.to_json(), np.uint8)}

    def _set_own_state(self, state: State) -> None:
        self.schema_ = Schema.from_json(state["columns"].tobytes(), _listed(self.missing), self.decimal)
        self.pipeline_ = Pipeline.from_state(state, self._new_detector(0))


def _listed(names: Any) -> list[str]:
    return [str(name) for name in ([names] if np.isscalar(names) else names)]
