"""Saying why a row is unusual, in a sentence that somebody who knows the table can check."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyqad.tables.schema import roles
from pyqad.tables.schema.columns import Schema
from pyqad.tables.schema.dates import DateFeature
from pyqad.tables.schema.notation import UNSEEN, Column
from pyqad.tables.usual import Context, Usual

MINOR = 0.1  # a feature is not named if it matters less than this share of the row's most important one
LONGEST_TEXT = 80
Written = Callable[[int, int], str]  # a cell as the table has it, by its row and the index of its feature


class Reason(NamedTuple):
    """Why one row is unusual."""

    names: list[str]  # of the table's columns that are to blame, the most important first
    text: str | None = None
    column: int = 0  # of the matrix; the text is about it
    context: Context | None = None


@dataclass(frozen=True)
class Wording:
    """Puts the rows of a matrix into words.

    Attributes
    ----------
    schema : Schema
        The fitted columns.
    order : ndarray
        The indices of the schema's features, in the order in which the matrix has them.
    usual : Usual or None
        What the training rows were like. Without it, a reason only gives the cell's value.
    """

    schema: Schema
    order: NDArray
    usual: Usual | None

    def reasons(
        self, X: NDArray, blame: NDArray, top: int, written: Written, expected: Callable[[NDArray], NDArray] | None
    ) -> list[Reason]:
        """Give a reason for each row of `X`. `expected` predicts cells from the others."""
        # Of columns that tie, the one that comes first in the table is named first.
        ranked = (positions := self.order.argsort())[np.argsort(-blame[:, positions], 1, "stable")[:, : 3 * top]]
        largest = np.take_along_axis(blame, ranked, 1)
        named = (largest > MINOR * largest[:, :1]) & ~np.isnan(np.take_along_axis(X, ranked, 1))
        reasons = [
            self._reason(written, index, X[index], ranked[index, named[index]].tolist(), top) for index in range(len(X))
        ]
        if (
            self.usual
            and expected
            and (bare := [i for i, each in enumerate(reasons) if each.text and each.context is None])
        ):
            for index, suggested in zip(bare, expected(X[bare]), strict=True):
                reason = reasons[index]
                reasons[index] = reason._replace(text=f"{reason.text}{self._suggestion(reason, X[index], suggested)}")
        return reasons

    def title(self, column: int) -> str:
        feature = self._features[column]
        return feature.name if isinstance(feature, Column) else feature.title

    def text(self, column: int, value: float, digits: int = 12) -> str:
        """Write a number to so many digits, or a category as the training table did."""
        feature = self._features[column]
        if isinstance(feature, DateFeature):
            return feature.text(value)
        if feature.role == roles.CATEGORY:
            return (feature.spellings or feature.categories)[int(value)][:LONGEST_TEXT]
        if feature.unit == "%":
            return f"{_number(100 * value, digits)}%"
        return _number(value, digits)

    def _reason(self, written: Written, index: int, row: NDArray, columns: list[int], top: int) -> Reason:
        if not columns:
            return Reason([])
        # A code and its description count once.
        names = {self._twin_key(column): self._features[column].name for column in reversed(columns)}
        listed = list(dict.fromkeys(names[self._twin_key(column)] for column in columns))[:top]
        column, feature = columns[0], self._features[columns[0]]
        if row[column] == UNSEEN and isinstance(feature, Column) and feature.role == roles.CATEGORY:
            cell = written(index, self.order[column]).strip()[:LONGEST_TEXT]
            text = f'{feature.name} is "{cell}", which the training table does not have'
            return Reason(listed, text, column, self.usual.context(column) if self.usual else None)
        text = f"{self.title(column)} is {self.text(column, row[column])}"
        context = self.usual.telling_context(row, column) if self.usual else None
        if context is not None:
            text += f"; {self._condition(context, row)}{self._habit(context, column, row[column])}"
        return Reason(listed, text, column, context)

    def _twin_key(self, column: int) -> int:
        return -1 - self.usual.twins[column] if self.usual and self.usual.categorical[column] else column

    def _condition(self, context: Context, row: NDArray) -> str:
        assert self.usual is not None
        if (parent := context.parent) is None:
            return ""
        if not self.usual.categorical[parent]:
            return f"where {self.title(parent)} is {self._span(parent, context.low, context.high)} "
        described = self._descriptions[parent]
        # The description may stand for its code only if this row has the usual one.
        if described != parent and self.usual.context(described, parent, row[parent]).count(row[described]):
            parent = described
        return f'for {self.title(parent)} "{self.text(parent, row[parent])}" '

    def _habit(self, context: Context, column: int, value: float) -> str:
        assert self.usual is not None
        rows, commonest = len(context.cells), context.quantile(0.5)
        share = context.count(commonest) / rows
        if share >= 0.9:
            return f"it is {'nearly always' if share < 1 or rows < 1000 else 'always'} {self.text(column, commonest)}"
        if not self.usual.categorical[column]:
            return f"it is usually {self._span(column, context.quantile(0.05), context.quantile(0.95))}"
        if share > 0.5:
            return f"it is usually {self.text(column, commonest)}"
        return f"that is so in {context.count(value) or 'none'} of {rows:,} training rows"

    def _suggestion(self, reason: Reason, row: NDArray, suggested: NDArray) -> str:
        assert self.usual is not None
        column, value = reason.column, suggested[reason.column]
        if np.isnan(value) or self.text(column, value, 2) == self.text(column, row[column], 2):
            return ""
        about = "" if self.usual.categorical[column] else "about "
        return f"; the row's other cells suggest {about}{self.text(column, value, 3)}"

    def _span(self, column: int, low: float, high: float) -> str:
        """With enough digits to tell the two ends apart."""
        digits = int(np.clip(2.5 + np.log10(max(abs(low), abs(high)) / (high - low)), 2, 12)) if high > low else 12
        first, last = (self.text(column, each, digits) for each in (low, high))
        return last if first == last else f"{first.removesuffix(' ' + last.rpartition(' ')[2])} to {last}"

    @cached_property
    def _features(self) -> list[Column | DateFeature]:
        features: list[Column | DateFeature] = [*self.schema.features, *self.schema.derived]
        return [features[index] for index in self.order]

    @cached_property
    def _descriptions(self) -> list[int]:
        """For each column, the twin whose categories have the most letters."""
        assert self.usual is not None
        letters = np.array(
            [sum(map(str.isalpha, "".join(getattr(each, "categories", [])[:50]))) for each in self._features]
        )
        return [int(np.where(self.usual.twins == group, letters, -1).argmax()) for group in self.usual.twins]


def _number(value: float, digits: int) -> str:
    digits = min(digits, max(7, len(f"{abs(value):.2f}") - 1))  # an amount keeps its cents, and nothing needs more
    rounded = float(f"{value:.{digits}g}") + 0.0
    return f"{rounded:,.12g}" if abs(rounded) >= 10_000 or not float(rounded).is_integer() else f"{rounded:.0f}"
