"""Running a study: doing the runs that its folder lacks, round by round, and storing them."""

import errno
import math
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path

import pandas as pd
from tqdm.auto import tqdm

from pyqad.digests import digest
from pyqad.evaluation.records import Record
from pyqad.names import RETRY_HINT
from pyqad.store.folder import Store, read_results
from pyqad.store.plans import PlannedRun, mark_newest, write_plan
from pyqad.studies.limits import seconds_allowed
from pyqad.studies.plan import Plan, without
from pyqad.studies.search import CRITERION, SearchMethod
from pyqad.studies.tasks import DatasetRef, ModelSpec

# Machines of one kind report slightly different totals, so memory only counts as more if it is this many times more.
MORE_MEMORY = 1.01


class Ledger:
    """Knows which runs a results folder already has, and stores new ones in it.

    Studies and GenerativeAD.jl's experiment script both store their runs through a ledger, and so follow the same
    rules about which failed runs are done again.

    Parameters
    ----------
    folder : Path
        The results folder. It is not created before `open` is called.
    stored : DataFrame or None
        The runs that the folder has, or None if it is new or has not been read.
    time_limit : float or None
        The seconds that a run may now take. Runs that failed on a lower limit are to be done again.
    memory : float, default=nan
        The bytes that a worker may now use, if that is known. Runs that failed with less are to be done again.
    retry_failed : bool, default=False
        Whether all failed runs are to be done again.

    Attributes
    ----------
    settled : dict
        The `CRITERION` of each run that need not be done, by its id. It is NaN for a failed run.
    kept_failures : set of str
        The ids of the stored failures that are not to be done again.
    out_of_time : set of str
        The ids of those among them that ran out of at least as much time as a run has now.
    """

    def __init__(
        self,
        folder: Path,
        stored: pd.DataFrame | None,
        time_limit: float | None,
        memory: float = math.nan,
        retry_failed: bool = False,
    ) -> None:
        self.folder, self._stored = folder, stored
        self.settled: dict[str, float] = {}
        self.kept_failures: set[str] = set()
        self.out_of_time: set[str] = set()
        self._retries: dict[str, int] = {}
        if stored is not None:
            failed = stored["status"].ne("ok")
            has_more_time = stored["time_limit"] < seconds_allowed(time_limit)
            again = failed & (has_more_time | (MORE_MEMORY * stored["memory_limit"] < memory) | retry_failed)
            self.settled = dict(stored.loc[~again, ["run_id", CRITERION]].to_numpy())
            self.kept_failures = set(stored.loc[failed & ~again, "run_id"])
            self.out_of_time = set(stored.loc[stored["time_limit"].notna() & ~again, "run_id"])
            self._retries = dict(stored.loc[failed, ["run_id", "retries"]].to_numpy())

    def open(self, models: Iterable[ModelSpec], datasets: Iterable[DatasetRef]) -> Store:
        """Create the folder if need be, and make these models and data sets the newest of their names.

        Returns the store, whose `with` block should surround the calls of `add`.
        """
        self._store = Store(self.folder)
        definitions = {model.name: model.definition.digest for model in models}
        try:
            mark_newest(self.folder, definitions, {dataset.name: dataset.digest for dataset in datasets})
        except OSError as error:
            # The folder of a finished study may be read-only. Any other study will fail when it stores a run.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            warnings.warn(f"analyses of the folder may use other versions of the models or data: {error}", stacklevel=4)
        return self._store

    def add(self, records: Sequence[Record]) -> None:
        """Store these records, each with the number of times that its run has been done again."""
        for row in (record.row for record in records):
            row["retries"] = self._retries.get(row["run_id"], -1) + 1
            self.settled[row["run_id"]] = row[CRITERION]
        self._stored = None
        self._store.add(records)

    def results(self, run_ids: set[str]) -> pd.DataFrame:
        """Return the table of these runs. The folder is read again only if runs have been added."""
        runs = read_results(self.folder) if self._stored is None else self._stored
        return runs[runs["run_id"].isin(run_ids)].reset_index(drop=True).assign(definition_age=0, data_age=0)


def run_study(plan: Plan, search: SearchMethod, ledger: Ledger, devices: Sequence[str], progress: bool) -> pd.DataFrame:
    """Do the runs of a plan that its folder lacks.

    Parameters
    ----------
    plan : Plan
        The study.
    search : callable
        `random_search` or `bayesian_search`.
    ledger : Ledger
        The ledger of the results folder.
    devices : list of str
        One device for each worker.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        All runs of the plan, whether they were done now or earlier.
    """
    rounds = search(plan, ledger.settled)
    first = next(rounds)  # this proves the plan valid, before anything is written
    planned: list[PlannedRun] = []
    name, total = "", sum(len(task.runs) for task in first.tasks) + len(first.unchosen)
    with ExitStack() as stack:
        stack.enter_context(ledger.open(plan.models, plan.datasets))
        bar = stack.enter_context(tqdm(total=total, unit="run", disable=not progress))
        for model in plan.models:
            stack.callback(model.definition.note_fits)
        for tasks, unchosen in chain([first], rounds):
            planned += [PlannedRun.of(run.identity) for task in tasks for run in task.runs]
            name = name or digest(sorted(run.run_id for run in (*planned, *unchosen)))
            remaining = without(tasks, ledger.settled.keys())
            if remaining:
                write_plan(ledger.folder, name, [*planned, *unchosen])
            elif not unchosen:
                with suppress(OSError):  # the folder of a finished study may be read-only
                    write_plan(ledger.folder, name, planned)
            # The runs that were already stored must not count towards the speed that the bar shows.
            bar.n = bar.last_print_n = bar.initial = len(planned) - sum(len(task.runs) for task in remaining)
            bar.refresh()
            if remaining:
                with closing(plan.host.run(remaining, devices)) as finished:
                    for records in finished:
                        ledger.add(records)
                        bar.update(len(records))
    run_ids = {run.run_id for run in planned}
    if kept := len(ledger.kept_failures & run_ids):
        warnings.warn(f"{kept:,} run(s) failed before, and were not done again. {RETRY_HINT}", stacklevel=3)
    return ledger.results(run_ids)
