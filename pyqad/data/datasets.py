"""Labelled data sets for studies, and finding one by its name."""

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
    """Load a set of the folder `data` or a bundled set. Without a folder, a Loda set is downloaded if need be."""
    known = {known.lower(): known for known in [*BUNDLED, *collection_names(data)]}
    found = known.get(name.strip().lower())
    if found is None:
        raise ValueError(f"unknown data set {name!r}; choose from {', '.join(known.values())}")
    if data is not None and (Path(data) / found).is_dir():
        return Dataset(found, *loda.read(Path(data) / found))
    return Dataset(found, *(BUNDLED[found]() if found in BUNDLED else loda.read(loda.download(found))))


def collection_names(data: str | PathLike[str] | None) -> list[str]:
    """Return the names of all the sets in the folder `data`, or those of the Loda sets if there is no folder."""
    return loda.names() if data is None else loda.names_in(Path(data))
