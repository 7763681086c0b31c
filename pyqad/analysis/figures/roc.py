"""ROC curves, of any scores or of a study's chosen runs."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from pyqad.analysis.figures.canvas import GUIDE, colour, legend_beside, method_styles, panels, plain
from pyqad.analysis.ranks import rank_methods
from pyqad.analysis.results import Results
from pyqad.evaluation.metrics import compute_metrics, roc_curve

FALSE_POSITIVE_RATES = np.union1d(np.linspace(0, 1, 201) ** 2, [0.05])  # denser where detectors are used


def plot_roc(scores: Mapping[str, ArrayLike], labels: ArrayLike) -> Figure:
    """One curve per named vector of anomaly scores. `labels` is 1 for anomalies."""
    if not scores:
        raise ValueError("there are no scores to plot")
    figure, (ax,) = panels(1, 6.5, 4)
    for index, (name, values) in enumerate(scores.items()):
        scored = np.asarray(values), np.asarray(labels)
        ax.plot(*roc_curve(*scored), color=colour(index), label=_label(name, [scored]))
    _finish(ax)
    return figure


def plot_study_roc(results: Results, dataset: str) -> Figure:
    """Each method's test curve on one data set, averaged over the seeds of its chosen runs."""
    arrays, styles = results.arrays(dataset), method_styles(results)
    figure, (ax,) = panels(1, 8, 4.2)
    absent = []
    for method in rank_methods(results.values).loc[dataset].sort_values(kind="stable").index:
        runs = arrays.get(method, [])
        if runs and all("tst_scores" in run for run in runs):
            scored = [(run["tst_scores"], run["tst_labels"]) for run in runs]
            rates = np.mean([np.interp(FALSE_POSITIVE_RATES, *roc_curve(*each)) for each in scored], axis=0)
            ax.plot([0, *FALSE_POSITIVE_RATES], [0, *rates], label=_label(method, scored), **styles[method])
        else:
            absent.append(f"{method} ({results.gaps.loc[dataset, method] or 'no scores'})")
    ax.set_title(plain(dataset))
    _finish(ax, absent)
    return figure


def _label(name: str, scored: Sequence[tuple[NDArray, NDArray]]) -> str:
    return f"{plain(name)} (AUC {np.mean([compute_metrics(*each)['auc'] for each in scored]):.3f})"


def _finish(ax: Axes, absent: Iterable[str] = ()) -> None:
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.axvline(0.05, linestyle=":", **GUIDE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(-0.01, 1), ylim=(0, 1.01))
    legend_beside(ax, absent)
