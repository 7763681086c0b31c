"""Splitting a data set into training, validation and test rows, as GenerativeAD.jl or the one-class papers do."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyqad.data.datasets import Dataset
from pyqad.digests import digest
from pyqad.names import ONE_CLASS_ROWS
from pyqad.scaling import moments, standardised

VALIDATION_ROWS = 200  # of a one-class split


class Part(NamedTuple):
    """The training, the validation or the test rows of a split.

    Attributes
    ----------
    X : ndarray of shape (n_rows, n_features)
        The rows.
    y : ndarray of shape (n_rows,)
        Their labels: 1 for an anomaly and 0 for a normal row.
    """

    X: NDArray
    y: NDArray


@dataclass(frozen=True, eq=False)
class Split:
    """One split of a data set.

    Attributes
    ----------
    train, validation, test : Part
        The rows on which a model is fitted, on which its configuration is chosen, and on which it is judged.
    """

    train: Part
    validation: Part
    test: Part

    @property
    def parts(self) -> tuple[Part, Part, Part]:
        """The three parts in order."""
        return self.train, self.validation, self.test

    @property
    def training_shape(self) -> tuple[int, ...]:
        """The numbers of training rows and of features."""
        return self.train.X.shape

    @property
    def nbytes(self) -> int:
        """The memory that the rows take."""
        return sum(part.X.nbytes for part in self.parts)

    @cached_property
    def digest(self) -> str:
        """A hash of all rows and labels."""
        return digest(*(array for part in self.parts for array in part))

    def standardised(self) -> Split:
        """Return the split scaled by its training rows alone. Statistics of all the rows would leak the labels."""
        centre, scale = moments(self.train.X.astype(np.float64))
        return Split(*(Part(standardised(X, centre, scale), y) for X, y in self.parts))


@dataclass(frozen=True, eq=False)
class OneClassSet(Dataset):
    """A data set that is split as the papers on one-class detection split theirs: no label helps to choose anything.

    Attributes
    ----------
    max_rows : int
        The most training rows. The test has at most a third as many normal rows, and a sixth as many anomalies.
    """

    max_rows: int = ONE_CLASS_ROWS

    @classmethod
    def of(cls, dataset: Dataset, max_rows: int) -> OneClassSet:
        """Return the same rows, to be split in this way."""
        return cls(dataset.name, dataset.normal, dataset.anomalous, dataset.training_rows, max_rows)

    @cached_property
    def digest(self) -> str:
        """A hash of the rows and of the way of splitting them, so that analyses never pool two protocols."""
        return digest(super().digest, "one-class", self.training_rows, self.max_rows)

    def split(self, seed: int, contamination: float) -> Split:
        """Train on the set's own training rows, or on a random half of the normal ones, and test on all other rows."""
        if len(self.normal) < 4:
            raise ValueError(f"{self.name} has {len(self.normal)} normal rows; a split needs at least 4")
        rng, share = np.random.default_rng(seed), Fraction(str(contamination))
        order = np.arange(len(self.normal)) if self.training_rows else rng.permutation(len(self.normal))
        train, test = map(rng.permutation, np.split(order, [self.training_rows or len(order) // 2]))
        anomalous = self.anomalous[rng.permutation(len(self.anomalous))]
        planted = min(math.floor(share * min(Fraction(self.max_rows), len(train) / (1 - share))), len(anomalous) // 2)
        # The test takes the first anomalies and training the last, so that contamination only removes test rows.
        tested, moved = np.split(anomalous, [len(anomalous) - planted])
        X, y = _labelled(self.normal[train[: self.max_rows - planted]], moved)
        mixed = rng.permutation(len(X))
        # No row is spared for validation. It repeats training rows, so that a detector holds out none either.
        repeated = X[mixed[:VALIDATION_ROWS]]
        return Split(
            Part(X[mixed], y[mixed]),
            _labelled(repeated, repeated[:0]),
            _labelled(self.normal[test[: self.max_rows // 3]], tested[: self.max_rows // 6]),
        )


def _labelled(normal: NDArray, anomalous: NDArray) -> Part:
    labels = np.repeat(np.arange(2, dtype=np.int8), [len(normal), len(anomalous)])
    return Part(np.concatenate([normal, anomalous]), labels)


def split_dataset(dataset: Dataset, seed: int, contamination: float = 0.0) -> Split:
    """Split a data set at random, without scaling it.

    The normal rows go 60/20/20 into training, validation and test. The anomalies that are not needed for training go
    half into validation and half into test. A `OneClassSet` is split in its own way.

    Parameters
    ----------
    dataset : Dataset
        The data set.
    seed : int
        The seed of the random order.
    contamination : float, default=0.0
        The share of anomalies among the training rows.

    Returns
    -------
    Split
        The three parts.
    """
    if isinstance(dataset, OneClassSet):
        return dataset.split(seed, contamination)
    normals, anomalies = len(dataset.normal), len(dataset.anomalous)
    if normals < 5:
        raise ValueError(f"{dataset.name} has {normals} normal rows; a split needs at least 5")
    normal_counts = [3 * normals // 5, normals // 5, normals // 5]
    share = Fraction(str(contamination))
    planted = math.floor(normal_counts[0] * share / (1 - share))
    if anomalies < planted + 2:
        raise ValueError(
            f"{dataset.name} has {anomalies} anomalies, too few for contamination {contamination:g}: "
            f"training needs {planted}, and validation and test need one each"
        )
    anomaly_counts = [planted, (anomalies - planted) // 2, (anomalies - planted) // 2]
    rng = np.random.default_rng(seed)
    classes = [
        # Test rows are dealt first, so that more contamination only ever removes some of them.
        np.split(rng.permutation(rows), np.cumsum(counts[::-1]))[2::-1]
        for rows, counts in ((dataset.normal, normal_counts), (dataset.anomalous, anomaly_counts))
    ]
    return Split(*map(_labelled, *classes, strict=True))
