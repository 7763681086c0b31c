"""Choosing each method's configuration on the validation rows, in either of GenerativeAD.jl's two ways."""

from collections.abc import Sequence

import pandas as pd

from pyqad.analysis.labels import label_runs
from pyqad.evaluation.metrics import METRIC_COLUMNS
from pyqad.evaluation.records import TIME_COLUMNS

KEYS = ["dataset", "method"]  # The columns that identify one value of a rank table.
CONFIGURATION = [*KEYS, "phash"]  # The columns that identify one configuration of a method on a data set.
MIN_SEEDS = 3


def select(
    runs: pd.DataFrame,
    criterion: str = "val_auc",
    selection: str = "mean_max",
    *,
    min_seeds: int | None = None,
) -> pd.DataFrame:
    """Choose each method's configuration on each data set, by a validation metric.

    A method is a model with an interval. Only the newest definition of each model counts, and a warning tells which
    runs are left out.

    Parameters
    ----------
    runs : pandas.DataFrame
        One row per run, as `pyqad.read_results` and `pyqad.study` return them.
    criterion : str, default="val_auc"
        The validation metric to maximise. A test metric is refused.
    selection : {"mean_max", "max_mean"}, default="mean_max"
        "mean_max" averages each configuration over its seeds and takes the best one. "max_mean" takes the best
        configuration for each seed and averages those.
    min_seeds : int, default=None
        "mean_max" ignores configurations with fewer successful seeds than this. By default it asks for 3, or for
        all of the method's seeds if it has fewer.

    Returns
    -------
    pandas.DataFrame
        One row per `dataset` and `method`. A method with nothing to choose from keeps its row, with NaN metrics.

        - Each metric and time, such as `tst_auc`, is the mean over the chosen runs. `tst_auc_std` is their standard
          deviation, and `tst_auc_top_10_std` is that of the ten best configurations.
        - `dsamples` counts the configurations that were tried, and `failed` the runs that failed.
        - `ranked` is false for the versions of a data set that do not enter means, ranks and tests.
        - With "mean_max", `parameters` and `phash` name the chosen configuration, `psamples` counts its runs, and
          `dsamples_valid` counts the configurations that had enough seeds.

    Examples
    --------
    >>> import pandas as pd
    >>> import pyqad
    >>> runs = pd.DataFrame({
    ...     "dataset": "wine",
    ...     "modelname": ["KNN", "KNN", "LOF"],
    ...     "parameters": ["k=1", "k=5", "k=20"],
    ...     "phash": ["a", "b", "c"],
    ...     "seed": 1,
    ...     "val_auc": [0.80, 0.90, 0.70],
    ...     "tst_auc": [0.95, 0.85, 0.75],
    ... })
    >>> pyqad.select(runs)[["method", "parameters", "tst_auc"]]
      method parameters  tst_auc
    0    KNN        k=5     0.85
    1    LOF       k=20     0.75
    """
    return select_labelled(label_runs(runs)[0], criterion, selection, min_seeds=min_seeds)


def select_labelled(
    runs: pd.DataFrame, criterion: str, selection: str, *, min_seeds: int | None = None
) -> pd.DataFrame:
    """Do what `select` does, for runs that `label_runs` has already labelled."""
    usable = eligible_runs(runs, criterion, selection, min_seeds)
    columns = [column for column in (*METRIC_COLUMNS, *TIME_COLUMNS) if column in runs]
    chosen = (_max_mean if selection == "max_mean" else _mean_max)(usable, criterion, columns)
    groups = runs.assign(failed=has_failed(runs)).groupby(KEYS)
    summary = groups[[column for column in ("modelname", "interval", "ranked") if column in runs]].first()
    summary = summary.assign(dsamples=groups["phash"].nunique(), failed=groups["failed"].sum())
    return summary.join(chosen).reset_index()


def eligible_runs(runs: pd.DataFrame, criterion: str, selection: str, min_seeds: int | None = None) -> pd.DataFrame:
    """Keep the labelled runs that a selection may choose from. The arguments are those of `select`."""
    if not criterion.startswith("val_") or criterion not in runs:
        raise ValueError(f"criterion must be a validation metric such as 'val_auc'; got {criterion!r}")
    if selection not in ("mean_max", "max_mean"):
        raise ValueError(f"selection must be 'mean_max' or 'max_mean'; got {selection!r}")
    measured = runs[criterion].notna()
    if not measured.all():  # A method with one configuration needs no criterion, and a one-class split has none.
        groups = runs.groupby(KEYS)
        measured |= groups["phash"].transform("nunique").eq(1) & groups[criterion].transform("count").eq(0)
    usable = runs[~has_failed(runs) & measured]
    if selection == "max_mean":
        return usable
    tried = runs.groupby(KEYS)["seed"].transform("nunique")
    needed = min_seeds or tried[usable.index].clip(upper=MIN_SEEDS)
    return usable[usable.groupby(CONFIGURATION)["seed"].transform("nunique") >= needed]


def has_failed(runs: pd.DataFrame) -> pd.Series:
    """Tell for each run whether it failed. A table without the column `status` has no failures."""
    return runs["status"] != "ok" if "status" in runs else pd.Series(False, runs.index)


def best_rows(table: pd.DataFrame, by: list[str], criterion: str, count: int = 1) -> pd.DataFrame:
    """Keep the `count` rows of each group that have the highest `criterion`. Of tied rows, the earlier wins."""
    return table.sort_values(criterion, ascending=False, kind="stable").groupby(by).head(count)


def _mean_max(runs: pd.DataFrame, criterion: str, columns: list[str]) -> pd.DataFrame:
    groups = runs.groupby(CONFIGURATION, sort=False)
    configurations = pd.concat(
        [
            groups.size().rename("psamples"),
            groups["parameters"].first(),
            aggregate(runs, CONFIGURATION, columns, "mean"),
            aggregate(runs, CONFIGURATION, columns, "std").add_suffix("_std"),
        ],
        axis=1,
    ).reset_index()
    best = _best(configurations, KEYS, criterion, columns)
    return best.assign(dsamples_valid=configurations.groupby(KEYS).size())


def _max_mean(runs: pd.DataFrame, criterion: str, columns: list[str]) -> pd.DataFrame:
    best = _best(runs, [*KEYS, "seed"], criterion, columns).reset_index()
    means = aggregate(best, KEYS, [*columns, *(f"{column}_top_10_std" for column in columns)], "mean")
    return means.join(aggregate(best, KEYS, columns, "std").add_suffix("_std"))


def _best(table: pd.DataFrame, by: list[str], criterion: str, columns: list[str]) -> pd.DataFrame:
    """Give each group's best row, and beside it the standard deviations of the group's ten best rows."""
    top = best_rows(table, by, criterion, 10)
    spread = aggregate(top, by, columns, "std").add_suffix("_top_10_std")
    return top.groupby(by).head(1).set_index(by).join(spread)


def aggregate(table: pd.DataFrame, by: list[str], columns: Sequence[str], how: str) -> pd.DataFrame:
    """Compute the statistic `how`, such as "mean", for each group. It is NaN if any of the group's values is."""
    groups = table.astype(dict.fromkeys(columns, float)).groupby(by, sort=False)[list(columns)]
    return groups.agg(how).where(groups.count().eq(groups.size(), axis=0)).copy()  # Copying defragments it.
