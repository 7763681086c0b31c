"""Writing the rank table, or any other table, as text, CSV, Markdown or LaTeX.

Each format escapes what it would otherwise interpret, so the name of a model or a data set always stays text.
"""

import csv
import html
import io
import re
import unicodedata
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import pandas as pd

from pyqad.analysis.ranks import rank_chosen
from pyqad.analysis.results import Results

SHORT_MARK = "†"
SHORT_NOTE = f"{SHORT_MARK} A mean over fewer seeds than the data set was run with: the others failed or are missing."
UNRANKED_MARK = "‡"
UNRANKED_NOTE = f"{UNRANKED_MARK} This version of the data set does not enter the means and ranks."
FORMATS = ("text", "csv", "markdown", "latex")
TEXT_WIDTH = 120
NO_VALUE = "-"
LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        # At the start of a row, LaTeX would read these as arguments of the line break before them.
        "[": "{[}",
        "*": "{*}",
    }
)


def format_ranks(results: Results, format: str = "text", *, ranks: str = "average") -> str:
    """Write the rank table for people to read, with a row per method and the best method first.

    A missing value is replaced by its reason. A mean that lacks some seeds is marked †, and a version of a data set
    that is not ranked is marked ‡. CSV has no marks, but lists the former in the column SHORT_OF_SEEDS.

    Parameters
    ----------
    results : Results
        The runs to analyse.
    format : {"text", "csv", "markdown", "latex"}, default="text"
        The format, as in `format_table`.
    ranks : {"average", "upstream"}, default="average"
        The way of ranking, as in `pyqad.rank_table`.

    Returns
    -------
    str
        The table, followed by a footnote for each kind of mark in it.

    Examples
    --------
    >>> import pandas as pd
    >>> import pyqad
    >>> runs = pd.DataFrame({
    ...     "dataset": "wine",
    ...     "modelname": ["KNN", "KNN", "LOF"],
    ...     "parameters": ["k=1", "k=5", "k=20"],
    ...     "phash": ["a", "b", "c"],
    ...     "seed": 1,
    ...     "val_auc": [0.80, 0.90, 0.70],
    ...     "tst_auc": [0.95, 0.85, 0.75],
    ... })
    >>> print(pyqad.analysis.format_ranks(pyqad.analysis.Results(runs)))
    method   wine   MEAN  RANK
    KNN     0.850  0.850  1.00
    LOF     0.750  0.750  2.00
    """
    table = rank_cells(results, ranks, as_text=format != "csv").T
    short = results.short_of_seeds
    if format != "csv":
        return "\n\n".join([format_table(table, format), *footnotes(results)])
    if short.any(axis=None):  # A mark would turn a number into text, so CSV gets a column instead.
        table = table.assign(SHORT_OF_SEEDS=short.apply(lambda on: "; ".join(on.index[on])))
    return format_table(table, format)


def footnotes(results: Results) -> list[str]:
    """Explain the marks that `rank_cells` puts into its text."""
    needed = {
        SHORT_NOTE: results.short_of_seeds.any(axis=None),
        UNRANKED_NOTE: len(results.ranks) < len(results.values),
    }
    return [note for note, is_needed in needed.items() if is_needed]


def rank_cells(results: Results, ranks: str = "average", *, as_text: bool = True) -> pd.DataFrame:
    """Give `pyqad.rank_table` with the best method first, and with the reason in place of each missing value."""
    table = rank_chosen(results.chosen, results.metric, ranks)
    # The summary rows are found by position, because a data set may be named RANK.
    values, summary = table.iloc[: len(results.values)], table.iloc[len(results.values) :]
    order = summary.loc["RANK"].sort_values(kind="stable").index
    if as_text:
        values = marked(values.map(cell_text), results)
        summary = summary.apply(lambda row: row.map(lambda x: cell_text(x, 2 if row.name == "RANK" else 3)), axis=1)
    values = with_gaps(values, results)
    if as_text:
        values = values.rename(lambda name: name if name in results.ranks.index else name + UNRANKED_MARK)
    cells = pd.concat([values, summary])
    return cells[order].rename_axis(columns="method")


def marked(cells: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Mark each mean that lacks some seeds, in a table of text that is laid out like `results.values`."""
    return cells.mask(results.short_of_seeds.reindex_like(cells), cells + SHORT_MARK)


def with_gaps(cells: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Put the reason in place of each missing value, in a table that is laid out like `results.values`."""
    gaps = results.gaps.reindex_like(cells)
    return cells.astype(object).mask(gaps != "", gaps)


def format_table(table: pd.DataFrame, format: str = "text", *, digits: int = 3) -> str:
    """Write any table, with its index, in one of four formats.

    Parameters
    ----------
    table : pandas.DataFrame
        The table. Its index becomes the first columns.
    format : {"text", "csv", "markdown", "latex"}, default="text"
        Text wraps at 120 columns. CSV keeps every digit, and puts an apostrophe before text that a spreadsheet would
        run as a formula. Markdown is a pipe table, and LaTeX is a ``tabular`` that needs no package.
    digits : int, default=3
        The number of decimals, in every format but CSV.

    Returns
    -------
    str
        The table, without a final line break.

    Examples
    --------
    >>> import pandas as pd
    >>> from pyqad.analysis import format_table
    >>> table = pd.DataFrame({"AUC": [0.9124, 0.85]}, index=["MAF", "KNN"])
    >>> print(format_table(table, "markdown", digits=2))
    |     |  AUC |
    | :-- | ---: |
    | MAF | 0.91 |
    | KNN | 0.85 |
    """
    if format not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}; got {format!r}")
    labels = table.index.nlevels
    header = [*(name or "" for name in table.index.names), *map(_column_name, table.columns)]
    index = table.index if labels > 1 else zip(table.index)
    rows = [header, *([*names, *cells] for names, cells in zip(index, table.astype(object).to_numpy(), strict=True))]
    if format == "csv":
        return _csv(rows)
    cells = [[cell_text(cell, digits) for cell in row] for row in rows]
    return {"text": _text, "markdown": _markdown, "latex": _latex}[format](cells, labels)


def cell_text(cell: Any, digits: int = 3) -> str:
    """Write one cell, with `digits` decimals if it is a float and as a dash if it has no value."""
    if _is_nan(cell):
        return NO_VALUE
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return f"{cell:z.{digits}f}"
    return one_line(cell)


def one_line(text: object) -> str:
    """Put spaces in place of line breaks, and of the control characters that terminals obey and XML forbids."""
    return "".join(" " if unicodedata.category(each) in ("Cc", "Zl", "Zp") else each for each in str(text))


def _is_nan(cell: Any) -> bool:
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def _column_name(name: Any) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _csv(rows: list[list[Any]]) -> str:
    def field(cell: Any) -> Any:
        if isinstance(cell, str):  # A spreadsheet would run text that starts like a formula.
            return re.sub(r"^(?=\s*[=+\-@])", "'", one_line(cell))
        return "" if _is_nan(cell) else cell

    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(field, row) for row in rows)
    return stream.getvalue().removesuffix("\n")


def _aligned(rows: list[list[str]], labels: int, escape: Callable[[str], str] = str) -> list[list[str]]:
    """Escape the cells and pad them. The first `labels` columns are aligned left, and the others right."""
    columns = [list(map(escape, column)) for column in zip(*rows, strict=True)]
    for position, column in enumerate(columns):
        width = max(3, *map(len, column))
        column[:] = [cell.ljust(width) if position < labels else cell.rjust(width) for cell in column]
    return [list(row) for row in zip(*columns, strict=True)]


def _text(rows: list[list[str]], labels: int) -> str:
    """Lay out plain text. Columns that do not fit the width continue in a block below, beside the same labels."""
    rows = _aligned(rows, labels)
    blocks = [list(range(labels))]
    for column in range(labels, len(rows[0])):
        if len(blocks[-1]) > labels and sum(len(rows[0][i]) + 2 for i in [*blocks[-1], column]) > TEXT_WIDTH:
            blocks.append(list(range(labels)))
        blocks[-1].append(column)
    return "\n\n".join("\n".join("  ".join(row[i] for i in block).rstrip() for row in rows) for block in blocks)


def _markdown(rows: list[list[str]], labels: int) -> str:
    def escape(text: str) -> str:
        text = re.sub(r"[\\`*_\[\]|]", r"\\\g<0>", html.escape(text, quote=False))
        return text.replace("$", "&#36;").replace("~", "&#126;")  # A backslash would not work in every dialect.

    header, *body = _aligned(rows, labels, escape)
    rule = [":".ljust(len(cell), "-") if i < labels else ":".rjust(len(cell), "-") for i, cell in enumerate(header)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def _latex(rows: list[list[str]], labels: int) -> str:
    def escape(text: str) -> str:
        if re.fullmatch(r"-\d+(\.\d+)?", text):
            return f"${text}$"  # Outside mathematics, the minus sign would be set as a hyphen.
        return re.sub("-(?=-)", "-{}", text.translate(LATEX_ESCAPES))

    header, *body = (" & ".join(row) + r" \\" for row in _aligned(rows, labels, escape))
    columns = "l" * labels + "r" * (len(rows[0]) - labels)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    )
