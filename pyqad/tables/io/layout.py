"""Finding where a table lies in a text file or a sheet: its separator, its header and its row of units.

The sniffers of DuckDB and Arrow cannot replace this module. Without an error, they misread files such as those with a
row of units, column groups above the header, or a repeated header.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise, zip_longest

from pyqad.tables.cells import name_key, positional_names, tidy
from pyqad.tables.schema.values import CURRENCY, MISSING, looks_numeric

HEAD_ROWS = 200  # the layout is decided from so many rows at the top
UNIT_ROWS = 30  # so many rows show which columns hold numbers, and so may have a unit
MIN_REPEATING_INDEX_ROWS = 20
Row = Sequence[str]
UNIT = re.compile(
    rf"[\[(].+[\])]|{CURRENCY}|.*(?:[%‰°µμΩ²³]|\w/\w).*|[kMGmcdnh]?(?:m[23]?|g|s|l|L|V|A|Wh?|Hz|Pa|Nm?|J|B|bar|mol)"
    r"|(?i:[tkcfh]|deg ?[cf]?|min|sec|hours?|days?|years?|rpm|ppm|psi|db|lbs?|oz|ft|in|mi|mph|kcal|pcs|stk|stück|ks"
    r"|units?|count|percent|euros?|dollars?|met(?:er|re)s?|seconds?|minutes?|grams?|volts?)\.?"
)


def is_blank(row: Row) -> bool:
    """Whether no cell of a row holds anything but spaces."""
    return not "".join(row).strip()


def find_separator(lines: Sequence[str]) -> str:
    """Find the separator that cuts the most lines into the same number of cells.

    The comma loses a tie, because it may be a decimal mark. A file with a single column gets a semicolon.

    Examples
    --------
    >>> find_separator(["shop;price", "north;1,50"])
    ';'
    """
    agreeing = {}
    for separator in "\t;|,":
        widths: Counter[int] = Counter()
        with suppress(csv.Error):  # the last of these lines may end inside a quoted cell
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
                widths[len(row)] += not is_blank(row)
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        agreeing[separator] = count if width > 1 else 0
    if any(agreeing.values()):
        return max(agreeing, key=agreeing.__getitem__)
    # No usual separator fits. The cells may be separated by spaces, or there may be a single column.
    quoted = [re.sub(r'"(?:[^"]|"")*"', "0", line).split() for line in lines if line.strip()]
    if lines and lines[0].startswith('"') and len(set(map(len, quoted[1:]))) == 1 and len(quoted[1]) > 1:
        return " "  # R's write.table writes this, with a header that may be one name short
    words = [line.split() for line in lines if line.strip()]
    widths = Counter(map(len, words[1:] or words))
    aligned = len(widths) == 1 and len(words[-1]) > 1 and len(words[-1]) - len(words[0]) in (0, len(words[0]) > 1)
    aligned = aligned and all(map(looks_numeric, words[-1]))
    return " " if aligned else ";"


def find_header(rows: Sequence[Row], expected: Collection[str]) -> int | None:
    """Find the row that names the columns.

    Parameters
    ----------
    rows : sequence of rows
        The first rows of the file. At least one is not blank.
    expected : collection of str
        The names that the header should hold, if any are known.

    Returns
    -------
    int or None
        The header's index in `rows`, or None if they begin with data.

    Examples
    --------
    >>> find_header([["Sales in May"], ["shop", "price"], ["north", "1.5"], ["south", "2"]], ())
    1
    """
    if (index := _row_with_names(rows, expected)) is not None:
        return index
    width = max(map(len, rows))
    grid = {i: [c.strip() for c in row] + [""] * (width - len(row)) for i, row in enumerate(rows) if not is_blank(row)}
    used, numeric = _columns(list(grid.values())[len(grid) // 2 :])
    textual = [j for j in used if j not in numeric]
    distinct = set(map(tuple, grid.values()))  # files that were joined repeat their header, which must count once
    seen = {j: Counter(row[j] for row in distinct) for j in textual}

    def unnamed(row: Row) -> int:
        """Count the leading columns with no name, if all others have one. That is how pandas and R save an index."""
        count = next((k for k, j in enumerate(used) if row[j]), 0)
        return count if 2 * count <= len(used) and all(row[j] for j in used[count:]) else 0

    def is_record(row: Row) -> bool:
        numbers = sum(looks_numeric(row[j]) for j in numeric)
        gaps = sum(row[j].lower() in MISSING for j in numeric)
        like_others = any(row[j] and seen[j][row[j]] > 1 for j in textual) if textual else numbers > 0
        return 2 * numbers > len(numeric) or (like_others and 0 < len(numeric) == numbers + gaps and not unnamed(row))

    def names(row: Row) -> int:
        """Count the distinct cells that could be names. Text that comes again in its column is a value."""
        cells = {row[j] for j in textual if seen[j][row[j]] == 1} | {row[j] for j in numeric}
        return len(cells - {""}) + unnamed(row)

    wide = [i for i, row in grid.items() if 2 * (sum(bool(row[j]) for j in used) + unnamed(row)) > len(used)]
    wide = wide or list(grid)
    first = next((i for i in wide if is_record(grid[i])), None)
    if above := [i for i in wide if first is None or i < first]:
        # Of the rows above the first record, the header has the most names: a title or a row of column groups has
        # fewer. In a tie, the row that no blank row follows wins, as the details of an export end with one.
        return max(above, key=lambda i: (names(grid[i]), bool(numeric) and i + 1 in grid, -i))
    assert first is not None
    top, below = grid[first], [grid[i] for i in grid if i > first]
    row_names = [[row[j] for j in used[: unnamed(top)]] for row in below]
    filled = [top[j] for j in numeric if top[j]]
    above_an_index = len(set(filled)) == len(filled) and _is_an_index(row_names)
    return first if above_an_index or _names_are_numbers(top, below, numeric) else None


def _row_with_names(rows: Sequence[Row], expected: Collection[str]) -> int | None:
    """Return the index of the row that has the most of the expected names, or None if no row has any."""
    wanted = {name_key(name) for name in expected if not name.isdigit()}
    hits = [0] * len(rows)
    for i, row in enumerate(rows if wanted else ()):
        hits[i] = len(wanted.intersection(map(name_key, row)))
        if hits[i] == len(wanted):
            break
    if max(hits):
        return hits.index(max(hits))
    # A record may hold a number that is also a name, so such names count only if the top row has all of them.
    numbers = [name for name in expected if name.isdigit()]
    top = next(i for i, row in enumerate(rows) if not is_blank(row))
    named = len(numbers) > 1 and numbers != positional_names(len(numbers))
    return top if named and set(numbers) <= set(map(tidy, rows[top])) else None


def _is_an_index(rows: Sequence[Row]) -> bool:
    """Whether these cells, which stand under an empty name, identify their rows as an index does."""
    if not rows or not rows[0] or not all(map(all, rows)):
        return False
    # An index may repeat itself. In a long column it is still likelier than data whose only gap is the first cell.
    if len(rows) < MIN_REPEATING_INDEX_ROWS and len(set(map(tuple, rows))) < len(rows):
        return False
    return all(
        all(cell.isdecimal() or not looks_numeric(cell) for cell in column) or (len(column) > 4 and _rises(column))
        for column in zip(*rows, strict=True)
    )


def _columns(rows: Sequence[Row]) -> tuple[list[int], list[int]]:
    """Return the columns in which these records have values, and those of them that hold mostly numbers."""
    known = [
        [cell for cell in column if cell.strip().lower() not in MISSING] for column in zip_longest(*rows, fillvalue="")
    ]
    used = [j for j, cells in enumerate(known) if cells]
    return used, [j for j in used if 2 * sum(map(looks_numeric, known[j])) > len(known[j])]


def omits_row_names(header: Row, below: Sequence[Row], separator: str) -> bool:
    """Whether the header is one name short because the rows begin with names of their own, as R writes them."""
    if not below or any(len(row) != len(header) + 1 for row in below) or is_blank([row[-1] for row in below]):
        return False
    first = [row[0].strip() for row in below]
    if len(set(first)) < len(first) or re.fullmatch(r"(?i)(?:.*[ _])?(?:id|no|nr|key|index)", header[0].strip()):
        return False
    if not all(map(str.isdecimal, first)):
        return not any(map(looks_numeric, [*first, *header])) and find_header(below, ()) is None and len(header) > 1
    # Between commas, the extra cell may also come from a decimal comma.
    return not any(map(looks_numeric, header)) and (separator != "," or (len(header) > 1 and _rises(first)))


def find_units(row: Row, below: Sequence[Row]) -> dict[int, str] | None:
    """Decide whether the `row` under the header holds units, by comparing it with the rows `below` it.

    Return the units by the positions of their columns, or None if the row is a record. A first record with a stray cell
    must not pass for a row of units, so the row must not share any text with the records.
    """
    if not "".join(row).strip("-–—[]() "):  # the row is a line under the header, or says that there are no units
        return {}
    used, numeric = _columns(below[:UNIT_ROWS])
    cells = {j: tidy(cell) for j, cell in enumerate(row) if cell.strip().lower() not in MISSING and cell != "="}
    stated = [cells[j] for j in numeric if j in cells]
    texts = {j: cells[j] for j in used if j not in numeric and j in cells}
    if any(map(looks_numeric, stated)) or any(cell[0].isdigit() and not cell.startswith("1/") for cell in stated):
        return None
    if any(re.search(r"\d", cell) or any(other[j : j + 1] == [row[j]] for other in below) for j, cell in texts.items()):
        return None
    # A record would have text in its columns of text, so a row without any may have units that are not listed.
    lacks_text = not texts and len(used) > len(numeric)
    if any(map(UNIT.fullmatch, stated)) or (len(set(stated)) > 1 and lacks_text):
        return {j: cells[j].strip("[]() ") for j in numeric if j in cells}
    return None


def _names_are_numbers(row: Row, below: Sequence[Row], numeric: Sequence[int]) -> bool:
    """Whether a row of mostly numbers is a header all the same, as one of positions, years or wavelengths is."""
    cells = [row[j] for j in numeric if row[j].lower() not in MISSING]
    if not all(map(looks_numeric, cells)) or (
        cells == positional_names(len(cells)) and "".join(cells) == "".join(row[j] for j in numeric) != ""
    ):
        return True
    words = [j for j, cell in enumerate(row) if cell and j not in numeric]
    if not below or any(row[j] == other[j] for j in words for other in below):
        return False
    years = len(cells) > 1 and all(cell.isdigit() and 1900 <= int(cell) <= 2100 for cell in cells)
    values = [other[j] for other in below for j in numeric if row[j]]
    whole_above_fractions = (
        len(cells) + (len(cells) < len(row)) >= 3
        and len(below) >= 10
        and all(map(str.isdecimal, cells))
        and 20 * sum(value.lstrip("-").isdecimal() for value in values) < len(values)
    )
    if whole_above_fractions and _rises(cells):
        return True
    return (years or len(cells) >= 8) and _rises(cells) and not _rises([below[0][j] for j in numeric])


def _rises(cells: Sequence[str]) -> bool:
    try:
        return all(float(a) < float(b) for a, b in pairwise(cells))
    except ValueError:
        return False
