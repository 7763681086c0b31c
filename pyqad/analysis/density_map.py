"""Maps of what detectors of two features have learnt, with their level sets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from pyqad.analysis.canvas import DASHES, panels, plain
from pyqad.intervals import quantile_rank
from pyqad.protocol import Detector, checked_scores

MARGIN = 0.12  # The map extends beyond the rows by this share of their range.
LEVEL_COLOUR = "#d62728"


def plot_density(
    detectors: Detector | Mapping[str, Detector],
    X: Any,
    *,
    levels: Sequence[float] = (0.05,),
    anomalies: Any = None,
    extent: tuple[float, float, float, float] | None = None,
    resolution: int = 200,
) -> Figure:
    """Draw a map for each fitted detector of two features, all on one colour scale.

    If every detector is a density, which means that it has a `sample` method, the colour shows the density.
    Otherwise it shows the share of `X` that scores as more anomalous.

    Parameters
    ----------
    detectors : Detector or mapping of str to Detector
        One fitted detector, or several by name.
    X : array-like of shape (n_samples, 2)
        Normal rows. The column names of a DataFrame label the axes.
    levels : sequence of float, default=(0.05,)
        For each level, a line is drawn around the region that leaves out this share of `X`.
    anomalies : array-like of shape (n_anomalies, 2), default=None
        Rows to mark with crosses.
    extent : tuple of four floats, default=None
        The left, right, bottom and top edges of the map. By default it is a box around all the rows.
    resolution : int, default=200
        The number of points along each side of the map.

    Returns
    -------
    matplotlib.figure.Figure
        A panel per detector.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> figure = pyqad.analysis.plot_density(pyqad.KNN().fit(X), X, resolution=40)
    >>> figure.savefig("map.png")
    """
    named = detectors if isinstance(detectors, Mapping) else {"": detectors}
    if not named:
        raise ValueError("there are no detectors to plot")
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"levels must be shares between 0 and 1; got {levels!r}")
    if resolution < 2:
        raise ValueError(f"resolution must be at least 2; got {resolution!r}")
    rows = _points("X", X)
    marked = None if anomalies is None else _points("anomalies", anomalies)
    left, right, bottom, top = extent or _box(rows if marked is None else np.concatenate([rows, marked]))
    x, y = np.meshgrid(np.linspace(left, right, resolution), np.linspace(bottom, top, resolution))
    grid: Any = np.column_stack([x.ravel(), y.ravel()])
    if isinstance(X, pd.DataFrame):
        grid = pd.DataFrame(grid, columns=X.columns)
    maps = [-checked_scores(detector, grid).reshape(x.shape) for detector in named.values()]
    references = [np.sort(-checked_scores(detector, X)) for detector in named.values()]
    if all(hasattr(detector, "sample") for detector in named.values()):
        # The colour scale ends at a high quantile, or one spike would leave the rest of the map pale.
        peak = np.exp(max(np.quantile(reference, 0.99) for reference in references))
        shades, norm, meaning = [np.exp(each) for each in maps], PowerNorm(0.5, 0, peak), "density"
    else:
        shades = [np.searchsorted(ref, each) / len(ref) for ref, each in zip(references, maps, strict=True)]
        norm, meaning = PowerNorm(0.5, 0, 1), "share of rows that are more anomalous"

    figure, axes = panels(len(named), 4, 3.9, columns=3)
    dashes = [DASHES[index % len(DASHES)] for index in range(len(levels))]
    for ax, name, scores, reference, shade in zip(axes, named, maps, references, shades, strict=True):
        image = ax.pcolormesh(x, y, shade, cmap="Blues", norm=norm, rasterized=True)
        for level, dash in zip(levels, dashes, strict=True):
            threshold = reference[quantile_rank(level, len(reference)) - 1]
            ax.contour(x, y, scores, [threshold], colors=LEVEL_COLOUR, linewidths=1, linestyles=[dash])
        if marked is not None:
            ax.scatter(marked[:, 0], marked[:, 1], s=9, marker="x", color="0.15", linewidths=0.7)
        ax.set(title=plain(name), xlim=(left, right), ylim=(bottom, top), box_aspect=1)
        if isinstance(X, pd.DataFrame):
            ax.set(xlabel=plain(X.columns[0]), ylabel=plain(X.columns[1]))
    figure.colorbar(image, ax=axes, label=meaning, shrink=0.8, extend="max" if meaning == "density" else "neither")
    key = [
        Line2D([], [], color=LEVEL_COLOUR, linewidth=1, linestyle=dash, label=f"holds {100 * (1 - level):g}% of rows")
        for level, dash in zip(levels, dashes, strict=True)
    ]
    if marked is not None:
        key.append(Line2D([], [], color="0.15", linestyle="", marker="x", label="anomalies"))
    if key:
        figure.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False, fontsize="small")
    return figure


def _points(name: str, table: Any) -> NDArray:
    rows = np.asarray(table, dtype=np.float64)
    if rows.ndim != 2 or rows.shape[1] != 2 or not len(rows):
        raise ValueError(f"a map needs rows of exactly two features; {name} has shape {rows.shape}")
    if not np.isfinite(rows).all():
        raise ValueError(f"{name} has NaN or infinity, which a map cannot place")
    return rows


def _box(rows: NDArray) -> tuple[float, float, float, float]:
    """Give the left, right, bottom and top of a box around the rows, with a margin."""
    span = np.ptp(rows, axis=0)
    margin = np.where(span > 0, MARGIN * span, 1.0)
    (left, bottom), (right, top) = rows.min(axis=0) - margin, rows.max(axis=0) + margin
    return left, right, bottom, top
