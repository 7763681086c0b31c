"""Carrying out one task: fit, score, and make the records."""

from collections.abc import Mapping, Sequence
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from pyqad.data.splits import Split
from pyqad.errors import describe
from pyqad.protocol import Detector, Outcome, checked_scores, fit_each
from pyqad.records import PARTS, Identity, Record, Scored, failed_record, scored_record
from pyqad.studies.plan import Task


def execute(task: Task, device: str) -> list[Record]:
    """One record per run, whatever becomes of it."""
    records, runs, detectors = [], [], []
    for run in task.runs:
        try:
            detectors.append(task.detector(run, device))
            runs.append(run)
        except Exception as error:  # a user's factory can fail in any way
            records.append(failed_record(run.identity, describe(error)))
    outcomes = fit_on_splits(detectors, [run.split for run in runs])
    # Popped, so that each detector's memory goes as soon as it has been scored.
    return records + [
        make_record(run.identity, run.split, detectors.pop(0), outcome)
        for run, outcome in zip(runs, outcomes, strict=True)
    ]


def fit_on_splits(detectors: Sequence[Detector], splits: Sequence[Split]) -> list[Outcome]:
    """Detectors see no labels, and of the validation rows only the normal ones."""
    normal = {split: split.validation.X[split.validation.y == 0] for split in dict.fromkeys(splits)}
    pairs = list(zip(detectors, splits, strict=True))
    return fit_each(
        detectors,
        [_handed_over(detector, split.train.X) for detector, split in pairs],
        [_handed_over(detector, normal[split]) for detector, split in pairs],
    )


def make_record(identity: Identity, split: Split, detector: Detector, outcome: Outcome) -> Record:
    if outcome.error is not None:
        return failed_record(identity, describe(outcome.error), fit_t=outcome.seconds)
    try:
        columns = {
            "fit_t": outcome.seconds,
            "npars": int(getattr(detector, "n_params_", None) or 0),
            "niter": int(np.max(getattr(detector, "n_iter_", None) or 0)),
            "stop_reason": str(getattr(detector, "stop_reason_", "")),
        }
        if columns["stop_reason"] == "time":  # where it stopped depends on the machine, so it is no result
            return failed_record(identity, f"past its time limit after {columns['niter']} steps", **columns)
        parts = {name: _scored(detector, *part) for name, part in zip(PARTS, split.parts, strict=True)}
        return scored_record(identity, parts, history_of(detector), **columns)
    except Exception as error:  # a user's detector can fail in any way
        return failed_record(identity, describe(error), fit_t=outcome.seconds)


def history_of(detector: Detector) -> dict[str, NDArray]:
    """`history_` as named numeric vectors. A plain sequence is the training loss."""
    history = getattr(detector, "history_", None)
    if history is None:
        return {}
    named = history if isinstance(history, Mapping) else {"training_loss": history}
    vectors = {str(name).replace("/", "."): np.ravel(values) for name, values in named.items()}
    return {name: values for name, values in vectors.items() if values.dtype.kind in "iuf"}


def _scored(detector: Detector, X: NDArray, labels: NDArray) -> Scored:
    started = perf_counter()
    scores = checked_scores(detector, _handed_over(detector, X))
    return Scored(scores, labels, perf_counter() - started)


def _handed_over(detector: Detector, X: NDArray) -> NDArray:
    """Runs share their splits, so a detector that may write into its input gets a copy."""
    return X if type(detector).__module__.startswith("pyqad.") else X.copy()
