"""How far the studies of a folder have come."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pyqad.evaluation.versions import newest_runs
from pyqad.store.asked import with_ages
from pyqad.store.folder import read_results
from pyqad.store.plans import PlannedRun, read_plans

METHOD = ["modelname", "interval"]


class Status(NamedTuple):
    counts: pd.DataFrame  # runs that are done, failed and left, by dataset, modelname and interval
    failures: pd.Series  # failed runs by modelname and error, most frequent first
    left_by_plan: dict[str, int]
    notes: list[str]  # on the runs of older definitions, which are not counted


def read_status(folder: str | PathLike[str]) -> Status:
    stored, plans = read_results(folder, verify=True), read_plans(Path(folder))
    left = [runs[~runs["run_id"].isin(stored["run_id"])].assign(plan=name) for name, runs in plans.items()]
    known = stored.filter([*PlannedRun._fields, "status", "error", "data", "source"]).assign(plan="")
    runs, notes = newest_runs(with_ages(Path(folder), pd.concat([known, *left], ignore_index=True)))
    states = runs.assign(done=runs["status"] == "ok", failed=runs["status"] == "failed", left=runs["status"].isna())
    left_by_plan = runs["plan"].value_counts()
    return Status(
        states.drop_duplicates("run_id").groupby(["dataset", *METHOD])[["done", "failed", "left"]].sum(),
        runs[states["failed"]].value_counts(["modelname", "error"]),
        {name: int(left_by_plan.get(name, 0)) for name in plans},
        notes,
    )
