"""Each quantile interval against maximum likelihood for the same model, paired by data set."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from pyqad.analysis.results import FAILED, Results
from pyqad.analysis.significance import ALPHA, check_alpha
from pyqad.intervals import LIKELIHOOD, interval_text

BETTER, WORSE, UNDECIDED, TOO_FEW = "better", "worse", "not significant", "too few sets"
COLUMNS = (
    *("baseline", "datasets", "wins", "ties", "losses", "failed", "baseline_failed"),
    *("difference", "low", "high", "p_value", "p_holm", "verdict"),
)
FORFEIT = 2.0  # beyond any difference of two metrics, which lie between 0 and 1


def compare_intervals(results: Results, alpha: float = ALPHA) -> pd.DataFrame:
    """One row per method whose model was also run with the interval (0, 1). docs/analysis.md has the columns.

    The mean `difference` and its t-interval cover the data sets where both have a result. So that failing
    never pays, the counts and the Wilcoxon test take a set where only one failed as its worst loss.
    """
    check_alpha(alpha)
    rows, directions = {}, []
    for method, baseline in likelihood_pairs(results):
        differences = paired_differences(results, method, baseline)
        failed, baseline_failed = (
            int((results.ranked_gaps[one].eq(FAILED) & results.ranked_values[other].notna()).sum())
            for one, other in ((method, baseline), (baseline, method))
        )
        outcomes = np.concatenate([differences, np.repeat([-FORFEIT, FORFEIT], [failed, baseline_failed])])
        decided = outcomes[outcomes != 0]
        directions.append(np.sign(decided) @ stats.rankdata(abs(decided)))
        rows[method] = {
            "baseline": baseline,
            "datasets": len(outcomes),
            "wins": (outcomes > 0).sum(),
            "ties": (outcomes == 0).sum(),
            "losses": (outcomes < 0).sum(),
            "failed": failed,
            "baseline_failed": baseline_failed,
            **_mean_with_interval(differences, alpha),
            "p_value": stats.wilcoxon(decided).pvalue if len(decided) > 1 else 1.0,
        }
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="method"), list(COLUMNS))
    table["p_holm"] = _holm(table["p_value"].to_numpy(float))
    least_p = np.minimum(1, len(table) * 2.0 ** (1 - table["datasets"].to_numpy(float)))  # of a clean sweep
    table["verdict"] = np.select(
        [table["p_holm"] < alpha, least_p >= alpha],
        [np.where(np.array(directions) > 0, BETTER, WORSE), TOO_FEW],
        UNDECIDED,
    )
    return table


def likelihood_pairs(results: Results) -> Iterator[tuple[str, str]]:
    """Each method with an interval, and its maximum-likelihood twin of the same definition, from the same host."""
    methods = results.methods[results.methods.index.isin(results.ranks.columns)]
    for _, family in methods.groupby(["modelname", "host", "scaling", "definition"], dropna=False):
        is_likelihood = family["interval"] == interval_text(LIKELIHOOD)
        for baseline in family.index[is_likelihood]:
            yield from ((method, baseline) for method in family.index[~is_likelihood & (family["interval"] != "")])


def paired_differences(results: Results, method: str, baseline: str) -> pd.Series:
    """By data set, where both have a result. Rounded, so that equal fractions are a tie."""
    return (results.ranked_values[method] - results.ranked_values[baseline]).dropna().round(12)


def _mean_with_interval(differences: pd.Series, alpha: float) -> dict[str, float]:
    mean = differences.mean()
    margin = stats.t.ppf(1 - alpha / 2, len(differences) - 1) * differences.sem() if len(differences) > 1 else np.nan
    return {"difference": mean, "low": mean - margin, "high": mean + margin}


def _holm(p_values: NDArray) -> NDArray:
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]
