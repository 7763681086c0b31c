"""Running tasks on all cores of this machine."""

import math
import sys
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import cycle
from queue import LifoQueue, SimpleQueue

import loky
import psutil

from pyqad.data.datasets import Dataset
from pyqad.evaluation.records import Record, failed_record
from pyqad.studies.child import OTHER_CODE, imposed_limit, one_thread, perform
from pyqad.studies.deferred import Splitter, split_bytes
from pyqad.studies.limits import memory_allowed, seconds_allowed
from pyqad.studies.process import ATTEMPTS, DIED, STOPPED, Parcel, Result, Worker
from pyqad.studies.tasks import Task

WORKERS_PER_GPU = 4  # small stacks leave a GPU idle while Python queues their kernels
WORKER_BYTES = 1 << 30  # PyTorch and a usual stack
COPIES_OF_ROWS = 4  # that a task may hold: the data set, its splits, and a detector's scaled rows
EARLY_WORKERS = 16  # started before it is known how many tasks there are


def default_workers() -> int:
    return max(1, min(loky.cpu_count(), psutil.virtual_memory().available // WORKER_BYTES))


def worker_devices(workers: int | None, device: str) -> list[str]:
    """One device per worker. Workers share all GPUs unless `device` names one."""
    if device != "cpu":
        import torch  # slow, and a study of the user's own models may never need it

        from pyqad.training.devices import resolve_device

        if (resolved := resolve_device(device)).type != "cpu":
            indices = range(torch.cuda.device_count()) if resolved.index is None else [resolved.index]
            count = workers or min(default_workers(), WORKERS_PER_GPU * len(indices))
            return [f"cuda:{index}" for index, _ in zip(cycle(indices), range(count))]
    return ["cpu"] * (workers or default_workers())


def run_tasks(tasks: Sequence[Task], devices: Sequence[str]) -> Generator[list[Record], None, None]:
    """Yield records as tasks finish, for tasks that carry their rows. Closing the iterator stops the workers."""
    with closing(LocalWorkers()) as workers:
        yield from workers.run(tasks, devices, {})


class LocalWorkers:
    """Processes that last through all rounds of a study."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []

    def start_early(self, count: int | None, models: Sequence[str]) -> None:
        """Let the workers import these models while this process does the same."""
        count = count or default_workers()
        if models and count > 1 and "torch" not in sys.modules:
            for worker in self._hire(min(count, EARLY_WORKERS)):
                worker.start(models)

    def run(
        self, tasks: Sequence[Task], devices: Sequence[str], datasets: Mapping[str, Dataset]
    ) -> Generator[list[Record], None, None]:
        """Yield the records of whole tasks. `datasets` has the rows of deferred splits, by digest."""
        if len(devices) == 1 and not any(map(imposed_limit, tasks)):
            splitter = Splitter()
            for task in tasks:
                with one_thread():
                    records = perform(splitter.with_rows(task, _rows_of(task, datasets)), devices[0])
                yield records
            return
        # Whether memory suffices must not depend on what else runs, so such tasks get a last attempt alone.
        crowded_out = []
        with closing(self._in_parallel(tasks, devices, datasets)) as batches:
            for batch in batches:
                crowded_out += [task for task, result in batch if _lacked_memory(result)]
                yield [r for task, result in batch if not _lacked_memory(result) for r in records_of(task, result)]
        for worker in self._workers[1:] if crowded_out else ():
            worker.stop()
        for task in crowded_out:
            yield records_of(task, _run_on(self._workers[0], task, datasets, devices[0], 1), memory_allowed())

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _hire(self, count: int) -> list[Worker]:
        self._workers += [Worker() for _ in range(count - len(self._workers))]
        return self._workers[:count]

    def _in_parallel(
        self, tasks: Sequence[Task], devices: Sequence[str], datasets: Mapping[str, Dataset]
    ) -> Generator[list[tuple[Task, Result]], None, None]:
        """All that has finished since the last batch: the workers never wait for the store, and it catches up."""
        idle: LifoQueue[tuple[Worker, str]] = LifoQueue()
        for pair in reversed(list(zip(self._hire(len(devices)), devices, strict=True))):
            idle.put(pair)
        budget = Budget(psutil.virtual_memory().available // 2)

        def attempt(task: Task) -> tuple[Task, Result]:
            with budget.reserve(COPIES_OF_ROWS * sum(map(split_bytes, {run.split for run in task.runs}))):
                worker, device = idle.get()
                try:
                    return task, _run_on(worker, task, datasets, device, ATTEMPTS - 1)
                finally:
                    idle.put((worker, device))

        finished: SimpleQueue[Future[tuple[Task, Result]]] = SimpleQueue()
        threads = ThreadPoolExecutor(len(devices))
        left = len(tasks)
        try:
            for task in tasks:
                threads.submit(attempt, task).add_done_callback(finished.put)
            while left:
                batch = [finished.get() for _ in range(max(1, finished.qsize()))]
                yield [future.result() for future in batch if not future.exception()]
                for future in batch:
                    future.result()
                left -= len(batch)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            if left:
                self.close()


class Budget:
    """Bytes that threads take in turn. A claim beyond the total waits until it is the only one."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, claim: int) -> Iterator[None]:
        claim = min(claim, self._total)
        with self._changed:
            self._changed.wait_for(lambda: claim <= self._free)
            self._free -= claim
        try:
            yield
        finally:
            with self._changed:
                self._free += claim
                self._changed.notify_all()


def records_of(task: Task, result: Result, memory: float = math.nan) -> list[Record]:
    """`memory` is what the worker could use, where that is known."""
    if not isinstance(result, str):
        return result
    limit = {"time_limit": seconds_allowed(task.time_limit)} if result.startswith(STOPPED) else {"memory_limit": memory}
    return [failed_record(run.identity, result, **limit) for run in task.runs]


def _run_on(worker: Worker, task: Task, datasets: Mapping[str, Dataset], device: str, attempts: int) -> Result:
    while (result := worker.run(Parcel.of(task), _rows_of(task, datasets), device, attempts)) == OTHER_CODE:
        task.model.definition.is_sent_whole = True
    return result


def _rows_of(task: Task, datasets: Mapping[str, Dataset]) -> Dataset | None:
    return datasets.get(task.runs[0].identity.data)


def _lacked_memory(result: Result) -> bool:
    if isinstance(result, str):
        return result == DIED
    return any(record.row["memory_limit"] > 0 for record in result)
