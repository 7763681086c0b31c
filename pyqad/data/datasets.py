"""Labelled data sets, by name."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyqad.data import loda
from pyqad.data.bundled import BUNDLED
from pyqad.digests import digest
from pyqad.scaling import Scaler

TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".gz", ".arff"),
    *(".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
    *(".parquet", ".pq", ".npy", ".npz", ".mat"),
)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Normal and anomalous rows, each rows × features, in their own units."""

    name: str
    normal: NDArray
    anomalous: NDArray

    def __post_init__(self) -> None:
        for part in ("normal", "anomalous"):
            rows = np.asarray(getattr(self, part), dtype=np.float64)
            if rows.ndim != 2 or not rows.size:
                raise ValueError(f"{self.name}: the {part} rows must be a non-empty table; got shape {rows.shape}")
            if not np.isfinite(rows).all():
                row, column = np.argwhere(~np.isfinite(rows))[0] + 1
                raise ValueError(f"{self.name}: {part} row {row} has NaN or infinity in column {column}")
            object.__setattr__(self, part, rows)
        if self.normal.shape[1] != self.anomalous.shape[1]:
            raise ValueError(
                f"{self.name}: the normal rows have {self.normal.shape[1]} columns, "
                f"but the anomalous rows have {self.anomalous.shape[1]}"
            )

    @classmethod
    def unlabelled(cls, name: str, X: ArrayLike, *, random_state: int = 0) -> "Dataset":
        """All of `X` as normal rows, against as many uniform artificial anomalies."""
        rows = cls(name, np.asarray(X), np.asarray(X)).normal
        return cls(name, rows, uniform_anomalies(rows, len(rows), random_state=random_state))

    @cached_property
    def digest(self) -> str:
        return digest(self.normal, self.anomalous)


def uniform_anomalies(X: ArrayLike, n: int, *, margin: float = 0.1, random_state: int | None = None) -> NDArray:
    """`n` rows drawn uniformly from the box around `X`, widened on each side by `margin` of its length.

    The best classifier of the data against such rows is a level set of its density (Steinwart et al., 2005).
    """
    rows = np.asarray(X, dtype=np.float64)
    if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
        raise ValueError(f"X must be a non-empty table with no NaN or infinity; got shape {rows.shape}")
    tamed = Scaler.fit(rows).tame(rows)  # one stray cell must not stretch the box
    low, high = tamed.min(0), tamed.max(0)
    pad = margin * (high - low)
    return np.random.default_rng(random_state).uniform(low - pad, high + pad, (n, rows.shape[1]))


def is_table_file(name: object) -> bool:
    """Whether an entry of `datasets` means a file rather than a set's name."""
    return isinstance(name, PathLike) or (isinstance(name, str) and Path(name.strip()).suffix.lower() in TABLE_SUFFIXES)


def load_dataset(
    name: str | PathLike[str], data: str | PathLike[str] | None = None, label: str | None = None
) -> Dataset:
    """A table file, a set in the folder `data`, a bundled set, or, with no folder, a Loda set that is downloaded once.

    A file's anomalies are marked in its column `label`, or else are artificial. See docs/tables.md.
    """
    if is_table_file(name):
        from pyqad.studies.table_sets import read_study_set  # slow to import

        path = Path(str(name).strip())
        normal, anomalous = read_study_set(path if data is None or path.exists() else Path(data) / path, label)
        return Dataset.unlabelled(path.stem, normal) if anomalous is None else Dataset(path.stem, normal, anomalous)
    name = str(name)
    known = {known.lower(): known for known in [*BUNDLED, *_collection(data)]}
    found = known.get(name.strip().lower())
    if found is None:
        raise ValueError(f"unknown data set {name!r}; choose from {', '.join(known.values())}")
    if data is not None and (Path(data) / found).is_dir():
        return Dataset(found, *loda.read(Path(data) / found))
    return Dataset(found, *(BUNDLED[found]() if found in BUNDLED else loda.read(loda.download(found))))


def load_datasets(
    wanted: Iterable[str | Dataset] | None, data: str | PathLike[str] | None, label: str | None = None
) -> list[Dataset]:
    """`"all"` is every set in `data`, or all of Loda. None is every set in `data`, or the bundled ones."""
    if wanted is None:
        wanted = list(BUNDLED) if data is None else ["all"]
    wanted = list(wanted)
    if label is not None and not any(map(is_table_file, wanted)):
        raise ValueError("a label column is only for data sets that are files, such as --datasets my.csv")
    datasets: dict[str, Dataset] = {}
    for entry in wanted:
        for each in _collection(data) if isinstance(entry, str) and entry.lower() == "all" else [entry]:
            dataset = each if isinstance(each, Dataset) else load_dataset(each, data, label)
            if datasets.setdefault(dataset.name, dataset).digest != dataset.digest:
                raise ValueError(f"two different data sets are named {dataset.name!r}")
    return list(datasets.values())


def _collection(data: str | PathLike[str] | None) -> list[str]:
    return loda.names() if data is None else loda.names_in(Path(data))
