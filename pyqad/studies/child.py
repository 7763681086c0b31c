"""What a worker does with a task. As a program, it does the tasks that a `Worker` sends it."""

import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

from threadpoolctl import threadpool_limits

from pyqad.errors import describe
from pyqad.evaluation.records import TIME_COLUMNS, Record, failed_record
from pyqad.registry import find_factory
from pyqad.studies.deferred import Splitter
from pyqad.studies.definitions import Proof, parts_of
from pyqad.studies.execute import execute, raised_record
from pyqad.studies.tasks import Task

OTHER_CODE = "the worker has other code for the model than the study's own process"


def imposed_limit(task: Task) -> float | None:
    """The seconds per run of a model that does not watch the clock itself."""
    return None if "max_train_time" in task.model.host_keywords else task.time_limit


def perform(task: Task, device: str) -> list[Record]:
    try:
        records = execute(task, device)
    except Exception as error:  # a user's `fit_stack` can fail in any way
        return [raised_record(run, error) for run in task.runs]
    if limit := imposed_limit(task):
        identities = {run.identity.run_id: run.identity for run in task.runs}
        for index, row in enumerate(record.row for record in records):
            if (seconds := sum(row[column] for column in TIME_COLUMNS)) > limit:
                reason = f"past its time limit of {limit:g} s"
                records[index] = failed_record(
                    identities[row["run_id"]], reason, fit_t=seconds, time_limit=float(limit)
                )
    return records


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute in this process as a worker would: the number of threads changes the rounding."""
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


def serve(preload: list[str]) -> None:
    """Answer each task twice: with None once it starts, or with the reason why it cannot; then with its records."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a model prints must stay out of the pipe
    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    with suppress(OSError):  # when memory runs out, Linux should kill a worker and not the study
        Path("/proc/self/oom_score_adj").write_text("1000")
    for name in preload:
        find_factory(name)

    def reply(value: Any) -> None:
        pickle.dump(value, replies, protocol=5)
        replies.flush()

    splitter = Splitter()
    proven: set[str] = set()
    while True:
        pickled_task, proof, dataset, device = inbox.get()
        try:
            task = _load(pickled_task, proof, proven)
            task = task and splitter.with_rows(task, dataset)
        except MemoryError:
            return
        except Exception as error:  # loading a user's model runs its imports
            reply(describe(error))
        else:
            reply(None if task else OTHER_CODE)
            if task:
                reply(perform(task, device))
            del task


def _load(pickled_task: bytes, proof: Proof, proven: set[str]) -> Task | None:
    """The task, unless this process would run other code than the identities of its runs describe."""
    is_new = proof.digest not in proven  # a proof is checked once, since fits may then fill the model's caches
    if is_new and proof.names is not None and not proof.holds():
        return None
    task = pickle.loads(pickled_task)
    if is_new and proof.names is None and not proof.holds(parts_of(task.model.factory, task.model.space)):
        return None
    proven.add(proof.digest)
    return task


def _listen(requests: BinaryIO, inbox: SimpleQueue[Any]) -> None:
    """The pipe closes however the parent ends, so no worker outlives it, even in the middle of a fit."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)


if __name__ == "__main__":
    try:
        serve(sys.argv[1:])
    except (BrokenPipeError, SystemExit):
        pass
    except BaseException as fault:
        sys.excepthook(type(fault), fault, fault.__traceback__)
    os._exit(1)  # a normal exit would wait for the listening thread's stream
