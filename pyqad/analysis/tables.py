"""Tables as text, CSV, Markdown and LaTeX. In each of them, text stays text."""

import csv
import html
import io
import re
import unicodedata
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import pandas as pd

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
        # At the start of a row, these would be arguments of the line break before them.
        "[": "{[}",
        "*": "{*}",
    }
)


def format_table(table: pd.DataFrame, format: str = "text", *, digits: int = 3) -> str:
    """The table with its index. CSV keeps every digit; the LaTeX is a `tabular` that needs no package."""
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
    if _is_nan(cell):
        return NO_VALUE
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return f"{cell:z.{digits}f}"
    return one_line(cell)


def one_line(text: object) -> str:
    """With spaces for line breaks and for the control characters that terminals obey and XML forbids."""
    return "".join(" " if unicodedata.category(each) in ("Cc", "Zl", "Zp") else each for each in str(text))


def _is_nan(cell: Any) -> bool:
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def _column_name(name: Any) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _csv(rows: list[list[Any]]) -> str:
    def field(cell: Any) -> Any:
        if isinstance(cell, str):  # a spreadsheet would run text that starts like a formula
            return re.sub(r"^(?=\s*[=+\-@])", "'", one_line(cell))
        return "" if _is_nan(cell) else cell

    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(field, row) for row in rows)
    return stream.getvalue().removesuffix("\n")


def _aligned(rows: list[list[str]], labels: int, escape: Callable[[str], str] = str) -> list[list[str]]:
    columns = [list(map(escape, column)) for column in zip(*rows, strict=True)]
    for position, column in enumerate(columns):
        width = max(3, *map(len, column))
        column[:] = [cell.ljust(width) if position < labels else cell.rjust(width) for cell in column]
    return [list(row) for row in zip(*columns, strict=True)]


def _text(rows: list[list[str]], labels: int) -> str:
    """Columns that do not fit the width continue in a block below, beside the same labels."""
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
        return text.replace("$", "&#36;").replace("~", "&#126;")  # not every dialect lets a backslash escape these

    header, *body = _aligned(rows, labels, escape)
    rule = [":".ljust(len(cell), "-") if i < labels else ":".rjust(len(cell), "-") for i, cell in enumerate(header)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def _latex(rows: list[list[str]], labels: int) -> str:
    def escape(text: str) -> str:
        if re.fullmatch(r"-\d+(\.\d+)?", text):
            return f"${text}$"  # a minus sign, not a hyphen
        return re.sub("-(?=-)", "-{}", text.translate(LATEX_ESCAPES))

    header, *body = (" & ".join(row) + r" \\" for row in _aligned(rows, labels, escape))
    columns = "l" * labels + "r" * (len(rows[0]) - labels)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    )
