"""A study's runs, with each method's configuration chosen once for all analyses."""

from functools import cached_property
from os import PathLike

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.analysis.labels import label_runs
from pyqad.analysis.ranks import checked_criterion, rank_methods
from pyqad.analysis.selection import CONFIGURATION, KEYS, best_rows, eligible_runs, has_failed, select_labelled
from pyqad.evaluation.metrics import METRIC_COLUMNS
from pyqad.store.folder import read_arrays, read_results

Arrays = dict[str, NDArray]
METRIC_NAMES = {
    "auc": "AUC",
    "auprc": "AUPRC",
    "tpr_5": "TPR at 5% FPR",
    "f1_5": "F1 at 5% FPR",
    "ap": "average precision",
}
FAILED, MISSING, UNDEFINED = "failed", "missing", "undefined"
# A table of runs that another program made may lack these columns, which then get these values.
OPTIONAL_COLUMNS = dict.fromkeys(["interval", "error", "host", "scaling", "definition"], "") | {
    "contamination": 0.0,
    "npars": 0,
}


class Results:
    """The methods of a study, compared by one metric. Every analysis of a study starts here.

    A method is a model with an interval. Its configuration on each data set is chosen once, on the validation rows.
    Only the newest definition of each model takes part, and at most one version of each data set is ranked.

    Parameters
    ----------
    source : path or pandas.DataFrame
        A results folder, or some of its runs as a table.
    metric : str, default="tst_auc"
        The column of metrics to compare, such as "tst_auc" or "tst_tpr_5".
    criterion : str, default=None
        The validation metric that chooses each method's configuration. By default it is `metric` on the
        validation rows, so "val_auc" chooses for "tst_auc".
    selection : {"mean_max", "max_mean"}, default="mean_max"
        How configurations are chosen. See `pyqad.select`.
    folder : path, default=None
        The results folder that a table of runs came from. Only the ROC curves, the training curves and
        `overfitting_table` need it, because they read the stored scores and histories.

    Attributes
    ----------
    runs : pandas.DataFrame
        The runs that take part, each labelled with its `method` and `dataset`.
    chosen : pandas.DataFrame
        One row per data set and method, as `pyqad.select` returns it.
    notes : list of str
        Sentences on the runs that are left out or not ranked. Each is also given as a warning.

    Examples
    --------
    >>> import pyqad
    >>> runs = pyqad.study(
    ...     "results", datasets="sklearn-iris,sklearn-wine", models="knn,lof",
    ...     samples=1, seeds=1, workers=1, progress=False,
    ... )
    >>> results = pyqad.analysis.Results("results", "tst_auc")
    >>> list(results.values.index), sorted(results.values.columns)
    (['sklearn-iris', 'sklearn-wine'], ['KNN', 'LOF'])
    >>> test = pyqad.analysis.friedman(results)
    >>> test.significant  # Two data sets are too few to show a difference.
    False
    >>> pyqad.analysis.plot_study_roc(results, "sklearn-wine").savefig("roc.png")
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
        # Averaging all the metrics would take most of a selection's time, so the other ones are dropped.
        self.precision_column = f"{metric[:3]}_ap"
        unused = set(METRIC_COLUMNS) - {metric, self.criterion, self.precision_column}
        runs = source[[column for column in source if column not in unused]]
        absent = {column: value for column, value in OPTIONAL_COLUMNS.items() if column not in runs}
        absent |= {} if self.precision_column in runs else {self.precision_column: np.nan}
        self.runs, self.notes = label_runs(runs.assign(**absent))
        self.chosen = select_labelled(self.runs, self.criterion, selection)

    @property
    def metric_name(self) -> str:
        """The metric in words, such as "test AUC"."""
        part, name = self.metric.split("_", 1)
        return f"{'test' if part == 'tst' else 'validation'} {METRIC_NAMES.get(name, name)}"

    @cached_property
    def values(self) -> pd.DataFrame:
        """The metric, with a row per data set and a column per method.

        The method with the best average rank comes first. Where a value is NaN, `gaps` gives the reason.
        """
        values = self.chosen.pivot(index="dataset", columns="method", values=self.metric)
        return values[self.ranks.mean().reindex(values.columns).sort_values(kind="stable").index]

    @cached_property
    def ranked_values(self) -> pd.DataFrame:
        """The part of `values` that enters means, ranks and tests. It has at most one version of each data set."""
        values = self.chosen[self.chosen["ranked"]].pivot(index="dataset", columns="method", values=self.metric)
        return values[rank_methods(values).mean().sort_values(kind="stable").index]

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Each method's rank on each data set of `ranked_values`. A method with no result ranks last."""
        return rank_methods(self.ranked_values)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """The reason for each NaN in `values`, and "" elsewhere.

        It is "failed" if runs failed, "missing" if there are too few runs or none, and "undefined" if the metric
        has no value on that data set.
        """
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
        """Whether each of `values` is a mean over fewer seeds than its data set was run with."""
        return self._seeds.lt(self.runs.groupby("dataset")["seed"].nunique(), axis=0) & self.values.notna()

    @cached_property
    def methods(self) -> pd.DataFrame:
        """The model, interval, host, scaling and definition that each method's label stands for."""
        return self.runs.groupby("method")[["modelname", "interval", "host", "scaling", "definition"]].first()

    @cached_property
    def failures(self) -> pd.DataFrame:
        """The number of failed runs for each model and reason, with the commonest first."""
        return self.runs[has_failed(self.runs)].value_counts(["modelname", "error"]).reset_index(name="runs")

    @cached_property
    def eligible_runs(self) -> pd.DataFrame:
        """The successful runs among which the configurations were chosen."""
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
        """Average each method's figures over the data sets that are ranked.

        Parameters
        ----------
        table : pandas.DataFrame
            Figures indexed by `dataset` and `method`, such as those of `overfitting_table`.

        Returns
        -------
        pandas.DataFrame
            One row per method. A mean is NaN if any of its figures is.
        """
        counted = table[table.index.isin(self.ranked_values.index, level="dataset")]
        means = counted.groupby("method").agg(lambda column: column.mean(skipna=False))
        return means.reindex(table.index.unique("method"))

    def arrays(self, dataset: str) -> dict[str, list[Arrays]]:
        """Read the stored scores, labels and histories of the chosen runs on one data set.

        Parameters
        ----------
        dataset : str
            The label of a row of `values`.

        Returns
        -------
        dict of str to list of dict
            For each method, the arrays of its runs in the order of their seeds, named as in `pyqad.read_arrays`.
        """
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
