"""Model files: HDF5, with hyperparameters as JSON and state as plain arrays. See docs/results.md.

A file names a registered model at most. It never names code to run.
"""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pyqad.catalogue import MODELS
from pyqad.digests import exact_json
from pyqad.errors import describe
from pyqad.files import DamagedFileError, checked_hdf5, hdf5_image, write_atomically, write_vector

FORMAT = "pyqad-model"
VERSION = 3
TABLE = "tabledetector"

State = dict[str, NDArray]  # a fitted detector as named arrays; a slash in a name makes a group


def nest(prefix: str, state: Mapping[str, Any]) -> State:
    return {f"{prefix}/{name}": np.asarray(value) for name, value in state.items()}


def nest_fields(prefix: str, part: Any) -> State:
    """`nest` the fields of a dataclass, and not what it has cached beside them."""
    return nest(prefix, {field.name: getattr(part, field.name) for field in fields(part)})


def unnest(prefix: str, state: State) -> State:
    return {name.partition("/")[2]: value for name, value in state.items() if name.startswith(f"{prefix}/")}


def save(detector: Any, path: str | PathLike[str]) -> None:
    write_atomically(Path(path), to_bytes(detector))


def can_be_saved(detector: Any) -> bool:
    return callable(getattr(detector, "get_state", None))


def contents(detector: Any, *, calibrate: bool = True) -> tuple[dict[str, Any], State]:
    """Return the header and the state that a model file holds.

    Without `calibrate`, a calibration that is not made yet is left so, and its rows are stored in its place.
    """
    if not can_be_saved(detector):
        raise TypeError(f"{type(detector).__name__} cannot be saved: it needs get_state() and set_state(state)")
    if calibrate and hasattr(detector, "calibrator_"):
        detector.calibrate()
    state = {name: np.asarray(value) for name, value in detector.get_state().items()}
    for name, array in state.items():
        if array.dtype.kind not in "biufU":
            raise TypeError(f"the state's {name!r} must be an array of numbers or text; got dtype {array.dtype}")
    return _recipe(detector) | {"shapes": {name: array.shape for name, array in state.items()}}, state


def to_bytes(detector: Any, *, calibrate: bool = True) -> bytes:
    """Return the model file that holds a detector's `contents`."""
    header, state = contents(detector, calibrate=calibrate)

    def fill(file: h5py.File) -> None:
        write_vector(file, "header", np.frombuffer(exact_json(header).encode(), np.uint8))
        for name, array in state.items():
            write_vector(file, f"state/{name}", _stored(array).ravel())

    return hdf5_image(FORMAT, VERSION, fill)


def _recipe(detector: Any) -> dict[str, Any]:
    """The model's name and hyperparameters, with those of the detector inside a `TableDetector`."""
    kind = type(detector)
    parameters = detector.get_params(deep=False) if hasattr(detector, "get_params") else {}
    if isinstance(parameters.get("random_state"), np.random.RandomState):
        parameters["random_state"] = None
    name = kind.__name__.lower()
    if not (kind.__module__.startswith("pyqad.") and name in (*MODELS, TABLE)):
        name = f"{kind.__module__}:{kind.__qualname__}"
    if name == TABLE:
        parameters["detector"] = _recipe(detector.unfitted_detector())
    return {"model": name, "parameters": parameters}


def read(source: Path | io.BytesIO) -> tuple[int, dict[str, Any], State]:
    """The version of the file's format, its header and its state."""
    with as_damage(source), checked_hdf5(source, FORMAT, VERSION) as file:
        header = json.loads(_vector(file, "header").tobytes())
        return int(file.attrs["version"]), header, shaped(header, lambda name: _vector(file, f"state/{name}"))


def shaped(header: Mapping[str, Any], vector_of: Callable[[str], NDArray]) -> State:
    """The state that a header of `contents` describes, from its arrays as they are stored, which is flat."""
    return {name: vector_of(name).reshape(shape) for name, shape in header["shapes"].items()}


@contextmanager
def as_damage(source: Path | io.BytesIO) -> Iterator[None]:
    """Around code that trusts the parts of a model file to belong together."""
    try:
        yield
    except NotImplementedError:
        raise
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        name = source if isinstance(source, Path) else "the data"
        raise DamagedFileError(f"{name} is damaged: its parts do not make a model ({describe(error)})") from error


def _vector(file: h5py.File, name: str) -> NDArray:
    """Only what lies in this file, as it was written: HDF5 can also point at other files, and ask for plugins."""
    data = file[name]
    filters = data.id.get_create_plist().get_nfilters()
    if data.file != file or data.external or data.is_virtual or filters != data.fletcher32:
        raise ValueError(f"{name} is not stored plainly")
    if data.dtype.kind not in "biufS" or data.nbytes > file.id.get_filesize():
        raise ValueError(f"{name} has an impossible type or size")
    return np.strings.decode(data[()]) if data.dtype.kind == "S" else data[()]


def _stored(array: NDArray) -> NDArray:
    return np.asarray(np.strings.encode(array)) if array.dtype.kind == "U" else array
