"""Reading dates, and the features that they give: the hour, the weekday, and the time between two of them.

The calendar date itself is no feature, because every later row has a new one.
"""

import calendar
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from pyqad.scaling import thin
from pyqad.tables.schema import roles, values

HOUR, DAY = 3600, 86_400
ISO, COUNTED = "ISO8601", "number"
CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")
# pandas guesses no format whose year has two digits.
SHORT_YEARS = [
    day + time for day in ("%m/%d/%y", "%d/%m/%y", "%d-%m-%y", "%d-%b-%y") for time in ("", " %H:%M", " %H:%M:%S")
]
ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
READABLE = 0.9  # the share of a column's cells that its format must read
# The training rows must span so many days, or a later row would have a new hour or weekday as a matter of course.
DAYS_FOR_HOURS, DAYS_FOR_WEEKDAYS = 3, 14
# How numbers count time, as their range, their value in 1970 and their unit: a spreadsheet's days, and Unix time.
COUNTS = ((*roles.SERIAL_DAYS, roles.SERIAL_DAYS[0], DAY), (5e8, 3e9, 0, 1), (5e11, 3e12, 0, 1e-3))
LEVELS = {"hour": 24, "weekday": 7, "gap": 0}


class Moments(NamedTuple):
    """A column of dates, in seconds since 1970. A cell that is missing or cannot be read is NaN."""

    local: NDArray  # as the clock showed it
    universal: NDArray
    unread: NDArray  # which cells are filled with something else


@dataclass(frozen=True)
class DateFeature:
    """The "hour" or the "weekday" of a column, or the "gap" to it from the column `since`."""

    kind: str
    name: str
    since: str = ""

    @property
    def title(self) -> str:
        return f"{self.name} less {self.since}" if self.since else f"the {self.kind} of {self.name}"

    def of(self, moments: Mapping[str, Moments]) -> NDArray:
        own = moments[self.name]
        if self.since:
            return own.universal - moments[self.since].universal
        return own.local // HOUR % 24 if self.kind == "hour" else (own.local // DAY + 3) % 7

    def text(self, value: float) -> str:
        """Write one of its values for a person."""
        if not self.since:
            return str(int(value)) if self.kind == "hour" else calendar.day_name[int(value)]
        units = (("year", 365.25 * DAY), ("day", DAY), ("hour", HOUR), ("minute", 60))
        unit, size = next((each for each in units if abs(value) >= 2 * each[1] or value == each[1]), ("second", 1))
        return f"{round(value / size, 1):g} {unit}{'' if value == size else 's'}" if value else "0"


def find_format(text: pa.ChunkedArray) -> tuple[str, bool]:
    """Return the format that reads most of these filled cells, or "", and whether another one reads them as well.

    Of 03/04 as a day in March and as one in April, it takes the reading under which the dates lie closer together.
    """
    cells = thin(np.array(pc.unique(text).to_pylist(), object), 500)
    if not len(cells):
        return "", False
    if values.matches(text, values.NUMBER[None]).all():
        return COUNTED, False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns whenever a cell does not suit `dayfirst`
        guesses = [guess_datetime_format(cell, first) for cell in thin(cells, 10) for first in (False, True)]
    readings = {}
    for form in dict.fromkeys([ISO, *filter(None, guesses), *CLOCKS, *SHORT_YEARS]):
        if (~np.isnan(seconds := _seconds(cells, form))).mean() >= READABLE:
            readings[form] = np.isnan(seconds).sum(), np.nanmax(seconds) - np.nanmin(seconds), np.nansum(seconds)
            if form == ISO:
                return ISO, False
    best = min(readings, key=lambda form: readings[form][:2], default="")
    return best, any(each[0] == readings[best][0] and each != readings[best] for each in readings.values())


def read(column: pa.ChunkedArray, form: str, missing: Collection[str]) -> Moments:
    """Read a column that was fitted with this format. A table that clearly has another is read by that."""
    if form == ISO and _has_no_zone(column.type):
        with suppress(pa.ArrowInvalid):  # a plain cast is enough for most columns, and far quicker
            seconds = _in_seconds(column.cast(pa.timestamp("us"), safe=False).to_numpy())
            return Moments(seconds, seconds, np.zeros(len(seconds), bool))
    text = values.filled_text(column, missing)
    moments = _read(text, form)
    if moments.unread.any():
        other, ambiguous = find_format(text.drop_null())
        if other and not ambiguous and (again := _read(text, other)).unread.sum() < moments.unread.sum():
            return again
    return moments


def _read(text: pa.ChunkedArray, form: str) -> Moments:
    filled = text.is_valid().to_numpy()
    if form == COUNTED:
        counts = values.numbers(text, ".", "", ())[0]
        known, unread = counts[~np.isnan(counts)], filled & np.isnan(counts)
        for first, last, zero, unit in COUNTS:
            if len(known) and first < np.median(known) < last:
                seconds = np.round((counts - zero) * unit, 3)
                return Moments(seconds, seconds, unread)
        return Moments(np.full(len(counts), np.nan), counts, unread)  # any other count only puts the rows in order
    encoded = text.fill_null("").combine_chunks().dictionary_encode()
    cells, rows = encoded.dictionary, encoded.indices.to_numpy()
    universal = local = _seconds(cells.to_numpy(zero_copy_only=False), form)[rows]
    if not (plain := pc.replace_substring_regex(cells, ZONE, r"\1")).equals(cells):
        local = _seconds(plain.to_numpy(zero_copy_only=False), form.replace("%z", "").replace("%Z", "").strip())[rows]
    return Moments(local, universal, filled & np.isnan(universal))


def _seconds(cells: NDArray, form: str) -> NDArray:
    return _in_seconds(pd.to_datetime(cells, format=form, errors="coerce", utc=True).tz_localize(None).to_numpy())


def _in_seconds(dates: NDArray) -> NDArray:
    return np.where(np.isnat(dates), np.nan, dates.astype("datetime64[ms]").astype(np.int64) / 1000)


def _has_no_zone(kind: pa.DataType) -> bool:
    """Text with a zone in it fails the cast by itself."""
    return kind in (pa.string(), pa.large_string()) or (pa.types.is_timestamp(kind) and kind.tz is None)


def features_of(moments: Mapping[str, Moments], forms: Mapping[str, str]) -> list[DateFeature]:
    """Choose the features that the date columns of a training table give."""
    dated = {name: each for name, each in moments.items() if len(np.unique(each.local[~np.isnan(each.local)])) > 1}
    features, close = [], set()
    for since, name in pairwise(dated):
        gaps = (gap := DateFeature("gap", name, since)).of(dated)
        if (forms[since] in CLOCKS) == (forms[name] in CLOCKS) and not np.isnan(gaps).all():
            features.append(gap)
            # The hour of a trip's end only repeats that of its start.
            close |= {name} if np.nanmedian(np.abs(gaps)) < DAY / 2 else set()
    for name in (name for name in dated if name not in close):
        local = dated[name].local[~np.isnan(dated[name].local)]
        days = np.diff(np.quantile(local, [0.01, 0.99]))[0] / DAY
        many_days = days >= DAYS_FOR_HOURS or (forms[name] in CLOCKS and days > 0.25 and not roles.is_sorted(local))
        features += [DateFeature("hour", name)] * bool(many_days and len(np.unique(local % DAY)) > 2)
        monthly = np.diff(np.unique(local)).min() >= 28 * DAY
        features += [DateFeature("weekday", name)] * bool(days >= DAYS_FOR_WEEKDAYS and not monthly)
    return features
