"""The columns of a training table, and turning any later table into a matrix with the same meaning."""

import json
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pyqad.scaling import spread
from pyqad.tables.cells import UNCOMPUTED, Cells, Chunks, name_key, positional_names, quoted_list
from pyqad.tables.schema import dates, roles, values
from pyqad.tables.schema.notation import (
    Column,
    ColumnFormat,
    checked_column,
    find_formats,
    known_categories,
    read_column,
    with_spellings,
)

STYLE_ROWS = 1000  # the first rows decide a column's decimal mark, however the table is cut into chunks
# An empty column is an error if the training table's share of gaps would empty it with a probability below this.
BY_CHANCE = 1e-6
FEWEST_GAPS = 0.05  # that share counts as at least this, so that a table of up to four rows is never refused
ALLOW_EMPTY = "give --allow-empty (in Python, allow_empty=True)"


@dataclass(frozen=True)
class Schema:
    """The role and the notation of every column of a training table.

    Attributes
    ----------
    columns : list of Column
        The columns, in the table's order.
    missing : sequence of str
        The user's own words for a missing cell.
    derived : sequence of DateFeature
        The features that its dates give. In a matrix they come after the others.

    Examples
    --------
    >>> schema = Schema.infer(Cells.of({"shop": ["north", "south"] * 2, "price": ["$9.50", "$4"] * 2}), {})
    >>> schema.matrix(Cells.of({"Price": ["USD 7"], "Shop": ["South"]}))
    array([[1., 7.]])
    """

    columns: list[Column]
    missing: Sequence[str] = ()
    derived: Sequence[dates.DateFeature] = ()

    @classmethod
    def infer(
        cls, cells: Cells, given: Mapping[str, Iterable[str]], missing: Sequence[str] = (), decimal: str | None = None
    ) -> Self:
        """Learn the schema of a training table.

        Parameters
        ----------
        cells : Cells
            The whole table.
        given : mapping of str to iterable of str
            For each role, the columns to which the user has given it. The roles of the others are guessed.
        missing : sequence of str, default=()
            The user's own words for a missing cell.
        decimal : str, default=None
            The decimal mark, if the user has stated it.

        Returns
        -------
        Schema
            A schema with at least one feature.
        """
        if not len(cells):
            raise ValueError(f"{cells.source} has no rows")
        fixed: dict[str, str] = {}
        for role, names in given.items():
            for name in map(cells.require, names):
                if fixed.setdefault(name, role) != role:
                    raise ValueError(f"the column {name!r} is given two roles: {fixed[name]} and {role}")
        columns, leading = [], True
        for name in map(cells.require, cells.names):
            data = cells.table[name]
            role = fixed.get(name) or roles.guess_role(name, data, missing, leading)
            leading = leading and re.fullmatch(roles.UNNAMED, name) is not None
            unit = values.unit_of_numbers(roles.sample(data, missing)) if role == roles.NUMBER else ""
            keys = known_categories(data, missing) if role == roles.CATEGORY else []
            form = dates.find_format(roles.sample(data, missing))[0] if role == roles.DATE else ""
            column = Column(name, role, unit, keys, cells.units.get(name, ""), date_format=form)
            columns.append(with_spellings(column, data) if keys else column)
        schema = cls(columns, missing)
        sample = cells.take(spread(len(cells), roles.SAMPLE_ROWS))
        schema = replace(schema, derived=dates.features_of(schema.moments(sample), schema.date_formats))
        if not schema.features:
            schema._check_formulas(cells, [])
            raise ValueError(f"{cells.source} has no column to learn from. It has:\n{schema.describe()}")
        return schema._remembering(sample, decimal)

    def _remembering(self, sample: Cells, decimal: str | None) -> Self:
        """Return the schema with each feature's decimal mark, typical size and share of gaps in these rows."""
        seen = {}
        for form in find_formats(sample, [(column, column.name) for column in self.features], self.missing, decimal):
            cells, stray = read_column(sample, form, self.missing)
            known = cells[np.isfinite(cells)]
            column = replace(form.column, gaps=float((np.isnan(cells) & ~stray).mean()))
            if column.role == roles.NUMBER:
                column = replace(
                    column,
                    decimal=None if form.decimal == values.EITHER else form.decimal,
                    separator=sample.separator,
                    magnitude=float(np.median(np.abs(known[known != 0]))) if known.any() else 0.0,
                    binary=bool(np.isin(known, (0, 1)).all()),
                )
            seen[column.name] = column
        return replace(self, columns=[seen.get(column.name, column) for column in self.columns])

    @classmethod
    def from_json(cls, text: bytes, missing: Sequence[str], decimal: str | None) -> Self:
        """Read what `to_json` wrote. A column that was stored without a decimal mark gets `decimal`."""
        parts = json.loads(text)
        columns = [Column(**{"decimal": decimal} | part) for part in parts if "role" in part]
        return cls(columns, missing, [dates.DateFeature(**part) for part in parts if "role" not in part])

    def to_json(self) -> bytes:
        """Return the columns as JSON, for a model file."""
        return json.dumps([*map(asdict, self.columns), *map(asdict, self.derived)]).encode()

    def names(self, wanted: Collection[str]) -> list[str]:
        """Return the names of the columns that have one of the `wanted` roles."""
        return [column.name for column in self.columns if column.role in wanted]

    @cached_property
    def features(self) -> list[Column]:
        """The columns that the detector learns from."""
        return [column for column in self.columns if column.role in roles.FEATURES]

    @cached_property
    def levels(self) -> NDArray:
        """Each feature's number of categories, which is 0 for a column of numbers."""
        levels = [max(len(c.categories), c.role == roles.CATEGORY) for c in self.features]
        return np.array(levels + [dates.LEVELS[each.kind] for each in self.derived], int)

    @cached_property
    def sources(self) -> list[str]:
        """The column from which each column of a matrix comes."""
        return [each.name for each in self.features] + [each.name for each in self.derived]

    @cached_property
    def date_formats(self) -> dict[str, str]:
        return {column.name: column.date_format for column in self.columns if column.date_format}

    def moments(self, cells: Cells, names: Iterable[str] | None = None) -> dict[str, dates.Moments]:
        """Read these date columns, by default all. One that the table lacks has only missing cells."""
        moments, absent = {}, pa.chunked_array([pa.nulls(len(cells), pa.string())])
        for name in self.date_formats if names is None else names:
            data = cells.table[found] if (found := self.find(cells, name)) else absent
            moments[name] = dates.read(data, self.date_formats[name], self.missing)
        return moments

    def find(self, cells: Cells, name: str) -> str | None:
        """Return what `cells` calls a fitted column, by its name or, in a table with no names, by its position."""
        if len(cells.names) == len(self.columns) and cells.names == positional_names(len(cells.names)):
            return cells.names[[column.name for column in self.columns].index(name)]
        return cells.find(name)

    def _date_features(self, cells: Cells, warned: set[str]) -> list[NDArray]:
        """A date that cannot be read counts as missing, with one warning for each column that is not in `warned`."""
        moments = self.moments(cells, {name for each in self.derived for name in (each.name, each.since) if name})
        for name in sorted(moments.keys() - warned):
            if (found := self.find(cells, name)) is None:
                problem = f"{cells.source} lacks the dates {name!r}, so they count as missing"
            elif (unread := moments[name].unread).any():
                cell = str(cells.table[found][row := int(unread.argmax())].as_py())[:60]
                problem = f"{cells.place(row, found)}: {cell!r} is not a clear date, so such cells count as missing"
            else:
                continue
            warned.add(name)
            warnings.warn(problem, stacklevel=2)
        return [each.of(moments) for each in self.derived]

    @cached_property
    def order(self) -> NDArray:
        """The features' indices, sorted by name with x2 before x10, so that the order of columns changes no fit."""
        keys = [(re.sub(r"\d+", lambda n: n[0].zfill(12), name_key(c.name)), c.name) for c in self.features]
        return np.array([*sorted(range(len(keys)), key=keys.__getitem__), *range(len(keys), len(self.levels))])

    def describe(self) -> str:
        """Return a line for each role that lists its columns."""
        present = dict.fromkeys([*roles.FEATURES, *(column.role for column in self.columns)])
        notes = dict.fromkeys(roles.FEATURES, "") | dict.fromkeys(roles.PASSED_THROUGH, " (passed through)")
        lines = [(role, self.names([role])) for role in present]
        text = [f"  {role}{notes.get(role, ' (unused)')}: {quoted_list(names)}" for role, names in lines if names]
        derived = [f"  from the dates: {', '.join(each.title for each in self.derived)}"] if self.derived else []
        return "\n".join(text + derived)

    def matrix(self, cells: Cells, decimal: str | None = None, allow_empty: bool = False) -> NDArray:
        """Return the matrix of a whole table. See `matrices`."""
        return next(self.matrices(lambda: [cells], decimal, allow_empty))[1]

    def matrices(
        self, chunks: Chunks, decimal: str | None, allow_empty: bool, kept: Collection[str] = ()
    ) -> Iterator[tuple[Cells, NDArray]]:
        """Turn each chunk of a table into a matrix of its features.

        Parameters
        ----------
        chunks : callable
            Reads the table from its start. It is called a second time if a feature is empty in the first chunk.
        decimal : str or None
            The decimal mark, if the user has stated it.
        allow_empty : bool
            Whether a wholly empty feature, or a formula with no stored value, counts as missing and not as an error.
        kept : collection of str, default=()
            The columns that the user passes through to the scores.

        Yields
        ------
        cells : Cells
            The chunk.
        X : ndarray of shape (rows, features)
            The numbers, and for categories their indices or `UNSEEN`. A missing cell is NaN.
        """
        forms: list[ColumnFormat] = []
        warned: set[str] = set()
        for index, cells in enumerate(chunks()):
            if index == 0:
                located = list(zip(self.features, self.locate(cells, kept), strict=True))
                head = cells.take(np.arange(STYLE_ROWS)) if len(cells) > STYLE_ROWS else cells
                forms = find_formats(head, located, self.missing, decimal)
            if not allow_empty:
                self._check_formulas(cells, [*kept, *(form.name for form in forms)])
            X = np.column_stack([checked_column(cells, form, self.missing) for form in forms])
            if index == 0 and not allow_empty:
                empty = [form for form, gaps in zip(forms, np.isnan(X).all(0), strict=True) if gaps]
                self._check_empty(cells, [form for form in empty if form.column.gaps < 1], chunks)
            yield cells, np.column_stack([X, *self._date_features(cells, warned)]) if self.derived else X

    def locate(self, cells: Cells, kept: Collection[str] = ()) -> list[str]:
        """Return each feature's name in `cells`. Positions count only if one of the two tables has no names."""
        fitted, wanted = [column.name for column in self.columns], self.names(roles.FEATURES)
        nameless = fitted == positional_names(len(fitted))
        if nameless or cells.names == positional_names(len(cells.names)):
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
            raise ValueError(
                f"{cells.source} lacks the columns {quoted_list(absent)}; it has {quoted_list(cells.names)}"
            )
        return [str(here) for here in found.values()]

    def _check_formulas(self, cells: Cells, read: Collection[str]) -> None:
        """Refuse a formula with no stored value in any column that is `read`, or that the fit did not ignore."""
        if cells.origins is None:
            return
        used = {name_key(name) for name in [*read, *(c.name for c in self.columns if c.role != roles.IGNORED)]}
        for row, j in np.argwhere((cells.origins == UNCOMPUTED) & [name_key(name) in used for name in cells.names])[:1]:
            raise ValueError(
                f"{cells.place(row, cells.names[j])} is a formula with no stored value. Open the workbook in a "
                f"spreadsheet program, recalculate and save it; or, to take such cells as missing, {ALLOW_EMPTY}"
            )

    def _check_empty(self, first: Cells, empty: list[ColumnFormat], chunks: Chunks) -> None:
        """Refuse the features that are `empty` in the first chunk, if they are so in all the others too.

        This looks ahead in the table, so that the error comes before any result is written.
        """
        if not empty:
            return
        rows = len(first)
        for cells in islice(chunks(), 1, None):
            rows += len(cells)
            empty = [form for form in empty if np.isnan(checked_column(cells, form, self.missing)).all()]
            if not empty:
                return
        if lost := [form.name for form in empty if max(form.column.gaps, FEWEST_GAPS) ** rows < BY_CHANCE]:
            raise ValueError(
                f"{first.source} has no value for {quoted_list(lost)} in any of its {rows:,} rows, unlike the training "
                f"table. Check how it was exported; or, to score the rows by their other columns, {ALLOW_EMPTY}"
            )
        if rows > 1 and (unusual := [form.name for form in empty if not form.column.gaps]):
            warnings.warn(
                f"{first.source} has no value for {quoted_list(unusual)}, unlike the training table", stacklevel=2
            )
