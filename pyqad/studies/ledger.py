"""Doing the runs that a folder lacks, round by round, and keeping count."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from pyqad.digests import digest
from pyqad.records import Record
from pyqad.registry import ALIASES, MODELS
from pyqad.store.folder import Store, read_results
from pyqad.store.plans import PlannedRun, write_plan
from pyqad.studies.plan import Plan, without
from pyqad.studies.searches import CRITERION, Round

SearchRounds = Callable[[Plan, Mapping[str, float]], Iterator[Round]]


class Ledger:
    """Creates the folder only once a plan has proved valid."""

    def __init__(self, folder: Path, retry_failed: bool) -> None:
        self.folder = folder
        self._stored: pd.DataFrame | None = Store(folder).intact_runs() if folder.exists() else None
        self._criteria: dict[str, float] = {}  # of the runs that need not be done
        self._retries: dict[str, int] = {}
        if self._stored is not None:
            again = self._stored["status"].ne("ok") & retry_failed
            self._criteria = dict(self._stored.loc[~again, ["run_id", CRITERION]].to_numpy())
            self._retries = dict(self._stored.loc[again, ["run_id", "retries"]].to_numpy())

    def has(self, run_ids: set[str]) -> bool:
        return run_ids <= self._criteria.keys()

    def results(self, run_ids: set[str]) -> pd.DataFrame:
        runs = read_results(self.folder) if self._stored is None else self._stored
        return runs[runs["run_id"].isin(run_ids)].reset_index(drop=True)

    def complete(
        self, plan: Plan, search: SearchRounds, devices: Sequence[str], request: str, progress: bool
    ) -> set[str]:
        """Do the missing runs of the plan. Returns the ids of all its runs."""
        rounds = search(plan, self._criteria)
        first = next(rounds)
        planned: list[PlannedRun] = []
        name, total = "", sum(len(task.runs) for task in first.tasks) + len(first.unchosen)
        with Store(self.folder) as store, tqdm(total=total, unit="run", disable=not progress) as bar:
            for tasks, unchosen in chain([first], rounds):
                identities = (run.identity for task in tasks for run in task.runs)
                planned += [PlannedRun(each.dataset, each.modelname, each.interval, each.run_id) for each in identities]
                name = name or digest(sorted(run.run_id for run in (*planned, *unchosen)))
                remaining = without(tasks, self._criteria.keys())
                if remaining:
                    write_plan(self.folder, name, [*planned, *unchosen], request)
                elif not unchosen:
                    with suppress(OSError):  # a finished study may be read-only
                        write_plan(self.folder, name, planned, request)
                # Skipped runs are no part of the rate.
                bar.n = bar.last_print_n = bar.initial = len(planned) - sum(len(task.runs) for task in remaining)
                bar.refresh()
                if remaining:
                    with closing(plan.host.run(remaining, devices)) as finished:
                        for records in finished:
                            self._add(store, records)
                            bar.update(len(records))
        return {run.run_id for run in planned}

    def _add(self, store: Store, records: Sequence[Record]) -> None:
        for row in (record.row for record in records):
            row["retries"] = self._retries.get(row["run_id"], -1) + 1
            self._criteria[row["run_id"]] = row[CRITERION]
        self._stored = None
        store.add(records)


def request_digest(models: Any, *options: Any) -> str:
    """Identifies a study without importing its models, which takes seconds; empty where nothing can.

    That is possible for pyqad's own models, until they are imported and so could have been altered.
    """
    if "pyqad.detectors" in sys.modules or len(own_models(models)) < len(models):
        return ""
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return digest(sources, np.__version__, models, *options)


def own_models(models: Any) -> list[str]:
    """Those of the wanted models that are pyqad's, given by name."""
    entries = models.values() if isinstance(models, Mapping) else models
    return [entry for entry in entries if isinstance(entry, str) and entry.lower() in MODELS | ALIASES]
