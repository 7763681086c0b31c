"""Running tasks on a Dask cluster. Only the study's own process touches the results folder."""

import asyncio
import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Generator, Mapping, Sequence
from itertools import count
from typing import Any, cast

from distributed import (
    Client,
    Future,
    KilledWorker,
    Reschedule,
    SchedulerPlugin,
    WorkerPlugin,
    as_completed,
    get_worker,
)

from pyqad import __version__
from pyqad.data.datasets import Dataset
from pyqad.errors import describe
from pyqad.evaluation.records import Record
from pyqad.studies.tasks import Task
from pyqad.studies.workers.child import OTHER_CODE
from pyqad.studies.workers.process import ATTEMPTS, PackedTask, TaskResult, Worker, WorkerClosed, records_of


class DaskWorkers:
    """The `WorkerPool` of a Dask cluster. It connects only when there is work, so a finished study needs no cluster.

    Parameters
    ----------
    scheduler : str or distributed.Client
        The scheduler's address, or a client. A client that is given here stays open afterwards.
    """

    def __init__(self, scheduler: str | Client) -> None:
        if not isinstance(scheduler, str | Client):
            raise ValueError(f"scheduler must be an address or a distributed.Client; got {scheduler!r}")
        self._scheduler = scheduler
        self._client: Client | None = None
        self._name = f"pyqad-{secrets.token_hex(8)}"
        self._numbers = count()

    def run(
        self, tasks: Sequence[Task], devices: Sequence[str], datasets: Mapping[str, Dataset]
    ) -> Generator[list[Record]]:
        """Yield records as whole tasks finish. A task whose Dask worker is lost is submitted again."""
        client = self._client or self._connect(datasets)
        running: dict[Future, Task] = {}
        losses: Counter[int] = Counter()
        finished = as_completed(loop=client.loop, with_results=True, raise_errors=False)

        def submit(task: Task) -> None:
            number = next(self._numbers)
            arguments = self._name, PackedTask.of(task), task.data, devices[0]
            future = client.submit(_work, *arguments, key=(self._name, number), priority=-number)
            running[future] = task
            finished.add(future)

        try:
            for task in tasks:
                submit(task)
            for batch in finished.batches():
                ended = [(running.pop(future), result) for future, result in batch if isinstance(result, list | str)]
                done = [(task, result) for task, result in ended if result != OTHER_CODE]
                yield [record for task, result in done for record in records_of(task, result)]
                for task in (task for task, result in ended if result == OTHER_CODE):
                    task.model.definition.sends_code = True
                    submit(task)
                for future, result in batch:
                    if task_left := running.pop(future, None):
                        losses[id(task_left)] += 1
                        _raise_unless_lost(result, losses[id(task_left)])
                        submit(task_left)
                    future.release()
        finally:
            for future in running:
                future.release()

    def close(self) -> None:
        """Remove the study's data and processes from the cluster."""
        client, self._client = self._client, None
        if client is not None and client is not self._scheduler:
            client.close()
        elif client is not None and client.status == "running":
            client.run_on_scheduler(_remove_study, self._name)

    def _connect(self, datasets: Mapping[str, Dataset]) -> Client:
        given = self._scheduler
        self._client = client = Client(given, set_as_default=False) if isinstance(given, str) else given
        client.register_plugin(StudyCleanup(self._name, client.id))
        client.register_plugin(StudyResources(datasets), self._name)
        return client


class StudyResources(WorkerPlugin):
    """What each Dask worker keeps for a study: its data sets, and one worker process for each thread.

    Dask sends a plugin once to each of its workers, including those that join later. Since the tasks run in worker
    processes just as they do on one machine, they give the same numbers and obey the same limits.
    """

    def __init__(self, datasets: Mapping[str, Dataset]) -> None:
        self.datasets, self.version = datasets, __version__

    def setup(self, worker: Any) -> None:
        self.workers: dict[int, Worker] = defaultdict(Worker)

    def teardown(self, worker: Any) -> None:
        for each in list(self.workers.values()):
            each.close()


class StudyCleanup(SchedulerPlugin):
    """Removes a study's resources from the cluster once its client has gone, even if that was killed."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self.client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.client:
            self._pending = asyncio.ensure_future(_remove_study(self.name, scheduler))


async def _remove_study(name: str, dask_scheduler: Any) -> None:
    if name in dask_scheduler.worker_plugins:
        await dask_scheduler.unregister_worker_plugin(None, name)
    dask_scheduler.remove_plugin(name)


def _work(name: str, task: PackedTask, data: set[str], device: str) -> TaskResult:
    resources = cast(StudyResources, get_worker().plugins[name])
    if resources.version != __version__:
        raise ValueError(f"a Dask worker has pyqad {__version__}, and the study {resources.version}")
    datasets = {digest: resources.datasets[digest] for digest in data}
    try:
        return resources.workers[threading.get_ident()].run(task, datasets, device, ATTEMPTS)
    except WorkerClosed:  # this Dask worker is shutting down, as at the end of a batch job
        raise Reschedule from None


def _raise_unless_lost(result: Any, times: int) -> None:
    """Raise Dask's error, unless the task has only lost its Dask worker and may be tried again.

    A task runs in a process of its own, so it is never to blame for the death of a Dask worker.
    """
    error = result[1] if isinstance(result, tuple) else result
    if not isinstance(error, KilledWorker) or times >= ATTEMPTS:
        raise ConnectionError(f"the Dask cluster failed, and finished work is kept. {describe(error)}") from error
