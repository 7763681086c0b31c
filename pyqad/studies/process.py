"""A process that does one task at a time, so that a crash or a hang names its cause and harms nothing else."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import psutil

from pyqad.data.datasets import Dataset
from pyqad.evaluation.records import Record
from pyqad.studies.child import OTHER_CODE, imposed_limit
from pyqad.studies.definitions import Proof
from pyqad.studies.tasks import Task

ATTEMPTS = 3
GRACE_SECONDS = 2.0  # beyond a task's time limit, for making its records
DIED = f"the worker process died {ATTEMPTS} times; it crashed or ran out of memory"
STOPPED = "past its time limit"
# One thread each: the cores are busy with other workers, and the thread count would change the rounding.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
PIPE_ERRORS = (BrokenPipeError, EOFError, pickle.UnpicklingError, ValueError)  # the last, once it is closed
Result = list[Record] | str  # a task's records, or the reason why it has none


class Dismissed(Exception):
    """The worker has been closed."""


class Parcel(NamedTuple):
    """A task that can be passed on without importing its model."""

    pickled: bytes
    proof: Proof
    seconds: float | None

    @classmethod
    def of(cls, task: Task) -> "Parcel":
        limit = imposed_limit(task)
        seconds = limit and min(limit * len(task.runs) + GRACE_SECONDS, threading.TIMEOUT_MAX)
        try:
            return cls(*task.model.definition.packed(task), seconds)
        except (pickle.PicklingError, TypeError) as error:
            raise ValueError(f"{task.model.name} cannot be sent to a worker ({error}); use workers=1") from error


class Worker:
    """One thread calls `run`; any may call `close`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()

    def start(self, preload: Sequence[str] = ()) -> subprocess.Popen[bytes]:
        """The process, started if need be. A new one imports the models named in `preload` while it waits."""
        with self._lock:
            if self._closed:
                raise Dismissed
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", "pyqad.studies.child", *preload],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent
            )
            return self._process

    def run(self, parcel: Parcel, dataset: Dataset | None, device: str, attempts: int) -> Result:
        for _ in range(attempts):
            try:
                return _exchange(self.start(), parcel, dataset, device)
            except TimeoutError:
                self.stop()
                return f"{STOPPED}: its task was stopped after {parcel.seconds:g} s"
            except PIPE_ERRORS:
                self.stop()
        if self._closed:
            raise Dismissed
        return DIED

    def stop(self) -> None:
        """End the process. The next task starts another."""
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            _kill(process)
            with suppress(BrokenPipeError), process:  # closes the pipes and reaps it
                pass

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.stop()


def _exchange(process: subprocess.Popen[bytes], parcel: Parcel, dataset: Dataset | None, device: str) -> Result:
    assert process.stdin and process.stdout
    pickle.dump((parcel.pickled, parcel.proof, dataset, device), process.stdin, protocol=5)
    process.stdin.flush()
    refusal = pickle.load(process.stdout)
    if refusal == OTHER_CODE and parcel.proof.names is not None:
        return OTHER_CODE  # the sender tries again, with the code that it has in memory
    if refusal == OTHER_CODE:
        raise ChildProcessError(
            f"{OTHER_CODE}. If its files were edited after their import, restart Python or use workers=1. "
            "On a cluster, install the same versions everywhere"
        )
    if refusal:
        raise ChildProcessError(f"a worker cannot load its task: {refusal}")
    if parcel.seconds is None:
        return pickle.load(process.stdout)
    deadline = monotonic() + parcel.seconds
    timer = threading.Timer(parcel.seconds, _kill, [process])
    timer.start()
    try:
        return pickle.load(process.stdout)
    except PIPE_ERRORS:
        if monotonic() >= deadline:
            raise TimeoutError from None
        raise
    finally:
        timer.cancel()


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With whatever its model has started."""
    with suppress(psutil.Error):
        for descendant in psutil.Process(process.pid).children(recursive=True):
            descendant.kill()
    process.kill()
