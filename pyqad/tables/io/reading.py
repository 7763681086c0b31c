"""Reading a file of any format as a stream of `Cells`. Text stays text until its column's role is known."""

import csv
import gzip
import io
import sys
import warnings
import weakref
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pyqad.tables.cells import SHEET, UNCOMPUTED, WRITTEN, Cells, check_width, positional_names, tidy
from pyqad.tables.io import layout, typed_files
from pyqad.tables.io.layout import HEAD_ROWS, Row, is_blank
from pyqad.tables.io.summaries import ChunkAndEnd, SummaryFinder
from pyqad.tables.io.workbooks import EXCEL, ORIGINS, OTHER_WORKBOOKS, open_sheet
from pyqad.tables.schema.values import looks_numeric

CHUNK_CELLS = 500_000
MIN_CHUNK_ROWS = 1000
STANDARD_INPUT = Path("-")
PARQUET, WORKBOOKS = (".parquet", ".pq"), (*EXCEL, *OTHER_WORKBOOKS)
BINARY = {
    **dict.fromkeys(PARQUET, typed_files.parquet_tables),
    **dict.fromkeys((".npy", ".npz"), typed_files.numpy_tables),
    ".mat": typed_files.matlab_tables,
}
# These formats are refused by name, because reading them as CSV would give a confusing error.
UNREAD = (".json", ".jsonl", ".h5", ".pkl", ".feather", ".zip")
NOT_CSV = (*BINARY, *WORKBOOKS, ".arff", *UNREAD)
NumberedRow = tuple[int, Row]  # a row's number in the file, and its cells


def chunk_rows(columns: int) -> int:
    """Return how many rows of a table with so many columns are read at a time."""
    return max(MIN_CHUNK_ROWS, CHUNK_CELLS // max(1, columns))


@dataclass(frozen=True)
class TableFile:
    """A file that holds a table, with whatever the user has said about how to read it.

    Parameters
    ----------
    path : Path
        The file, whose suffix tells its format. "-" is the standard input.
    sheet : str, default=None
        The sheet of a workbook. None takes the only one that holds a table.
    header : int, default=None
        The row with the columns' names, counted from 1, or 0 if there is none. None finds it.
    separator : str, default=None
        The character between the cells of a text file. None finds it.
    encoding : str, default="utf-8-sig"
        The encoding of a text file. The default is UTF-8, with or without a byte-order mark.

    Examples
    --------
    >>> _ = Path("sales.csv").write_text("Sales in May\\n\\nshop;price\\nnorth;1,50\\nsouth;2,25\\n")
    >>> TableFile(Path("sales.csv")).read().table.to_pydict()
    {'shop': ['north', 'south'], 'price': ['1,50', '2,25']}
    """

    path: Path
    sheet: str | None = None
    header: int | None = None
    separator: str | None = None
    encoding: str = "utf-8-sig"
    _notes: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    @property
    def source(self) -> str:
        """What messages call the file."""
        return "the standard input" if self.path == STANDARD_INPUT else str(self.path)

    def read(self) -> Cells:
        """Read the whole table into memory."""
        return Cells.join(self.chunks())

    def chunks(self, expected: Collection[str] = (), categories: Collection[str] = ()) -> Iterator[Cells]:
        """Read the table from its start, one chunk of rows at a time. This can be repeated, even for a pipe.

        Parameters
        ----------
        expected : collection of str, default=()
            The names of a fitted model's columns, which help to find the header.
        categories : collection of str, default=()
            The model's categories, which help to tell a record from a row of totals.

        Yields
        ------
        Cells
            At least one chunk, which has no rows if the table has none.
        """
        suffix = self.path.suffix.lower()
        if self.path != STANDARD_INPUT and not self.path.exists():
            raise FileNotFoundError(f"{self.path} does not exist")
        if self.path != STANDARD_INPUT and (self.path.is_dir() or (suffix in NOT_CSV and not self.path.is_file())):
            raise FileNotFoundError(f"{self.path} is not a regular file")
        if suffix in UNREAD:
            raise ValueError(f"{self.path}: a table must be a CSV, TSV, Excel, Parquet, NumPy, MATLAB or ARFF file")
        try:
            if suffix in BINARY:
                yield from self._typed(BINARY[suffix](self.path, chunk_rows))
            elif self.path.name.lower().removesuffix(".gz").endswith(".arff"):
                with self._open_text() as lines:
                    yield from self._typed(typed_files.arff_tables(lines, self.source, chunk_rows))
            else:
                yield from self._records(expected, categories)
        except UnicodeError as error:
            raise ValueError(
                f"{self.source} is not {self.encoding.removesuffix('-sig')} text ({error}); "
                "save it as UTF-8, or give --encoding, such as cp1252 or utf-16"
            ) from error
        except (pa.ArrowException, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, SyntaxError) as error:
            raise ValueError(f"{self.source} is damaged, or is no {suffix} file: {error}") from error

    def _note(self, text: str) -> None:
        """Warn about the file, only once however often it is read."""
        if text not in self._notes:
            self._notes.add(text)
            warnings.warn(f"{self.source}: {text}", stacklevel=2)

    def _typed(self, tables: Iterator[pa.Table]) -> Iterator[Cells]:
        """Number the rows of a format whose columns have names and types, and which needs no more than that."""
        start = 1
        for table in tables:
            yield Cells.of_arrow(table, start + np.arange(len(table)), self.source)
            start += len(table)

    def _records(self, expected: Collection[str], categories: Collection[str]) -> Iterator[Cells]:
        """Read a text file or a sheet, and leave out its rows of totals."""
        read = partial(self._sheet if self.path.suffix.lower() in WORKBOOKS else self._text, expected)
        summaries = None
        for cells, last in read():
            summaries = summaries or SummaryFinder(cells, read, categories)
            records = summaries.records(cells, last)
            if last and (found := summaries.found):
                rows = ", ".join(map(str, found[:5])) + (f" and {len(found) - 5:,} more" if len(found) > 5 else "")
                self._note(f"totals and other summaries are no records, so they are left out (row {rows})")
            yield records

    @cached_property
    def _pipe(self) -> _Spool:
        return _Spool(self.path)

    @contextmanager
    def _open_text(self) -> Iterator[IO[str]]:
        regular = self.path != STANDARD_INPUT and self.path.is_file()
        with self.path.open("rb") if regular else io.BufferedReader(_Replay(self._pipe)) as raw:
            data: Any = gzip.open(raw) if self.path.suffix.lower() == ".gz" else raw  # noqa: SIM115
            with io.TextIOWrapper(data, self.encoding, newline="") as stream:
                yield stream

    def _text(self, expected: Collection[str]) -> Iterator[ChunkAndEnd]:
        with self._open_text() as stream:
            head = list(islice(stream, HEAD_ROWS))
            separator = self.separator or layout.find_separator(head)
            reader = csv.reader(chain(head, stream), delimiter=separator, skipinitialspace=True, strict=True)

            def rows() -> Iterator[NumberedRow]:
                line = 1
                try:
                    for row in reader:
                        yield line, row
                        line = reader.line_num + 1
                except csv.Error as error:
                    raise ValueError(
                        f"{self.source}, row {line}: a quote is unmatched or misplaced ({error})"
                    ) from error

            yield from self._grid(rows(), expected, separator, {})

    def _sheet(self, expected: Collection[str]) -> Iterator[ChunkAndEnd]:
        with open_sheet(self.path, self.sheet) as sheet:
            yield from self._grid(enumerate(sheet.rows, 1), expected, SHEET, sheet.currencies)

    def _grid(
        self, rows: Iterator[NumberedRow], expected: Collection[str], separator: str, units: Mapping[int, str]
    ) -> Iterator[ChunkAndEnd]:
        """Find the header and the row of units, and yield the rows below them in chunks."""
        ragged = separator == SHEET  # a sheet's rows lack their last cells if those are empty
        head = list(islice(rows, HEAD_ROWS + (self.header or 0)))
        if not ragged:
            self._name_the_row_names(head, separator)
        header, start = self._header(head, expected)
        repeated = head[start - 1][1] if start and not all(map(looks_numeric, header)) else None
        body = [(number, row) for number, row in head[start:] if not is_blank(row)]
        if start and body and (stated := layout.find_units(body[0][1], [row for _, row in body[1:]])) is not None:
            self._note(f"row {body[0][0]} holds units, so it is no record")
            start, units = head.index(body[0]) + 1, {**units, **stated}
        # A row of text must have a cell for each named column, or it was cut short.
        needed = max((j + 1 for j, name in enumerate(header) if name), default=0) * (not ragged)
        width = max(len(row) for _, row in head) if ragged else len(header)
        check_width(width, self.source)
        names = header + [""] * (width - len(header))
        names = [name or f"Unnamed: {j}" + ".0" * (f"Unnamed: {j}" in names) for j, name in enumerate(names)]
        chunk = partial(self._from_text, names, separator, {names[j]: unit for j, unit in units.items() if j < width})
        step, unusual_starts = chunk_rows(width), {"", repeated[0].strip() if repeated else ""}
        numbers: list[int] = []
        cells: list[str] = []
        # A row of nothing but separators may be a record with no values, so the user is told of the first one.
        first_empty = 0
        for number, row in chain(head[start:], rows):
            # This quick test lets nearly every row skip the checks for a repeated header and a blank or faulty row.
            if len(row) != width or row[0].strip() in unusual_starts:
                if row == repeated:
                    self._note("the header comes again further down, where it is left out")
                    continue
                if is_blank(row):
                    if len(row) == width and not (first_empty or ragged):
                        first_empty = number
                    continue
                if len(row) < needed or not is_blank(row[width:]):
                    raise ValueError(
                        f"{self.source}, row {number} has {len(row)} cells, but the table has {width} columns; "
                        "the row may be cut short or be a note, or a cell may hold the separator without quotes"
                    )
                row = [*row[:width], *[""] * (width - len(row))]
            if len(numbers) == step:
                yield chunk(numbers, cells), False
                numbers, cells = [], []
            numbers.append(number)
            cells += row
        if numbers and 0 < first_empty < numbers[-1]:
            self._note(f"rows with no values, such as row {first_empty}, are no records")
        yield chunk(numbers, cells), True

    def _name_the_row_names(self, head: list[NumberedRow], separator: str) -> None:
        """Give the header in `head` an empty first name, if R has left out the name of its column of row names."""
        filled = [each for each in head if each[0] >= (self.header or 0) and not is_blank(each[1])]
        if self.header != 0 and filled and layout.omits_row_names(filled[0][1], [r for _, r in filled[1:]], separator):
            self._note("the header is one name short, so the first column is taken to hold the names of the rows")
            head[head.index(filled[0])] = filled[0][0], ["", *filled[0][1]]

    def _header(self, head: list[NumberedRow], expected: Collection[str]) -> tuple[list[str], int]:
        """Return the columns' names, and the index in `head` at which the data starts."""
        filled = [row for _, row in head if not is_blank(row)]
        if not filled:
            raise ValueError(f"{self.source} is empty")
        if self.header is None:
            index = layout.find_header([row for _, row in head], expected)
            if index is None and len(filled[0]) == 1 and len(filled[-1]) > 1 and not looks_numeric(filled[0][0]):
                raise ValueError(
                    f"{self.source}: no row names the columns below {filled[0][0][:60]!r}. If that is the only column, "
                    "give --separator ';'; otherwise add names, or delete the title"
                )
        else:
            index = next((i for i, (number, row) in enumerate(head) if number == self.header and row), None)
            if self.header and index is None:
                raise ValueError(f"{self.source} has no header in row {self.header}")
        if index is None:
            return positional_names(len(filled[0])), 0
        return [tidy(name).removeprefix("# " * (j == 0)) for j, name in enumerate(head[index][1])], index + 1

    def _from_text(
        self, names: list[str], separator: str, units: Mapping[str, str], numbers: list[int], cells: list[str]
    ) -> Cells:
        """Make a chunk from the `numbers` of some rows and their `cells`, which come row after row."""
        flat, origins = pa.array(cells, pa.large_string()), None
        if separator == SHEET:
            origins = np.array([ORIGINS.get(type(cell), WRITTEN) for cell in cells], np.int8).reshape(-1, len(names))
            flat = pc.if_else(origins.ravel() == UNCOMPUTED, "", flat)
        columns = [flat.take(np.arange(j, len(cells), len(names))) for j in range(len(names))]
        return Cells(pa.table(columns, names=names), np.array(numbers, int), self.source, separator, units, origins)


class _Spool:
    """What has come through a pipe so far, kept in a temporary file so that it can be read again."""

    def __init__(self, path: Path) -> None:
        files = ExitStack()
        weakref.finalize(self, files.close)
        self._pipe: Any = sys.stdin.buffer if path == STANDARD_INPUT else files.enter_context(path.open("rb"))
        self._copy = files.enter_context(TemporaryFile())  # noqa: SIM115

    def read(self, position: int, size: int) -> bytes:
        self._copy.seek(position)
        if not (data := self._copy.read(size)):
            self._copy.write(data := self._pipe.read1(size))
        return data


class _Replay(io.RawIOBase):
    """A stream that reads a pipe from its start, however much of it has been read before."""

    def __init__(self, spool: _Spool) -> None:
        self._spool, self._position = spool, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._spool.read(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
