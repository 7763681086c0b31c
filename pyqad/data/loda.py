"""The Loda sets (Pevný, 2016) in the layout of UCI.jl: each set is a folder with one text file for each class."""

import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pyqad.data.downloads import Source

SOURCE = Source("loda", "vitskvara/UCI.jl", "ef9bfb15f2ada7c90b810eb8c84c99110c688da5", "loda")
ANOMALY_FILES = ("easy.txt", "medium.txt")


def names() -> list[str]:
    """Return the names of all the Loda sets."""
    return sorted({file.split("/")[0] for file in SOURCE.hashes})


def names_in(folder: Path) -> list[str]:
    """Return the names of the data sets in a folder that has Loda's layout."""
    return sorted(file.parent.name for file in folder.glob("*/normal.txt"))


def read(folder: Path) -> tuple[NDArray, NDArray]:
    """Return the normal rows of a set, and its easy anomalies followed by its medium ones."""
    normal = _read_rows(folder / "normal.txt")
    parts = {name: _read_rows(folder / name) for name in ANOMALY_FILES if (folder / name).exists()}
    parts = {name: rows for name, rows in parts.items() if rows.size}
    if not parts or not normal.size:
        raise ValueError(f"{folder} needs rows in normal.txt, and in {' or '.join(ANOMALY_FILES)}")
    for name, rows in parts.items():
        if rows.shape[1] != normal.shape[1]:
            raise ValueError(f"{folder / name} has {rows.shape[1]} columns, but normal.txt has {normal.shape[1]}")
    return normal, np.concatenate(list(parts.values()))


def download(name: str) -> Path:
    """Fetch whatever the cache lacks of a Loda set, and return the set's folder there."""
    paths = [SOURCE.download(file) for file in SOURCE.hashes if file.startswith(f"{name}/")]
    return paths[0].parent


def _read_rows(file: Path) -> NDArray:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a class may have no rows
            return np.loadtxt(file, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise ValueError(f"{file} must hold numbers separated by spaces, with no header: {error}") from error
