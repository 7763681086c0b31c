"""How far the studies of a folder have come."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pyqad.store.folder import read_results
from pyqad.store.plans import PlannedRun, read_plans

METHOD = ["modelname", "interval"]


class Status(NamedTuple):
    counts: pd.DataFrame  # runs that are done, failed and left, by dataset, modelname and interval
    failures: pd.Series  # failed runs by modelname and error, most frequent first
    left_by_plan: dict[str, int]


def read_status(folder: str | PathLike[str]) -> Status:
    stored = read_results(folder, verify=True)
    left = {name: runs[~runs["run_id"].isin(stored["run_id"])] for name, runs in read_plans(Path(folder)).items()}
    runs = pd.concat([stored[[*PlannedRun._fields, "status"]], *left.values()]).drop_duplicates("run_id")
    states = runs.assign(done=runs["status"] == "ok", failed=runs["status"] == "failed", left=runs["status"].isna())
    return Status(
        states.groupby(["dataset", *METHOD])[["done", "failed", "left"]].sum(),
        stored[stored["status"] == "failed"].value_counts(["modelname", "error"]),
        {name: len(runs) for name, runs in left.items()},
    )
