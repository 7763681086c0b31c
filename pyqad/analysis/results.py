"""A study's runs, with each method's configuration chosen once for all analyses."""

from functools import cached_property
from os import PathLike

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.analysis.ranks import checked_criterion, rank_methods
from pyqad.analysis.selection import (
    CONFIGURATION,
    KEYS,
    best_rows,
    eligible_runs,
    has_failed,
    newest_labelled,
    select_labelled,
)
from pyqad.evaluation.metrics import METRIC_COLUMNS
from pyqad.store.folder import read_arrays, read_results

Arrays = dict[str, NDArray]
METRIC_NAMES = {"auc": "AUC", "auprc": "AUPRC", "tpr_5": "TPR at 5% FPR", "f1_5": "F1 at 5% FPR"}
FAILED, MISSING, UNDEFINED = "failed", "missing", "undefined"
# A table of runs that comes from elsewhere may lack these.
OPTIONAL_COLUMNS = dict.fromkeys(["interval", "error", "host", "scaling", "definition"], "") | {
    "contamination": 0.0,
    "npars": 0,
}


class Results:
    """Methods compared by one metric. Every analysis of a study starts here.

    Only the newest definition of each model takes part. `notes` has sentences on the runs that are left out.

    Parameters
    ----------
    source : a results folder, or some of its runs as a table.
    criterion, selection : as in `pyqad.select`. By default the metric's validation twin chooses.
    folder : where the scores and histories of a table's runs are. Only curves and overfitting need them.
    """

    def __init__(
        self,
        source: str | PathLike[str] | pd.DataFrame,
        metric: str = "tst_auc",
        *,
        criterion: str | None = None,
        selection: str = "mean_max",
        folder: str | PathLike[str] | None = None,
    ) -> None:
        if not isinstance(source, pd.DataFrame):
            folder, source = source, read_results(source)
        self.folder, self.metric, self.selection = folder, metric, selection
        self.criterion = checked_criterion(source, metric, criterion)
        unused = set(METRIC_COLUMNS) - {metric, self.criterion}  # averaging them all is most of a selection's work
        runs = source[[column for column in source if column not in unused]]
        absent = {column: value for column, value in OPTIONAL_COLUMNS.items() if column not in runs}
        self.runs, self.notes = newest_labelled(runs.assign(**absent))
        self.chosen = select_labelled(self.runs, self.criterion, selection)

    @property
    def metric_name(self) -> str:
        part, name = self.metric.split("_", 1)
        return f"{'test' if part == 'tst' else 'validation'} {METRIC_NAMES.get(name, name)}"

    @cached_property
    def values(self) -> pd.DataFrame:
        """Data sets × methods, the best average rank first. NaN where `gaps` gives a reason."""
        values = self.chosen.pivot(index="dataset", columns="method", values=self.metric)
        return values[self.ranks.mean().reindex(values.columns).sort_values(kind="stable").index]

    @cached_property
    def ranked_values(self) -> pd.DataFrame:
        """The part of `values` that enters means, ranks and tests. It has at most one version of each data set."""
        values = self.chosen[self.chosen["ranked"]].pivot(index="dataset", columns="method", values=self.metric)
        return values[rank_methods(values).mean().sort_values(kind="stable").index]

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Each method's rank on each data set. One with no result ranks last."""
        return rank_methods(self.ranked_values)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """Why a value is NaN: "failed", "missing" (too few runs, or none) or "undefined". Elsewhere ""."""
        failed = self._like_values(self.chosen.set_index(KEYS)["failed"]) > 0
        measured = self._like_values(self.runs.groupby(KEYS)[self.criterion].count())
        has_choice = self._seeds > 0
        reasons = np.select(
            [self.values.notna(), has_choice, failed, measured == 0], ["", UNDEFINED, FAILED, UNDEFINED], MISSING
        )
        return pd.DataFrame(reasons, self.values.index, self.values.columns)

    @property
    def ranked_gaps(self) -> pd.DataFrame:
        """The part of `gaps` that belongs to `ranked_values`."""
        return self.gaps.reindex_like(self.ranked_values)

    @cached_property
    def short_of_seeds(self) -> pd.DataFrame:
        """Where a value is a mean over fewer seeds than the data set was run with."""
        return self._seeds.lt(self.runs.groupby("dataset")["seed"].nunique(), axis=0) & self.values.notna()

    @cached_property
    def methods(self) -> pd.DataFrame:
        """What each method's label stands for."""
        return self.runs.groupby("method")[["modelname", "interval", "host", "scaling", "definition"]].first()

    @cached_property
    def failures(self) -> pd.DataFrame:
        """Models, reasons and counts of failed runs, the commonest first."""
        return self.runs[has_failed(self.runs)].value_counts(["modelname", "error"]).reset_index(name="runs")

    @cached_property
    def eligible_runs(self) -> pd.DataFrame:
        return eligible_runs(self.runs, self.criterion, self.selection)

    @cached_property
    def chosen_runs(self) -> pd.DataFrame:
        """The runs whose means are `values`."""
        if self.selection == "max_mean":
            runs = best_rows(self.eligible_runs, [*KEYS, "seed"], self.criterion)
        else:
            runs = self.eligible_runs.merge(self.chosen[CONFIGURATION].dropna().astype(self.runs[CONFIGURATION].dtypes))
        return runs.sort_values([*KEYS, "seed"])

    def means(self, table: pd.DataFrame) -> pd.DataFrame:
        """Average a table that is indexed by data set and method over the ranked data sets. Any NaN gives NaN."""
        counted = table[table.index.isin(self.ranked_values.index, level="dataset")]
        means = counted.groupby("method").agg(lambda column: column.mean(skipna=False))
        return means.reindex(table.index.unique("method"))

    def arrays(self, dataset: str) -> dict[str, list[Arrays]]:
        """For each method, the stored arrays of its chosen runs on this data set, by seed."""
        if dataset not in self.values.index:
            raise ValueError(f"there are no runs on {dataset!r}; choose from {', '.join(self.values.index)}")
        stored = self._stored
        runs = self.chosen_runs[self.chosen_runs["dataset"] == dataset]
        return {str(method): [stored[run] for run in ids] for method, ids in runs.groupby("method")["run_id"]}

    @cached_property
    def _stored(self) -> dict[str, Arrays]:
        if self.folder is None:
            raise ValueError("this analysis needs the runs' scores: give Results their folder, as folder=...")
        return read_arrays(self.folder, self.chosen_runs["run_id"])

    @cached_property
    def _seeds(self) -> pd.DataFrame:
        return self._like_values(self.chosen_runs.groupby(KEYS)["seed"].nunique())

    def _like_values(self, numbers: pd.Series) -> pd.DataFrame:
        return numbers.unstack().reindex_like(self.values).astype(float)
