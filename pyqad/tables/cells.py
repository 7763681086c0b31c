"""A table's cells before they are interpreted, and finding its columns by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import issparse

from pyqad.detectors.base import dense

MAX_COLUMNS = 5000
# The origin of a cell that we hold as text: text that somebody wrote, a stored number, or a formula with no value.
WRITTEN, STORED, UNCOMPUTED = range(3)
SHEET = "sheet"  # takes the place of the separator for a spreadsheet, which has none


@lru_cache(2 * MAX_COLUMNS)  # a single row has as many names as cells
def tidy(text: str) -> str:
    """Return the text with single spaces, none at its ends, and accents in their standard form."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(2 * MAX_COLUMNS)
def name_key(name: str) -> str:
    """Return a column's name without letter case, spaces and underscores, so that spellings can be compared."""
    return re.sub(r"[\s_]+", "", tidy(name)).casefold()


def positional_names(count: int) -> list[str]:
    """Return "0", "1" and so on, the names of columns that have none of their own."""
    return [str(index) for index in range(count)]


def quoted_list(names: Sequence[str], most: int = 12) -> str:
    """Return the first names, quoted and separated by commas, for a message."""
    shown = ", ".join(repr(name[:60]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def check_width(columns: int, source: str) -> None:
    """Raise a ValueError that names `source` if it has too many columns."""
    if columns > MAX_COLUMNS:
        raise ValueError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


@dataclass(frozen=True)
class Cells:
    """The cells of a table, or of a chunk of its rows, as they came from a file or a data frame.

    Nothing is interpreted yet: "1,50 €" is still text. Beside the cells, this class keeps what is needed to interpret
    them later, and to tell the user where a faulty one is.

    Attributes
    ----------
    table : pyarrow.Table
        The cells, in named columns.
    rows : ndarray or pandas.Index
        What the user calls each row: its number in the file, or its index in the data frame.
    source : str
        What messages call the table.
    separator : str
        The separator of a text file, which hints at the decimal mark. It is `SHEET` for a workbook, and otherwise "".
    units : mapping of str to str
        The unit of each column for which a row of units or a spreadsheet's format states one.
    origins : ndarray of shape (rows, columns) or None
        Whether each cell was `WRITTEN`, `STORED` or `UNCOMPUTED`. None means that all text was written.

    Examples
    --------
    >>> cells = Cells.of({"Unit price": ["1,50 €", "2,00 €"]})
    >>> cells.place(1, cells.require("unit_price"))
    "the table, row 1, column 'Unit price'"
    """

    table: pa.Table
    rows: NDArray | pd.Index
    source: str = "the table"
    separator: str = ""
    units: Mapping[str, str] = field(default_factory=dict)
    origins: NDArray | None = None

    @classmethod
    def of(cls, X: Any) -> Self:
        """Take the cells of a table of pandas, Polars or Arrow, a sparse matrix, or anything that makes a DataFrame."""
        if isinstance(X, cls):
            return X
        if hasattr(type(X), "collect"):  # a lazy frame of Polars
            X = X.collect()
        if hasattr(X, "__arrow_c_stream__") and not isinstance(X, pd.DataFrame | pd.Series):
            table = _from_stream(pa.chunked_array(X))
            return cls.of_arrow(table, pd.RangeIndex(len(table)))
        if isinstance(X, Mapping) and X and all(map(pd.api.types.is_scalar, X.values())):  # a single row
            row = [
                pa.array([None if cell is pd.NA or cell is pd.NaT else cell], from_pandas=True) for cell in X.values()
            ]
            check_width(len(row), "the table")
            return cls(pa.Table.from_arrays(row, [tidy(str(name)) for name in X]), pd.RangeIndex(1))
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
            except pa.ArrowException, OverflowError, TypeError:  # the column mixes Python types
                objects, absent = series.to_numpy(object), series.isna().to_numpy()
                columns.append(pa.array(list(map(str, objects)), pa.string(), mask=absent))
                origins = np.zeros(frame.shape, np.int8) if origins is None else origins
                origins[[isinstance(each, float) for each in objects], j] = STORED
        table = pa.table(columns, names=list(map(str, frame.columns)))
        return replace(cls.of_arrow(table, frame.index), origins=origins)

    @classmethod
    def of_arrow(cls, table: pa.Table, rows: NDArray | pd.Index, source: str = "the table") -> Self:
        """Take the cells of an Arrow table whose rows the user knows as `rows`."""
        check_width(table.num_columns, source)
        columns = [_without_views(column) for column in table.columns]
        return cls(pa.table(columns, names=[tidy(name) for name in table.column_names]), rows, source)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """Put the chunks of one table together again."""
        parts = list(parts)
        origins = [part.origins for part in parts if part.origins is not None]
        return replace(
            parts[0],
            table=pa.concat_tables([part.table for part in parts]),
            rows=np.concatenate([part.rows for part in parts]),
            origins=np.concatenate(origins) if origins else None,
        )

    def take(self, indices: NDArray) -> Self:
        """Return the rows at these positions."""
        origins = None if self.origins is None else self.origins[indices]
        return replace(self, table=self.table.take(indices), rows=self.rows[indices], origins=origins)

    def renamed(self, names: Sequence[str]) -> Self:
        """Return the same cells under other column names, without the units that were stated for the old ones."""
        return replace(self, table=self.table.rename_columns(names), units={})

    def came_from(self, origin: int, name: str) -> NDArray:
        """Return which cells of a column have this origin, `STORED` or `UNCOMPUTED`."""
        if self.origins is None:
            return np.zeros(len(self), bool)
        return self.origins[:, self.table.schema.get_field_index(name)] == origin

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        return self.table.column_names

    def place(self, row: int, name: str) -> str:
        """Say where a cell is, for a message."""
        return f"{self.source}, row {self.rows[row]}, column {name!r}"

    def find(self, name: str) -> str | None:
        """Return the column with exactly this name, or else the one that differs only in case or spacing, or None."""
        alike = self._spellings.get(name_key(name), [])
        found = [each for each in alike if each == tidy(name)] or alike
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}; rename or remove all but one")
        return found[0] if found else None

    def require(self, name: str) -> str:
        """Return the column that `find` finds, or raise a ValueError that lists the columns."""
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


Chunks = Callable[[], Iterable[Cells]]  # each call reads a table from its start, one chunk of rows at a time


def _from_stream(stream: pa.ChunkedArray) -> pa.Table:
    """Make a table of an Arrow stream, which holds records for a table and plain values for a single column."""
    if not pa.types.is_struct(stream.type):
        return pa.table([stream], names=positional_names(1))
    return pa.table(stream.flatten(), names=[each.name for each in stream.type])


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert the string views in which Polars holds text, as most of Arrow's functions do not take them."""
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    if pa.types.is_dictionary(column.type) and pa.types.is_string_view(column.type.value_type):
        return column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
    nested_views = "_view" in str(column.type)  # inside lists or records
    return pa.chunked_array([column.to_pylist()]) if nested_views else column
