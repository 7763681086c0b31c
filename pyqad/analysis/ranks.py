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
    """Data sets × methods, followed by the rows MEAN and RANK. A method with no result on a set ranks last.

    Configurations are chosen on `criterion`, by default the metric's validation twin. With
    `ranks="upstream"` the table is GenerativeAD.jl's: values are rounded to two decimals before ranking,
    ties share the best rank, and MEAN_STD and MEAN_TOP10_STD take the place of MEAN.
    """
    criterion = checked_criterion(runs, metric, criterion)
    return rank_chosen(select(runs, criterion, selection), metric, ranks)


def checked_criterion(runs: pd.DataFrame, metric: str, criterion: str | None) -> str:
    """Check that there is something to rank by `metric`, and name what chooses the configurations."""
    if metric not in METRIC_COLUMNS:
        raise ValueError(f"unknown metric {metric!r}; choose from {', '.join(METRIC_COLUMNS)}")
    if runs.empty:
        raise ValueError("there are no runs to rank")
    return criterion or "val" + metric[3:]


def rank_chosen(chosen: pd.DataFrame, metric: str, ranks: str = "average") -> pd.DataFrame:
    """`rank_table`, from the result of `select`."""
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
    """Ranks within each row, 1 for the highest value and last for NaN."""
    # Means of the same fractions, summed in another order, are still a tie.
    return values.round(12).rank(axis=1, ascending=False, method=ties, na_option="bottom")
