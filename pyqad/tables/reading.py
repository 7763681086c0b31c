"""CSV, Excel, Parquet and NumPy files as a stream of `Cells`. Text stays text until a column's role is known."""

import csv
import gzip
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pyqad.tables.cells import Cells, check_width, listing, positions, tidy
from pyqad.tables.layout import HEAD_ROWS, Row, find_header, find_separator, is_blank
from pyqad.tables.values import looks_numeric

CHUNK_CELLS = 500_000
MIN_CHUNK_ROWS = 1000
EXCEL, PARQUET, NUMPY = (".xlsx", ".xlsm"), (".parquet", ".pq"), (".npy", ".npz")
UNREAD = (".xls", ".xlsb", ".ods", ".json", ".jsonl", ".h5", ".pkl", ".feather", ".zip")
NOT_TEXT = (*EXCEL, *PARQUET, *NUMPY, *UNREAD)
TOTALS = ("total", "totals", "grand total", "sum")
Numbered = tuple[int, Row]  # a row after its number in the file


def chunk_rows(columns: int) -> int:
    return max(MIN_CHUNK_ROWS, CHUNK_CELLS // max(1, columns))


@dataclass(frozen=True)
class TableFile:
    """A file, and whatever cannot be seen from its content. `header` counts from 1; 0 means that there is none."""

    path: Path
    sheet: str | None = None
    header: int | None = None
    separator: str | None = None
    encoding: str = "utf-8-sig"

    def read(self) -> Cells:
        return Cells.join(self.chunks())

    def chunks(self, expected: Collection[str] = ()) -> Iterator[Cells]:
        """At least one chunk, if need be without rows. `expected` names help to find the header and the sheet."""
        suffix = self.path.suffix.lower()
        if not self.path.is_file():
            raise FileNotFoundError(
                f"{self.path} {'is not a regular file' if self.path.exists() else 'does not exist'}"
            )
        if suffix in UNREAD:
            raise ValueError(f"{self.path}: a table must be a CSV, TSV, Parquet, .xlsx or NumPy file")
        try:
            if suffix in PARQUET:
                yield from self._parquet()
            elif suffix in NUMPY:
                yield from self._numpy()
            else:
                yield from self._excel(expected) if suffix in EXCEL else self._text(expected)
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self.encoding.removesuffix('-sig')} text ({error}); "
                "save it as UTF-8, or give --encoding, such as cp1252 or utf-16"
            ) from error
        except (pa.ArrowException, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, SyntaxError) as error:
            raise ValueError(f"{self.path} is damaged, or is no {suffix} file: {error}") from error

    def _typed(self, table: pa.Table, start: int) -> Cells:
        check_width(table.num_columns, str(self.path))
        table = table.rename_columns([tidy(name) for name in table.column_names])
        return Cells(table, start + 1 + np.arange(len(table)), str(self.path))

    def _parquet(self) -> Iterator[Cells]:
        from pyarrow.parquet import ParquetFile

        with ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            start = 0
            for batch in file.iter_batches(chunk_rows(len(file.schema_arrow))):
                yield self._typed(pa.table(batch), start)
                start += len(batch)
            if not start:
                yield self._typed(file.schema_arrow.empty_table(), 0)

    def _numpy(self) -> Iterator[Cells]:
        columns = self._arrays()
        step = chunk_rows(len(columns))
        for start in range(0, max(1, *map(len, columns.values())), step):
            parts = {name: column[start : start + step] for name, column in columns.items()}
            native = {name: part.astype(part.dtype.newbyteorder("=")) for name, part in parts.items()}
            if isinstance(next(iter(columns.values())), np.memmap):
                columns = self._arrays()  # a new mapping lets go of the pages that were read
            yield self._typed(pa.table(native), start)

    def _arrays(self) -> dict[str, NDArray]:
        """The columns of an array. An archive holds one array, or `X` and its labels `y`."""
        try:
            X, labels = np.load(self.path, mmap_mode="r"), {}
            if isinstance(X, np.lib.npyio.NpzFile):
                with X as archive:
                    if "X" not in archive and len(archive) != 1:
                        raise ValueError(f"it holds {listing(archive.files)}, and none is named X")
                    X = archive["X" if "X" in archive else archive.files[0]]
                    labels = {"y": archive["y"].ravel()} if "X" in archive and "y" in archive else {}
            if X.ndim not in (1, 2) or 0 in X.shape[1:]:
                raise ValueError(f"its shape is {X.shape}")
        except ValueError as error:
            raise ValueError(f"{self.path} must hold an array of rows × columns, with no objects: {error}") from error
        if X.dtype.names:
            return {name: X[name] for name in X.dtype.names}
        X = X[:, None] if X.ndim == 1 else X
        check_width(X.shape[1], str(self.path))
        return dict(zip(positions(X.shape[1]), X.T, strict=True)) | labels

    def _text(self, expected: Collection[str]) -> Iterator[Cells]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        with opener(self.path, "rt", encoding=self.encoding, newline="") as stream:
            head = list(islice(stream, HEAD_ROWS))
            separator = self.separator or find_separator(head)
            reader = csv.reader(chain(head, stream), delimiter=separator, skipinitialspace=True, strict=True)

            def rows() -> Iterator[Numbered]:
                line = 1
                try:
                    for row in reader:
                        yield line, row
                        line = reader.line_num + 1
                except csv.Error as error:
                    raise ValueError(f"{self.path}, row {line}: a quote is unmatched or misplaced ({error})") from error

            for cells in self._grid(rows(), expected, ragged=False):
                yield replace(cells, separator=separator)

    def _excel(self, expected: Collection[str]) -> Iterator[Cells]:
        from openpyxl import load_workbook

        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles, which are not read
                book = load_workbook(self.path, read_only=True, data_only=True)
        except KeyError as error:
            raise zipfile.BadZipFile(error) from error
        with closing(book):
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if self.sheet is None:
                visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
                chosen = [title for title in visible if len(visible) == 1 or _holds_a_table(sheets[title])]
            else:
                chosen = [title for title in sheets if title.casefold() == self.sheet.casefold()]
            if len(chosen) != 1:
                raise ValueError(f"{self.path} has the sheets {listing(list(sheets))}; choose one with --sheet")
            yield from self._grid(enumerate(_sheet_rows(sheets[chosen[0]]), 1), expected, ragged=True)

    def _grid(self, rows: Iterator[Numbered], expected: Collection[str], ragged: bool) -> Iterator[Cells]:
        """`ragged` rows leave out their last cells if those are empty."""
        head = list(islice(rows, HEAD_ROWS + (self.header or 0)))
        header, start = self._header(head, expected)
        needed = max((j + 1 for j, name in enumerate(header) if name), default=0) * (not ragged)
        width = max(len(row) for _, row in head) if ragged else len(header)
        check_width(width, str(self.path))
        names = [name or f"Unnamed: {j}" for j, name in enumerate(header + [""] * (width - len(header)))]
        rows, step = chain(head[start:], rows), chunk_rows(width)
        numbers: list[int] = []
        cells: list[str] = []
        hollow: list[
            int
        ] = []  # rows of bare separators: how a spreadsheet saves a blank row, and a record with no values
        for number, row in rows:
            if len(row) != width or not row[0] or row[0].isspace():
                if is_blank(row):
                    if len(row) == width and not (hollow or ragged):
                        hollow.append(number)
                    continue
                if len(row) < needed or not is_blank(row[width:]):
                    raise ValueError(
                        f"{self.path}, row {number} has {len(row)} cells, but the table has {width} columns; "
                        "is it cut short, a note, or does a cell hold the separator without quotes?"
                    )
                row = [*row[:width], *[""] * (width - len(row))]
            if len(numbers) == step:
                yield self._from_text(names, numbers, cells)
                numbers, cells = [], []
            numbers.append(number)
            cells += row
        if hollow and numbers and hollow[0] < numbers[-1]:
            warnings.warn(f"{self.path}: rows with no values, such as row {hollow[0]}, are no records", stacklevel=2)
        for j, cell in enumerate(cells[-width:][:2]):
            if cell.strip(" :").lower() in TOTALS and len(numbers) > 1 and cells[j::width].count(cell) == 1:
                raise ValueError(f"{self.path}, row {numbers[-1]} holds totals ({cell!r}), not a record; delete it")
        yield self._from_text(names, numbers, cells)

    def _header(self, head: list[Numbered], expected: Collection[str]) -> tuple[list[str], int]:
        """The names, and the index in `head` at which the data starts."""
        filled = [row for _, row in head if not is_blank(row)]
        if not filled:
            raise ValueError(f"{self.path} is empty")
        if self.header is None:
            index = find_header([row for _, row in head], expected)
            if index is None and len(filled[0]) == 1 and len(filled[-1]) > 1 and not looks_numeric(filled[0][0]):
                raise ValueError(
                    f"{self.path}: no row names the columns below {filled[0][0][:60]!r}. If that is the only column, "
                    "give --separator ';'; otherwise add names, or delete the title"
                )
        else:
            index = next((i for i, (number, row) in enumerate(head) if number == self.header and row), None)
            if self.header and index is None:
                raise ValueError(f"{self.path} has no header in row {self.header}")
        if index is None:
            return positions(len(filled[0])), 0
        return [tidy(name).removeprefix("# " * (j == 0)) for j, name in enumerate(head[index][1])], index + 1

    def _from_text(self, names: list[str], numbers: list[int], cells: list[str]) -> Cells:
        flat = pa.array(cells, pa.large_string())
        columns = [flat.take(np.arange(j, len(cells), len(names))) for j in range(len(names))]
        return Cells(pa.table(columns, names=names), np.array(numbers, int), str(self.path))


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs write wrong ones
    for values in sheet.iter_rows(values_only=True):
        row = [_cell_text(value) for value in values]
        while row and not row[-1]:
            row.pop()
        yield row


def _holds_a_table(sheet: Any) -> bool:
    return sum(len(row) > 1 and any(map(looks_numeric, row)) for row in islice(_sheet_rows(sheet), HEAD_ROWS)) > 2


def _cell_text(value: Any) -> str:
    text = "" if value is None else str(value)
    # With a fourth decimal, a true number can never be taken for one with a thousands point.
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
