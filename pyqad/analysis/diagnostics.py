"""Tables that help to judge a ranking.

They show whether it depends on the size of the models, whether a method overfits, and whether the figures agree with
the published ones.
"""

from collections.abc import Iterable
from importlib.resources import files

import numpy as np
import pandas as pd

from pyqad.analysis.ranks import rank_methods
from pyqad.analysis.results import Arrays, Results
from pyqad.analysis.selection import CONFIGURATION, KEYS, aggregate, best_rows
from pyqad.evaluation.metrics import compute_metrics
from pyqad.intervals import LIKELIHOOD, interval_text, quantile_rank
from pyqad.names import NATIVE_PREFIX

SHARES = (0.01, *(step / 20 for step in range(1, 21)))
OVERFITTING_ARRAYS = {"tr_scores", "tr_labels", "tst_scores", "tst_labels"}
PUBLISHED_METRICS = ("tst_auc", "tst_tpr_5")


def rank_by_capacity(results: Results, shares: Iterable[float] = SHARES) -> pd.DataFrame:
    """Rank the methods again while each may choose among only its smallest configurations.

    Size is the number of trained parameters, and configurations of equal size enter together. Methods that count no
    parameters, such as kNN, are left out.

    Parameters
    ----------
    results : Results
        The runs to analyse, with the selection "mean_max".
    shares : iterable of float, default=(0.01, 0.05, 0.1, ..., 1)
        The shares of its configurations that a method may choose from. Each is above 0 and at most 1.

    Returns
    -------
    pandas.DataFrame
        The average ranks, with a row per share and a column per method.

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
    >>> results = pyqad.analysis.Results(runs.assign(npars=[10, 50, 20]))
    >>> pyqad.analysis.rank_by_capacity(results, [0.5, 1]).shape
    (2, 2)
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


def overfitting_table(results: Results) -> pd.DataFrame:
    """Show how much better each method tells anomalies from its training rows than from new normal rows.

    The measure is the true positive rate on the test anomalies at 5% false positives, averaged over the chosen runs.

    Parameters
    ----------
    results : Results
        The runs to analyse. It must know their folder, from which the scores are read.

    Returns
    -------
    pandas.DataFrame
        One row per data set and method. The column `train` takes the normal training rows as the negatives, `test`
        takes the normal test rows, and `gap` is their difference. A method with no result, or with no stored
        scores, has NaN.
    """
    index = pd.MultiIndex.from_product([results.values.index, results.values.columns], names=KEYS)
    rates = {
        (dataset, method): np.mean([_true_positive_rates(arrays) for arrays in runs], axis=0)
        for dataset in results.values.index
        for method, runs in results.arrays(dataset).items()
    }
    table = pd.DataFrame([rates.get(key, (np.nan, np.nan)) for key in index], index, ["train", "test"])
    return table.assign(gap=table["train"] - table["test"])


def _true_positive_rates(arrays: Arrays) -> list[float]:
    """Give one run's rate against its normal training rows, and then against its normal test rows."""
    if not arrays.keys() >= OVERFITTING_ARRAYS:
        return [np.nan, np.nan]
    anomalous = arrays["tst_scores"][arrays["tst_labels"] == 1]
    rates = []
    for part in ("tr", "tst"):
        normal = arrays[f"{part}_scores"][arrays[f"{part}_labels"] == 0]
        labels = np.repeat([0, 1], [len(normal), len(anomalous)])
        rates.append(compute_metrics(np.concatenate([normal, anomalous]), labels)["tpr_5"])
    return rates


def read_published() -> pd.DataFrame:
    """Read the thesis's figures, with one row per data set, model and interval."""
    with (files(__package__) / "published.csv").open(encoding="utf-8") as stream:
        return pd.read_csv(stream, comment="#")


def beside_published(results: Results) -> pd.DataFrame:
    """Put the study's figures beside those that the thesis published for MAF, RealNVP, SPTN and FFJORD.

    Data sets are matched with the Loda sets by name, and only three-way splits at contamination 0 are compared.

    Parameters
    ----------
    results : Results
        The runs to analyse, with the metric "tst_auc" or "tst_tpr_5".

    Returns
    -------
    pandas.DataFrame
        The columns `ours` and `published`, for each data set and method that the thesis also has.

    References
    ----------
    V. Bílek, The Effect of the Loss Function on Quality of Anomaly Detection, master's thesis, CTU Prague, 2021,
    tables 5.4 to 5.11.
    """
    if results.metric not in PUBLISHED_METRICS:
        raise ValueError(f"the thesis gives {' and '.join(PUBLISHED_METRICS)}; got {results.metric!r}")
    published = read_published().rename(columns={"dataset": "plain_dataset", results.metric: "published"})
    runs = results.runs[results.runs["contamination"] == 0]
    is_one_class = runs.groupby("dataset")[results.criterion].transform("count").eq(0) & runs[results.metric].notna()
    runs = runs[~runs["dataset"].isin(runs.loc[is_one_class, "dataset"])].drop_duplicates(KEYS)
    model = runs["modelname"].str.lower()
    is_native = model.str.startswith(NATIVE_PREFIX)  # GenerativeAD.jl's own models maximise the likelihood.
    pairs = runs[[*KEYS, "plain_dataset"]].assign(
        model=model.str.removeprefix(NATIVE_PREFIX).str.replace("_", ""),
        interval=runs["interval"].mask(is_native, interval_text(LIKELIHOOD)),
    )
    table = pairs.merge(published.dropna(subset="published")).merge(results.chosen[[*KEYS, results.metric]], on=KEYS)
    return table.rename(columns={results.metric: "ours"}).set_index(KEYS).sort_index()[["ours", "published"]]
