"""Making a detector again from its model file. A file names one of pyqad's models at most, and never code to run."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

from pyqad.catalogue import MODELS
from pyqad.detectors import model_files
from pyqad.detectors.migrations import migrated
from pyqad.protocol import Factory
from pyqad.registry import find_factory, takes


def load(path: str | PathLike[str], *, device: str = "auto", factory: Factory | None = None) -> Any:
    """Read a detector that `save` or `pyqad fit` has written.

    Parameters
    ----------
    path : str or path
        The model file.
    device : str, default="auto"
        Where the detector scores rows: "auto", "cpu", "cuda" or "cuda:N".
    factory : callable, default=None
        The class of a detector of your own. A file never names code to run, so only you can say which it is.

    Returns
    -------
    detector
        A fitted detector that gives the scores which it gave before it was saved.
    """
    return _restored(Path(path), device, factory)


def from_bytes(data: bytes, *, device: str = "auto", factory: Factory | None = None) -> Any:
    """`load`, for the content of a model file."""
    return _restored(io.BytesIO(data), device, factory)


def _restored(source: Path | io.BytesIO, device: str, factory: Factory | None) -> Any:
    stored = model_files.read(source)
    with model_files.as_damage(source):
        return from_contents(*stored, device=device, factory=factory)


def from_contents(
    version: int, header: dict[str, Any], state: model_files.State, *, device: str, factory: Factory | None
) -> Any:
    """Make a detector of the header and the state that a model file of this version holds."""
    header, state = migrated(version, header, state)
    detector = _build(header, device, factory)
    detector.set_state(state)
    return detector


def _build(recipe: dict[str, Any], device: str, factory: Factory | None) -> Any:
    name, parameters = recipe["model"], dict(recipe["parameters"])
    if name == model_files.TABLE:
        if parameters["detector"]["model"] == model_files.TABLE:
            raise TypeError("one TableDetector holds another")
        parameters["detector"] = _build(parameters["detector"], device, factory)
        from pyqad.tables.detector import TableDetector  # pandas and Arrow are slow to import

        factory = TableDetector
    elif factory is None:
        if name not in MODELS:
            raise ValueError(f"the file holds a {name}; pass that class as factory= to load it")
        factory = find_factory(name)
    if takes(factory, "device"):
        parameters["device"] = device
    if isinstance(parameters.get("interval"), list):
        parameters["interval"] = tuple(parameters["interval"])
    return factory(**parameters)
