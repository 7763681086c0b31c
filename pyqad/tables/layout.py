"""Where a table lies in a text file or a sheet: its separator and its header."""

import csv
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise

from pyqad.tables.cells import loose, positions
from pyqad.tables.values import MISSING, looks_numeric

HEAD_ROWS = 200
Row = Sequence[str]


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def find_separator(lines: Sequence[str]) -> str:
    """The one that cuts the most lines into the same number of cells. A comma loses ties: it may be a decimal mark."""
    agreeing = {}
    for separator in "\t;|,":
        widths: Counter[int] = Counter()
        with suppress(csv.Error):  # the lines may end inside a cell
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
                widths[len(row)] += not is_blank(row)
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        agreeing[separator] = count if width > 1 else 0
    if any(agreeing.values()):
        return max(agreeing, key=agreeing.__getitem__)
    words = [line.split() for line in lines if line.strip()]
    aligned = len(set(map(len, words))) == 1 and len(words[0]) > 1 and all(map(looks_numeric, words[-1]))
    return " " if aligned else ";"


def find_header(rows: Sequence[Row], expected: Collection[str]) -> int | None:
    """The index of the row that names the columns, or None if the rows begin with data.

    `expected` are names that the header should hold, if any are known.
    """
    wanted = {loose(name) for name in expected if not name.isdigit()}
    hits = [len(wanted.intersection(map(loose, row))) for row in rows]
    if max(hits):
        return hits.index(max(hits))
    width = max(map(len, rows))
    grid = {i: [c.strip() for c in row] + [""] * (width - len(row)) for i, row in enumerate(rows) if not is_blank(row)}
    body = list(zip(*list(grid.values())[len(grid) // 2 :], strict=True))
    known = [[cell for cell in column if cell.lower() not in MISSING] for column in body]
    used = [j for j in range(width) if known[j]]
    numeric = [j for j in used if 2 * sum(map(looks_numeric, known[j])) > len(known[j])]
    wide = [i for i, row in grid.items() if 2 * sum(bool(row[j]) for j in used) > len(used)] or list(grid)
    first = next((i for i in wide if 2 * sum(looks_numeric(grid[i][j]) for j in numeric) > len(numeric)), None)
    if above := [i for i in wide if first is None or i < first]:
        # Titles and groups of columns fill fewer cells than the names do; export details end with a blank row.
        return max(above, key=lambda i: (len({grid[i][j] for j in used} - {""}), bool(numeric) and i + 1 in grid, -i))
    assert first is not None
    return first if _names_are_numbers(grid[first], [grid[i] for i in grid if i > first], numeric) else None


def _names_are_numbers(row: Row, below: Sequence[Row], numeric: Sequence[int]) -> bool:
    """Whether a row of mostly numbers is a header all the same: of positions, years or wavelengths."""
    cells = [row[j] for j in numeric if row[j].lower() not in MISSING]
    if not all(map(looks_numeric, cells)) or cells == positions(len(cells)):
        return True
    words = [j for j, cell in enumerate(row) if cell and j not in numeric]
    if not below or any(row[j] == other[j] for j in words for other in below):
        return False
    years = len(cells) > 1 and all(cell.isdigit() and 1900 <= int(cell) <= 2100 for cell in cells)
    return (years or len(cells) >= 8) and _rises(cells) and not _rises([below[0][j] for j in numeric])


def _rises(cells: Sequence[str]) -> bool:
    try:
        return all(float(a) < float(b) for a, b in pairwise(cells))
    except ValueError:
        return False
