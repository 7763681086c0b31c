"""HDF5 files that are never half written, and whose damage never passes for data."""

import io
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 1 << 20
ASIDE_SUFFIX = ".partial"


class DamagedFileError(OSError):
    """The file's content is not what was written."""


def hdf5_image(kind: str, version: int, fill: Callable[[h5py.File], None]) -> bytes:
    """A file built in memory: HDF5 does not recover from a failed write, and Python does."""
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:  # this format checksums its metadata
        # Text has a fixed length throughout: HDF5 keeps other text in a heap that has no checksum.
        file.attrs.update(format=np.bytes_(kind), version=version)
        fill(file)
    return image.getvalue()


def write_vector(group: h5py.Group, name: str, values: NDArray) -> None:
    if len(values):
        pieces = 1 + values.nbytes // CHUNK_BYTES
        group.create_dataset(name, data=values, chunks=(-(-len(values) // pieces),), fletcher32=True)
    else:
        group.create_dataset(name, data=values)


def write_atomically(path: Path, content: bytes) -> None:
    """Write aside and rename into place, so that a crash or a full disk leaves what was there."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    aside = path.with_name(f".{path.name}.{secrets.token_hex(6)}{ASIDE_SUFFIX}")
    try:
        with aside.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        aside.replace(path)
    except OSError as error:  # a failed write names no file, or the one aside
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        aside.unlink(missing_ok=True)
    with suppress(OSError):  # to outlast a power cut; some systems cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def checked_hdf5(source: Path | io.BytesIO, kind: str, version: int) -> Iterator[h5py.File]:
    """Open a file of this kind for reading. What goes wrong while it is read counts as damage."""
    name = source if isinstance(source, Path) else "the data"
    try:
        with h5py.File(source, "r", locking=False) as file:
            if file.attrs.get("format") != kind.encode():
                raise ValueError("it has another format")
            if (found := file.attrs["version"]) > version:
                raise NotImplementedError(f"{name} has format version {found}, beyond {version}; upgrade pyqad")
            yield file
    except NotImplementedError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        if code := getattr(error, "errno", None):  # the system's complaint, not the file's fault
            raise OSError(code, os.strerror(code), str(name)) from error
        raise DamagedFileError(f"{name} is damaged, or is no {kind} file: {error}") from error
