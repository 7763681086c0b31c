"""Rows of a table before they are interpreted, and finding their columns by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse

from pyqad.detectors.base import dense

MAX_COLUMNS = 5000
# What a cell of text came from: text that somebody wrote, a stored number, or a formula with no stored value.
WRITTEN, STORED, UNCOMPUTED = range(3)
SHEET = "sheet"  # stands for the separator where a spreadsheet needs none


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def name_key(name: str) -> str:
    """What is left of a column's name without letter case and spacing."""
    return re.sub(r"[\s_]+", "", tidy(name)).casefold()


def positional_names(count: int) -> list[str]:
    """The names of columns that have none."""
    return [str(index) for index in range(count)]


def quoted_list(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def check_width(columns: int, source: str) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


@dataclass(frozen=True)
class Cells:
    table: pa.Table
    rows: NDArray | pd.Index  # what the user calls each row
    source: str = "the table"
    separator: str = ""  # of a text file; it hints at the decimal mark
    units: Mapping[str, str] = field(default_factory=dict)  # by column, where they are stated apart from the cells
    origins: NDArray | None = None  # rows × columns, unless all text is `WRITTEN`

    @classmethod
    def of(cls, X: Any) -> Self:
        """From a table of pandas, Polars or Arrow, a sparse matrix, or anything that makes a DataFrame."""
        if isinstance(X, cls):
            return X
        if hasattr(type(X), "collect"):  # a lazy frame
            X = X.collect()
        if hasattr(X, "__arrow_c_stream__") and not isinstance(X, pd.DataFrame | pd.Series):
            table = _from_stream(pa.chunked_array(X))
            return cls.of_arrow(table, pd.RangeIndex(len(table)))
        if issparse(X):
            check_width(X.shape[-1], "the table")
            X = dense(X)
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
        check_width(frame.shape[1], "the table")
        columns, origins = [], None
        for j, (_, series) in enumerate(frame.items()):
            series = series.sparse.to_dense() if isinstance(series.dtype, pd.SparseDtype) else series
            try:
                columns.append(pa.array(series, from_pandas=True))
            except (pa.ArrowException, OverflowError, TypeError):  # Python objects of several types
                objects, absent = series.to_numpy(object), series.isna().to_numpy()
                columns.append(pa.array(list(map(str, objects)), pa.string(), mask=absent))
                origins = np.zeros(frame.shape, np.int8) if origins is None else origins
                origins[[isinstance(each, float) for each in objects], j] = STORED
        table = pa.table(columns, names=list(map(str, frame.columns)))
        return replace(cls.of_arrow(table, frame.index), origins=origins)

    @classmethod
    def of_arrow(cls, table: pa.Table, rows: NDArray | pd.Index, source: str = "the table") -> Self:
        check_width(table.num_columns, source)
        columns = [_without_views(column) for column in table.columns]
        return cls(pa.table(columns, names=[tidy(name) for name in table.column_names]), rows, source)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        origins = [part.origins for part in parts if part.origins is not None]
        return replace(
            parts[0],
            table=pa.concat_tables([part.table for part in parts]),
            rows=np.concatenate([part.rows for part in parts]),
            origins=np.concatenate(origins) if origins else None,
        )

    def take(self, indices: NDArray) -> Self:
        origins = None if self.origins is None else self.origins[indices]
        return replace(self, table=self.table.take(indices), rows=self.rows[indices], origins=origins)

    def renamed(self, names: Sequence[str]) -> Self:
        return replace(self, table=self.table.rename_columns(names), units={})

    def came_from(self, origin: int, name: str) -> NDArray:
        """Which cells of a column were `STORED` numbers, or `UNCOMPUTED` formulas."""
        if self.origins is None:
            return np.zeros(len(self), bool)
        return self.origins[:, self.table.schema.get_field_index(name)] == origin

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        return self.table.column_names

    def place(self, row: int, name: str) -> str:
        return f"{self.source}, row {self.rows[row]}, column {name!r}"

    def find(self, name: str) -> str | None:
        """The column's name here: the exact one, or else the only one that differs in case or spacing."""
        alike = self._spellings.get(name_key(name), [])
        found = [each for each in alike if each == tidy(name)] or alike
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}; rename or remove all but one")
        return found[0] if found else None

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise ValueError(f"{self.source} has no column {name!r}; it has {quoted_list(self.names)}")
        return found

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for name in self.names:
            spellings[name_key(name)].append(name)
        return spellings


Chunks = Callable[[], Iterable[Cells]]  # reads a table from its start each time


def _from_stream(stream: pa.ChunkedArray) -> pa.Table:
    """A table comes as a stream of records, and a single column as one of values."""
    if not pa.types.is_struct(stream.type):
        return pa.table([stream], names=positional_names(1))
    return pa.table(stream.flatten(), names=[each.name for each in stream.type])


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars holds text as views, which most of Arrow's functions do not take."""
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    if pa.types.is_dictionary(column.type) and pa.types.is_string_view(column.type.value_type):
        return column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
    return pa.chunked_array([column.to_pylist()]) if "_view" in str(column.type) else column  # in lists or records
