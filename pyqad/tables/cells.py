"""Rows of a table before they are interpreted, and finding their columns by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

MAX_COLUMNS = 5000


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def loose(name: str) -> str:
    """What is left of a column's name without letter case and spacing."""
    return re.sub(r"[\s_]+", "", tidy(name)).casefold()


def positions(count: int) -> list[str]:
    """The names of columns that have none."""
    return [str(index) for index in range(count)]


def listing(names: Sequence[str], most: int = 12) -> str:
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
    semicolons: bool = False  # as the separator, which hints at decimal commas

    @classmethod
    def of(cls, X: Any) -> Self:
        """From a DataFrame, or anything that makes one."""
        if isinstance(X, cls):
            return X
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
        check_width(frame.shape[1], "the table")
        columns = [_column(series) for _, series in frame.items()]
        return cls(pa.table(columns, names=[tidy(str(name)) for name in frame.columns]), frame.index)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        rows = np.concatenate([part.rows for part in parts])
        return replace(parts[0], table=pa.concat_tables([part.table for part in parts]), rows=rows)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def names(self) -> list[str]:
        return self.table.column_names

    def place(self, row: int, name: str) -> str:
        return f"{self.source}, row {self.rows[row]}, column {name!r}"

    def find(self, name: str) -> str | None:
        """The column's name here: the exact one, or else the only one that differs in case or spacing."""
        alike = self._spellings.get(loose(name), [])
        found = [each for each in alike if each == tidy(name)] or alike
        if len(found) > 1:
            raise ValueError(f"{self.source} has {len(found)} columns named {name!r}; rename or remove all but one")
        return found[0] if found else None

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise ValueError(f"{self.source} has no column {name!r}; it has {listing(self.names)}")
        return found

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for name in self.names:
            spellings[loose(name)].append(name)
        return spellings


def _column(series: pd.Series) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # Python objects of several types
        return pa.array(series.astype(object).map(str).to_numpy(object), pa.string(), mask=series.isna().to_numpy())
