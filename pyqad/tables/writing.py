"""Results as CSV, TSV, Parquet or Excel: whole or not at all, and never over somebody's data."""

import csv
import io
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyqad.tables.reading import EXCEL, NUMPY, PARQUET, UNREAD
from pyqad.tables.values import as_text, is_numeric, matches

EXCEL_ROWS = 1_048_575
FORMULA = r"^\s*[=+\-@]"
SIGNED_NUMBER = r"^\s*[+\-][0-9.,]*(?:[eE][+\-]?[0-9]+)?\s*$"


def check_output(path: Path, inputs: Iterable[Path], replaceable: Callable[[Path], bool]) -> None:
    """Before any work is done. An existing file must be empty, or `replaceable`."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not path.exists():
        return
    if not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    if any(each.exists() and path.samefile(each) for each in inputs):
        raise ValueError(f"cannot write {path}: it is also an input")
    if path.stat().st_size and not replaceable(path):
        raise FileExistsError(f"{path} exists, and is no earlier output of this command; --overwrite replaces it")


def write_file(path: Path, tables: Iterator[pa.Table]) -> None:
    suffix = path.suffix.lower()
    if suffix in (*NUMPY, *UNREAD, ".gz", ".xlsm"):
        raise ValueError(f"cannot write {path}: the results can be a .csv, .tsv, .parquet or .xlsx file")
    path = path.resolve()
    with TemporaryDirectory(".partial", f".{path.name}.", path.parent) as folder:
        with (aside := Path(folder, path.name)).open("wb") as stream:
            if suffix in PARQUET:
                _write_parquet(stream, tables)
            elif suffix in EXCEL:
                _write_excel(stream, tables)
            else:
                write_text(stream, tables, "\t" if suffix == ".tsv" else ",")
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            aside.chmod(path.stat().st_mode)
        aside.replace(path)


def write_text(stream: IO[bytes], tables: Iterator[pa.Table], separator: str = ",") -> None:
    first, header = next(tables), io.StringIO()
    names = _inert(pa.chunked_array([first.column_names])).to_pylist()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    stream.write(header.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    for table in chain([first], tables):
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table([_inert(column) for column in table.columns], names=names), sink, options)
        stream.write(sink.getvalue())
    stream.flush()


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """With an apostrophe before text that a spreadsheet would run as a formula."""
    if pa.types.is_boolean(column.type):
        return column.cast(pa.int8())
    if is_numeric(column.type):
        return column
    text = as_text(column)
    formulas = matches(text, FORMULA)
    if formulas.any():
        text = pc.if_else(formulas & ~matches(text, SIGNED_NUMBER), pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return text


def _write_parquet(stream: IO[bytes], tables: Iterator[pa.Table]) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(tables)
    with ParquetWriter(stream, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_excel(stream: IO[bytes], tables: Iterator[pa.Table]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"  # or a leading = would make it a formula
        return text

    first, book, rows = next(tables), Workbook(write_only=True), 0
    sheet = book.create_sheet("scores")
    try:
        sheet.append([cell(name) for name in first.column_names])
        for table in chain([first], tables):
            if (rows := rows + len(table)) > EXCEL_ROWS:
                raise ValueError(f"a sheet holds at most {EXCEL_ROWS:,} rows; write CSV or Parquet")
            # A sheet keeps 15 digits of a number, which is too few for an identifier.
            exact = [c if c.type in (pa.float64(), pa.bool_()) or _is_short(c) else as_text(c) for c in table.columns]
            for row in zip(*(column.to_pylist() for column in exact), strict=True):
                sheet.append([cell(value) for value in row])
    finally:
        sheet.close()
    book.save(stream)


def _is_short(column: pa.ChunkedArray) -> bool:
    return is_numeric(column.type) and not matches(as_text(column), r"\d{16}").any()
