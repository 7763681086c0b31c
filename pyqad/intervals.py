"""Quantile intervals: checking them, their text form, and the ranks they keep."""

import math
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

Interval = tuple[float, float]
LIKELIHOOD: Interval = (0.0, 1.0)


def as_interval(value: Any) -> Interval:
    """Check a pair `(l, r)` or its text form `"l:r"`."""
    try:
        ends = [float(end) for end in value.split(":")] if isinstance(value, str) else list(value)
        # Through the shortest decimal, so that a Float32 0.05 is the same interval as a Float64 0.05.
        left, right = (float(str(end)) for end in ends)
        valid = all(isinstance(end, Real) for end in ends) and 0 <= left < right <= 1
    except TypeError, ValueError:
        valid = False
    if not valid:
        raise ValueError(
            f"interval must be two numbers with 0 <= left < right <= 1, such as (0.05, 0.1) or 0.05:0.1; got {value!r}"
        )
    return left + 0.0, right


def interval_text(interval: Interval) -> str:
    return ":".join(np.format_float_positional(end, trim="-") for end in interval)


def quantile_rank(level: float, rows: int) -> int:
    """The 1-based rank max(1, ⌈level·rows⌉), exactly: in floating point 0.07 · 100 rounds up to 8."""
    return max(1, math.ceil(Fraction(str(level)) * rows))


def kept_ranks(interval: Interval, rows: int) -> range:
    """The 0-based ranks, by ascending score, that `interval` keeps of `rows` rows."""
    left, right = interval
    return range(quantile_rank(left, rows) - 1, quantile_rank(right, rows))
