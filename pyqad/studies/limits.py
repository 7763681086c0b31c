"""The limits of a study or an experiment, and checking the numbers that it is given."""

import math
from contextlib import suppress
from numbers import Integral
from pathlib import Path

MAX_RUNS = 2_000_000
SAMPLINGS = ("random", "bayes")
MEMORY_FAILURES = ("not enough memory", "MemoryError", "can't allocate memory")  # in the reason of a failed run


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


def seconds_allowed(time_limit: float | None) -> float:
    return math.inf if time_limit is None else float(time_limit)


def memory_allowed() -> float:
    """The bytes that this process may use at most: those of its machine, its container or batch job, or `ulimit`."""
    import psutil  # `pyqad --help` imports this module

    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    with suppress(OSError):  # only Linux has control groups
        for _, controllers, group in (
            line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()
        ):
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # in their first and second version
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    limits.append(int(Path(f"/sys/fs/cgroup/{controllers}/{folder}/{name}").read_text()))
    return float(min(limit for limit in limits if limit > 0))
