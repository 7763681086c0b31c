"""Reading a spreadsheet's rows as the text that the same table would have as CSV, so that both give one result."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, time
from decimal import Decimal
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from pyqad.tables.cells import STORED, UNCOMPUTED, quoted_list
from pyqad.tables.io.layout import HEAD_ROWS, Row
from pyqad.tables.schema.values import CURRENCY, looks_numeric

# openpyxl reads Excel's current formats, as it streams a sheet and shows its formulas and number formats.
# python-calamine does none of that, so it reads only the formats that openpyxl cannot.
EXCEL, OTHER_WORKBOOKS = (".xlsx", ".xlsm"), (".xls", ".xlsb", ".ods")


class Stored(str):
    """A number that the sheet holds as one, so that its decimal point is beyond doubt."""


class Uncomputed(str):
    """A formula with no stored value."""


ORIGINS = {Stored: STORED, Uncomputed: UNCOMPUTED}


class Sheet(NamedTuple):
    """The rows of one sheet as text, with the currencies that only its formats show."""

    rows: Iterator[Row]  # a row lacks its last cells if those are empty
    currencies: dict[int, str]  # the currency of each column whose number format shows one


class _Entry(NamedTuple):
    """What a workbook stores for one cell: its value, its number format, and whether a formula computed it."""

    value: Any
    format: str = ""
    formula: bool = False


_Reader = Callable[[str], Iterator[Sequence[_Entry]]]  # is given a sheet's title, and reads its rows


@contextmanager
def open_sheet(path: Path, wanted: str | None) -> Iterator[Sheet]:
    """Open the sheet with the `wanted` title, or without one the only visible sheet that holds a table."""
    with (_excel if path.suffix.lower() in EXCEL else _other_workbook)(path) as (visibility, read):
        if wanted is None:
            visible = [title for title, shown in visibility.items() if shown]
            chosen = [title for title in visible if len(visible) == 1 or _holds_a_table(_sheet(read(title)))]
        else:
            chosen = [title for title in visibility if title.casefold() == wanted.casefold()]
        if len(chosen) != 1:
            raise ValueError(f"{path} has the sheets {quoted_list(list(visibility))}; choose one with --sheet")
        yield _sheet(read(chosen[0]))


def _holds_a_table(sheet: Sheet) -> bool:
    return sum(len(row) > 1 and any(map(looks_numeric, row)) for row in islice(sheet.rows, HEAD_ROWS)) > 2


@contextmanager
def _other_workbook(path: Path) -> Iterator[tuple[dict[str, bool], _Reader]]:
    import python_calamine as calamine

    def read(title: str) -> Iterator[Sequence[_Entry]]:
        for row in book.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False):
            yield list(map(_Entry, row))

    try:
        with calamine.CalamineWorkbook.from_path(str(path)) as book:
            sheets = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
            yield {each.name: each.visible == calamine.SheetVisibleEnum.Visible for each in sheets}, read
    except calamine.CalamineError as error:
        raise zipfile.BadZipFile(error) from error


@contextmanager
def _excel(path: Path) -> Iterator[tuple[dict[str, bool], _Reader]]:
    with closing(_load(path, data_only=False)) as book:
        yield {each.title: each.sheet_state == "visible" for each in book.worksheets}, partial(_excel_rows, path, book)


def _load(path: Path, data_only: bool) -> Any:
    from openpyxl import load_workbook

    try:
        with warnings.catch_warnings(
            action="ignore", category=UserWarning
        ):  # they concern styles, which we do not read
            book = load_workbook(path, read_only=True, data_only=data_only)
    except KeyError as error:
        raise zipfile.BadZipFile(error) from error
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs store a wrong size for the sheet
    return book


def _excel_rows(path: Path, book: Any, title: str) -> Iterator[Sequence[_Entry]]:
    rows = _with_results(path, book, title)
    head = list(islice(rows, HEAD_ROWS))
    # XlsxWriter, which pandas prefers, stores 0 for every formula and asks for a recalculation.
    placeholders = not any(cell.formula and cell.value for row in head for cell in row) and _wants_recalculation(path)
    for row in chain(head, rows):
        if placeholders:
            row = [cell._replace(value=None) if cell.formula and cell.value == 0 else cell for cell in row]
        yield row


def _with_results(path: Path, book: Any, title: str) -> Iterator[Sequence[_Entry]]:
    """Read each cell with its stored value.

    openpyxl gives either the formulas or their values, so a sheet that has formulas is read twice, side by side.
    """

    def results() -> Iterator[tuple[int, Any]]:
        with closing(_load(path, data_only=True)) as computed:
            yield from enumerate(computed[title].iter_rows())

    behind = results()
    for number, row in enumerate(book[title].iter_rows()):
        cells = [_Entry(cell.value, cell.number_format) for cell in row]
        if formulas := [j for j, cell in enumerate(row) if cell.data_type == "f"]:
            stored = next(each for at, each in behind if at == number)
            for j in formulas:
                empty_text = stored[j].data_type in ("s", "str")  # empty text is a result, unlike no value
                cells[j] = _Entry(stored[j].value or ("" if empty_text else stored[j].value), cells[j].format, True)
        yield cells


def _wants_recalculation(path: Path) -> bool:
    """Whether the workbook asks to be recalculated. openpyxl cannot tell: it says yes if the file says nothing."""
    with zipfile.ZipFile(path) as archive:
        parts = (archive.read(name) for name in archive.namelist() if name.endswith("workbook.xml"))
        return any(b'fullCalcOnLoad="1"' in part for part in parts)


def _sheet(rows: Iterator[Sequence[_Entry]]) -> Sheet:
    head = list(islice(rows, HEAD_ROWS))
    cells = [(j, cell) for row in head for j, cell in enumerate(row)]
    timed = {j for j, cell in cells if isinstance(cell.value, datetime) and cell.value.time() != time()}
    signs = {(j, _currency(cell.format)) for j, cell in cells if cell.format and isinstance(cell.value, int | float)}
    return Sheet(_texts(chain(head, rows), timed), {j: sign for j, sign in sorted(signs) if sign})


def _texts(rows: Iterable[Sequence[_Entry]], timed: set[int]) -> Iterator[Row]:
    for cells in rows:
        row = [_text(cell, j in timed) for j, cell in enumerate(cells)]
        while row and not row[-1]:
            row.pop()
        yield row


def _text(cell: _Entry, timed: bool) -> str:
    """Return a cell as text. `timed` says that its column has times of day, so that midnight is written too."""
    value = cell.value
    if value is None:
        return Uncomputed("=") if cell.formula else ""
    if isinstance(value, datetime) and not timed and value.time() == time():
        return str(value.date())
    if type(value) not in (int, float):
        return str(value)
    if _is_percentage(cell.format):
        return Stored(f"{Decimal(str(value)).scaleb(2):f}%")
    if value % 1 == 0 and abs(value) < 1e15:
        padded = cell.format and not cell.format.strip("0")  # a format such as 00000 keeps leading zeros
        return str(int(value)).zfill(len(cell.format) if padded else 0)
    return Stored(value)


@cache
def _is_percentage(form: str) -> bool:
    """Whether a number format shows percentages. A quoted or escaped % sign does not multiply by 100."""
    return "%" in re.sub(r'"[^"]*"|[\\_*].|\[[^]]*\]', "", form or "")


@cache
def _currency(form: str) -> str:
    """Return the currency of a number format, or "". It stands in brackets as in [$€-407], in quotes, or alone."""
    signs = re.findall(r'\[\$([^]-]*)[^]]*\]|"\s*([^"]*?)\s*"|[_*].|([$€£¥])', form)
    return next((sign for sign in map("".join, signs) if re.fullmatch(CURRENCY, sign)), "")
