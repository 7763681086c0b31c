"""Whether average ranks differ: the Friedman test and Nemenyi's, after Demšar (JMLR 7, 2006)."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from pyqad.analysis.results import Results

ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class Friedman:
    ranks: pd.Series  # each method's average, the best first
    datasets: int
    p_value: float  # that all methods are alike
    pairwise: pd.DataFrame  # Nemenyi's p-values, methods × methods
    critical_difference: float  # the least difference in average rank that is significant
    alpha: float

    @property
    def significant(self) -> bool:
        return self.p_value < self.alpha

    @property
    def different(self) -> pd.DataFrame:
        """Which pairs differ. None does unless the Friedman test is significant."""
        return (self.pairwise < self.alpha) & self.significant


def friedman(results: Results, alpha: float = ALPHA) -> Friedman:
    """Test the methods' ranks over data sets. A method with no result on a set ranks last there."""
    from scikit_posthocs import posthoc_nemenyi_friedman  # slow to import

    check_alpha(alpha)
    ranks = results.ranks
    datasets, methods = ranks.shape
    if min(datasets, methods) < 2:
        raise ValueError(f"the Friedman test needs two methods and two data sets; got {methods} and {datasets}")
    pairwise = posthoc_nemenyi_friedman(ranks.to_numpy()).to_numpy()
    studentized = stats.studentized_range.ppf(1 - alpha, methods, np.inf)
    return Friedman(
        ranks=ranks.mean(),
        datasets=datasets,
        p_value=_p_value(ranks),
        pairwise=pd.DataFrame(pairwise, ranks.columns, ranks.columns),
        critical_difference=float(studentized * math.sqrt(methods * (methods + 1) / (12 * datasets))),
        alpha=alpha,
    )


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1; got {alpha!r}")


def _p_value(ranks: pd.DataFrame) -> float:
    decided = ranks[ranks.nunique(axis=1) > 1].to_numpy()
    if not len(decided):
        return 1.0
    if ranks.shape[1] == 2:  # then it is the sign test, which has an exact form
        return float(stats.binomtest(int((decided[:, 0] == 1).sum()), len(decided)).pvalue)
    return float(stats.friedmanchisquare(*ranks.to_numpy().T).pvalue)
