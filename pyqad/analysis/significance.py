"""Tests of whether methods differ, in their average ranks or from maximum likelihood.

The data set is the unit of every test. Seeds split the same rows, so they are not independent.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from pyqad.analysis.results import FAILED, Results
from pyqad.intervals import LIKELIHOOD, interval_text

ALPHA = 0.05
BETTER, WORSE, UNDECIDED, TOO_FEW = "better", "worse", "not significant", "too few sets"
COMPARISON_COLUMNS = (
    *("baseline", "datasets", "wins", "ties", "losses", "failed", "baseline_failed"),
    *("difference", "low", "high", "p_value", "p_holm", "verdict"),
)
# What a failure counts as. It exceeds any real difference, because metrics lie between 0 and 1.
FORFEIT = 2.0


@dataclass(frozen=True, eq=False)
class FriedmanTest:
    """The outcome of `friedman`.

    Attributes
    ----------
    ranks : pandas.Series
        Each method's average rank, with the best first.
    datasets : int
        The number of data sets in the test.
    p_value : float
        The p-value of the hypothesis that all methods rank alike.
    pairwise : pandas.DataFrame
        The p-value of Nemenyi's test for each pair of methods.
    critical_difference : float
        The least difference in average rank that Nemenyi's test finds significant.
    alpha : float
        The significance level.
    """

    ranks: pd.Series
    datasets: int
    p_value: float
    pairwise: pd.DataFrame
    critical_difference: float
    alpha: float

    @property
    def significant(self) -> bool:
        """Whether the test rejects the hypothesis that all methods rank alike."""
        return self.p_value < self.alpha

    @property
    def different(self) -> pd.DataFrame:
        """Whether each pair of methods differs. No pair does unless the Friedman test is significant."""
        return (self.pairwise < self.alpha) & self.significant


def friedman(results: Results, alpha: float = ALPHA) -> FriedmanTest:
    """Test whether the methods' ranks over the data sets differ, with Friedman's test and then Nemenyi's.

    A method with no result on a data set ranks last there. With two methods, this is the exact sign test.

    Parameters
    ----------
    results : Results
        The runs to analyse. They must cover at least two methods and two data sets.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    FriedmanTest
        The average ranks, the p-values and the critical difference.

    References
    ----------
    J. Demšar, Statistical Comparisons of Classifiers over Multiple Data Sets, JMLR 7, 2006.

    Examples
    --------
    >>> import pandas as pd
    >>> from pyqad import analysis
    >>> runs = pd.DataFrame(
    ...     {"dataset": name, "modelname": "MAF", "interval": interval, "parameters": "",
    ...      "phash": "", "seed": 1, "val_auc": auc, "tst_auc": auc}
    ...     for name in "abcdefgh"
    ...     for interval, auc in [("0:1", 0.9), ("0.05:0.1", 0.8)]
    ... )
    >>> test = analysis.friedman(analysis.Results(runs))
    >>> test.ranks.to_dict(), test.significant
    ({'MAF 0:1': 1.0, 'MAF 0.05:0.1': 2.0}, True)
    """
    from scikit_posthocs import posthoc_nemenyi_friedman  # It is slow to import.

    check_alpha(alpha)
    ranks = results.ranks
    datasets, methods = ranks.shape
    if min(datasets, methods) < 2:
        raise ValueError(f"the Friedman test needs two methods and two data sets; got {methods} and {datasets}")
    pairwise = posthoc_nemenyi_friedman(ranks.to_numpy()).to_numpy()
    studentized = stats.studentized_range.ppf(1 - alpha, methods, np.inf)
    return FriedmanTest(
        ranks=ranks.mean(),
        datasets=datasets,
        p_value=_friedman_p_value(ranks),
        pairwise=pd.DataFrame(pairwise, ranks.columns, ranks.columns),
        critical_difference=float(studentized * math.sqrt(methods * (methods + 1) / (12 * datasets))),
        alpha=alpha,
    )


def check_alpha(alpha: float) -> None:
    """Refuse a significance level that does not lie strictly between 0 and 1."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1; got {alpha!r}")


def _friedman_p_value(ranks: pd.DataFrame) -> float:
    decided = ranks[ranks.nunique(axis=1) > 1].to_numpy()
    if not len(decided):
        return 1.0
    if ranks.shape[1] == 2:  # With two methods it is the sign test, which has an exact form.
        return float(stats.binomtest(int((decided[:, 0] == 1).sum()), len(decided)).pvalue)
    return float(stats.friedmanchisquare(*ranks.to_numpy().T).pvalue)


def compare_intervals(results: Results, alpha: float = ALPHA) -> pd.DataFrame:
    """Compare each quantile interval with maximum likelihood for the same model, paired by data set.

    So that failing never pays, a data set on which only one side failed counts as that side's worst loss, both in
    the counts and in the test.

    Parameters
    ----------
    results : Results
        The runs to analyse.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    pandas.DataFrame
        One row per method whose model was also run with the interval (0, 1). That method is its `baseline`.

        - `difference` is the mean gain over the data sets where both have a result, and `low` and `high` are the
          ends of its t-interval.
        - `datasets`, `wins`, `ties` and `losses` are counts of data sets. `failed` and `baseline_failed` count
          those on which only that side failed.
        - `p_value` is from Wilcoxon's two-sided signed-rank test, and `p_holm` is the same after Holm's correction
          for the number of rows.
        - `verdict` is "better", "worse", "not significant", or "too few sets" if even winning on every data set
          would not be significant.

    Examples
    --------
    >>> import pandas as pd
    >>> from pyqad import analysis
    >>> runs = pd.DataFrame(
    ...     {"dataset": name, "modelname": "MAF", "interval": interval, "parameters": "",
    ...      "phash": "", "seed": 1, "val_auc": auc, "tst_auc": auc}
    ...     for name in "abcdefgh"
    ...     for interval, auc in [("0:1", 0.9), ("0.05:0.1", 0.8)]
    ... )
    >>> table = analysis.compare_intervals(analysis.Results(runs))
    >>> table.loc["MAF 0.05:0.1", "verdict"]
    'worse'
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
            **mean_with_interval(differences, alpha),
            "p_value": stats.wilcoxon(decided).pvalue if len(decided) > 1 else 1.0,
        }
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="method"), list(COMPARISON_COLUMNS))
    table["p_holm"] = _holm(table["p_value"].to_numpy(float))
    # This is the corrected p-value that a method would get by winning on every data set.
    least_p = np.minimum(1, len(table) * 2.0 ** (1 - table["datasets"].to_numpy(float)))
    table["verdict"] = np.select(
        [table["p_holm"] < alpha, least_p >= alpha],
        [np.where(np.array(directions) > 0, BETTER, WORSE), TOO_FEW],
        UNDECIDED,
    )
    return table


def likelihood_pairs(results: Results) -> Iterator[tuple[str, str]]:
    """Pair each method that has an interval with the same model under maximum likelihood.

    Both must have the same definition, host and scaling.
    """
    methods = results.methods[results.methods.index.isin(results.ranks.columns)]
    for _, family in methods.groupby(["modelname", "host", "scaling", "definition"], dropna=False):
        is_likelihood = family["interval"] == interval_text(LIKELIHOOD)
        for baseline in family.index[is_likelihood]:
            yield from ((method, baseline) for method in family.index[~is_likelihood & (family["interval"] != "")])


def paired_differences(results: Results, method: str, baseline: str) -> pd.Series:
    """Subtract the baseline on each data set where both have a result. Rounding makes equal fractions a tie."""
    return (results.ranked_values[method] - results.ranked_values[baseline]).dropna().round(12)


def mean_with_interval(differences: pd.Series, alpha: float = ALPHA) -> dict[str, float]:
    """Give the mean as `difference`, and the ends of its t-interval at the level `alpha` as `low` and `high`."""
    mean = differences.mean()
    margin = stats.t.ppf(1 - alpha / 2, len(differences) - 1) * differences.sem() if len(differences) > 1 else np.nan
    return {"difference": mean, "low": mean - margin, "high": mean + margin}


def _holm(p_values: NDArray) -> NDArray:
    """Correct p-values for their number by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]
