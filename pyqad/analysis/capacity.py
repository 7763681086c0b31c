"""Average rank as a function of the size of the models that a method may choose from."""

from collections.abc import Iterable

import pandas as pd

from pyqad.analysis.ranks import rank_methods
from pyqad.analysis.results import Results
from pyqad.analysis.selection import CONFIGURATION, KEYS, aggregate, best_rows
from pyqad.intervals import quantile_rank

SHARES = (0.01, *(step / 20 for step in range(1, 21)))


def rank_by_capacity(results: Results, shares: Iterable[float] = SHARES) -> pd.DataFrame:
    """Shares × methods: the average rank if each chooses among that share of its smallest configurations.

    Configurations of equal size enter together. Methods that count no parameters, such as kNN, are left out.
    """
    shares = list(shares)
    if not shares or not all(0 < share <= 1 for share in shares):
        raise ValueError(f"shares must be numbers above 0 and at most 1; got {shares!r}")
    if results.selection != "mean_max":
        raise ValueError(f"rank against capacity needs the selection 'mean_max'; got {results.selection!r}")
    columns = list(dict.fromkeys([results.criterion, results.metric, "npars"]))
    configurations = aggregate(results.eligible_runs.query("ranked"), CONFIGURATION, columns, "mean").reset_index()
    methods = sorted(configurations["method"][configurations["npars"] > 0].unique())
    sizes = configurations.groupby(KEYS)["npars"]
    position, count = sizes.rank(method="min"), sizes.transform("size")
    ranks = {}
    for share in shares:
        limit = count.map({rows: quantile_rank(share, rows) for rows in count.unique()})
        best = best_rows(configurations[position <= limit], KEYS, results.criterion)
        values = best.pivot(index="dataset", columns="method", values=results.metric)
        ranks[share] = rank_methods(values.reindex(index=results.ranks.index, columns=methods)).mean()
    return pd.DataFrame(ranks).T.rename_axis(index="share", columns="method")
