"""Reading the files of a folder while other processes, on this machine or another, add to it and merge its files."""

import errno
import fnmatch
import os
import time
from collections.abc import Callable
from pathlib import Path

from pyqad.files import DamagedFileError

PAUSES = (0.0, 0.01, 0.05, 0.2, 0.5, 1.0)  # the seconds to wait before each new attempt after a stale handle


def patiently[T](action: Callable[[Path], T], path: Path) -> T:
    """Call `action` on the path, and again while NFS reports a stale handle.

    A stale handle means that another machine has removed the file. A new attempt looks the name up again, and so
    either finds the file's replacement or raises FileNotFoundError.
    """
    for pause in PAUSES:
        try:
            return action(path)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause)
    return action(path)


def listed(folder: Path, pattern: str) -> list[Path]:
    """List the matching files. Unlike `Path.glob`, this never takes a folder that it cannot read for an empty one."""
    try:
        names = patiently(os.listdir, folder)
    except FileNotFoundError, NotADirectoryError:
        raise FileNotFoundError(f"there is no results folder at {folder}") from None
    return [folder / name for name in sorted(fnmatch.filter(names, pattern))]


def read_files[T](
    folder: Path, pattern: str, read: Callable[[Path], T]
) -> tuple[dict[Path, T], dict[Path, DamagedFileError]]:
    """Read all matching files, and return what the healthy ones hold and what is wrong with the damaged ones.

    An error of the system, such as a lack of permission, says nothing about a file's health and is raised.
    """
    contents: dict[Path, T] = {}
    damaged: dict[Path, DamagedFileError] = {}
    seen: set[Path] = set()
    # A merge may replace files meanwhile, so list the folder until it shows nothing new.
    while unseen := [path for path in listed(folder, pattern) if path not in seen]:
        seen.update(unseen)
        for path in unseen:
            try:
                contents[path] = _read_twice(read, path)
            except DamagedFileError as error:
                damaged[path] = error
            except OSError as error:
                if not _has_gone(path, error):
                    raise
    return contents, damaged


def _read_twice[T](read: Callable[[Path], T], path: Path) -> T:
    """Read a file again if it looks damaged. Real damage shows twice, but a change during the reading does not."""
    try:
        return patiently(read, path)
    except DamagedFileError:
        return patiently(read, path)


def _has_gone(path: Path, error: OSError) -> bool:
    if error.errno == errno.ESTALE:
        return path not in listed(path.parent, "*")
    return isinstance(error, FileNotFoundError)
