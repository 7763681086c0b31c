"""How much better a method tells anomalies from its own training rows than from new normal rows."""

import numpy as np
import pandas as pd

from pyqad.analysis.results import Arrays, Results
from pyqad.analysis.selection import KEYS
from pyqad.evaluation.metrics import compute_metrics

NEEDED = {"tr_scores", "tr_labels", "tst_scores", "tst_labels"}


def overfitting_table(results: Results) -> pd.DataFrame:
    """By data set and method: the chosen runs' TPR at 5% FPR on the test anomalies, and the `gap` of two ways.

    `train` takes the normal training rows as the negatives, and `test` the normal test rows. A method with no
    result, or with no stored scores, has NaN.
    """
    index = pd.MultiIndex.from_product([results.values.index, results.values.columns], names=KEYS)
    rates = {
        (dataset, method): np.mean([_rates(arrays) for arrays in runs], axis=0)
        for dataset in results.values.index
        for method, runs in results.arrays(dataset).items()
    }
    table = pd.DataFrame([rates.get(key, (np.nan, np.nan)) for key in index], index, ["train", "test"])
    return table.assign(gap=table["train"] - table["test"])


def _rates(arrays: Arrays) -> list[float]:
    if not arrays.keys() >= NEEDED:
        return [np.nan, np.nan]
    anomalous = arrays["tst_scores"][arrays["tst_labels"] == 1]
    rates = []
    for part in ("tr", "tst"):
        normal = arrays[f"{part}_scores"][arrays[f"{part}_labels"] == 0]
        labels = np.repeat([0, 1], [len(normal), len(anomalous)])
        rates.append(compute_metrics(np.concatenate([normal, anomalous]), labels)["tpr_5"])
    return rates
