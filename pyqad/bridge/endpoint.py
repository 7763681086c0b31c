"""What Julia may ask of Python, over either transport. julia/src/models.jl is the other end."""

import inspect
import os
import secrets
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pyqad import __version__, loading
from pyqad.bridge.options import experiment_parser
from pyqad.bridge.wire import Message, plain
from pyqad.detectors import model_files
from pyqad.protocol import Detector, checked_scores, fit_each, handed_over, history_of, show_anomalies, summary_of
from pyqad.registry import find_factory, takes

# Upstream's scripts give these to every model, so a detector that has no use for them is not given them.
UPSTREAM_KEYWORDS = ("idim", "max_train_time", "patience", "check_interval")

OBJECTS: dict[str, Any] = {}


def answer(message: Message) -> Message:
    for token in message["dropped"]:
        OBJECTS.pop(token, None)
    try:
        return {"value": plain(OPERATIONS[message["operation"]](**message["arguments"]))}
    except (Exception, SystemExit) as error:  # all of them belong to the caller in Julia
        return _failure(error)


def status() -> Message:
    return {"python": sys.executable, "version": __version__, "pid": os.getpid(), "objects": len(OBJECTS)}


def check(model: str, parameters: Mapping[str, Any]) -> None:
    """So that a misspelt name fails where the model is made."""
    factory = _bound(model, parameters)
    inspect.signature(factory.func).bind_partial(**factory.keywords)


def fit(jobs: Sequence[Message]) -> list[Message]:
    detectors = [_bound(job["model"], job["parameters"])() for job in jobs]
    Xs, X_vals = (
        [None if job[rows] is None else handed_over(each, job[rows]) for each, job in zip(detectors, jobs, strict=True)]
        for rows in ("X", "X_val")
    )
    fits = []
    for detector, job, outcome in zip(detectors, jobs, fit_each(detectors, Xs, X_vals), strict=True):
        error = (outcome if job["anomalies"] is None else show_anomalies(detector, outcome, job["anomalies"])).error
        fits.append(_described(detector) if error is None else _failure(error))
    return [
        each if "error" in each else each | {"token": _keep(detector)}
        for detector, each in zip(detectors, fits, strict=True)
    ]


def score(token: str, X: NDArray) -> NDArray | None:
    """None for a model that was fitted by another Python, or has been freed."""
    return checked_scores(OBJECTS[token], handed_over(OBJECTS[token], X)) if token in OBJECTS else None


def restore(model: str, parameters: Mapping[str, Any], state: NDArray) -> str:
    device = parameters.get("device", "auto")
    return _keep(loading.from_bytes(state.tobytes(), device=device, factory=_bound(model, parameters)))


def save(token: str, path: str) -> bool | None:
    """None for a model that was fitted by another Python, or has been freed."""
    if token not in OBJECTS:
        return None
    model_files.save(OBJECTS[token], path)
    return True


def load(path: str, model: str | None, parameters: Mapping[str, Any]) -> Message:
    factory = None if model is None else _bound(model, parameters)
    detector = loading.load(path, device=parameters.get("device", "auto"), factory=factory)
    saved = detector.get_params(deep=False) if model is None else parameters
    return {"model": model or type(detector).__name__, "parameters": saved, "token": _keep(detector)}


def open_experiment(arguments: Sequence[str], project: str) -> Message | int:
    """What the script needs to know, or an exit status if there is nothing to run."""
    from pyqad.bridge.experiment import Experiment

    parser = experiment_parser()
    try:
        try:
            experiment = Experiment(parser.parse_args(arguments), Path(project))
        except (ValueError, OSError) as error:
            parser.error(str(error))
    except SystemExit as exit_:
        return int(exit_.code or 0)
    return experiment.setup() | {"token": _keep(experiment)}


def call_experiment(token: str, method: str, keywords: Mapping[str, Any]) -> Any:
    return getattr(OBJECTS[token], method)(**keywords)


def _bound(model: str, parameters: Mapping[str, Any]) -> partial[Detector]:
    factory = find_factory(model)
    unwanted = {name for name in UPSTREAM_KEYWORDS if name in parameters and not takes(factory, name)}
    return partial(factory, **{name: value for name, value in parameters.items() if name not in unwanted})


def _described(detector: Detector) -> Message:
    state = model_files.to_bytes(detector, calibrate=False) if model_files.can_be_saved(detector) else b""
    return summary_of(detector) | {"history": history_of(detector), "state": state}


def _keep(value: Any) -> str:
    # Random, so that a model saved with its token can never name an object of a later Python.
    token = secrets.token_hex(12)
    OBJECTS[token] = value
    return token


def _failure(error: BaseException) -> Message:
    return {"kind": type(error).__name__, "error": "".join(traceback.format_exception(error))}


OPERATIONS: dict[str, Callable[..., Any]] = {
    operation.__name__: operation
    for operation in (status, check, fit, score, restore, save, load, open_experiment, call_experiment)
}
