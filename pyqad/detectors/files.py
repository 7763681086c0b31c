"""Model files: HDF5, with hyperparameters as JSON and state as plain arrays. See docs/results.md.

A file names a registered model at most. It never names code to run.
"""

import io
import json
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pyqad.digests import exact_json
from pyqad.files import checked_hdf5, hdf5_image, write_atomically, write_vector
from pyqad.protocol import Factory
from pyqad.registry import MODELS, find_factory, takes

FORMAT = "pyqad-model"
VERSION = 1


def save(detector: Any, path: str | PathLike[str]) -> None:
    write_atomically(Path(path), to_bytes(detector))


def load(path: str | PathLike[str], *, device: str = "auto", factory: Factory | None = None) -> Any:
    """The saved detector, on `device`. A detector of your own needs the `factory` that makes it."""
    return _read(Path(path), device, factory)


def to_bytes(detector: Any) -> bytes:
    kind = type(detector)
    if not hasattr(detector, "get_state"):
        raise TypeError(f"{kind.__name__} cannot be saved: it needs get_state() and set_state(state)")
    state = {name: np.asarray(value) for name, value in detector.get_state().items()}
    parameters = detector.get_params(deep=False) if hasattr(detector, "get_params") else {}
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None
    ours = kind.__module__.startswith("pyqad.") and kind.__name__.lower() in MODELS
    header = {
        "model": kind.__name__.lower() if ours else f"{kind.__module__}:{kind.__qualname__}",
        "parameters": parameters,
        "shapes": {name: array.shape for name, array in state.items()},
    }

    def fill(file: h5py.File) -> None:
        write_vector(file, "header", np.frombuffer(exact_json(header).encode(), np.uint8))
        for name, array in state.items():
            write_vector(file, f"state/{name}", _stored(name, array).ravel())

    return hdf5_image(FORMAT, VERSION, fill)


def from_bytes(data: bytes, *, device: str = "auto", factory: Factory | None = None) -> Any:
    return _read(io.BytesIO(data), device, factory)


def _read(source: Path | io.BytesIO, device: str, factory: Factory | None) -> Any:
    with checked_hdf5(source, FORMAT, VERSION) as file:
        header = json.loads(file["header"][()].tobytes())
        state = {name: _restored(file["state"][name][()]).reshape(shape) for name, shape in header["shapes"].items()}
    if factory is None:
        if header["model"] not in MODELS:
            raise ValueError(f"the file holds a {header['model']}; pass that class as factory= to load it")
        factory = find_factory(header["model"])
    parameters = header["parameters"] | ({"device": device} if takes(factory, "device") else {})
    if isinstance(parameters.get("interval"), list):
        parameters["interval"] = tuple(parameters["interval"])
    detector: Any = factory(**parameters)
    detector.set_state(state)
    return detector


def _stored(name: str, array: NDArray) -> NDArray:
    if array.dtype.kind not in "biufU":
        raise TypeError(f"the state's {name!r} must be an array of numbers or text; got dtype {array.dtype}")
    return np.asarray(np.strings.encode(array)) if array.dtype.kind == "U" else array


def _restored(vector: NDArray) -> NDArray:
    return np.strings.decode(vector) if vector.dtype.kind == "S" else vector
