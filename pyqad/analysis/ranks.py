"""Comparing methods by their average rank over data sets."""

import pandas as pd

from pyqad.analysis.selection import select
from pyqad.evaluation.metrics import METRIC_COLUMNS


def rank_table(
    runs: pd.DataFrame,
    metric: str = "tst_auc",
    *,
    criterion: str | None = None,
    selection: str = "mean_max",
    ranks: str = "average",
) -> pd.DataFrame:
    """Tabulate each method's metric on each data set, with its mean and its average rank.

    Rank 1 is the best. A method with no result on a data set ranks last there, and has no mean. If a data set has
    several versions, each gets a row, but at most one enters the means and ranks, and a warning says which.

    Parameters
    ----------
    runs : pandas.DataFrame
        One row per run, as `pyqad.read_results` and `pyqad.study` return them.
    metric : str, default="tst_auc"
        The column of metrics to compare, such as "tst_auc" or "tst_tpr_5".
    criterion : str, default=None
        The validation metric that chooses each method's configuration. By default it is `metric` on the
        validation rows, so "val_auc" chooses for "tst_auc".
    selection : {"mean_max", "max_mean"}, default="mean_max"
        How configurations are chosen. See `pyqad.select`.
    ranks : {"average", "upstream"}, default="average"
        With "average", tied methods share the mean of their ranks. "upstream" gives GenerativeAD.jl's table: values
        are rounded to two decimals before ranking, tied methods share the best of their ranks, and the rows
        MEAN_STD and MEAN_TOP10_STD take the place of MEAN.

    Returns
    -------
    pandas.DataFrame
        A column per method and a row per data set, followed by the rows MEAN and RANK.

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
    >>> pyqad.rank_table(runs).loc["RANK"].to_dict()
    {'KNN': 1.0, 'LOF': 2.0}
    """
    criterion = checked_criterion(runs, metric, criterion)
    return rank_chosen(select(runs, criterion, selection), metric, ranks)


def checked_criterion(runs: pd.DataFrame, metric: str, criterion: str | None) -> str:
    """Check that there is something to rank by `metric`, and name the metric that chooses the configurations."""
    if metric not in METRIC_COLUMNS:
        raise ValueError(f"unknown metric {metric!r}; choose from {', '.join(METRIC_COLUMNS)}")
    if runs.empty:
        raise ValueError("there are no runs to rank")
    return criterion or "val" + metric[3:]


def rank_chosen(chosen: pd.DataFrame, metric: str, ranks: str = "average") -> pd.DataFrame:
    """Do what `rank_table` does, for a table that `select` has returned."""
    if ranks not in ("average", "upstream"):
        raise ValueError(f"ranks must be 'average' or 'upstream'; got {ranks!r}")
    values = chosen.pivot(index="dataset", columns="method", values=metric)
    chosen = chosen[chosen["ranked"]]
    ranked = chosen.pivot(index="dataset", columns="method", values=metric)
    if ranks == "average":
        summary = {"MEAN": ranked.mean(skipna=False), "RANK": rank_methods(ranked).mean()}
    else:
        values = values.round(2)
        spreads = chosen.groupby("method")[[f"{metric}_std", f"{metric}_top_10_std"]]
        means = spreads.agg(lambda column: column.mean(skipna=False)).round(2)
        summary = {
            "MEAN_STD": means[f"{metric}_std"],
            "MEAN_TOP10_STD": means[f"{metric}_top_10_std"],
            "RANK": rank_methods(ranked.round(2), ties="min").mean().round(1),
        }
    return pd.concat([values, pd.DataFrame(summary, index=values.columns).T]).rename_axis("dataset")


def rank_methods(values: pd.DataFrame, ties: str = "average") -> pd.DataFrame:
    """Rank the columns within each row. The highest value gets rank 1, and NaN comes last."""
    # Rounding keeps a tie between means of the same fractions that were summed in different orders.
    return values.round(12).rank(axis=1, ascending=False, method=ties, na_option="bottom")
