"""Carrying out one task: fit, score, and make the records."""

from collections.abc import Sequence
from time import perf_counter

from numpy.typing import NDArray

from pyqad.data.splits import Split
from pyqad.errors import describe
from pyqad.evaluation.records import PARTS, Record, Scored, failed_record, scored_record
from pyqad.protocol import (
    Detector,
    Outcome,
    checked_scores,
    fit_each,
    handed_over,
    history_of,
    show_anomalies,
    summary_of,
)
from pyqad.studies.limits import MEMORY_FAILURES, memory_allowed, seconds_allowed
from pyqad.studies.tasks import Run, Task

NATURAL_ENDS = ("patience", "max_iter")  # the reasons for which a complete fit stops


def execute(task: Task, device: str) -> list[Record]:
    """One record per run, whatever becomes of it."""
    records, runs, detectors = [], [], []
    for run in task.runs:
        try:
            detectors.append(task.detector(run, device))
            runs.append(run)
        except Exception as error:  # a user's factory can fail in any way
            records.append(raised_record(run, error))
    outcomes = fit_on_splits(detectors, [run.split for run in runs])
    # Popped, so that each detector's memory goes as soon as it has been scored.
    return records + [
        make_record(task, run, detectors.pop(0), outcome) for run, outcome in zip(runs, outcomes, strict=True)
    ]


def fit_on_splits(detectors: Sequence[Detector], splits: Sequence[Split]) -> list[Outcome]:
    """Of the validation rows, detectors see only the normal ones, unless they ask for labels."""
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


def make_record(task: Task, run: Run, detector: Detector, outcome: Outcome) -> Record:
    limit = seconds_allowed(task.time_limit)
    # A model that is told the limit may stop there without saying so, or raise an error.
    is_late = "max_train_time" in task.model.host_keywords and outcome.seconds >= limit
    if outcome.error is not None:
        return raised_record(run, outcome.error, fit_t=outcome.seconds, **{"time_limit": limit} if is_late else {})
    try:
        columns = {"fit_t": outcome.seconds} | summary_of(detector)
        # Where it stopped depends on the machine, so it is no result.
        if columns["stop_reason"] == "time" or (is_late and columns["stop_reason"] not in NATURAL_ENDS):
            reason = f"past its time limit after {columns['niter']} steps"
            return failed_record(run.identity, reason, time_limit=limit, **columns)
        parts = {name: _scored(detector, *part) for name, part in zip(PARTS, run.split.parts, strict=True)}
        return scored_record(run.identity, parts, history_of(detector), **columns)
    except Exception as error:  # a user's detector can fail in any way
        return raised_record(run, error, fit_t=outcome.seconds)


def raised_record(run: Run, error: Exception, **columns: float) -> Record:
    if any(sign in describe(error) for sign in MEMORY_FAILURES):
        columns["memory_limit"] = memory_allowed()
    return failed_record(run.identity, describe(error), **columns)


def _scored(detector: Detector, X: NDArray, labels: NDArray) -> Scored:
    started = perf_counter()
    scores = checked_scores(detector, handed_over(detector, X))
    return Scored(scores, labels, perf_counter() - started)
