"""HDF5 files that are never half written, and whose damage never passes for data."""

import errno
import io
import os
import re
import secrets
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 1 << 20
ASIDE_SUFFIX = ".partial"
# HDF5 reports a lack of memory with the same kinds of exception as damage, and only its words tell them apart.
NO_MEMORY = re.compile(r"allocation failed|(can't|unable to|couldn't|failed to) allocate|out of memory", re.IGNORECASE)


class DamagedFileError(OSError):
    """The file's content is not what was written."""


class OtherFormatError(DamagedFileError):
    """The file is sound HDF5, but not of the kind that was asked for."""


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
    """Open a file of this kind for reading. Wrong content raises DamagedFileError, and no other trouble does.

    Python reads the bytes for HDF5. So it does not matter who else has the file open, in which mode or under
    which lock, and the system's errors can be told from the file's.
    """
    name = source if isinstance(source, Path) else "the data"
    with _WatchedFile(source) if isinstance(source, Path) else nullcontext(source) as stream:
        try:
            with _opened(stream) as file:
                if "format" not in file.attrs or file.attrs["format"] != kind.encode():
                    raise OtherFormatError(f"{name} is no {kind} file: it has another format")
                if (found := file.attrs["version"]) > version:
                    raise NotImplementedError(f"{name} has format version {found}, beyond {version}; upgrade pyqad")
                yield file
        except (NotImplementedError, OtherFormatError):
            raise
        except (OSError, KeyError, ValueError, RuntimeError, OverflowError) as error:
            if code := getattr(error, "errno", None):
                raise OSError(code, os.strerror(code), str(name)) from error
            if NO_MEMORY.search(str(error)):
                raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM), str(name)) from error
            raise DamagedFileError(f"{name} is damaged, or is no {kind} file: {error}") from error


def _opened(stream: io.BufferedIOBase) -> h5py.File:
    try:
        return h5py.File(stream, "r")
    except BaseException as error:
        # h5py's frames hold an HDF5 object that refers to the stream. Python crashes on exit if that still lives.
        traceback.clear_frames(error.__traceback__)
        raise


class _WatchedFile(io.BufferedReader):
    """Keeps a failure from HDF5, and raises it on closing, in place of whatever HDF5 made of the missing bytes."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(os.fspath(path)))
        self._failure: BaseException | None = None

    def readinto(self, buffer: Any) -> int:
        try:
            return super().readinto(buffer)
        except BaseException as error:
            self._keep(error)
            np.frombuffer(buffer, np.uint8).fill(0)
            return 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return super().seek(offset, whence)
        except OSError as error:
            self._keep(error)
            return 0

    def _keep(self, error: BaseException) -> None:
        self._failure = self._failure or error.with_traceback(None)  # which would keep h5py's frames alive

    def __exit__(self, *_: object) -> None:
        failure, self._failure = self._failure, None
        self.close()
        if isinstance(failure, OSError):
            raise OSError(failure.errno, failure.strerror, self.name) from None
        if failure is not None:
            raise failure
