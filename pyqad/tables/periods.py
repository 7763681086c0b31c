"""Keeping the rows of one period or one group together, and allowing for columns that wander over time.

Rows that are close in time are alike. If a calibration had some of them and the training the others, it would take
later rows, which have no such neighbours, for anomalies.
"""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.detectors.calibration import FOLDS
from pyqad.detectors.partition import Partition, stopping_rows
from pyqad.scaling import SAMPLE_ROWS, thin
from pyqad.tables.cells import Cells
from pyqad.tables.schema import dates, roles, values
from pyqad.tables.schema.columns import Schema

BLOCKS = 20
MIN_TIMED_ROWS = 100
MOST_CROSS_FITTED_ROWS = 20_000  # a larger table has whole blocks held out
LONGEST_PERIOD = 5 * 365 * dates.DAY  # of dates that are in no order; a longer one is more likely that of births
WANDERING = 0.1  # the variance between a column's blocks, as a share of that within them
WANDER_FACTOR = 7.0  # a steady trend goes five of its standard deviations from the middle in the next period


def by_time(cells: Cells, rows: NDArray, schema: Schema, given: str | None) -> tuple[str, NDArray | None]:
    """Return the column that is the time, or "", and the block of each of these rows."""
    if given is None:
        name = _guessed_time(moments := schema.moments(cells), schema.date_formats)
        return ("", None) if name is None else (name, _blocks(moments[name].universal[rows]))
    data = cells.table[name := cells.require(given)]
    if not (form := dates.find_format(roles.sample(data, schema.missing))[0]):
        raise ValueError(f"{name!r} cannot put the rows in order, as it holds neither dates nor numbers")
    return name, _checked(_blocks(dates.read(data, form, schema.missing).universal[rows]), name)


def by_group(cells: Cells, rows: NDArray, name: str, rng: np.random.RandomState) -> NDArray:
    """Deal the groups of a column at random into blocks, and return the block of each of these rows."""
    keys, numbers = values.categories(cells.table[cells.require(name)])
    groups = np.unique(keys, return_inverse=True)[1][numbers[rows]]
    return _checked(_blocks(rng.permutation(groups.max() + 1)[groups].astype(float)), name)


def _guessed_time(moments: Mapping[str, dates.Moments], forms: Mapping[str, str]) -> str | None:
    """Return the date column by which the rows are sorted, or else the first that spans a few years at most."""
    recent = []
    for name, (local, times, _) in moments.items():
        known = thin(times[~np.isnan(times)], SAMPLE_ROWS)
        if len(times) < MIN_TIMED_ROWS or np.isnan(times).mean() > 0.1 or len(np.unique(known)) < FOLDS:
            continue
        if abs(np.corrcoef(pd.Series(known).rank(), np.arange(len(known)))[0, 1]) > 0.9:
            return name
        is_event = forms[name] not in dates.CLOCKS and not re.search("(?i)birth|born|dob", name)
        if is_event and not np.isnan(local).all() and np.ptp(np.quantile(known, [0.01, 0.99])) < LONGEST_PERIOD:
            recent.append(name)
    return recent[0] if recent else None


def _blocks(times: NDArray) -> NDArray:
    """Number the rows by up to `BLOCKS` periods of about equally many. Rows with no time come last."""
    return np.unique(np.sort(times).searchsorted(times) * BLOCKS // len(times), return_inverse=True)[1]


def _checked(blocks: NDArray, name: str) -> NDArray:
    if blocks.max() < 2:
        raise ValueError(f"{name!r} must divide the normal rows into at least three parts of similar size")
    return blocks


def partition(rows: NDArray, blocks: NDArray, fraction: float, most_stopping: int) -> Partition:
    """Cross-fit runs of blocks. Of a large table, hold out evenly spaced blocks, the last among them."""
    count = blocks.max() + 1
    if len(rows) <= MOST_CROSS_FITTED_ROWS or count < BLOCKS // 2:
        return Partition.whole(rows)._replace(folds=blocks * min(FOLDS, count) // count)
    held = (count - 1 - blocks) % max(2, round(1 / fraction)) == 0
    stopping, calibration = np.split(rows[held], [stopping_rows(len(rows), held.sum(), most_stopping)])
    return Partition(rows[~held], stopping, calibration, False, blocks[~held] * FOLDS // count)


def wander(rows: NDArray, blocks: NDArray, measured: NDArray) -> NDArray:
    """Return W, (blocks, features), such that `normal draws @ W` are shifts that a later period may bring.

    Columns that wander together shift together. A column that stays put, or is not `measured`, does not shift.
    """
    rows, blocks = thin(rows, SAMPLE_ROWS), thin(blocks, SAMPLE_ROWS)
    shifts = np.zeros((blocks.max() + 1, rows.shape[1]))
    for j in np.flatnonzero(measured):
        known = ~np.isnan(rows[:, j])
        column, own = rows[known, j], blocks[known]
        sizes = np.bincount(own, minlength=len(shifts))
        if len(column) < MIN_TIMED_ROWS // 2 or (filled := sizes > 2).sum() < 2:
            continue
        column = column.clip(*np.quantile(column, [0.02, 0.98]))
        column = (column - column.mean()) / (unit := np.ptp(column) or 1)
        means = np.bincount(own, column, len(shifts)) / np.maximum(sizes, 1)
        within = np.mean(np.square(column - means[own]))
        between = means[filled].var() - 3 * within * np.mean(1 / sizes[filled])
        if between > WANDERING * within:
            shifts[:, j] = unit * filled * means * np.sqrt(between / means[filled].var() / filled.sum())
    return WANDER_FACTOR * shifts
