"""The defaults and the limits of a study, and the checks of the numbers that it is given.

`pyqad --help` imports this module, so it must import nothing heavy.
"""

import math
from contextlib import suppress
from numbers import Integral
from pathlib import Path

DEFAULT_MODELS = "auto,maf,realnvp,sptn,ffjord,knn,ocsvm,lof,iforest"
DEFAULT_INTERVALS = "0:1,0.05:0.1"
DEFAULT_SAMPLES = 2
DEFAULT_SEEDS = 5
SAMPLINGS = ("random", "bayes")

MIN_ROWS = 12  # fewer training rows would leave a one-class split no test
MAX_SAMPLES = 10_000
MAX_SEEDS = 1000
MAX_WORKERS = 1024
MAX_RUNS = 2_000_000


def check_count(name: str, value: int, limit: int) -> None:
    """Raise ValueError unless the option `name` is a whole number from 1 to `limit`."""
    if not isinstance(value, Integral) or not 1 <= int(value) <= limit:
        raise ValueError(f"{name} must be a whole number from 1 to {limit:,}; got {value!r}")


def check_total_runs(runs: int) -> None:
    """Raise ValueError if a study has more runs than one plan can hold."""
    if runs > MAX_RUNS:
        raise ValueError(
            f"the study has {runs:,} runs, and the limit is {MAX_RUNS:,}; divide its data sets or models "
            f"among several studies"
        )


def check_run_options(contamination: float, time_limit: float | None) -> None:
    """Raise ValueError if either of the options that studies share with the experiment script is out of range."""
    if not 0 <= contamination < 1:
        raise ValueError(f"contamination must be a share from 0 to below 1; got {contamination!r}")
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a positive number of seconds; got {time_limit!r}")


def seconds_allowed(time_limit: float | None) -> float:
    """Return the time limit as a number, which is infinite if there is no limit."""
    return math.inf if time_limit is None else float(time_limit)


def memory_allowed() -> float:
    """Return the most bytes that this process may use, given its machine, its container or batch job, and `ulimit`."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    with suppress(OSError):  # only Linux has control groups
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # Version 1 of control groups names its controllers, and version 2 does not.
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    limits.append(int(Path(f"/sys/fs/cgroup/{controllers}/{folder}/{name}").read_text()))
    return float(min(limit for limit in limits if limit > 0))
