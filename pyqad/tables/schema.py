"""A fitted table's columns, and reading any later table by them."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pyqad.tables import roles, values
from pyqad.tables.cells import Cells, listing, loose, positions

UNSEEN = -1
STYLE_ROWS = 1000  # the first rows decide a column's decimal mark, however the table is cut into chunks


@dataclass(frozen=True)
class Column:
    name: str
    role: str
    unit: str = ""
    categories: list[str] = field(default_factory=list)

    @cached_property
    def indices(self) -> dict[str, int]:
        return {key: index for index, key in enumerate(self.categories)}


class Source(NamedTuple):
    """Where a table has a feature, and how it writes it."""

    column: Column
    name: str
    decimal: str | None


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    missing: Sequence[str] = ()  # the user's own words for "no value"

    @classmethod
    def infer(cls, cells: Cells, given: Mapping[str, Iterable[str]], missing: Sequence[str] = ()) -> Self:
        """`given` lists columns by role. The roles of the others are guessed."""
        if not len(cells):
            raise ValueError(f"{cells.source} has no rows")
        fixed: dict[str, str] = {}
        for role, names in given.items():
            for name in map(cells.require, names):
                if fixed.setdefault(name, role) != role:
                    raise ValueError(f"the column {name!r} is given two roles: {fixed[name]} and {role}")
        columns = []
        for name in map(cells.require, cells.names):
            data = cells.table[name]
            role = fixed.get(name) or roles.guess_role(name, data, missing)
            unit = values.common_unit(roles.sample(data, missing)) if role == roles.NUMBER else ""
            keys = set(values.categories(data)[0]) if role == roles.CATEGORY else set()
            columns.append(Column(name, role, unit, sorted(keys - {"", "nan", *map(values.category_key, missing)})))
        schema = cls(columns, missing)
        if not schema.features:
            raise ValueError(f"{cells.source} has no column to learn from. It has:\n{schema.describe()}")
        return schema

    @classmethod
    def from_json(cls, text: bytes, missing: Sequence[str]) -> Self:
        return cls([Column(**column) for column in json.loads(text)], missing)

    def to_json(self) -> bytes:
        return json.dumps([asdict(column) for column in self.columns]).encode()

    def names(self, wanted: Collection[str]) -> list[str]:
        return [column.name for column in self.columns if column.role in wanted]

    @cached_property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.role in roles.FEATURES]

    @cached_property
    def levels(self) -> NDArray:
        """Each feature's number of categories; 0 for a number."""
        return np.array([max(len(c.categories), c.role == roles.CATEGORY) for c in self.features], int)

    @cached_property
    def order(self) -> NDArray:
        """The features' indices by name, x2 before x10, so that a fit does not depend on the order of columns."""
        keys = [(re.sub(r"\d+", lambda n: n[0].zfill(12), loose(c.name)), c.name) for c in self.features]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__))

    def describe(self) -> str:
        present = dict.fromkeys([*roles.FEATURES, *(column.role for column in self.columns)])
        notes = dict.fromkeys(roles.FEATURES, "") | dict.fromkeys(roles.PASSED_THROUGH, " (passed through)")
        lines = [(role, self.names([role])) for role in present]
        return "\n".join(f"  {role}{notes.get(role, ' (unused)')}: {listing(names)}" for role, names in lines if names)

    def matrix(self, cells: Cells, decimal: str | None = None) -> NDArray:
        """Rows × features: numbers, and categories as their indices or `UNSEEN`. A missing cell is NaN."""
        return next(self.matrices([cells], decimal))[1]

    def matrices(
        self, chunks: Iterable[Cells], decimal: str | None, kept: Collection[str] = ()
    ) -> Iterator[tuple[Cells, NDArray]]:
        sources = None
        for cells in chunks:
            sources = sources or self._sources(cells, decimal, kept)
            yield cells, np.column_stack([self._read(cells, source) for source in sources])

    def locate(self, cells: Cells, kept: Collection[str] = ()) -> list[str]:
        """What `cells` calls each feature. Only where one side has no names do positions count."""
        fitted, wanted = [column.name for column in self.columns], self.names(roles.FEATURES)
        nameless = fitted == positions(len(fitted))
        if nameless or cells.names == positions(len(cells.names)):
            if sorted(cells.names) == sorted(fitted):
                return wanted
            offered = [name for name in cells.names if name not in kept]
            for names, ours in ((cells.names, fitted), (offered, wanted)):
                if len(names) == len(ours):
                    return [theirs for theirs, name in zip(names, ours, strict=True) if name in wanted]
            if not nameless or {name for name in cells.names if name.isdigit()} != set(fitted):
                raise ValueError(
                    f"{cells.source} has {len(offered)} columns, but the model has {len(wanted)} features; "
                    f"as {'its columns' if nameless else 'these columns'} have no names, the numbers must agree"
                )
        found = {name: cells.find(name) for name in wanted}
        if absent := [name for name, here in found.items() if here is None or (here != name and here in found)]:
            raise ValueError(f"{cells.source} lacks the columns {listing(absent)}; it has {listing(cells.names)}")
        return [str(here) for here in found.values()]

    def _sources(self, cells: Cells, decimal: str | None, kept: Collection[str]) -> list[Source]:
        located = list(zip(self.features, self.locate(cells, kept), strict=True))
        written = {
            name: values.bare(values.filled_text(cells.table[name][:STYLE_ROWS], self.missing), column.unit)
            for column, name in located
            if column.role == roles.NUMBER and not values.is_numeric(cells.table[name].type) and not decimal
        }
        votes = {name: values.decimal_votes(text) for name, text in written.items()}
        marks, total = {}, sum(votes.values())
        for name, text in written.items():
            if vote := votes[name] or total:
                marks[name] = "." if vote > 0 else ","
            elif cells.semicolons and (unclear := values.matches(text, values.AMBIGUOUS)).any():
                raise _stray_cell(cells, name, unclear)
        return [Source(column, name, marks.get(name, decimal)) for column, name in located]

    def _read(self, cells: Cells, source: Source) -> NDArray:
        column, data = source.column, cells.table[source.name]
        if column.role == roles.NUMBER:
            numbers, stray = values.numbers(data, source.decimal, column.unit, self.missing)
            if stray.any():
                raise _stray_cell(cells, source.name, stray)
            return numbers
        keys, rows = values.categories(data)
        absent = values.MISSING.union(map(values.category_key, self.missing))  # NA may also be North America
        return np.array([column.indices.get(key, np.nan if key in absent else UNSEEN) for key in keys], float)[rows]


def _stray_cell(cells: Cells, name: str, stray: NDArray) -> ValueError:
    row = int(stray.argmax())
    text = str(cells.table[name][row].as_py()).strip()
    if any(re.match(pattern, text) for pattern in values.NUMBER.values()) and "e" not in text.lower():
        problem = "has a decimal mark that is unclear, or unlike the others'; correct it, or give --decimal . or ,"
    else:
        problem = (
            "is not a finite number. Correct it, or give --missing with that text if it means no value; "
            "if the column holds no measurements, fit with --categorical or --id"
        )
    others = f" ({stray.sum() - 1} more such cells follow)" if stray.sum() > 1 else ""
    return ValueError(f"{cells.place(row, name)}: {text[:60]!r} {problem}{others}")
