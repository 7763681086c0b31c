"""Carrying out one task: building its detectors, fitting them, scoring the rows, and making the records."""

from collections.abc import Iterator, Sequence
from time import perf_counter

from numpy.typing import NDArray

from pyqad.data.splits import Split
from pyqad.errors import describe, is_lack_of_memory
from pyqad.evaluation.records import PARTS, TIME_COLUMNS, Record, Scored, failed_record, scored_record
from pyqad.protocol import (
    Detector,
    Outcome,
    attempt,
    checked_scores,
    fit_each,
    handed_over,
    history_of,
    show_anomalies,
    summary_of,
)
from pyqad.studies.limits import memory_allowed, seconds_allowed
from pyqad.studies.tasks import Run, Task

NATURAL_ENDS = ("patience", "max_iter")  # the values of `stop_reason_` that mean that a fit is complete


def execute(task: Task, device: str) -> list[Record]:
    """Do a task as a worker does, and return one record for each of its runs, however they end.

    A model that does not watch the clock itself cannot be stopped from here. Its runs fail afterwards if they have
    taken longer than the time limit.
    """
    try:
        return [_within_imposed_limit(task, run, record) for run, _, record in fit_and_score(task, device)]
    except Exception as error:  # a user's `fit_stack` can fail in any way
        return [_error_record(run, error) for run in task.runs]


def fit_and_score(task: Task, device: str) -> Iterator[tuple[Run, Detector | None, Record]]:
    """Fit the runs of a task together, and yield each run with its detector and its record.

    The detector is None if it could not be built.
    """
    runs, detectors = [], []
    for run in task.runs:
        try:
            detectors.append(task.detector(run, device))
            runs.append(run)
        except Exception as error:  # a user's factory can fail in any way
            yield run, None, _error_record(run, error)
    outcomes = fit_on_splits(detectors, [run.split for run in runs])
    seconds_per_row = _score_ahead(detectors, runs, outcomes)
    for run, outcome in zip(runs, outcomes, strict=True):
        detector = detectors.pop(0)  # so that its memory is freed once the caller is done with it
        yield run, detector, _record(task, run, detector, outcome, seconds_per_row)


def fit_on_splits(detectors: Sequence[Detector], splits: Sequence[Split]) -> list[Outcome]:
    """Fit each detector on its own split, and return how each fit went.

    A detector sees the training rows and the normal validation rows. It gets the validation anomalies only if it asks
    for labels, and it never sees the test rows.
    """
    normal = {split: split.validation.X[split.validation.y == 0] for split in dict.fromkeys(splits)}
    pairs = list(zip(detectors, splits, strict=True))
    outcomes = fit_each(
        detectors,
        [handed_over(detector, split.train.X) for detector, split in pairs],
        [handed_over(detector, normal[split]) for detector, split in pairs],
    )
    return [
        show_anomalies(detector, outcome, split.validation.X[split.validation.y == 1])
        for (detector, split), outcome in zip(pairs, outcomes, strict=True)
    ]


def _score_ahead(detectors: Sequence[Detector], runs: Sequence[Run], outcomes: Sequence[Outcome]) -> float:
    """Let detectors that can score in stacks do so. Returns the seconds that this has taken for each row."""
    able = {
        index: [X for X, _ in run.split.parts]
        for index, (run, outcome) in enumerate(zip(runs, outcomes, strict=True))
        if outcome.error is None and hasattr(detectors[index], "score_ahead")
    }
    if not able:
        return 0.0
    stacked = [detectors[index] for index in able]
    # If this fails, each detector scores alone, and so meets its own error.
    seconds, _ = attempt(stacked[0].score_ahead, stacked, list(able.values()))  # type: ignore[attr-defined]
    return seconds / sum(len(X) for tables in able.values() for X in tables)


def _record(task: Task, run: Run, detector: Detector, outcome: Outcome, seconds_per_row: float) -> Record:
    limit = seconds_allowed(task.time_limit)
    # A model that is told the limit may stop there without saying so, or it may raise an error.
    is_late = "max_train_time" in task.model.host_keywords and outcome.seconds >= limit
    if outcome.error is not None:
        return _error_record(run, outcome.error, fit_t=outcome.seconds, **{"time_limit": limit} if is_late else {})
    try:
        columns = {"fit_t": outcome.seconds} | summary_of(detector)
        # How far an unfinished fit has come depends on the speed of the machine, so its scores are not a result.
        if columns["stop_reason"] == "time" or (is_late and columns["stop_reason"] not in NATURAL_ENDS):
            reason = f"past its time limit after {columns['niter']} steps"
            return failed_record(run.identity, reason, time_limit=limit, **columns)
        scored = (_scored(detector, X, labels, seconds_per_row) for X, labels in run.split.parts)
        parts = dict(zip(PARTS, scored, strict=True))
        return scored_record(run.identity, parts, history_of(detector), **columns)
    except Exception as error:  # a user's detector can fail in any way
        return _error_record(run, error, fit_t=outcome.seconds)


def _within_imposed_limit(task: Task, run: Run, record: Record) -> Record:
    limit, seconds = task.imposed_limit, sum(record.row[column] for column in TIME_COLUMNS)
    if limit and seconds > limit:
        reason = f"past its time limit of {limit:g} s"
        return failed_record(run.identity, reason, fit_t=seconds, time_limit=float(limit))
    return record


def _error_record(run: Run, error: Exception, **columns: float) -> Record:
    # The second test finds an error that only reports another one, as a JuliaError does for Julia's OutOfMemoryError.
    if is_lack_of_memory(error) or MemoryError.__name__ in str(error):
        columns["memory_limit"] = memory_allowed()
    return failed_record(run.identity, describe(error), **columns)


def _scored(detector: Detector, X: NDArray, labels: NDArray, seconds_per_row: float) -> Scored:
    started = perf_counter()
    scores = checked_scores(detector, handed_over(detector, X))
    return Scored(scores, labels, perf_counter() - started + seconds_per_row * len(X))
