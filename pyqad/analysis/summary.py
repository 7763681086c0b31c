"""A study in one line per method, which stays readable however many data sets it has."""

import pandas as pd

from pyqad.analysis.results import Results
from pyqad.analysis.significance import mean_with_interval, paired_differences

MANY_DATASETS = 40  # With more, a table with a cell for each data set is no longer the first thing to show.
USUAL_BASELINE = "KNN"


def summary_table(results: Results, against: str | None = None) -> pd.DataFrame:
    """Give each method's mean over the data sets, and its gain over a baseline, paired by data set.

    Parameters
    ----------
    results : Results
        The runs to analyse.
    against : str, default=None
        The baseline, such as "IForest" or "MAF 0:1", in any letter case. By default it is "KNN" if the study has that
        method, and otherwise the method with the best rank.

    Returns
    -------
    pandas.DataFrame
        One row per method, with the best rank first. A study with several rates of contamination has these rows for
        each rate. The baseline's name is in `attrs["against"]`.

        - `sets` counts the data sets on which the method has a result. `mean` is the metric's mean over those, and
          `average precision` that of the same runs' average precision.
        - `rank` is the average rank, in which a data set with no result counts as the last place.
        - `gain` is the mean difference from the baseline, and `low` and `high` are the ends of its 95% t-interval.
          `wins` and `losses` count data sets.

    Examples
    --------
    >>> import pandas as pd
    >>> from pyqad import analysis
    >>> runs = pd.DataFrame(
    ...     {"dataset": name, "modelname": model, "parameters": "", "phash": "", "seed": 1,
    ...      "val_auc": auc, "tst_auc": auc}
    ...     for name, model, auc in [("a", "KNN", 0.7), ("a", "LOF", 0.8), ("b", "KNN", 0.6), ("b", "LOF", 0.9)]
    ... )
    >>> analysis.summary_table(analysis.Results(runs))["gain"].round(2).to_dict()
    {'LOF': 0.2, 'KNN': 0.0}
    """
    values = results.ranked_values
    baseline = _baseline(list(values.columns), against)
    precisions = results.chosen.pivot(index="dataset", columns="method", values=results.precision_column)
    rates = results.runs.groupby("dataset")["contamination"].first().reindex(values.index)
    tables = {}
    for rate, names in rates.groupby(rates).groups.items():
        rows = {}
        for method, rank in results.ranks.loc[names].mean().sort_values(kind="stable").items():
            gains = paired_differences(results, str(method), baseline).reindex(names).dropna()
            gain, low, high = mean_with_interval(gains).values()
            rows[method] = {
                "sets": values.loc[names, method].count(),
                "mean": values.loc[names, method].mean(),
                "average precision": precisions.loc[names, method].mean(skipna=values.loc[names, method].hasnans),
                "rank": rank,
                "gain": gain,
                "low": low,
                "high": high,
                "wins": (gains > 0).sum(),
                "losses": (gains < 0).sum(),
            }
        tables[rate] = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    table = pd.concat(tables, names=["contamination"])
    table = table if len(tables) > 1 else table.droplevel(0)
    table.attrs["against"] = baseline
    return table


def summary_note(table: pd.DataFrame) -> str:
    """Explain the columns of a `summary_table`."""
    return (
        f"The gain, the ends of its 95% interval, and the wins and losses are against {table.attrs['against']}, "
        "paired by data set."
    )


def _baseline(methods: list[str], against: str | None) -> str:
    if not methods:
        raise ValueError("no method is ranked, so there is nothing to summarise")
    if against is None:
        return USUAL_BASELINE if USUAL_BASELINE in methods else methods[0]
    if not (found := [method for method in methods if method.lower() == against.strip().lower()]):
        raise ValueError(f"there is no method {against!r} to compare with; choose from {', '.join(methods)}")
    return against if against in found else found[0]
