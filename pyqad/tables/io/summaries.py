"""Finding the rows of totals, subtotals and means that stand among a file's records.

A word alone does not make a row a summary: Total also sells fuel, and "average" is also a rating. The row's numbers
must sum up the rows above it, or the row must lack the other text that records have.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyqad.tables.cells import UNCOMPUTED, Cells, positional_names
from pyqad.tables.schema import roles, values
from pyqad.tables.schema.notation import Column, ColumnFormat, find_formats, read_column

# The words that label a summary. No record is ever called by one of the certain ones.
CERTAIN = "grand total|sub[- ]?totals?|sous-total|total général|zwischensumme|gesamtsumme|gesamtergebnis|mezisoučet"
SUMS = f"{CERTAIN}|total[set]?|totaal|sum(?:a|ma|me)?|somme|gesamt|insgesamt|celkem|součet|razem|итого|всего|合[计計]"
MEANS = "mean|average|avg|mittelwert|durchschnitt|moyenne|promedio|média|průměr"
MARGINS = "all"  # as pandas calls the totals of a pivot table
STATISTICS = "min|max|minimum|maximum|median|count|std|stdev|sd|std dev|standard deviation|variance"
LABEL = rf"(?i)^[\s*]*(?:(?:{SUMS}|{MEANS})(?:[\s:.(*].*)?|.*\s(?:{SUMS}|{MEANS})|{MARGINS}|{STATISTICS})[\s:.*]*$"
WITH_UNIT = re.compile(values.QUANTITY)
SHAPE_ROWS = 50  # so many rows show which columns hold text
MOST_TEXTS = 2  # a row with more cells of text beside its label, and none missing, is a record
MOST_GROUPS = 200  # a total of subtotals can span at most so many of them
ChunkAndEnd = tuple[Cells, bool]  # a chunk, and whether it is the file's last


class Suspect(NamedTuple):
    """A row that may be a summary.

    Attributes
    ----------
    row : int
        Its position in the chunk.
    label : str
        Its word for a summary. This is empty for a last row that is suspect only for its large numbers.
    hollow : bool
        Whether it lacks the other text that records have.
    texts : int
        How many cells of text it has beside the label.
    alone : bool
        Whether no other row of the chunk has this label.
    among_numbers : bool
        Whether the label stands in a first column that otherwise holds numbers.
    """

    row: int
    label: str
    hollow: bool
    texts: int
    alone: bool
    among_numbers: bool

    def says(self, words: str) -> bool:
        """Whether the whole label is one of these `words`, which are a regular expression."""
        return re.fullmatch(words, self.label) is not None

    def mentions(self, words: str) -> bool:
        """Whether the label contains one of these `words`."""
        return re.search(rf"\b(?:{words})\b", self.label) is not None


class SummaryFinder:
    """Removes the summaries from the chunks of one file, which it must be given in their order.

    Most files have no suspect row, so nothing is added up until one appears. The sums of the earlier chunks then come
    from a second reading of the file.

    Parameters
    ----------
    first : Cells
        The first chunk, which shows what each column holds.
    again : callable
        Reads the file from its start once more.
    categories : collection of str
        Words that are known to stand in records.

    Attributes
    ----------
    found : list of int
        The row numbers of the summaries so far.
    """

    def __init__(self, first: Cells, again: Callable[[], Iterator[ChunkAndEnd]], categories: Collection[str]) -> None:
        self.found: list[int] = []  # the summaries' row numbers in the file
        self._ordinary = set(categories)  # words that records are known to have
        self._again = ((index, cells) for index, (cells, _) in enumerate(again()))
        self._index, self._summed = -1, 0  # the current chunk, and how many chunks are in the tally
        self._head = first.take(np.arange(min(len(first), SHAPE_ROWS)))
        self._numeric: list[int] = []
        self._textual: list[int] = []
        self._usual: list[int] = []  # the columns of text that nearly every record fills
        for j, column in enumerate(self._head.table.columns):
            cells = [cell for cell in column.to_pylist() if cell.strip().lower() not in values.MISSING]
            numbers = sum(values.looks_numeric(cell) or bool(WITH_UNIT.match(cell)) for cell in cells)
            if 2 * numbers > len(cells) or values.shared_prefix(roles.sample(column, ()), amounts_only=True):
                self._numeric.append(j)
            elif cells:
                self._textual.append(j)
                self._usual += [j] * (len(cells) > 0.6 * len(self._head))
        self._forms: list[ColumnFormat] = []
        self._total = _tally(np.empty((0, len(self._numeric))))  # the tally of the records so far
        self._starts: deque[NDArray] = deque(maxlen=MOST_GROUPS)  # that tally at each earlier summary

    def records(self, cells: Cells, last: bool) -> Cells:
        """Return the next chunk without its summaries. `last` says whether the file ends with it."""
        self._index += 1
        suspects = self._suspects(cells, last)
        if not suspects:
            return cells
        X, kept, done = self._numbers(cells), np.ones(len(cells), bool), 0
        self._catch_up()
        rows = {suspect.row for suspect in suspects}
        # The footer is the unbroken run of suspects at the end of the file.
        footer = next(row for row in range(len(cells), -1, -1) if row - 1 not in rows) if last else len(cells)
        for suspect in suspects:
            row = suspect.row
            self._total += _tally(X[done:row])
            after_summary = row > footer and not kept[row - 1]
            if self._is_summary(suspect, cells, X[row], row >= footer, after_summary):
                kept[row], done = False, row + 1
                self._starts.append(self._total.copy())
                self.found.append(int(cells.rows[row]))
            else:
                done = row
                self._ordinary.add(suspect.label)
        self._total += _tally(X[done:])
        self._summed = self._index + 1
        return cells.take(np.flatnonzero(kept))

    def _suspects(self, cells: Cells, last: bool) -> list[Suspect]:
        """Find the rows that deserve a closer look, from their text alone or for being a large last row."""
        if not self._numeric or not len(cells):
            return []
        place, labels = _labels(cells, [*self._textual, self._numeric[0]])
        unlabelled_end = last and place[-1] < 0 and self._ends_with_large_numbers(cells)
        at_end = last & (np.arange(len(cells)) == len(cells) - 1)
        rows = np.flatnonzero((place >= 0) | (at_end & unlabelled_end))
        if not len(rows):
            return []
        table, place, labels = cells.table.take(rows), place[rows], labels[rows]
        texts, blanks, usual = np.zeros((3, len(rows)), int)
        for j in self._textual:
            filled = values.filled_text(table.column(j), ()).is_valid().to_numpy()
            texts += filled & (place != j)
            if j in self._usual:
                blanks += ~filled
                usual += place != j
        hollow = (blanks > 0) & (2 * blanks >= usual)
        among_numbers = (place == self._numeric[0]) & (place <= min(self._textual, default=self._numeric[0]))
        # A word that full rows have is one of the column's values, even in a row with gaps.
        self._ordinary.update(set(labels[hollow]) & set(labels[~hollow & (texts > MOST_TEXTS)]))
        new = np.array([label not in self._ordinary for label in labels])
        doubtful = hollow | among_numbers | at_end[rows] | (new & (texts <= MOST_TEXTS))
        repeats = Counter(labels)
        return [
            Suspect(rows[i], labels[i], hollow[i], texts[i], repeats[labels[i]] == 1, among_numbers[i])
            for i in np.flatnonzero(doubtful)
        ]

    def _ends_with_large_numbers(self, cells: Cells) -> bool:
        """Whether the last row exceeds those above it, as sums would. This rough test spares most files the sums."""
        tail = pa.concat_arrays([cells.table.column(j)[-SHAPE_ROWS:].combine_chunks() for j in self._numeric])
        digits = pc.replace_substring_regex(pa.chunked_array([tail]), r"^\D*[^\d.,]\.?|[^-+0-9.,e]", "")
        numbers, _ = values.numbers(digits, values.EITHER, "", ())
        sizes = np.nan_to_num(np.abs(numbers)).reshape(len(self._numeric), -1).T
        return bool(4 * (sizes[-1] > sizes[:-1].max(0, initial=0)).sum() >= max(1, np.count_nonzero(sizes[-1])))

    def _is_summary(self, suspect: Suspect, cells: Cells, x: NDArray, in_footer: bool, after_summary: bool) -> bool:
        """Decide about a suspect whose numbers are `x`. A first or last row that could be either is an error."""
        ordinary = suspect.label in self._ordinary
        if suspect.says(CERTAIN) and not ordinary:
            return True
        if suspect.says(STATISTICS):
            return not ordinary and not suspect.texts and (after_summary or (in_footer and suspect.hollow))
        if self._adds_up(suspect, x, in_footer) and (not ordinary or suspect.hollow or not suspect.mentions(MEANS)):
            return True
        if ordinary or not suspect.label or suspect.says(MARGINS):
            return False
        bare = suspect.says(f"{SUMS}|{MEANS}")
        formulas = cells.origins is not None and (cells.origins[suspect.row] == UNCOMPUTED).any()
        if suspect.among_numbers or (suspect.hollow and (bare or (in_footer and not suspect.texts))):
            return True
        if not bare or suspect.texts:
            return False
        if after_summary or (formulas and np.isnan(x).all()):
            return True
        on_top = self._index == suspect.row == 0 and len(cells) > 1 and suspect.says(SUMS) and suspect.alone
        if on_top or (in_footer and self._total[1].max() > 1):
            raise ValueError(
                f"{cells.source}, row {cells.rows[suspect.row]} is labelled {suspect.label!r}, but its numbers do not "
                "sum up the rows above it. Delete it if it holds totals; if it is a record, move it among the others"
            )
        return False

    def _adds_up(self, suspect: Suspect, x: NDArray, in_footer: bool) -> bool:
        """Whether `x` holds the sums or means of the records since the start, or since some earlier summary."""
        sums, counts, terms = (self._total - np.array([np.zeros_like(self._total), *self._starts])).transpose(1, 0, 2)
        # A summary may be rounded, and so may the numbers that it sums.
        last_digit = np.select([np.round(x, d) == x for d in range(9)], [10.0**-d for d in range(9)], 1e-9)
        as_sum, as_mean = (
            (np.abs(x - each) <= 0.501 * last_digit + 1e-5 * np.abs(each)) & (counts > 0)
            for each in (sums, sums / np.maximum(counts, 1))
        )
        telling = (as_mean if suspect.mentions(MEANS) else as_sum) & (x != 0)
        # A few digits may agree by chance, so the less else speaks for a summary, the more digits must agree.
        digits = (telling * np.log10(np.fmax(np.abs(x) / last_digit, 1))).sum(1)
        share: NDArray | float = 1 if suspect.texts and not suspect.hollow else 0.5
        if not suspect.label:  # nothing but its numbers speaks for it
            convincing = (digits >= min(1 + suspect.texts, 4)) & (telling & (terms > 4)).any(1)
            share = np.where(digits >= 6, 0.5, 1)
        elif suspect.says(f"{MEANS}|{MARGINS}|total") and not (in_footer or suspect.hollow):  # also words of records
            convincing = digits >= (3 if suspect.says(MEANS) else 2)
        else:
            convincing = telling.any(1)
        return bool((convincing & ((as_sum | as_mean).sum(1) >= share * np.isfinite(x).sum())).any())

    def _catch_up(self) -> None:
        """Add to the tally the earlier chunks that had no suspect."""
        while self._summed < self._index:
            index, cells = next(self._again)
            if index == self._summed:
                self._total += _tally(self._numbers(cells))
                self._summed += 1

    def _numbers(self, cells: Cells) -> NDArray:
        """Return the columns of numbers as a matrix, with NaN for any cell that is not a number."""
        names = positional_names(len(cells.names))  # two columns may have the same name
        if not self._forms:
            head = self._head.renamed(names)
            units = {names[j]: values.unit_of_numbers(roles.sample(head.table.column(j), ())) for j in self._numeric}
            located = [(Column(name, roles.NUMBER, unit), name) for name, unit in units.items()]
            self._forms = find_formats(head, located, (), cautious=False)  # a wrong guess only spoils the sums
        cells = cells.renamed(names)
        X = np.column_stack([read_column(cells, form, ())[0] for form in self._forms])
        return np.where(np.isfinite(X), X, np.nan)


def _labels(cells: Cells, columns: list[int]) -> tuple[NDArray, NDArray]:
    """Find each row's first word for a summary in these columns. Return its column, or -1, and the word."""
    place, labels = np.full(len(cells), -1), np.full(len(cells), "", object)
    for j in sorted(columns, reverse=True):
        column = cells.table.column(j)
        distinct = pa.chunked_array([pc.unique(column)])
        if len(found := distinct.filter(values.matches(distinct, LABEL))):
            rows = pc.is_in(column, found.combine_chunks()).to_numpy()
            keys, indices = values.categories(pc.utf8_trim(column.filter(rows), " :.*"))
            place[rows], labels[rows] = j, np.array(keys, object)[indices]
    return place, labels


def _tally(X: NDArray) -> NDArray:
    """Return each column's sum, how many numbers it has, and how many of those are not zero."""
    return np.array([np.nansum(X, 0), np.isfinite(X).sum(0), (np.abs(X) > 0).sum(0)], float)
