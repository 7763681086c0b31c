"""The requests that Julia may make of Python, over either transport. julia/src/models.jl is the other end.

Python keeps the detectors that it has fitted, and Julia refers to each by a token. When Julia's garbage collector frees
a model, its token arrives with the next request, in the list `dropped`.
"""

import inspect
import io
import json
import os
import secrets
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyqad import __version__, loading
from pyqad.bridge.transport import Message
from pyqad.bridge.transport.wire import plain, receive, send
from pyqad.detectors import model_files
from pyqad.digests import exact_json
from pyqad.files import DamagedFileError, refuse_newer
from pyqad.protocol import Detector, checked_scores, fit_each, handed_over, history_of, show_anomalies, summary_of
from pyqad.registry import find_factory, registered_name, takes

# GenerativeAD.jl's scripts give these keywords to every model. They are dropped for a detector that does not take them.
UPSTREAM_KEYWORDS = ("idim", "max_train_time", "patience", "check_interval", "ae_check_every")
# Some of those scripts have other names for our keywords. These count only for a detector that takes our name alone.
OUR_NAMES = {"batch_size": "batchsize", "lr_svdd": "lr", "iters": "max_iter", "check_every": "check_interval"}
# The script of SPTN samples these from one value each. Our SPTN has no choice of either: its maps are affine, and it
# makes its rotations of reflections.
FIXED_IN_SPTN = {"activation": "identity", "unitary": "butterfly"}
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

OBJECTS: dict[str, Any] = {}


def answer(message: Message, operations: Mapping[str, Callable[..., Any]]) -> Message:
    """Call the operation that a request names, and return a reply with its value or with its error."""
    for token in message["dropped"]:
        OBJECTS.pop(token, None)
    try:
        return {"value": plain(operations[message["operation"]](**message["arguments"]))}
    except (Exception, SystemExit) as error:  # every error is passed on to the caller in Julia
        return _failure(error)


def status() -> Message:
    """Tell which Python answers, and how many objects it keeps for Julia."""
    return {"python": sys.executable, "version": __version__, "pid": os.getpid(), "objects": len(OBJECTS)}


def check(model: str, parameters: Mapping[str, Any]) -> None:
    """Raise an error for an unknown model or parameter, so that a misspelling fails where Julia makes the model."""
    factory = _bound(model, parameters)
    inspect.signature(factory.func).bind_partial(**factory.keywords)


def fit(jobs: Sequence[Message]) -> list[Message]:
    """Fit one detector for each job, in stacks where that is possible.

    A job has the entries `model`, `parameters`, `X`, `X_val` and `anomalies`. Its reply has either an error, or the
    fitted detector's token, history and saved state.
    """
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
        each if "error" in each else each | {"token": keep(detector)}
        for detector, each in zip(detectors, fits, strict=True)
    ]


def score(token: str, X: NDArray) -> NDArray | None:
    """Return the anomaly scores of the rows, or None if this Python does not have the detector."""
    return checked_scores(OBJECTS[token], handed_over(OBJECTS[token], X)) if token in OBJECTS else None


def restore(model: str, parameters: Mapping[str, Any], state: NDArray) -> str:
    """Rebuild a detector from the state that `fit` gave to Julia, or from a model file, and return its new token."""
    data, device, factory = state.tobytes(), parameters.get("device", "auto"), _bound(model, parameters)
    if data.startswith(HDF5_SIGNATURE):
        return keep(loading.from_bytes(data, device=device, factory=factory))
    return keep(loading.from_contents(*_unpacked(data), device=device, factory=factory))


def save(token: str, path: str) -> bool | None:
    """Write a model file and return True, or return None if this Python does not have the detector."""
    if token not in OBJECTS:
        return None
    model_files.save(OBJECTS[token], path)
    return True


def load(path: str, model: str | None, parameters: Mapping[str, Any]) -> Message:
    """Load a model file, and return the detector's name, parameters and token. Only a user's class needs `model`."""
    factory = None if model is None else _bound(model, parameters)
    detector = loading.load(path, device=parameters.get("device", "auto"), factory=factory)
    saved = detector.get_params(deep=False) if model is None else parameters
    return {"model": model or type(detector).__name__, "parameters": saved, "token": keep(detector)}


def call_experiment(token: str, method: str, keywords: Mapping[str, Any]) -> Any:
    """Call a method of the `Experiment` that has this token."""
    return getattr(OBJECTS[token], method)(**keywords)


def _bound(model: str, parameters: Mapping[str, Any]) -> partial[Detector]:
    factory = find_factory(model)
    keywords = dict(parameters)
    for name, value in parameters.items():
        ours = OUR_NAMES.get(name)
        if name in UPSTREAM_KEYWORDS and not takes(factory, name):
            del keywords[name]
        elif ours and takes(factory, ours) and not takes(factory, name):
            if ours in parameters:
                raise TypeError(f"{name} is another name for {ours}; give only one of them")
            keywords[ours] = keywords.pop(name)
        elif name in FIXED_IN_SPTN and registered_name(factory) == "sptn":
            del keywords[name]
            if value != (only := FIXED_IN_SPTN[name]):
                raise ValueError(f"pyqad's SPTN has no choice of {name}, and takes only {only}; got {value!r}")
    return partial(factory, **keywords)


def _described(detector: Detector) -> Message:
    state = _packed(detector) if model_files.can_be_saved(detector) else b""
    return summary_of(detector) | {"history": history_of(detector), "state": state}


def _packed(detector: Detector) -> bytes:
    """Return what a model file would hold, as one message. Every fit pays for this, and HDF5 is ten times slower."""
    header, state = model_files.contents(detector, calibrate=False)
    arrays = {name: (array.dtype.str, array.tobytes()) for name, array in state.items()}
    send(stream := io.BytesIO(), plain({"version": model_files.VERSION, "header": exact_json(header), "state": arrays}))
    return stream.getvalue()


def _unpacked(data: bytes) -> tuple[int, dict[str, Any], model_files.State]:
    try:
        message = receive(io.BytesIO(data).read)
    except EOFError, ConnectionError:
        raise DamagedFileError("the state of this model is damaged; fit it again") from None
    refuse_newer("this model", message["version"], model_files.VERSION)
    header = json.loads(message["header"])
    vectors = {name: np.frombuffer(raw, dtype) for name, (dtype, raw) in message["state"].items()}
    return message["version"], header, model_files.shaped(header, vectors.__getitem__)


def keep(value: Any) -> str:
    """Keep an object for Julia, and return its token."""
    # Tokens are random, so that a model that was saved with its token never refers to an object of a later Python.
    token = secrets.token_hex(12)
    OBJECTS[token] = value
    return token


def _failure(error: BaseException) -> Message:
    return {"kind": type(error).__name__, "error": "".join(traceback.format_exception(error))}


OPERATIONS: dict[str, Callable[..., Any]] = {
    operation.__name__: operation for operation in (status, check, fit, score, restore, save, load, call_experiment)
}
