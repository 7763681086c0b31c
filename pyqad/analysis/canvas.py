"""What all figures share: their panels, their line styles, and labels that matplotlib does not interpret."""

import io
from collections.abc import Iterable
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pyqad.analysis.formatting import one_line
from pyqad.analysis.results import Results
from pyqad.intervals import LIKELIHOOD, interval_text

Style = dict[str, Any]
COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]
DASHES: list[Any] = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))]
GUIDE: Style = {"color": "0.6", "linewidth": 0.8, "zorder": 0}
LONGEST_LABEL = 60


class NotebookFigure(Figure):
    """A figure that a notebook shows whether or not pyplot was ever imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", bbox_inches="tight")
        return image.getvalue()


def panels(count: int, width: float, height: float, columns: int = 4) -> tuple[Figure, list[Axes]]:
    """Make a figure with a grid of `count` panels, each of this width and height in inches."""
    rows = -(-count // columns)
    columns = -(-count // rows)
    figure = NotebookFigure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plain(text: object) -> str:
    """Make a label that matplotlib neither reads as mathematics nor hides from a legend, and shorten a long one."""
    line = one_line(text)
    if len(line) > LONGEST_LABEL:
        line = f"{line[: LONGEST_LABEL // 2]}…{line[1 - LONGEST_LABEL // 2 :]}"
    return (" " if line.startswith("_") else "") + line.replace("$", r"\$")


def legend_beside(ax: Axes, absent: Iterable[str] = ()) -> None:
    """Put the legend to the right of a panel. `absent` names further entries, which have no line."""
    handles = [*ax.get_legend_handles_labels()[0], *(Line2D([], [], linestyle="", label=plain(x)) for x in absent)]
    columns = 1 + len(handles) // 21
    ax.legend(
        handles=handles, loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, fontsize="small", ncols=columns
    )


def colour(index: int) -> Any:
    """Pick a colour of the palette, which starts again after twenty."""
    return COLOURS[index % len(COLOURS)]


def method_styles(results: Results) -> dict[str, Style]:
    """Give each model a colour and each of its intervals a dash pattern, which is solid for maximum likelihood."""
    styles = {}
    for index, (_, family) in enumerate(results.methods.groupby("modelname")):
        methods = family["interval"].ne(interval_text(LIKELIHOOD)).sort_values(kind="stable").index
        for position, method in enumerate(methods):
            styles[method] = {"color": colour(index), "linestyle": DASHES[position % len(DASHES)]}
    return styles
