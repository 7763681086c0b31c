"""The dispatcher's cost per task, on one machine and on Dask, and how many workers it can feed.

    python benchmarks/dispatch.py [--tasks N]

The cost is the processor time of the two parts that more workers do not multiply: the study's own process, which
plans, sends and stores, and Dask's scheduler. The tasks do no work, and each returns five runs of a usual size.
"""

import argparse
import tempfile
import time
from functools import partial

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import pyqad
from pyqad.analysis import format_table

SEEDS = 5
TASK_SECONDS = (1, 10, 60)


class Idle:
    search_space = {"number": range(10**6)}  # noqa: RUF012

    def __init__(self, number):
        self.history_ = np.zeros(1000, np.float32)

    def fit(self, X, y=None, *, X_val=None):
        return self

    def anomaly_score(self, X):
        return X[:, 0]


def seconds_per_task(tasks, **where):
    """Measure the time per task as the difference of a long study and a short one, which leaves out the start."""
    rng = np.random.default_rng(0)
    dataset = pyqad.Dataset("noise", rng.normal(size=(2000, 20)), rng.normal(size=(200, 20)))
    study = partial(pyqad.study, datasets=dataset, models=[Idle], seeds=SEEDS, progress=False, **where)

    def seconds(count):
        with tempfile.TemporaryDirectory() as folder:
            started = time.process_time()
            runs = study(folder, samples=count)
            elapsed = time.process_time() - started
        assert runs["status"].eq("ok").sum() == count * SEEDS
        return elapsed

    seconds(2)
    return (seconds(10 + tasks) - seconds(10)) / tasks


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=1000, help="the number of tasks to time (default: %(default)s)")
    tasks = parser.parse_args().tasks
    costs = {"one machine": seconds_per_task(tasks, workers=2)}
    # This cluster's scheduler lives in this process, so its time is counted; its workers do not.
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options, scheduler_kwargs={"dashboard": False}) as cluster, Client(cluster) as client:
        costs["Dask"] = seconds_per_task(tasks, scheduler=client)
    seconds = pd.Series(costs).rename_axis("Dispatcher")
    fed = {f"workers fed with tasks of {each} s": (each / seconds).map(_roughly) for each in TASK_SECONDS}
    print(format_table(pd.DataFrame({"ms per task": 1000 * seconds, **fed}), "markdown", digits=1))


def _roughly(number):
    return f"{float(f'{number:.2g}'):,.0f}"


if __name__ == "__main__":
    main()
