"""How a table writes its values, so that a later table is read as the training table was.

A `Column` remembers the training table's decimal mark, unit and categories. `find_formats` compares a later table with
that, and `checked_column` reads its cells or names the first one whose meaning is in doubt.
"""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyqad.tables.cells import STORED, Cells, tidy
from pyqad.tables.schema import roles, values

UNSEEN = -1  # the index of a category that the training table did not have
POINT_SEPARATORS = ("", ",", " ")  # with these, 1.234 has a decimal point unless something speaks against it
# An unexpected decimal mark counts only if at least 3 cells show it, and at least 5 for every 100 ambiguous cells.
MIN_WITNESSES, MIN_WITNESS_SHARE = 3, 0.05


@dataclass(frozen=True)
class Column:
    """What a fit has learnt about one column. It is stored in the model file, and each default means "unknown".

    Attributes
    ----------
    name : str
        The column's name.
    role : str
        One of the roles in `roles`.
    unit : str
        The unit or currency that is written in its cells.
    categories : list of str
        The keys of its categories, in sorted order.
    stated_unit : str
        The unit that a row of units or a spreadsheet's format states.
    decimal : str or None
        Its decimal mark.
    separator : str or None
        The separator of the file that had this decimal mark.
    magnitude : float
        The median absolute value of its numbers other than zero.
    binary : bool
        Whether its numbers are all 0 or 1, so that a later table may write them as words.
    gaps : float
        The share of its cells that are missing.
    spellings : list of str
        Each of its categories as the table wrote it.
    date_format : str
        The format of its dates, as `dates.read` takes it.
    """

    name: str
    role: str
    unit: str = ""
    categories: list[str] = field(default_factory=list)
    stated_unit: str = ""
    decimal: str | None = None
    separator: str | None = None
    magnitude: float = 0.0
    binary: bool = False
    gaps: float = 1.0
    spellings: list[str] = field(default_factory=list)
    date_format: str = ""

    def index(self, key: str) -> int | None:
        """Return a category's index, or None if it is unseen. A number or truth value may be spelt in another way."""
        if key in self._indices:
            return self._indices[key]
        return self._other_spellings.get(self._meaning(key))

    def _meaning(self, key: str) -> str:
        return values.TRUTH[key] if self._answers and key in values.TRUTH else values.plain_key(key)

    @cached_property
    def _answers(self) -> bool:
        return _holds_answers(self.categories)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {key: index for index, key in enumerate(self.categories)}

    @cached_property
    def _other_spellings(self) -> dict[str, int]:
        return {self._meaning(key): index for key, index in self._indices.items()}


def known_categories(data: pa.ChunkedArray, missing: Collection[str]) -> list[str]:
    """Return the sorted keys of a training column's categories.

    A word that usually stands for a missing cell is a category where it may well mean something: "none" always, "NA"
    beside codes such as "EU", and "-" beside "+".
    """
    keys = set(values.categories(data)[0]) - set(map(values.category_key, missing))
    plain = keys - values.MISSING
    codes = any(re.fullmatch("[a-z]{2}|emea|apac|latam", key) for key in plain - values.TRUTH.keys())
    meaningful = {"none", *["na"] * codes, *["-", "--"] * ("+" in plain)}  # NA may be North America
    if _holds_answers(plain):
        plain = {values.TRUTH.get(key, key) for key in plain}
    return sorted(plain | (keys & meaningful))


def with_spellings(column: Column, data: pa.ChunkedArray) -> Column:
    """Note how the training table first writes each category. Keys have lost their letter case."""
    texts = pc.unique(values.as_text(data).drop_null()).to_pylist()
    found = {column.index(values.category_key(text)): tidy(text) for text in reversed(texts)}
    return replace(column, spellings=[found.get(index, key) for index, key in enumerate(column.categories)])


def _holds_answers(keys: Collection[str]) -> bool:
    """Whether the categories are yes and no, with at most one more, such as "unknown".

    Only then are F and N truth values rather than letters.
    """
    others = [key for key in keys if key not in values.TRUTH and key not in values.MISSING]
    both = {"0", "1"} <= {values.TRUTH.get(key) for key in keys}
    return not others or (both and len(others) == 1 and not values.looks_numeric(others[0]))


class ColumnFormat(NamedTuple):
    """Where one particular table has a fitted column, and how it writes that column's numbers.

    Attributes
    ----------
    column : Column
        The fitted column.
    name : str
        What this table calls it.
    unit : str
        The unit that its cells may have.
    decimal : str or None
        The decimal mark, as `values.numbers` takes it.
    doubt : str
        If too few cells suggest a decimal mark to settle it, the text and the place of one of them.
    """

    column: Column
    name: str
    unit: str = ""
    decimal: str | None = None
    doubt: str = ""


def find_formats(
    cells: Cells,
    located: Sequence[tuple[Column, str]],
    missing: Collection[str],
    decimal: str | None = None,
    *,
    cautious: bool = True,
) -> list[ColumnFormat]:
    """Work out how a table writes each fitted column.

    Parameters
    ----------
    cells : Cells
        The table, or enough of its rows.
    located : sequence of (Column, str)
        Each fitted column, with the name that it has in this table.
    missing : collection of str
        The user's own words for a missing cell.
    decimal : str, default=None
        The decimal mark, if the user has stated it.
    cautious : bool, default=True
        Whether an unexpected decimal mark needs several cells that show it. If False, one is enough.

    Returns
    -------
    list of ColumnFormat
        One for each item of `located`.
    """
    units, digits = {}, {}
    for column, name in located:
        if column.role != roles.NUMBER:
            continue
        if values.is_numeric(cells.table[name].type):
            units[name] = column.unit
            continue
        text = values.filled_text(cells.table[name], missing)
        units[name] = _unit(cells, column, name, text.drop_null())
        digits[name] = values.without_unit(pc.if_else(cells.came_from(STORED, name), None, text), units[name])
    if decimal:
        return [ColumnFormat(column, name, units.get(name, ""), decimal) for column, name in located]
    marks = _DecimalMarks(cells, {name: column for column, name in located}, digits, cautious)
    return [ColumnFormat(column, name, units.get(name, ""), *marks.of(name)) for column, name in located]


class _DecimalMarks:
    """Decides each column's decimal mark from what a table's cells show and from what the model remembers.

    A cell such as 12.5 or 1.234,50 has only one reading, so it is a witness for its mark. A cell such as 4.250 is
    ambiguous: its two readings differ a thousandfold. One mistyped witness must never decide between them.
    """

    def __init__(
        self, cells: Cells, columns: Mapping[str, Column], digits: Mapping[str, pa.ChunkedArray], cautious: bool
    ) -> None:
        self._cells, self._columns, self._digits, self._cautious = cells, columns, digits, cautious
        votes = {name: values.decimal_votes(text) for name, text in digits.items()}
        self._shown = {name: "." if vote > 0 else "," for name, vote in votes.items() if vote}
        self._witnesses = {name: abs(vote) for name, vote in votes.items()}
        self._support: Counter[str] = Counter()  # how many cells show each mark
        self._new_support: Counter[str] = Counter()  # the same, in the columns that were not fitted with that mark
        for name, mark in self._shown.items():
            self._support[mark] += self._witnesses[name]
            self._new_support[mark] += self._witnesses[name] * (columns[name].decimal != mark)
        self._as_at_the_fit = all(
            column.separator in (None, cells.separator)
            and column.decimal in (None, self._shown.get(name, column.decimal))
            for name, column in columns.items()
        )

    def of(self, name: str) -> tuple[str | None, str]:
        """Return the column's mark, and the cell that casts doubt on it if there is one."""
        remembered, mark = self._columns[name].decimal, self._shown.get(name)
        usually_point = self._cells.separator in POINT_SEPARATORS and remembered != ","
        if mark is None:
            if remembered and self._as_at_the_fit:
                return remembered, ""
            if not self._support:
                return None if usually_point else values.EITHER, ""
            if len(self._support) > 1:
                return values.EITHER, ""
            (mark,) = self._support
        elif mark != remembered and self._support[mark] < max(self._support.values()):
            return values.EITHER, ""  # the rest of the table has the other mark
        expected = mark == remembered or (mark == "." and usually_point)
        if expected or not self._cautious or self._is_settled(name, mark):
            return mark, ""
        return values.EITHER, self._first_witnesses[mark]

    def _is_settled(self, name: str, mark: str) -> bool:
        """Whether enough cells show an unexpected mark to decide what the column's ambiguous cells mean."""
        column, text = self._columns[name], self._digits.get(name)
        ambiguous = [] if text is None else text.filter(values.matches(text, values.AMBIGUOUS))
        if column.decimal:
            support, needed = self._new_support[mark], float(MIN_WITNESSES)
        else:  # a table of a few rows cannot have many witnesses
            support = self._support[mark]
            needed = min(MIN_WITNESSES, max(len(ambiguous), MIN_WITNESS_SHARE * len(self._cells)))
        if support < max(needed, MIN_WITNESS_SHARE * len(ambiguous)):
            return False
        if not column.magnitude or len(ambiguous) < max(MIN_WITNESSES, self._witnesses.get(name, 0)):
            return True
        # Most of the column hangs on this decision, so the other mark must not explain the size of its numbers better.
        sizes = {each: np.median(np.abs(values.numbers(ambiguous, each, "", ())[0])) for each in ".,"}
        usual = column.magnitude * (100 if column.unit == "%" else 1)
        return min(sizes, key=lambda each: abs(np.log(sizes[each] / usual))) == mark

    @cached_property
    def _first_witnesses(self) -> dict[str, str]:
        """For each mark that is shown, the place and the text of a cell that shows it."""
        found: dict[str, str] = {}
        for name, mark in self._shown.items():
            if mark not in found:
                text = self._digits[name]
                shows = values.matches(text, values.NUMBER[mark]) & ~values.matches(text, values.AMBIGUOUS)
                row = int((shows & values.matches(text, "[.,]")).argmax())
                found[mark] = f"{text[row].as_py()!r} in row {self._cells.rows[row]}, column {name!r}"
        return found


def _unit(cells: Cells, column: Column, name: str, text: pa.ChunkedArray) -> str:
    """Return the unit that this table's cells may have. A stated unit that differs from the fitted one is an error."""
    known, stated = column.unit or column.stated_unit, cells.units.get(name)
    if known and stated and not values.same_unit(known, stated):
        raise ValueError(
            f"{cells.source}: the column {name!r} is in {stated!r}, but the model was fitted on {known!r}; convert it"
        )
    if not known and values.is_currency(unit := values.common_unit(text)):
        warnings.warn(
            f"{cells.source}: {name!r} is in {unit}. The training table named no currency, so it counts as the same",
            stacklevel=2,
        )
        return unit
    return known or ("%" if column.magnitude else "")


def read_column(cells: Cells, form: ColumnFormat, missing: Collection[str]) -> tuple[NDArray, NDArray]:
    """Read one column of a table, without raising an error for its stray cells.

    Returns
    -------
    values : ndarray of float
        The numbers, or for categories their indices or `UNSEEN`. A missing cell is NaN.
    stray : ndarray of bool
        Which cells have no clear meaning.
    """
    column, data = form.column, cells.table[form.name]
    if column.role != roles.NUMBER:
        keys, rows = values.categories(data)
        absent = values.MISSING.union(map(values.category_key, missing)) if missing else values.MISSING
        found = [(column.index(key), np.nan if key in absent else UNSEEN) for key in keys]
        indices = np.array([otherwise if index is None else index for index, otherwise in found], float)
        return indices[rows], np.zeros(len(cells), bool)
    numbers, stray = values.numbers(data, form.decimal, form.unit, missing)
    if form.decimal != "." and (stored := cells.came_from(STORED, form.name)).any():
        exact, infinite = values.numbers(data, ".", form.unit, missing)
        numbers, stray = np.where(stored, exact, numbers), np.where(stored, infinite, stray)
    if column.binary and stray.any():
        keys, rows = values.categories(data)
        truths = np.array([values.TRUTH.get(key, np.nan) for key in keys], float)[rows]
        numbers, stray = np.where(stray, truths, numbers), stray & np.isnan(truths)
    return numbers, stray


def checked_column(cells: Cells, form: ColumnFormat, missing: Collection[str]) -> NDArray:
    """Return the values of `read_column`, or raise a ValueError that names the first cell with no clear meaning."""
    numbers, stray = read_column(cells, form, missing)
    if stray.any():
        raise _error(cells, form, stray, _problem(cells.table[form.name].filter(stray)[:1], form))
    if form.unit == "%" and form.column.magnitude:
        _check_percentages(cells, form, numbers)
    return numbers


def _check_percentages(cells: Cells, form: ColumnFormat, numbers: NDArray) -> None:
    """Refuse numbers that have gained or lost a % sign since the fit, unless their size is as it was.

    Without the sign, 12.5% is written as 0.125 in one table and as 12.5 in another.
    """
    data, had_sign = cells.table[form.name], form.column.unit == "%"
    if values.is_numeric(data.type):
        has_sign = np.zeros(len(cells), bool)
    else:
        has_sign = pc.ends_with(pc.utf8_rtrim(values.as_text(data), values.SPACES + ")"), "%").fill_null(False)
    changed = (np.asarray(has_sign) != had_sign) & (np.abs(numbers) > 0)
    if changed.any():
        size, usual = np.median(np.abs(numbers[changed])), form.column.magnitude
        # If the numbers without the sign are really percentages, they are the larger ones.
        larger, smaller = (size, usual) if had_sign else (usual, size)
        if larger > (2 if larger > 1 else 10) * smaller:
            problem = "lacks the % sign that" if had_sign else "has a % sign, unlike what"
            raise _error(cells, form, changed, f"{problem} the model's column has, so it may be off by 100 times")


def _problem(cell: pa.ChunkedArray, form: ColumnFormat) -> str:
    """Say what is wrong with a stray cell and what to do about it, as the end of a sentence about the cell."""
    text, unit = values.filled_text(cell, ()), form.column.unit or form.column.stated_unit
    digits = values.without_unit(text, form.unit)[0].as_py() or ""
    if any(re.match(pattern, digits) for pattern in values.NUMBER.values()) and "e" not in digits.lower():
        if form.doubt:
            return (
                f"has a decimal mark that is unclear: {form.doubt} suggests one, but is not enough to settle it. "
                "Correct that cell if it is mistyped, or give --decimal . or ,"
            )
        return "has a decimal mark that is unclear, or unlike the other cells'. Correct it, or give --decimal . or ,"
    if unit and (found := values.units(text)) and unit not in found:
        return f"is not in {unit!r}, as the column is; convert it, or fit with --categorical or --ignore"
    return (
        "is not a finite number. Correct it, or give --missing with that text if it means no value; "
        "if the column holds no measurements, fit with --categorical or --id"
    )


def _error(cells: Cells, form: ColumnFormat, stray: NDArray, problem: str) -> ValueError:
    row = int(stray.argmax())
    text = str(cells.table[form.name][row].as_py()).strip()
    others = f" ({stray.sum() - 1} more such cells follow)" if stray.sum() > 1 else ""
    return ValueError(f"{cells.place(row, form.name)}: {text[:60]!r} {problem}{others}")
