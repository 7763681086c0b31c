"""Which rows are known anomalies, according to a label column or to the `y` of a fit."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from pyqad.tables.cells import Cells, name_key, positional_names, quoted_list
from pyqad.tables.schema import values

NORMAL = {"normal", "inlier", "nominal", "benign", "ok", "good", "valid", "legit", "legitimate", "genuine", "pass"}
ANOMALOUS = {"anomaly", "anomalous", "outlier", "abnormal", "fraud", "attack", "malignant", "fault", "bad", "fail"}


def training_labels(cells: Cells, label: str | None, y: Any, decided: Collection[str]) -> tuple[list[str], NDArray]:
    """Find the labels of a fit, and the columns that hold them and so must not be features.

    Parameters
    ----------
    cells : Cells
        The training table.
    label : str or None
        The label column, as `read_labels` takes it.
    y : array-like or None
        A label for each row. If `label` is given too, both must mark the same rows.
    decided : collection of str
        The columns to which the user has given another role. They keep it, even if they equal `y`.

    Returns
    -------
    columns : list of str
        The label column, or the columns that `y` was made from.
    labels : ndarray of float
        1 for an anomaly, 0 for a normal row, and NaN for a row with no label.
    """
    name, labels = read_labels(cells, label) if label else (None, np.zeros(len(cells)))
    if y is None:
        return [name] if name else [], labels
    flat: NDArray = np.ma.asarray(y if np.ma.isMaskedArray(y) else np.asarray(y), object).filled(np.nan)
    if flat.shape not in ((len(cells),), (len(cells), 1)):
        raise ValueError(f"y must hold one label for each of the {len(cells):,} rows; its shape is {flat.shape}")
    given = Cells.of(pd.DataFrame({_title(y): flat.ravel()}))
    title, keys = given.names[0], _keys(given, given.names[0])
    column = name or cells.find(title)
    if column and keys == _keys(cells, column):  # y is one of the table's columns, which must be no feature
        return [column] if name or column not in decided else [], labels if name else read_labels(cells, column)[1]
    try:
        # In scikit-learn's convention, +1 throughout says that every row is normal.
        marked = np.zeros(len(cells)) if set(keys) == {"1"} else read_labels(given, title)[1]
    except ValueError as error:
        raise ValueError(
            f"y holds {quoted_list(sorted(set(keys)))}, so it is unclear which rows are anomalies. It must be "
            "1 for anomalies and 0 for the other rows, or -1 and +1, and the anomalies must be the fewer. "
            "If you have no labels, leave y out"
        ) from error
    if name:
        if not np.array_equal(marked == 1, labels == 1):
            raise ValueError(f"y and the label column {name!r} mark different rows as anomalies; give only one of them")
        return [name], marked
    if copies := [each for each in _copies_of(marked, cells) if each not in decided]:
        warnings.warn(
            f"{quoted_list(copies)} marks the same rows as y, so it is taken for the label and is no feature. "
            "To learn from it, name it as categorical or numeric",
            stacklevel=2,
        )
    return copies, marked


def _title(y: Any) -> str:
    """Return the name of a series, or of a table's only column."""
    if hasattr(type(y), "columns"):
        return Cells.of(y).names[0]
    return str(getattr(y, "name", None) or "y")


def _copies_of(labels: NDArray, cells: Cells) -> list[str]:
    """Return the columns that have one value in all normal rows and another in all anomalies."""
    normal, anomalous = np.flatnonzero(labels == 0), np.flatnonzero(labels == 1)
    if not len(normal) or not len(anomalous):
        return []

    def is_copy(column: pa.ChunkedArray, most: int | None) -> bool:
        usual, marked = (set(values.categories(column.take(rows[:most]))[0]) for rows in (normal, anomalous))
        return len(usual) == len(marked) == 1 and usual != marked and not marked & values.MISSING

    # A few rows rule out nearly every column, which spares a large table most of the work.
    columns = zip(cells.names, cells.table.columns, strict=True)
    return [name for name, column in columns if is_copy(column, 20) and is_copy(column, None)]


def validation_anomalies(training: Cells, labels: NDArray, name: str, validation: Cells, label: str | None) -> NDArray:
    """Return which validation rows the label column `name` marks as anomalies.

    Each value means what it meant in the `training` table, whose rows have these `labels`. `label` is the user's
    description of the column, if there is one. A table without that column has no anomalies.
    """
    found = _same_column(name, training, validation)
    if found is None:
        return np.zeros(len(validation), bool)
    known, keys = _keys(training, name), _keys(validation, found)
    meanings = dict.fromkeys(values.MISSING, np.nan) | dict(zip(known, labels, strict=True))
    if unseen := sorted(set(keys) - meanings.keys()):
        # Read alone, a table with no anomaly or with many could be understood the other way round.
        both = Cells.of_arrow(pa.table({name: known + unseen}), np.arange(len(known + unseen)), "X_val")
        together = read_labels(both, label or name)[1]
        if not np.array_equal(together[: len(known)] == 1, labels == 1):
            raise ValueError(f"X_val has the labels {quoted_list(unseen)}, unlike X; give the label as {name}=VALUE")
        meanings |= dict(zip(unseen, together[len(known) :], strict=True))
    return np.array([meanings[key] == 1 for key in keys], bool)


def _same_column(name: str, training: Cells, other: Cells) -> str | None:
    """Find a training column in another table, by its position if one of the two has no names."""
    if all(each.names != positional_names(len(each.names)) for each in (training, other)):
        return other.find(name)
    if len(training.names) != len(other.names):
        return None
    return name if sorted(training.names) == sorted(other.names) else other.names[training.names.index(name)]


def _keys(cells: Cells, name: str) -> list[str]:
    """Return the category key of each row's cell in a column."""
    keys, rows = values.categories(cells.table[name])
    return [keys[row] for row in rows]


def read_labels(cells: Cells, label: str) -> tuple[str, NDArray]:
    """Read a label column, and raise a ValueError if it is unclear which of its values mark anomalies.

    Parameters
    ----------
    cells : Cells
        The table.
    label : str
        The column's name, or "name=value" with the values that mark anomalies, separated by commas.

    Returns
    -------
    name : str
        The column's name as the table spells it.
    labels : ndarray of float
        1 for an anomaly, 0 for a normal row, and NaN for a row with no label.

    Examples
    --------
    >>> read_labels(Cells.of({"Fraud": ["no", "no", "yes"]}), "fraud")
    ('Fraud', array([0., 0., 1.]))
    """
    given, _, marks = (label, "", "") if cells.find(label) else label.partition("=")
    name = cells.require(given)
    keys, rows = values.categories(cells.table[name])
    found = set(keys) - values.MISSING
    if marks:
        anomalous = set(map(values.category_key, marks.split(",")))
        if unknown := sorted(anomalous - set(keys)):
            raise ValueError(
                f"{cells.source}: {name!r} is never {quoted_list(unknown)}; it holds {quoted_list(sorted(found))}"
            )
        return name, np.isin(keys, list(anomalous))[rows].astype(float)

    def marked(words: set[str]) -> NDArray:
        return np.array([np.nan if key in values.MISSING else key in words for key in keys], float)[rows]

    if found <= NORMAL | ANOMALOUS or (len(found) == 2 and len(found & NORMAL) == 1):
        return name, marked(found - NORMAL)
    if found == {"1", "-1"}:  # libraries disagree on the sign, so the rarer value marks the anomalies
        readings = [marked({"1"}), marked({"-1"})]
    else:
        # In a column such as is_normal, it is "no" that marks an anomaly.
        anomaly = "0" if name_key(name).removeprefix("is") in NORMAL else "1"
        words = {word for word in found if values.TRUTH.get(word) == anomaly}
        readings = [marked(words)] if found <= values.TRUTH.keys() else []
    for labels in readings:
        if (labels == 1).sum() < len(labels) / 2:
            return name, labels
    raise ValueError(
        f"{cells.source}: it is unclear which rows are anomalies, as {name!r} holds {quoted_list(sorted(found))}; "
        f"give the label as {name}=VALUE"
    )
