"""Checking the numbers that a study or an experiment is given."""

from numbers import Integral


def check_count(name: str, value: int, limit: int) -> None:
    if not isinstance(value, Integral) or not 1 <= int(value) <= limit:
        raise ValueError(f"{name} must be a whole number from 1 to {limit:,}; got {value!r}")


def check_run_options(contamination: float, time_limit: float | None) -> None:
    if not 0 <= contamination < 1:
        raise ValueError(f"contamination must be a share from 0 to below 1; got {contamination!r}")
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a positive number of seconds; got {time_limit!r}")
