"""Writing files whole or not at all, and reading HDF5 files so that damage never passes for data."""

import errno
import io
import os
import re
import secrets
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 1 << 20
ASIDE_SUFFIX = ".partial"  # ends the name of a file that is still being written
# HDF5 reports a lack of memory with the same kinds of exception as damage, and only its words tell them apart.
NO_MEMORY = re.compile(r"allocation failed|(can't|unable to|couldn't|failed to) allocate|out of memory", re.IGNORECASE)


class DamagedFileError(OSError):
    """The file's content is not what was written."""


class OtherFormatError(DamagedFileError):
    """The file is sound HDF5, but not of the kind that was asked for."""


def hdf5_image(kind: str, version: int, fill: Callable[[h5py.File], None]) -> bytes:
    """Build an HDF5 file in memory, because HDF5 does not recover from a failed write to a disk.

    Parameters
    ----------
    kind : str
        The name of the format, which `checked_hdf5` checks when it opens the file.
    version : int
        The version of that format.
    fill : callable
        Is given the open file, and writes the content.

    Returns
    -------
    bytes
        The whole file.
    """
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:  # this format checksums its metadata
        # All text is stored with a fixed length, because HDF5 keeps other text in a heap that has no checksum.
        file.attrs.update(format=np.bytes_(kind), version=version)
        fill(file)
    return image.getvalue()


def write_vector(group: h5py.Group, name: str, values: NDArray) -> None:
    """Store a one-dimensional array in `group` under `name`, with a checksum for each of its chunks."""
    if len(values):
        pieces = 1 + values.nbytes // CHUNK_BYTES
        group.create_dataset(name, data=values, chunks=(-(-len(values) // pieces),), fletcher32=True)
    else:
        group.create_dataset(name, data=values)


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path` with `atomic_stream`."""
    with atomic_stream(path) as stream:
        stream.write(content)


def require_folder(path: Path) -> None:
    """Raise FileNotFoundError unless the folder that is to hold `path` exists."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")


@contextmanager
def atomic_stream(path: Path, finish: Callable[[Path], None] | None = None) -> Iterator[IO[bytes]]:
    """Open a stream whose content takes the place of a file only if the block ends without an error.

    The content goes to a temporary file in the same folder, which is then renamed. A crash or a full disk therefore
    leaves whatever was there before.

    Parameters
    ----------
    path : Path
        The file to write or replace.
    finish : callable, default=None
        Is given the path of the complete temporary file just before the rename, which it can prevent by raising.

    Yields
    ------
    binary stream
        The temporary file, which can also be read.

    Examples
    --------
    >>> with atomic_stream(Path("note.txt")) as stream:
    ...     _ = stream.write(b"whole")
    >>> Path("note.txt").read_text()
    'whole'
    """
    require_folder(path)
    # The end of the name is enough to know the file by, and the whole of it could make this name too long.
    aside = path.with_name(f".{path.name[-50:]}.{secrets.token_hex(6)}{ASIDE_SUFFIX}")
    try:
        with aside.open("w+b") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if finish:
            finish(aside)
        aside.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(aside)):  # a failed write names no file, or the temporary one
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        aside.unlink(missing_ok=True)
    with suppress(OSError):  # this makes the rename outlast a power cut, but some systems cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def checked_hdf5(source: Path | io.BytesIO, kind: str, version: int) -> Iterator[h5py.File]:
    """Open a file from `hdf5_image` for reading, and tell damage from every other kind of trouble.

    Python reads the bytes on behalf of HDF5. So it does not matter who else has the file open, in which mode or under
    which lock, and an error of the system is never taken for damage.

    Parameters
    ----------
    source : Path or BytesIO
        The file, or its content.
    kind : str
        The name of the format that the file must have.
    version : int
        The newest version of that format that the caller can read.

    Yields
    ------
    h5py.File
        The open file.

    Raises
    ------
    DamagedFileError
        If the content is wrong, also when that shows only inside the block.
    NotImplementedError
        If the file has a newer version.
    """
    name = source if isinstance(source, Path) else "the data"
    with _WatchedFile(source) if isinstance(source, Path) else nullcontext(source) as stream:
        try:
            with _opened(stream) as file:
                if "format" not in file.attrs or file.attrs["format"] != kind.encode():
                    raise OtherFormatError(f"{name} is no {kind} file: it has another format")
                refuse_newer(name, file.attrs["version"], version)
                yield file
        except NotImplementedError, OtherFormatError:
            raise
        except (OSError, KeyError, ValueError, RuntimeError, OverflowError) as error:
            if code := getattr(error, "errno", None):
                raise OSError(code, os.strerror(code), str(name)) from error
            if NO_MEMORY.search(str(error)):
                raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM), str(name)) from error
            raise DamagedFileError(f"{name} is damaged, or is no {kind} file: {error}") from error


def refuse_newer(name: object, version: int, newest: int) -> None:
    """Raise NotImplementedError if something that was stored has a version beyond the newest one that can be read."""
    if version > newest:
        raise NotImplementedError(f"{name} has format version {version}, beyond {newest}; upgrade pyqad")


def _opened(stream: io.BufferedIOBase) -> h5py.File:
    try:
        return h5py.File(stream, "r")
    except BaseException as error:
        # h5py's frames hold an HDF5 object that refers to the stream. Python crashes on exit if that still lives.
        traceback.clear_frames(error.__traceback__)
        raise


class _WatchedFile(io.BufferedReader):
    """A file that hides a failed read from HDF5, which would report damage, and raises it on closing instead."""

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
        self._failure = self._failure or error.with_traceback(None)  # a traceback would keep h5py's frames alive

    def __exit__(self, *_: object) -> None:
        failure, self._failure = self._failure, None
        self.close()
        if isinstance(failure, OSError):
            raise OSError(failure.errno, failure.strerror, self.name) from None
        if failure is not None:
            raise failure
