"""Checking the numbers that a study or an experiment is given."""

from numbers import Integral

MAX_RUNS = 2_000_000
SAMPLINGS = ("random", "bayes")


def check_count(name: str, value: int, limit: int) -> None:
    if not isinstance(value, Integral) or not 1 <= int(value) <= limit:
        raise ValueError(f"{name} must be a whole number from 1 to {limit:,}; got {value!r}")


def check_total_runs(runs: int) -> None:
    if runs > MAX_RUNS:
        raise ValueError(
            f"the study has {runs:,} runs, and the limit is {MAX_RUNS:,}; divide its data sets or models "
            f"among several studies"
        )


def check_run_options(contamination: float, time_limit: float | None) -> None:
    if not 0 <= contamination < 1:
        raise ValueError(f"contamination must be a share from 0 to below 1; got {contamination!r}")
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a positive number of seconds; got {time_limit!r}")
