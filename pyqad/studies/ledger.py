"""Doing the runs that a folder lacks, round by round, and keeping count."""

import errno
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from pyqad.catalogue import ALIASES, MODELS
from pyqad.digests import digest
from pyqad.evaluation.records import Record
from pyqad.names import RETRY_HINT
from pyqad.protocol import Space
from pyqad.store.asked import ask_for
from pyqad.store.folder import Store, read_results
from pyqad.store.plans import PlannedRun, write_plan
from pyqad.studies.definitions import objects_in
from pyqad.studies.limits import seconds_allowed
from pyqad.studies.plan import Plan, without
from pyqad.studies.searches import CRITERION, Round

SearchRounds = Callable[[Plan, Mapping[str, float]], Iterator[Round]]
MORE_MEMORY = 1.01  # machines of one kind report slightly different totals


class Ledger:
    """Creates the folder only once a plan has proved valid."""

    def __init__(self, folder: Path, retry_failed: bool, time_limit: float | None, memory: float) -> None:
        """`memory` is what a worker may use, or NaN if that is not known."""
        self.folder = folder
        self._stored: pd.DataFrame | None = Store(folder).intact_runs() if folder.exists() else None
        self._criteria: dict[str, float] = {}  # of the runs that need not be done
        self._retries: dict[str, int] = {}
        self._kept_failures: set[str] = set()
        if (stored := self._stored) is not None:
            failed = stored["status"].ne("ok")
            has_more_time = stored["time_limit"] < seconds_allowed(time_limit)
            again = failed & (has_more_time | (MORE_MEMORY * stored["memory_limit"] < memory) | retry_failed)
            self._criteria = dict(stored.loc[~again, ["run_id", CRITERION]].to_numpy())
            self._retries = dict(stored.loc[again, ["run_id", "retries"]].to_numpy())
            self._kept_failures = set(stored.loc[failed & ~again, "run_id"])

    def has(self, run_ids: set[str]) -> bool:
        return run_ids <= self._criteria.keys()

    def results(self, run_ids: set[str]) -> pd.DataFrame:
        """The runs of a finished study. Their definitions become the newest, even if no run was left to do."""
        runs = read_results(self.folder) if self._stored is None else self._stored
        runs = runs[runs["run_id"].isin(run_ids)].reset_index(drop=True)
        if self._stored is not None:
            self._ask_for(dict(runs[["modelname", "definition"]].drop_duplicates().to_numpy()))
        if kept := len(self._kept_failures & run_ids):
            warnings.warn(f"{kept:,} run(s) failed before, and were not done again. {RETRY_HINT}", stacklevel=3)
        return runs.assign(definition_age=0)

    def complete(
        self, plan: Plan, search: SearchRounds, devices: Sequence[str], request: str, progress: bool
    ) -> set[str]:
        """Do the missing runs of the plan. Returns the ids of all its runs."""
        rounds = search(plan, self._criteria)
        first = next(rounds)
        planned: list[PlannedRun] = []
        name, total = "", sum(len(task.runs) for task in first.tasks) + len(first.unchosen)
        with ExitStack() as stack:
            store = stack.enter_context(Store(self.folder))
            bar = stack.enter_context(tqdm(total=total, unit="run", disable=not progress))
            self._ask_for({model.name: model.definition.digest for model in plan.models})
            for model in plan.models:
                stack.callback(model.definition.note_fits)
            for tasks, unchosen in chain([first], rounds):
                identities = (run.identity for task in tasks for run in task.runs)
                planned += [PlannedRun(*attrgetter(*PlannedRun._fields)(each)) for each in identities]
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

    def _ask_for(self, definitions: Mapping[str, str]) -> None:
        try:
            ask_for(self.folder, definitions)
        except OSError as error:  # a finished study may be read-only, and any other fails with its next write
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            warnings.warn(f"analyses of the folder may use other definitions of the models: {error}", stacklevel=4)

    def _add(self, store: Store, records: Sequence[Record]) -> None:
        for row in (record.row for record in records):
            row["retries"] = self._retries.get(row["run_id"], -1) + 1
            self._criteria[row["run_id"]] = row[CRITERION]
        self._stored = None
        store.add(records)


def request_digest(models: Any, space: str | Mapping[str, Space], *options: Any) -> str:
    """Identifies a study without importing its models, which takes seconds; empty where nothing can.

    That is possible for pyqad's own models with plain values, until they are imported and so could have been altered.
    """
    if "pyqad.detectors" in sys.modules or len(own_models(models)) < len(models):
        return ""
    if not isinstance(space, str) and any(list(objects_in(each)) for each in space.values()):
        return ""
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return digest(sources, np.__version__, models, space, *options)


def own_models(models: Any) -> list[str]:
    """Those of the wanted models that are pyqad's, given by name."""
    entries = models.values() if isinstance(models, Mapping) else models
    return [entry for entry in entries if isinstance(entry, str) and entry.lower() in MODELS | ALIASES]
