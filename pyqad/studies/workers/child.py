"""The program that runs in a worker process. It does the tasks that its `Worker` sends it, one at a time."""

import os
import pickle
import sys
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, BinaryIO

from pyqad.errors import describe
from pyqad.processes import claim_standard_streams, collect_garbage_rarely
from pyqad.studies.definitions.definition import CodeCheck, parts_of
from pyqad.studies.execute import execute
from pyqad.studies.hosts import SplitMaker
from pyqad.studies.tasks import Task

OTHER_CODE = "the worker has other code for the model than the study's own process"


def serve() -> None:
    """Do tasks until the parent hangs up.

    The first reply to a task is None if the worker starts on it, and otherwise the reason why it cannot. After None,
    a second reply brings the task's records. The parent measures the time limit between the two.
    """
    collect_garbage_rarely()
    requests, replies = claim_standard_streams()
    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    with suppress(OSError):  # when memory runs out, Linux should kill a worker and not the study
        Path("/proc/self/oom_score_adj").write_text("1000")

    def reply(value: Any) -> None:
        pickle.dump(value, replies, protocol=5)
        replies.flush()

    splits = SplitMaker()
    passed: set[str] = set()
    while True:
        pickled_task, check, datasets, device = inbox.get()
        try:
            task = _load(pickled_task, check, passed)
            task = task and splits.with_rows(task, datasets)
        except MemoryError:
            return
        except Exception as error:  # loading a user's model runs its imports, which can fail in any way
            reply(describe(error))
        else:
            reply(None if task else OTHER_CODE)
            if task:
                records = execute(task, device)
                _require_sound_gpu(device)
                reply(records)
                del records
            del task


def _require_sound_gpu(device: str) -> None:
    """Raise after a CUDA error that would fail all later work of this process. Another one then gets the task."""
    torch = sys.modules.get("torch")
    if device != "cpu" and torch and torch.cuda.is_initialized():
        torch.cuda.synchronize(device)


def _load(pickled_task: bytes, check: CodeCheck, passed: set[str]) -> Task | None:
    """Return the task, or None if this process would run other code than the identities of its runs describe."""
    is_new = check.digest not in passed  # each check is made only once, since fits may then fill the model's caches
    if is_new and check.names is not None and not check.passes():
        return None
    task = pickle.loads(pickled_task)
    if is_new and check.names is None and not check.passes(parts_of(task.model.factory, task.model.space)):
        return None
    passed.add(check.digest)
    return task


def _listen(requests: BinaryIO, inbox: SimpleQueue[Any]) -> None:
    """Pass requests on, and end the process when the parent ends, even in the middle of a fit."""
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)


if __name__ == "__main__":
    try:
        serve()
    except BrokenPipeError, SystemExit:
        pass
    except BaseException as fault:
        sys.excepthook(type(fault), fault, fault.__traceback__)
    os._exit(1)  # a normal exit would wait for the stream that the listening thread is reading
