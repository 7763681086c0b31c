"""Tables of numbers and text, as one HDF5 dataset of compound type."""

from collections.abc import Mapping, Sequence
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pyqad.files import write_vector

Columns = dict[str, NDArray]  # text as UTF-8 bytes of a fixed length


def encoded(values: Sequence[Any]) -> NDArray:
    """A column. None is a missing value."""
    if all(value is None or isinstance(value, int | float | np.number | np.bool_) for value in values):
        return np.array([np.nan if value is None else value for value in values])
    return np.array([b"" if value is None else str(value).encode(errors="replace") for value in values], dtype="S")


def decoded(column: NDArray) -> list[Any]:
    return list(map(bytes.decode, column.tolist())) if column.dtype.kind == "S" else column.tolist()


def as_texts(column: NDArray) -> NDArray:
    """`decoded`, for a long column of text. Most repeat their values, and each stretch is decoded once."""
    starts = np.flatnonzero(np.concatenate([[True], column[1:] != column[:-1]])[: len(column)])
    return np.repeat(np.array(decoded(column[starts]), object), np.diff(starts, append=len(column)))


def write_columns(file: h5py.File, name: str, columns: Mapping[str, NDArray]) -> None:
    table = np.empty(len(next(iter(columns.values()))), [(name, column.dtype) for name, column in columns.items()])
    for field, column in columns.items():
        table[field] = column
    write_vector(file, name, table)


def read_columns(file: h5py.File, name: str) -> Columns:
    table = file[name][()]
    return {field: table[field] for field in table.dtype.names}


def concatenated(tables: Sequence[Columns]) -> Columns:
    """A column that a table lacks is empty text or NaN in its rows."""
    sizes = [len(next(iter(table.values()))) for table in tables]
    blanks = {name: b"" if column.dtype.kind == "S" else np.nan for table in tables for name, column in table.items()}
    return {
        name: np.concatenate(
            [table[name] if name in table else np.full(size, blank) for table, size in zip(tables, sizes, strict=True)]
        )
        for name, blank in blanks.items()
    }
