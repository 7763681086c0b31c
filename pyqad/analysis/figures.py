"""Figures that compare methods, and curves of ROC and of training.

Each function returns a matplotlib figure that pyplot does not hold. A notebook shows it, and `savefig` saves it.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike, NDArray

from pyqad.analysis.canvas import GUIDE, colour, legend_beside, method_styles, panels, plain
from pyqad.analysis.diagnostics import rank_by_capacity
from pyqad.analysis.ranks import rank_methods
from pyqad.analysis.results import Arrays, Results
from pyqad.analysis.significance import ALPHA, compare_intervals, friedman, paired_differences
from pyqad.evaluation.metrics import compute_metrics, roc_curve
from pyqad.protocol import Detector, history_of

FALSE_POSITIVE_RATES = np.union1d(np.linspace(0, 1, 201) ** 2, [0.05])  # The points are densest at low rates.
MOST_POINTS = 100  # A longer training curve is thinned to this many points.


def plot_critical_difference(results: Results, alpha: float = ALPHA) -> Figure:
    """Plot the average ranks, with a bar joining the methods that Nemenyi's test cannot tell apart.

    Parameters
    ----------
    results : Results
        The runs to analyse. They must cover at least two methods and two data sets.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    matplotlib.figure.Figure
        The critical-difference diagram of `friedman`.
    """
    from scikit_posthocs import critical_difference_diagram  # It is slow to import.

    test, styles = friedman(results, alpha), method_styles(results)
    names = [f"{plain(method)} ({rank:.2f})" for method, rank in test.ranks.items()]
    figure, (ax,) = panels(1, 9, 1.3 + 0.16 * len(names))
    # The methods are passed by number, because shortened names can coincide. The p-values are passed as 0 or 1, so
    # that the diagram follows our significance level and not its own.
    drawn = critical_difference_diagram(
        test.ranks.reset_index(drop=True),
        pd.DataFrame(np.where(test.different, 0.0, 1.0)),
        ax=ax,
        label_fmt_left="{label}",
        label_fmt_right="{label}",
        label_props={"fontsize": "small"},
        elbow_props={"linewidth": 1},
        color_palette=dict(enumerate(styles[method]["color"] for method in test.ranks.index)),
        text_h_margin=0.02 * len(names),
    )
    for label in drawn["labels"]:
        label.set(text=f"\N{NBSP}{names[int(label.get_text())]}\N{NBSP}", color="black")
    ax.spines["top"].set_visible(True)
    ax.set_xlim(1 - 0.03 * len(names), 1.03 * len(names))
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True))
    ax.set_title(
        f"Average rank by {results.metric_name} (critical difference {test.critical_difference:.2f})",
        fontsize="medium",
    )
    return figure


def plot_intervals(results: Results, alpha: float = ALPHA) -> Figure:
    """Plot each interval's gain over maximum likelihood.

    Parameters
    ----------
    results : Results
        The runs to analyse. Some model must have run both with the interval (0, 1) and with another.
    alpha : float, default=0.05
        The significance level.

    Returns
    -------
    matplotlib.figure.Figure
        For each row of `compare_intervals`, a dot per data set and the mean with its confidence interval.
    """
    table, styles = compare_intervals(results, alpha), method_styles(results)
    if table.empty:
        raise ValueError("no model was run both with the interval 0:1 and with another")
    figure, (ax,) = panels(1, 8, 1 + 0.45 * len(table))
    names = []
    for height, row in enumerate(table.itertuples()):
        differences = paired_differences(results, row.Index, row.baseline)
        spread = np.linspace(0.1, 0.45, len(differences) + 2)[1:-1]
        ax.scatter(differences, height + spread, s=14, color=styles[row.Index]["color"], alpha=0.8, linewidths=0)
        ax.plot([row.low, row.high], [height, height], color="black", linewidth=1.5)
        ax.plot(row.difference, height, "D", color="black", markersize=5)
        failures = (("failed", row.failed), ("0:1 failed", row.baseline_failed))
        names.append(plain(row.Index) + "".join(f"\n({what} on {count})" for what, count in failures if count))
    ax.axvline(0, **GUIDE)
    ax.set_yticks(range(len(table)), names, fontsize="small")
    ax.set(xlabel=f"{results.metric_name}: the interval's minus maximum likelihood's", ylim=(len(table) - 0.4, -0.4))
    return figure


def plot_capacity(results: Results) -> Figure:
    """Plot the average rank against the share of its smallest configurations that each method may choose from.

    Parameters
    ----------
    results : Results
        The runs to analyse, with the selection "mean_max".

    Returns
    -------
    matplotlib.figure.Figure
        A line for each method of `rank_by_capacity`.
    """
    table, styles = rank_by_capacity(results), method_styles(results)
    if table.empty:
        raise ValueError("no method with a result counts its parameters")
    figure, (ax,) = panels(1, 8, 3.8)
    for method in table.iloc[-1].sort_values(kind="stable").index:
        ax.plot(table.index, table[method], label=plain(method), **styles[method])
    ax.set(xlabel="configurations allowed, from the fewest parameters", ylabel=f"average rank by {results.metric_name}")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.invert_yaxis()
    legend_beside(ax)
    return figure


def plot_roc(scores: Mapping[str, ArrayLike], labels: ArrayLike) -> Figure:
    """Plot the ROC curves of any anomaly scores.

    Parameters
    ----------
    scores : mapping of str to array-like of shape (n_samples,)
        The scores of each detector, by its name. A higher score is more anomalous.
    labels : array-like of shape (n_samples,)
        1 for an anomaly, and 0 for a normal row.

    Returns
    -------
    matplotlib.figure.Figure
        A curve per detector, with its AUC in the legend.

    Examples
    --------
    >>> from pyqad.analysis import plot_roc
    >>> figure = plot_roc({"mine": [0.1, 0.4, 0.3, 0.9]}, labels=[0, 0, 1, 1])
    >>> figure.savefig("roc.png")
    """
    if not scores:
        raise ValueError("there are no scores to plot")
    figure, (ax,) = panels(1, 6.5, 4)
    for index, (name, values) in enumerate(scores.items()):
        scored = np.asarray(values), np.asarray(labels)
        ax.plot(*roc_curve(*scored), color=colour(index), label=_roc_label(name, [scored]))
    _finish_roc(ax)
    return figure


def plot_study_roc(results: Results, dataset: str) -> Figure:
    """Plot each method's ROC curve on the test rows of one data set.

    Parameters
    ----------
    results : Results
        The runs to analyse. It must know their folder, from which the scores are read.
    dataset : str
        The label of a row of `results.values`.

    Returns
    -------
    matplotlib.figure.Figure
        A curve per method, averaged over the seeds of its chosen runs.
    """
    arrays, styles = results.arrays(dataset), method_styles(results)
    figure, (ax,) = panels(1, 8, 4.2)
    absent = []
    for method in rank_methods(results.values).loc[dataset].sort_values(kind="stable").index:
        runs = arrays.get(method, [])
        if runs and all("tst_scores" in run for run in runs):
            scored = [(run["tst_scores"], run["tst_labels"]) for run in runs]
            rates = np.mean([np.interp(FALSE_POSITIVE_RATES, *roc_curve(*each)) for each in scored], axis=0)
            ax.plot([0, *FALSE_POSITIVE_RATES], [0, *rates], label=_roc_label(method, scored), **styles[method])
        else:
            absent.append(f"{method} ({results.gaps.loc[dataset, method] or 'no scores'})")
    ax.set_title(plain(dataset))
    _finish_roc(ax, absent)
    return figure


def _roc_label(name: str, scored: Sequence[tuple[NDArray, NDArray]]) -> str:
    return f"{plain(name)} (AUC {np.mean([compute_metrics(*each)['auc'] for each in scored]):.3f})"


def _finish_roc(ax: Axes, absent: Iterable[str] = ()) -> None:
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.axvline(0.05, linestyle=":", **GUIDE)
    ax.set(xlabel="false positive rate", ylabel="true positive rate", xlim=(-0.01, 1), ylim=(0, 1.01))
    legend_beside(ax, absent)


def plot_training(detectors: Mapping[str, Detector]) -> Figure:
    """Plot the loss of fitted detectors against the training step.

    Parameters
    ----------
    detectors : mapping of str to Detector
        Fitted detectors by name. The `history_` of each must have a "training_loss".

    Returns
    -------
    matplotlib.figure.Figure
        The training loss as lines, and the validation loss as dots.

    Examples
    --------
    >>> import pyqad
    >>> X = pyqad.load_dataset("sklearn-iris").normal
    >>> detector = pyqad.MAF(max_iter=20, random_state=0).fit(X)
    >>> pyqad.analysis.plot_training({"MAF": detector}).savefig("training.png")
    """
    histories = {name: history_of(detector) for name, detector in detectors.items()}
    if not histories:
        raise ValueError("there are no detectors to plot")
    for name, history in histories.items():
        if not _has_curve(history):
            raise ValueError(f"{name} has no training_loss in its history_: it is not fitted, or does not train")
    figure, (ax,) = panels(1, 6.5, 3.6)
    _draw_losses(ax, histories)
    ax.set_ylabel("loss")
    return figure


def plot_study_training(results: Results, dataset: str) -> Figure:
    """Plot the training of each chosen configuration on one data set, for its first seed.

    Parameters
    ----------
    results : Results
        The runs to analyse. It must know their folder, from which the histories are read.
    dataset : str
        The label of a row of `results.values`.

    Returns
    -------
    matplotlib.figure.Figure
        A panel per model, with the training loss as lines and the validation loss as dots.
    """
    models = study_histories(results, dataset)
    if not models:
        raise ValueError(f"no chosen run on {dataset!r} has a training history")
    figure, axes = panels(len(models), 2.9, 2.7)
    for ax, histories in zip(axes, models.values(), strict=True):
        _draw_losses(ax, histories)
    axes[0].set_ylabel("loss")
    return figure


def study_histories(results: Results, dataset: str) -> dict[str, dict[str, Arrays]]:
    """Collect the first seed's history, by model and then by method, for the methods that have a loss curve."""
    models: dict[str, dict[str, Arrays]] = {}
    for method, (first, *_) in results.arrays(dataset).items():
        history = {name.removeprefix("history."): values for name, values in first.items()}
        if _has_curve(history):
            models.setdefault(results.methods["modelname"][method], {})[method] = history
    return models


def _has_curve(history: Arrays) -> bool:
    return len(history.get("training_loss", ())) > 0


def _draw_losses(ax: Axes, histories: Mapping[str, Arrays]) -> None:
    for index, (name, history) in enumerate(histories.items()):
        training = history["training_loss"]
        steps = np.arange(1, len(training) + 1)
        ax.plot(_thinned(steps), _thinned(training), color=colour(index), linewidth=1.2, label=plain(name))
        if len(validation := history.get("validation_loss", np.empty(0))):
            # A history that does not say when it validated is taken to have done so at even intervals.
            steps = history.get("validation_loss_step", np.linspace(0, len(training), len(validation) + 1)[1:])
            ax.plot(_thinned(steps), _thinned(validation), ".", color=colour(index), markersize=3.5)
    _clip_spikes(ax)
    ax.set_xlabel("step")
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    ax.yaxis.set_major_locator(MaxNLocator(4))
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize="small", borderaxespad=0.2)


def _clip_spikes(ax: Axes) -> None:
    """Let a loss that explodes leave the panel, instead of flattening all the others."""
    curves = [finite for line in ax.lines if len(finite := np.ma.masked_invalid(line.get_ydata()).compressed())]
    if curves:
        low, high = min(map(min, curves)), max(map(max, curves))
        # The end of a warm-up raises the loss too, but that rise is small and lasts, so it must stay in view.
        usual = max(np.quantile(curve, 0.75).clip(curve[0], 10 + 2 * abs(curve[0])) for curve in curves)
        if 0 < 3 * (span := usual - low) < high - low:
            ax.set_ylim(low - 0.1 * span, usual + span)


def _thinned(values: NDArray) -> NDArray:
    """Shorten a curve to the means of neighbouring points, which also smooths the noise of single batches."""
    return np.array([part.mean() for part in np.array_split(values, min(len(values), MOST_POINTS))])
