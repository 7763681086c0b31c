"""Writing scores as CSV, TSV, Parquet or Excel, so that the user's text never turns into a formula."""

import csv
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pyqad.outputs import ZIP, Output
from pyqad.tables.io.reading import NOT_CSV, PARQUET
from pyqad.tables.schema.values import as_text, is_numeric, matches

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767
NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
FORMULA = r"^\s*[=+\-@]"
SIGNED_NUMBER = r"^\s*[+\-][0-9.,]*(?:[eE][+\-]?[0-9]+)?\s*$"


def scores_output(path: Path, overwrite: bool, inputs: Sequence[Path]) -> Output:
    """Check that the scores can be written to a file, before any work is done in vain.

    Parameters
    ----------
    path : Path
        The file, whose suffix tells the format.
    overwrite : bool
        Whether to replace it even if it is not an unchanged earlier output.
    inputs : sequence of Path
        The files that the command reads, which are never replaced.

    Returns
    -------
    Output
        What `write_file` writes to.
    """
    suffix = path.suffix.lower()
    output = Output(path, "table of scores", ZIP if suffix == ".xlsx" else None, overwrite, inputs)
    output.check()
    if suffix in (*NOT_CSV, ".gz") and suffix not in (*PARQUET, ".xlsx"):
        raise ValueError(f"cannot write {path}: the results can be a .csv, .tsv, .parquet, .xlsx or .html file")
    return output


def write_file(output: Output, tables: Iterator[pa.Table]) -> None:
    """Write one or more tables with the same columns to one file, in the format that its suffix names."""
    suffix = output.path.suffix.lower()
    with output.open() as stream:
        if suffix in PARQUET:
            _write_parquet(stream, tables)
        elif suffix == ".xlsx":
            _write_excel(stream, tables)
        else:
            write_text(stream, tables, "\t" if suffix == ".tsv" else ",")


def write_text(stream: IO[bytes], tables: Iterator[pa.Table], separator: str = ",") -> None:
    """Write one or more tables with the same columns to a stream as CSV, each as soon as it arrives."""
    first, header = next(tables), io.StringIO()
    names = _without_formulas(pa.chunked_array([first.column_names])).to_pylist()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    stream.write(header.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    for table in chain([first], tables):
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(
            pa.table([_without_formulas(column) for column in table.columns], names=names), sink, options
        )
        stream.write(sink.getvalue())
    stream.flush()


def _without_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Truth values become 1 and 0."""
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
    from openpyxl.cell.cell import WriteOnlyCell

    def cell(value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):  # a sheet has no such numbers
            value = None if math.isnan(value) else str(value)
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, _fit_for_a_cell(value))
        text.data_type = "s"  # otherwise a leading = would make it a formula
        return text

    first, book, rows = next(tables), Workbook(write_only=True), 0
    if first.num_columns > EXCEL_COLUMNS:
        raise ValueError(f"a sheet holds at most {EXCEL_COLUMNS:,} columns; write CSV or Parquet")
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


def _fit_for_a_cell(text: str) -> str:
    """Cut text that is too long, and replace what XML forbids. Either would keep the workbook from opening."""
    text = NOT_XML.sub("\ufffd", text)
    units = text.encode("utf-16-le")  # Excel counts characters in this encoding
    if len(units) <= 2 * EXCEL_CHARACTERS:
        return text
    warnings.warn(f"text is cut to the {EXCEL_CHARACTERS:,} characters that a cell holds; CSV keeps all", stacklevel=2)
    return units[: 2 * EXCEL_CHARACTERS].decode("utf-16-le", "ignore")


def _is_short(column: pa.ChunkedArray) -> bool:
    """Whether a column holds numbers that a sheet can store without losing a digit."""
    return is_numeric(column.type) and not matches(as_text(column), r"\d{16}").any()
