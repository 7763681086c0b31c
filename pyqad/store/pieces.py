"""A piece: one HDF5 file of runs, which is written once and never changed.

Its table is one HDF5 dataset of compound type. The functions for such tables, at the end, also serve `plans`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pyqad.digests import digest
from pyqad.evaluation.records import LIMIT_COLUMNS, VERSION_COLUMNS, Record
from pyqad.files import checked_hdf5, hdf5_image, write_atomically, write_vector

Columns = dict[str, NDArray]  # a table by column, with text as UTF-8 bytes of a fixed length

FORMAT = "pyqad-results"
VERSION = 1
PATTERN = "runs-*.h5"
# Older files lack these columns. Their runs get the values given here.
OPTIONAL = {
    "retries": 0,
    **dict.fromkeys((*LIMIT_COLUMNS, "val_ap", "tst_ap"), np.nan),
    **dict.fromkeys(("definition", *VERSION_COLUMNS), b""),
}


def write_piece(folder: Path, records: Sequence[Record]) -> Path:
    """Write the records into a new file in the folder, and return its path."""
    rows = [record.row for record in records]
    # The name follows from the content, so two writers that race with the same runs write the same file.
    path = folder / PATTERN.replace("*", digest(sorted((r["run_id"], r["status"], r["retries"]) for r in rows)))
    names = dict.fromkeys(name for row in rows for name in row)

    def fill(file: h5py.File) -> None:
        write_columns(file, "runs", {name: encoded([row.get(name) for row in rows]) for name in names})
        arrays = file.create_group("arrays")
        for name in sorted({name for record in records for name in record.arrays}):
            vectors = [record.arrays[name] for record in records if name in record.arrays]
            write_vector(arrays, f"{name}/values", np.concatenate(vectors))
            write_vector(arrays, f"{name}/offsets", np.cumsum([0, *(len(r.arrays.get(name, ())) for r in records)]))

    write_atomically(path, hdf5_image(FORMAT, VERSION, fill))
    return path


def read_table(path: Path, *, verify: bool = False) -> Columns:
    """Read the table of a file's runs. With `verify`, also test the checksums of their arrays."""
    with checked_hdf5(path, FORMAT, VERSION) as file:
        if verify:
            _read_vectors(file, [])
        return _table(file)


def read_records(path: Path, run_ids: frozenset[str] | None = None) -> list[Record]:
    """Read the runs with these ids, or all runs, together with their arrays."""
    with checked_hdf5(path, FORMAT, VERSION) as file:
        table = _table(file)
        wanted = [i for i, run_id in enumerate(decoded(table["run_id"])) if run_ids is None or run_id in run_ids]
        if not wanted:
            return []
        rows = zip(*(decoded(column[wanted]) for column in table.values()), strict=True)
        return list(
            map(Record, (dict(zip(table, row, strict=True)) for row in rows), _read_vectors(file, wanted), strict=True)
        )


def _table(file: h5py.File) -> Columns:
    table = read_columns(file, "runs")
    return table | {name: np.full(len(table["run_id"]), blank) for name, blank in OPTIONAL.items() if name not in table}


def _read_vectors(file: h5py.File, rows: Sequence[int]) -> list[dict[str, NDArray]]:
    vectors: list[dict[str, NDArray]] = [{} for _ in rows]
    for name in file["arrays"]:
        offsets, values = (file[f"arrays/{name}/{part}"][()] for part in ("offsets", "values"))
        for row, arrays in zip(rows, vectors, strict=True):
            if offsets[row] < offsets[row + 1]:
                arrays[name] = values[offsets[row] : offsets[row + 1]].copy()
    return vectors


def encoded(values: Sequence[Any]) -> NDArray:
    """Turn values into a column of numbers or of bytes. None becomes NaN or empty text."""
    if all(value is None or isinstance(value, int | float | np.number | np.bool_) for value in values):
        return np.array([np.nan if value is None else value for value in values])
    return np.array([b"" if value is None else str(value).encode(errors="replace") for value in values], dtype="S")


def decoded(column: NDArray) -> list[Any]:
    """Turn a column back into Python's numbers or text."""
    return list(map(bytes.decode, column.tolist())) if column.dtype.kind == "S" else column.tolist()


def as_texts(column: NDArray) -> NDArray:
    """Decode a long column of text quickly, by decoding each stretch of equal values only once."""
    starts = np.flatnonzero(np.concatenate([[True], column[1:] != column[:-1]])[: len(column)])
    return np.repeat(np.array(decoded(column[starts]), object), np.diff(starts, append=len(column)))


def write_columns(file: h5py.File, name: str, columns: Mapping[str, NDArray]) -> None:
    """Write a table into an open file, as the dataset with this name."""
    table = np.empty(len(next(iter(columns.values()))), [(name, column.dtype) for name, column in columns.items()])
    for field, column in columns.items():
        table[field] = column
    write_vector(file, name, table)


def read_columns(file: h5py.File, name: str) -> Columns:
    """Read a table that `write_columns` has written."""
    table = file[name][()]
    return {field: table[field] for field in table.dtype.names}


def concatenated(tables: Sequence[Columns]) -> Columns:
    """Join the rows of several tables. Where a table lacks a column, its rows get empty text or NaN."""
    sizes = [len(next(iter(table.values()))) for table in tables]
    blanks = {name: b"" if column.dtype.kind == "S" else np.nan for table in tables for name, column in table.items()}
    return {
        name: np.concatenate(
            [table[name] if name in table else np.full(size, blank) for table, size in zip(tables, sizes, strict=True)]
        )
        for name, blank in blanks.items()
    }
