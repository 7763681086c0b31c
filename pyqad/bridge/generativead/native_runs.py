"""Doing the runs of upstream's own models, on several Julias at once."""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import Any, NamedTuple, cast

import psutil

from pyqad.bridge.generativead.library import GenerativeAD, JuliaError, reason_of
from pyqad.bridge.generativead.natives import TIME_LIMIT, NativeFactory
from pyqad.digests import exact_json
from pyqad.evaluation.records import PARTS, Record, Scored, failed_record, scored_record
from pyqad.studies.limits import memory_allowed, seconds_allowed
from pyqad.studies.tasks import Config, Run, Task

JULIA_BYTES = 2 << 30  # the memory that a Julia needs once it has compiled a few models
SECONDS_BEFORE_HELP = 10  # another Julia has to load and compile everything again, so a short study starts none
# Julia compiles a model while it first fits it, which can take a minute or two. So it is killed only when a fit is
# this many seconds late. Under a time limit that is short by comparison, a late fit that has compiled is tried again.
COMPILATION_ALLOWANCE, SHORT_LIMIT, ATTEMPTS = 180.0, 600.0, 4


class NativeFit(NamedTuple):
    """One training of a native model on one split, which gives a run for each of its scores.

    Attributes
    ----------
    factory : NativeFactory
        The model.
    config : dict
        The part of the configuration that the runs share.
    runs : list of Run
        The runs.
    time_limit : float
        The seconds that each run may take.
    """

    factory: NativeFactory
    config: Config
    runs: list[Run]
    time_limit: float

    def records(self, library: GenerativeAD) -> list[Record]:
        """Have a Julia do the runs, and return one record for each, however they end."""
        for _ in range(ATTEMPTS):
            try:
                reply = self._request(library)
            except TimeoutError:
                return [self._too_slow(run) for run in self.runs]
            except JuliaError as error:
                return [_failed(run, reason_of(error)) for run in self.runs]
            columns = {name: reply[name] for name in ("fit_t", "fs_fit_t", "fs_eval_t", "npars", "niter")}
            columns["edited"] = exact_json(reply["edits"]) if reply["edits"] else ""
            scored = zip(self.runs, reply.get("scores", [None] * len(self.runs)), strict=True)
            records = [self._record(run, parts, reply["history"], columns) for run, parts in scored]
            is_late = any(record.row["stop_reason"] == "time" for record in records)
            if not (is_late and reply["compiled"] and self.time_limit < SHORT_LIMIT):
                break
        return records

    def _request(self, library: GenerativeAD) -> dict[str, Any]:
        identity, split, limit = self.runs[0].identity, self.runs[0].split, self.time_limit
        library.load()  # outside the time limit
        return library.request(
            "fit_native",
            timeout=limit * min(2, len(self.runs)) + COMPILATION_ALLOWANCE,  # the further scores share a second limit
            stages=[stage.request(self.config, identity.seed) for stage in self.factory.stages],
            scores=[self.factory(**run.config)[1] for run in self.runs],
            X=split.train.X,
            X_val=split.validation.X[split.validation.y == 0],
            parts=[part.X for part in split.parts],
            time_limit=limit if math.isfinite(limit) else None,
            run={name: getattr(identity, name) for name in ("seed", "dataset", "contamination")},
        )

    def _record(self, run: Run, parts: Any, history: dict[str, Any], columns: dict[str, Any]) -> Record:
        if parts is None:
            return self._too_slow(run, **columns)
        if isinstance(parts, str):
            return _failed(run, reason_of(parts), **columns)
        scored = {
            name: Scored(scores, part.y, seconds)
            for name, (scores, seconds), part in zip(PARTS, parts, run.split.parts, strict=True)
        }
        training = columns["fit_t"] + columns["fs_fit_t"] + columns["fs_eval_t"]
        if training + sum(part.seconds for part in scored.values()) > self.time_limit:
            return self._too_slow(run, **columns)
        return scored_record(run.identity, scored, history, **columns)

    def _too_slow(self, run: Run, **columns: Any) -> Record:
        reason = f"past its time limit of {self.time_limit:g} s"
        return failed_record(run.identity, reason, stop_reason="time", time_limit=self.time_limit, **columns)


def _failed(run: Run, reason: str, **columns: Any) -> Record:
    if "OutOfMemoryError" in reason or reason.startswith("Julia died"):
        columns["memory_limit"] = memory_allowed()
    return failed_record(run.identity, f"JuliaError: {reason}", **columns)


def group_fits(tasks: Sequence[Task]) -> list[deque[NativeFit]]:
    """Return the fits that the runs of these tasks need, as one queue for each model."""
    models: dict[str, dict[tuple[Any, ...], NativeFit]] = defaultdict(dict)
    for task in tasks:
        factory = cast(NativeFactory, task.model.factory)
        for run in task.runs:
            config, _ = factory(**run.config)
            limit = min(seconds_allowed(task.time_limit), seconds_allowed(config.get(TIME_LIMIT)))
            key = exact_json(config), run.identity.dataset, run.identity.seed
            models[task.model.name].setdefault(key, NativeFit(factory, config, [], limit)).runs.append(run)
    return [deque(fits.values()) for fits in models.values()]


class JuliaWorkers:
    """The session of a study, and further Julias that start when they are needed and last through all its rounds.

    Parameters
    ----------
    library : GenerativeAD
        The session. It is the first worker, and stays open when the others are closed.
    """

    def __init__(self, library: GenerativeAD) -> None:
        self._sessions = [library]

    def run(
        self, queues: Sequence[deque[NativeFit]], count: int, do: Callable[[NativeFit, GenerativeAD], list[Record]]
    ) -> Generator[list[Record]]:
        """Call `do` for each fit on one of at most `count` Julias, and yield the records as the fits finish."""
        library, left = self._sessions[0], sum(map(len, queues))
        running = sum(session.is_loaded for session in self._sessions)
        affordable = (
            int(min(running * JULIA_BYTES + psutil.virtual_memory().available, memory_allowed())) // JULIA_BYTES
        )
        count = min(count, left, affordable) if library.has_own_process else 1
        if count <= 1:  # a Julia within this process must be called from this thread
            yield from (do(fit, library) for queue in queues for fit in queue)
            return
        self._sessions += [library.another() for _ in range(count - len(self._sessions))]
        dispatcher, ended = Dispatcher(queues), threading.Event()
        finished: SimpleQueue[list[Record] | Exception] = SimpleQueue()

        def work(number: int, session: GenerativeAD) -> None:
            try:
                if number and not session.is_loaded and (ended.wait(SECONDS_BEFORE_HELP) or not any(queues)):
                    return
                session.load()
                while not ended.is_set() and (fit := dispatcher.next_fit(number)):
                    finished.put(do(fit, session))
            except Exception as error:  # the study's own thread raises it
                finished.put(error)

        with ThreadPoolExecutor(count) as threads:
            workers = {threads.submit(work, *pair): pair[1] for pair in enumerate(self._sessions[:count])}
            try:
                for _ in range(left):
                    if isinstance(result := finished.get(), Exception):
                        raise result
                    left -= 1
                    yield result
            finally:
                ended.set()
                for worker, session in workers.items():
                    # After the last fit, only a Julia that is still loading can be busy.
                    while (left or not session.is_loaded) and not _ends_soon(worker):
                        session.kill()

    def close(self) -> None:
        """End the further Julias."""
        while len(self._sessions) > 1:
            self._sessions.pop().close()


def _ends_soon(worker: Future[None]) -> bool:
    return not wait([worker], timeout=0.1).not_done


class Dispatcher:
    """Hands out fits so that each model is compiled by as few Julias as possible.

    Parameters
    ----------
    queues : list of deque
        The fits of each model.
    """

    def __init__(self, queues: Sequence[deque[NativeFit]]) -> None:
        self._queues, self._unbegun = queues, deque(queues)
        self._current: dict[int, deque[NativeFit]] = {}
        self._lock = threading.Lock()

    def next_fit(self, worker: int) -> NativeFit | None:
        """Return a fit of the worker's present model, or else of a new one, or else of the one with the most left."""
        with self._lock:
            if not self._current.get(worker):
                self._current[worker] = self._unbegun.popleft() if self._unbegun else max(self._queues, key=len)
            return self._current[worker].popleft() if self._current[worker] else None
