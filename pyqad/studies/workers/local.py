"""Running tasks on all the cores or GPUs of this machine."""

import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue

import joblib
import psutil
from threadpoolctl import threadpool_limits

from pyqad.data.datasets import Dataset
from pyqad.evaluation.records import Record
from pyqad.studies.execute import execute
from pyqad.studies.hosts import SplitMaker
from pyqad.studies.limits import memory_allowed
from pyqad.studies.tasks import Task
from pyqad.studies.workers.child import OTHER_CODE
from pyqad.studies.workers.process import ATTEMPTS, DIED, PackedTask, TaskResult, Worker, records_of

WORKERS_PER_GPU = 4  # one worker leaves a GPU idle while it prepares, records and evaluates
WORKER_BYTES = 1 << 30  # the memory that PyTorch and a typical stack need
COPIES_OF_ROWS = 4  # a task may hold its rows this many times: as the data set, its splits, and scaled by a detector


def default_workers() -> int:
    """Return one worker for each core that this process may use, or fewer if memory is short."""
    cores = joblib.cpu_count()  # unlike `os.cpu_count`, it respects CPU affinity and the quota of a container
    return max(1, min(cores, psutil.virtual_memory().available // WORKER_BYTES))


def worker_devices(workers: int | None, device: str) -> list[str]:
    """Return one device for each worker. The first few share the GPUs, or the one that `device` names."""
    count, gpus = workers or default_workers(), []
    if device != "cpu":
        import torch  # it is slow to import, and a study of the user's own models may never need it

        from pyqad.training.devices import resolve_device

        if (resolved := resolve_device(device)).type != "cpu":
            indices = range(torch.cuda.device_count()) if resolved.index is None else [resolved.index]
            gpus = WORKERS_PER_GPU * [f"cuda:{index}" for index in indices]
    return (gpus + ["cpu"] * count)[:count]


class LocalWorkers:
    """The `WorkerPool` of this machine. Its processes start when they are needed, and last through all rounds."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []

    def run(
        self, tasks: Sequence[Task], devices: Sequence[str], datasets: Mapping[str, Dataset]
    ) -> Generator[list[Record]]:
        """Yield records as whole tasks finish. `datasets` holds, by digest, the data sets that recipes refer to."""
        if len(devices) == 1 and not any(task.imposed_limit for task in tasks):
            splits = SplitMaker()
            for task in tasks:
                with _one_thread():
                    records = execute(splits.with_rows(task, _rows_of(task, datasets)), devices[0])
                yield records
            return
        # A run must not fail only because others took the memory. A task that lacked it gets a last attempt alone.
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
        """Stop all worker processes."""
        while self._workers:
            self._workers.pop().close()

    def _first_workers(self, count: int) -> list[Worker]:
        self._workers += [Worker() for _ in range(count - len(self._workers))]
        return self._workers[:count]

    def _in_parallel(
        self, tasks: Sequence[Task], devices: Sequence[str], datasets: Mapping[str, Dataset]
    ) -> Generator[list[tuple[Task, TaskResult]]]:
        """Yield, batch by batch, all the tasks that have finished since the last batch.

        The workers never wait for the store. If storing falls behind, the batches grow until it catches up.
        """
        has_gpu = any(device != "cpu" for device in devices)
        for_gpu = deque(task for task in tasks if has_gpu and not task.cpu_only)
        for_any = deque(task for task in tasks if task.cpu_only or not has_gpu)
        budget = MemoryBudget(psutil.virtual_memory().available // 2)
        finished: SimpleQueue[tuple[Task, TaskResult] | BaseException] = SimpleQueue()

        def serve(worker: Worker, device: str) -> None:
            for queue in (for_any,) if device == "cpu" else (for_gpu, for_any):
                for task in _taken_from(queue):
                    try:
                        with budget.reserve(COPIES_OF_ROWS * task.nbytes):
                            finished.put((task, _run_on(worker, task, datasets, device, ATTEMPTS - 1)))
                    except BaseException as error:  # the study's own thread raises it
                        finished.put(error)

        left = len(tasks)
        try:
            for pair in zip(self._first_workers(len(devices)), devices, strict=True):
                threading.Thread(target=serve, args=pair).start()
            while left:
                batch = [finished.get() for _ in range(max(1, finished.qsize()))]
                yield [each for each in batch if isinstance(each, tuple)]
                for each in batch:  # raise an error only once the finished tasks have been stored
                    if isinstance(each, BaseException):
                        raise each
                left -= len(batch)
        finally:
            for_gpu.clear()
            for_any.clear()
            if left:
                self.close()


def _taken_from(queue: deque[Task]) -> Iterator[Task]:
    """Empty a queue from which other threads take too."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()


class MemoryBudget:
    """Makes threads wait their turn, so that together they claim no more than a given amount of memory.

    Parameters
    ----------
    total : int
        The bytes to share. A larger claim is granted once it is the only one.
    """

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()

    @contextmanager
    def reserve(self, claim: int) -> Iterator[None]:
        """Wait until `claim` bytes are free, and hold them for the length of the `with` block."""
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


@contextmanager
def _one_thread() -> Iterator[None]:
    """Compute with one thread in this process, as a worker would, because more threads change the rounding."""
    torch = sys.modules.get("torch")
    threads = torch and torch.get_num_threads()
    with threadpool_limits(1):
        try:
            if torch:
                torch.set_num_threads(1)
            yield
        finally:
            if torch:
                torch.set_num_threads(threads)


def _run_on(worker: Worker, task: Task, datasets: Mapping[str, Dataset], device: str, attempts: int) -> TaskResult:
    while (result := worker.run(PackedTask.of(task), _rows_of(task, datasets), device, attempts)) == OTHER_CODE:
        task.model.definition.sends_code = True
    return result


def _rows_of(task: Task, datasets: Mapping[str, Dataset]) -> dict[str, Dataset]:
    return {digest: datasets[digest] for digest in task.data & datasets.keys()}


def _lacked_memory(result: TaskResult) -> bool:
    if isinstance(result, str):
        return result == DIED
    return any(record.row["memory_limit"] > 0 for record in result)
