"""OddBench, OvRBench and ADBench: collections in which each data set is one .npz file."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from pyqad.data.downloads import Source

OUTFORMER = "psorus/Outformer", "99aebce03692d1a21a4e9ccaac097fe2cc73eceb"
ADBENCH = "Minqi824/ADBench", "3dac8221081e190f157d78e93bfa8867f90d0965"


@dataclass(frozen=True)
class Collection:
    """The sets of a source, or one half of them."""

    source: Source
    prefix: str = ""  # of its sets' names, where those would be the same as Loda's
    half: int | None = None  # the parity of the last byte of the SHA-256 of a set's name

    def files(self, data: Path | None) -> dict[str, str | Path]:
        """Each set's name, with the path of its file in `data`, or with the name of the file to download."""
        found: list[str] | list[Path] = list(self.source.hashes) if data is None else self._files_in(data)
        return {self.prefix + Path(file).stem: file for file in found if self._holds(Path(file).stem)}

    def _holds(self, name: str) -> bool:
        return self.half in (None, hashlib.sha256(name.encode()).digest()[-1] % 2)

    def _files_in(self, data: Path) -> list[Path]:
        """`data` may be the repository, the collection's own folder, or one between them."""
        parts = Path(self.source.folder).parts
        for folder in (*(data.joinpath(*parts[depth:]) for depth in range(len(parts))), data / self.source.name):
            if found := files_in(folder):
                return found
        # A folder with another name may be another collection's.
        found = files_in(data)
        others = {file for each in COLLECTIONS.values() if each.source != self.source for file in each.source.hashes}
        return [file for file in found if file.name not in others]


ODDBENCH = Source("oddbench", *OUTFORMER, "benchmarks/oddbench")
COLLECTIONS = {
    "oddbench": Collection(ODDBENCH),
    "oddbench-development": Collection(ODDBENCH, half=0),
    "oddbench-held-back": Collection(ODDBENCH, half=1),
    "ovrbench": Collection(Source("ovrbench", *OUTFORMER, "benchmarks/ovrbench"), prefix="ovr-"),
    "adbench": Collection(Source("adbench", *ADBENCH, "adbench/datasets/Classical")),
}


def files_in(folder: Path) -> list[Path]:
    """The .npz files of a folder, without the hidden ones that macOS puts beside them."""
    return sorted(file for file in folder.glob("*.npz") if not file.name.startswith("."))


def read(file: Path) -> tuple[NDArray, NDArray, int | None]:
    """Return a set's normal rows, its anomalies, and how many of the normal rows its publisher meant for training."""
    try:
        with np.load(file) as arrays:
            if {"train", "test", "test_labels"} <= set(arrays):
                train, X, labels = arrays["train"], arrays["test"], arrays["test_labels"].ravel()
            elif {"X", "y"} <= set(arrays):
                train, X, labels = None, arrays["X"], arrays["y"].ravel()
            else:
                raise ValueError("it must hold the arrays train, test and test_labels, or X and y")
        if X.ndim != 2 or len(labels) != len(X) or not np.isin(labels, (0, 1)).all():
            raise ValueError("it must give each row of a table the label 0 or 1")
        if train is None:
            return X[labels == 0], X[labels == 1], None
        return np.concatenate([train, X[labels == 0]]), X[labels == 1], len(train)
    except (ValueError, TypeError, EOFError, BadZipFile) as error:
        raise ValueError(f"{file} is not a data set: {error}") from error
