"""The study's side of one worker process.

A worker does one task at a time. A crash or a hang can thus be blamed on that task, and it harms no other.
"""

import math
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from time import monotonic
from typing import NamedTuple

from pyqad.data.datasets import Dataset
from pyqad.evaluation.records import Record, failed_record
from pyqad.processes import SupervisedProcess
from pyqad.studies.definitions.definition import CodeCheck
from pyqad.studies.limits import seconds_allowed
from pyqad.studies.tasks import Task
from pyqad.studies.workers.child import OTHER_CODE

ATTEMPTS = 3  # a task whose worker dies this often has failed
GRACE_SECONDS = 2.0  # a task gets this much beyond its time limit, for making its records
DIED = f"the worker process died {ATTEMPTS} times; it crashed or ran out of memory"
STOPPED = "past its time limit"
# Each worker has one thread. The other cores are busy with other workers, and more threads would change the rounding.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
# By default CUDA gives all streams of a process eight queues, and a stream waits behind the others in its queue.
GPU_QUEUES = {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}
PIPE_ERRORS = (BrokenPipeError, EOFError, pickle.UnpicklingError, ValueError)  # a closed pipe raises ValueError
TaskResult = list[Record] | str  # the records of a task, or the reason why it has none


class WorkerClosed(Exception):
    """Another thread has closed the worker."""


class PackedTask(NamedTuple):
    """A task in a form that a cluster can pass on without importing its model.

    Attributes
    ----------
    pickled : bytes
        The task.
    check : CodeCheck
        Lets the worker make sure that it has the same code for the model as the study.
    seconds : float or None
        The time after which the worker is stopped.
    """

    pickled: bytes
    check: CodeCheck
    seconds: float | None

    @classmethod
    def of(cls, task: Task) -> PackedTask:
        """Pack a task, or raise ValueError if its model cannot be pickled."""
        limit = task.imposed_limit
        seconds = limit and min(limit * len(task.runs) + GRACE_SECONDS, threading.TIMEOUT_MAX)
        try:
            return cls(*task.model.definition.packed(task), seconds)
        except (pickle.PicklingError, TypeError) as error:
            raise ValueError(f"{task.model.name} cannot be sent to a worker ({error}); use workers=1") from error


class Worker:
    """One worker process, which starts with its first task and is replaced if it dies.

    Only one thread at a time may call `run`, but any thread may call `close`.
    """

    def __init__(self) -> None:
        self._process: SupervisedProcess | None = None
        self._closed = False
        self._lock = threading.Lock()

    def run(self, task: PackedTask, datasets: Mapping[str, Dataset], device: str, attempts: int) -> TaskResult:
        """Have the process do a task.

        Parameters
        ----------
        task : PackedTask
            The task.
        datasets : dict
            By digest, the data sets from which the task's splits are made. It is empty if the task carries its rows.
        device : str
            The device on which to train.
        attempts : int
            How many processes may die on this task before it is given up.

        Returns
        -------
        list of Record, or str
            The records, or the reason why there are none. After `OTHER_CODE`, the caller should pack the task again
            with its model's code included.
        """
        for _ in range(attempts):
            try:
                return _exchange(self._started(), task, datasets, device)
            except TimeoutError:
                self.stop()
                return f"{STOPPED}: its task was stopped after {task.seconds:g} s"
            except PIPE_ERRORS:
                self.stop()
        if self._closed:
            raise WorkerClosed
        return DIED

    def stop(self) -> None:
        """End the process. The next task starts another."""
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            process.close()

    def close(self) -> None:
        """End the process, and start no other."""
        with self._lock:
            self._closed = True
        self.stop()

    def _started(self) -> SupervisedProcess:
        with self._lock:
            if self._closed:
                raise WorkerClosed
            self._process = self._process or SupervisedProcess(
                [sys.executable, "-P", "-m", "pyqad.studies.workers.child"],
                ONE_THREAD | GPU_QUEUES | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            return self._process


def records_of(task: Task, result: TaskResult, memory: float = math.nan) -> list[Record]:
    """Return the records of a task, which are failures if its worker died or was stopped.

    `memory` is the number of bytes that the worker was allowed to use, where that is known.
    """
    if not isinstance(result, str):
        return result
    limit = {"time_limit": seconds_allowed(task.time_limit)} if result.startswith(STOPPED) else {"memory_limit": memory}
    return [failed_record(run.identity, result, **limit) for run in task.runs]


def _exchange(process: SupervisedProcess, task: PackedTask, datasets: Mapping[str, Dataset], device: str) -> TaskResult:
    assert process.stdin and process.stdout
    pickle.dump((task.pickled, task.check, datasets, device), process.stdin, protocol=5)
    process.stdin.flush()
    refusal = pickle.load(process.stdout)
    if refusal == OTHER_CODE and task.check.names is not None:
        return OTHER_CODE
    if refusal == OTHER_CODE:  # even sending the code along has not helped
        raise ChildProcessError(
            f"{OTHER_CODE}. If its files were edited after their import, restart Python or use workers=1. "
            "On a cluster, install the same versions everywhere"
        )
    if refusal:
        raise ChildProcessError(f"a worker cannot load its task: {refusal}")
    if task.seconds is None:
        return pickle.load(process.stdout)
    deadline = monotonic() + task.seconds
    timer = threading.Timer(task.seconds, process.kill_all)
    timer.start()
    try:
        return pickle.load(process.stdout)
    except PIPE_ERRORS:
        if monotonic() >= deadline:
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()
