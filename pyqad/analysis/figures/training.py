"""Training curves, of fitted detectors or of a study's chosen runs."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from pyqad.analysis.figures.canvas import colour, panels, plain
from pyqad.analysis.results import Arrays, Results
from pyqad.protocol import Detector, history_of

MOST_POINTS = 100


def plot_training(detectors: Mapping[str, Detector]) -> Figure:
    """The named detectors' training loss as lines, and their validation loss as dots."""
    histories = {name: history_of(detector) for name, detector in detectors.items()}
    if not histories:
        raise ValueError("there are no detectors to plot")
    for name, history in histories.items():
        if not _has_curve(history):
            raise ValueError(f"{name} has no training_loss in its history_: it is not fitted, or does not train")
    figure, (ax,) = panels(1, 6.5, 3.6)
    _draw(ax, histories)
    ax.set_ylabel("loss")
    return figure


def plot_study_training(results: Results, dataset: str) -> Figure:
    """A panel per model with the first seed of each chosen configuration: training as lines, validation as dots."""
    models = study_histories(results, dataset)
    if not models:
        raise ValueError(f"no chosen run on {dataset!r} has a training history")
    figure, axes = panels(len(models), 2.9, 2.7)
    for ax, histories in zip(axes, models.values(), strict=True):
        _draw(ax, histories)
    axes[0].set_ylabel("loss")
    return figure


def study_histories(results: Results, dataset: str) -> dict[str, dict[str, Arrays]]:
    """By model and then by method, for those that have a curve."""
    models: dict[str, dict[str, Arrays]] = {}
    for method, (first, *_) in results.arrays(dataset).items():
        history = {name.removeprefix("history."): values for name, values in first.items()}
        if _has_curve(history):
            models.setdefault(results.methods["modelname"][method], {})[method] = history
    return models


def _has_curve(history: Arrays) -> bool:
    return len(history.get("training_loss", ())) > 0


def _draw(ax: Axes, histories: Mapping[str, Arrays]) -> None:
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
        # The end of a warm-up raises the loss too, but by little and for good.
        usual = max(np.quantile(curve, 0.75).clip(curve[0], 10 + 2 * abs(curve[0])) for curve in curves)
        if 0 < 3 * (span := usual - low) < high - low:
            ax.set_ylim(low - 0.1 * span, usual + span)


def _thinned(values: NDArray) -> NDArray:
    """Means of neighbours, which also smooths the noise of single batches."""
    return np.array([part.mean() for part in np.array_split(values, min(len(values), MOST_POINTS))])
