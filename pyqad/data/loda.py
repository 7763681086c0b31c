"""The Loda sets (Pevný, 2016) in the layout of UCI.jl: each set is a folder with one text file for each class."""

import hashlib
import os
import warnings
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

import numpy as np
import pooch
from numpy.typing import NDArray

COMMIT = "ef9bfb15f2ada7c90b810eb8c84c99110c688da5"
URL = f"https://raw.githubusercontent.com/vitskvara/UCI.jl/{COMMIT}/loda/"
ANOMALY_FILES = ("easy.txt", "medium.txt")


def names() -> list[str]:
    """Return the names of all the Loda sets."""
    return sorted({file.split("/")[0] for file in _blob_ids()})


def names_in(folder: Path) -> list[str]:
    """Return the names of the data sets in a folder that has Loda's layout."""
    if not folder.is_dir():
        raise FileNotFoundError(f"the data folder {folder} does not exist")
    found = sorted(file.parent.name for file in folder.glob("*/normal.txt"))
    if not found:
        raise ValueError(f"{folder} holds no data sets: each needs a folder of its own with a normal.txt in it")
    return found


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
    wanted = [file for file in _blob_ids() if file.startswith(f"{name}/")]
    store = pooch.create(
        path=Path(os.environ.get("PYQAD_CACHE") or pooch.os_cache("pyqad")) / f"loda-{COMMIT[:7]}",
        base_url=os.environ.get("PYQAD_LODA_URL", URL),
        registry=dict.fromkeys(wanted),
    )
    for file in wanted:
        try:
            store.fetch(file, downloader=partial(_download_checked, _blob_ids()[file]))
        except OSError as error:
            raise OSError(
                f"cannot download {file}: {error}. Offline, give a folder of Loda sets with --data, "
                f"or leave out --datasets to use the bundled sets."
            ) from error
    return store.abspath / name


@cache
def _blob_ids() -> dict[str, str]:
    """Return Git's hash of each file at the pinned commit."""
    return dict(line.split() for line in (files(__package__) / "loda-files.txt").read_text().splitlines())


def _download_checked(blob_id: str, url: str, output: str, store: pooch.Pooch) -> None:
    pooch.HTTPDownloader()(url, output, store)
    content = Path(output).read_bytes()
    if hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() != blob_id:
        raise OSError(f"{url} is not the file of commit {COMMIT[:7]}")


def _read_rows(file: Path) -> NDArray:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a class may have no rows
            return np.loadtxt(file, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise ValueError(f"{file} must hold numbers separated by spaces, with no header: {error}") from error
