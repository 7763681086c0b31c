"""Running tasks on all cores. Each worker has one task at a time, so a crash names its cause."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import cycle

import loky
import torch
from loky.process_executor import TerminatedWorkerError
from threadpoolctl import threadpool_limits

from pyqad.records import Record, failed_record
from pyqad.studies.execute import execute
from pyqad.studies.tasks import Task
from pyqad.training.devices import resolve_device

ATTEMPTS = 3
WORKERS_PER_GPU = 4  # small stacks leave a GPU idle while Python queues their kernels
# One thread each: the cores are busy with other workers, and the thread count would change the rounding.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def worker_devices(workers: int | None, device: str) -> list[str]:
    """One device per worker. Workers share all GPUs unless `device` names one."""
    resolved = resolve_device(device)
    if resolved.type == "cpu":
        return ["cpu"] * (workers or loky.cpu_count())
    indices = range(torch.cuda.device_count()) if resolved.index is None else [resolved.index]
    count = workers or min(loky.cpu_count(), WORKERS_PER_GPU * len(indices))
    return [f"cuda:{index}" for index, _ in zip(cycle(indices), range(count))]


def run_tasks(tasks: Sequence[Task], devices: Sequence[str]) -> Generator[list[Record], None, None]:
    """Yield each task's records as it finishes. Closing the iterator stops the workers."""
    if len(devices) == 1:
        for task in tasks:
            with threadpool_limits(1):
                records = execute(task, devices[0])
            yield records
        return
    waiting = deque(tasks)
    workers = [Worker(device) for device in devices[: len(tasks)]]
    try:
        running = {worker.start(waiting.popleft()): worker for worker in workers}
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker = running.pop(future)
                try:
                    records = future.result()
                except TerminatedWorkerError:
                    worker.stop()
                    if worker.attempts < ATTEMPTS:
                        running[worker.start(worker.task, worker.attempts + 1)] = worker
                        continue
                    reason = f"the worker process died {ATTEMPTS} times; it crashed or ran out of memory"
                    records = [failed_record(run.identity, reason) for run in worker.task.runs]
                if waiting:
                    running[worker.start(waiting.popleft())] = worker
                yield records
    finally:
        for worker in workers:
            worker.stop()


class Worker:
    def __init__(self, device: str) -> None:
        self.device = device
        self._process: loky.ProcessPoolExecutor | None = None

    def start(self, task: Task, attempts: int = 1) -> Future[list[Record]]:
        self.task, self.attempts = task, attempts
        if self._process is None:
            self._process = loky.ProcessPoolExecutor(
                1, initializer=_follow_parent, initargs=(os.getpid(),), env=ONE_THREAD
            )
        try:
            return self._process.submit(execute, task, self.device)
        except TerminatedWorkerError:  # it died between two tasks
            self.stop()
            return self.start(task, attempts)

    def stop(self) -> None:
        if self._process is not None:
            self._process.shutdown(kill_workers=True)
            self._process = None


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
