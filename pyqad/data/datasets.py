"""Labelled data sets for studies, and finding one by its name."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyqad.data import benchmarks, loda
from pyqad.data.bundled import BUNDLED
from pyqad.digests import digest
from pyqad.scaling import Scaler

MOST_LISTED = 40


@dataclass(frozen=True, eq=False)
class Dataset:
    """A labelled data set for a study: its normal rows and its anomalous rows.

    A study splits and scales the rows itself, so give them in their own units.

    Parameters
    ----------
    name : str
        The name that the results show in their column `dataset`.
    normal : array-like of shape (n_normal, n_features)
        The normal rows. All values must be finite numbers.
    anomalous : array-like of shape (n_anomalous, n_features)
        The anomalous rows, with the same columns.
    training_rows : int, default=None
        If the set comes with a split of its own, so many of the first normal rows are its training rows. Only the
        one-class split keeps to that.

    Attributes
    ----------
    normal, anomalous : ndarray of float64
        The given rows.
    digest : str
        A hash of the rows, by which a study notices that the data under a name has changed.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> rng = np.random.default_rng(0)
    >>> blobs = pyqad.Dataset("blobs", rng.normal(0, 1, (200, 3)), rng.normal(4, 1, (20, 3)))
    >>> blobs.anomalous.shape
    (20, 3)
    """

    name: str
    normal: NDArray
    anomalous: NDArray
    training_rows: int | None = None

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
        if self.training_rows is not None and not 0 < self.training_rows < len(self.normal):
            raise ValueError(
                f"{self.name}: its own split must leave normal rows for both training and the test, "
                f"but trains on {self.training_rows} of {len(self.normal)}"
            )

    @classmethod
    def unlabelled(cls, name: str, X: ArrayLike, *, random_state: int = 0) -> Dataset:
        """Make a data set from rows that have no labels, by adding as many artificial anomalies.

        Parameters
        ----------
        name : str
            The name of the data set.
        X : array-like of shape (n_rows, n_features)
            The rows, which all count as normal.
        random_state : int, default=0
            The seed with which `uniform_anomalies` draws the anomalies.

        Returns
        -------
        Dataset
            The given rows and the artificial anomalies.
        """
        rows = cls(name, np.asarray(X), np.asarray(X)).normal
        return cls(name, rows, uniform_anomalies(rows, len(rows), random_state=random_state))

    @cached_property
    def digest(self) -> str:
        """A hash of all the rows."""
        return digest(self.normal, self.anomalous)


def uniform_anomalies(X: ArrayLike, n: int, *, margin: float = 0.1, random_state: int | None = None) -> NDArray:
    """Draw artificial anomalies uniformly from the box around a table.

    They allow models to be compared on data that has no labels, because the best classifier of the data against such
    rows is a level set of the data's density. A few extreme cells do not stretch the box.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The table. All values must be finite numbers.
    n : int
        The number of rows to draw.
    margin : float, default=0.1
        How far the box extends beyond the table on each side, as a share of each column's range.
    random_state : int, default=None
        The seed of the draws. With None, every call gives other rows.

    Returns
    -------
    ndarray of shape (n, n_features)
        The artificial anomalies.

    References
    ----------
    I. Steinwart, D. Hush and C. Scovel, "A Classification Framework for Anomaly Detection", JMLR 6, 2005.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> pyqad.uniform_anomalies(X, 5, random_state=0).shape
    (5, 2)
    """
    rows = np.asarray(X, dtype=np.float64)
    if rows.ndim != 2 or not rows.size or not np.isfinite(rows).all():
        raise ValueError(f"X must be a non-empty table with no NaN or infinity; got shape {rows.shape}")
    tamed = Scaler.fit(rows).tame(rows)  # one stray cell must not stretch the box
    low, high = tamed.min(0), tamed.max(0)
    pad = margin * (high - low)
    return np.random.default_rng(random_state).uniform(low - pad, high + pad, (n, rows.shape[1]))


def load_named(name: str, data: str | PathLike[str] | None) -> Dataset:
    """Load a set of the folder `data` or a bundled set. Without a folder, a public set is downloaded if need be."""
    folder, wanted = _checked_folder(data), name.strip().lower()
    plain = loda.names() if folder is None else loda.names_in(folder)
    for found in (each for each in plain if each.lower() == wanted):
        return Dataset(found, *loda.read(loda.download(found) if folder is None else folder / found))
    own = {} if folder is None else {file.stem: file for file in benchmarks.files_in(folder)}
    for found in (each for each in own if each.lower() == wanted):
        return Dataset(found, *benchmarks.read(own[found]))
    if wanted in BUNDLED:
        return Dataset(wanted, *BUNDLED[wanted]())
    for collection in benchmarks.COLLECTIONS.values():
        for found, file in collection.files(folder).items():
            if found.lower() == wanted:
                return _load_member(collection, found, file)
    if wanted in benchmarks.COLLECTIONS:
        raise ValueError(f"{name} is a collection of data sets; give it to a study, or name one of its sets")
    raise ValueError(
        f"unknown data set {name!r}; choose from {', '.join([*BUNDLED, *plain, *list(own)[:MOST_LISTED]])}, "
        f"or from the sets of {', '.join(benchmarks.COLLECTIONS)}"
    )


def load_collection(name: str, data: str | PathLike[str] | None) -> list[Dataset]:
    """Load the sets of one of `benchmarks.COLLECTIONS`. "all" is every set in `data`, or Loda's if there is none."""
    folder = _checked_folder(data)
    if name != "all":
        collection = benchmarks.COLLECTIONS[name]
        sets = [_load_member(collection, *each) for each in collection.files(folder).items()]
        if not sets:
            raise ValueError(
                f"{folder} holds no .npz files of {name}, and no folder {collection.source.folder} with any"
            )
        return sets
    if folder is None:
        return [load_named(each, None) for each in loda.names()]
    sets = [Dataset(each, *loda.read(folder / each)) for each in loda.names_in(folder)]
    if sets := sets or [Dataset(file.stem, *benchmarks.read(file)) for file in benchmarks.files_in(folder)]:
        return sets
    raise ValueError(f"{folder} holds no data sets: each needs a folder with a normal.txt in it, or an .npz file")


def _load_member(collection: benchmarks.Collection, name: str, file: str | Path) -> Dataset:
    return Dataset(name, *benchmarks.read(file if isinstance(file, Path) else collection.source.download(file)))


def _checked_folder(data: str | PathLike[str] | None) -> Path | None:
    if data is not None and not Path(data).is_dir():
        raise FileNotFoundError(f"the data folder {data} does not exist")
    return None if data is None else Path(data)
