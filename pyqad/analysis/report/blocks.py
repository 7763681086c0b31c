"""The tables and images that the page's template lays out."""

import base64
import io
import warnings
from dataclasses import dataclass

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from pyqad.analysis.tables import cell_text

# The browser draws the text, which keeps images small and serves every script. The salt makes them repeatable.
SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "pyqad"}


@dataclass
class Table:
    caption: str
    cells: pd.DataFrame
    best: pd.DataFrame | None = None  # which of the first rows' cells to stress
    summary_rows: int = 0  # at the end
    prose: bool = False  # long text, to wrap
    folded: bool = False

    @property
    def rows(self) -> list[tuple[str, list[tuple[str, bool]]]]:
        """Each row's label, and the text of each cell with whether it is stressed."""
        best = [] if self.best is None else self.best[self.cells.columns].to_numpy()
        return [
            (str(label), [(cell_text(cell), i < len(best) and best[i][j]) for j, cell in enumerate(row)])
            for i, (label, row) in enumerate(zip(self.cells.index, self.cells.astype(object).to_numpy(), strict=True))
        ]


class Image:
    def __init__(self, caption: str, figure: Figure) -> None:
        stream = io.BytesIO()
        with matplotlib.rc_context(SVG_SETTINGS), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
        self.caption = caption
        self.source = "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()


Block = Table | Image


@dataclass
class Section:
    title: str
    introduction: str
    blocks: list[Block]
    folds: dict[str, list[Block]] | None = None
