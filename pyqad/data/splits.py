"""Splitting a data set into training, validation and test rows, in the proportions that GenerativeAD.jl uses."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyqad.data.datasets import Dataset
from pyqad.digests import digest
from pyqad.scaling import moments, standardised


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

    def standardised(self) -> "Split":
        """Return the split scaled by its training rows alone. Statistics of all the rows would leak the labels."""
        centre, scale = moments(self.train.X.astype(np.float64))
        return Split(*(Part(standardised(X, centre, scale), y) for X, y in self.parts))


def split_dataset(dataset: Dataset, seed: int, contamination: float = 0.0) -> Split:
    """Split a data set at random, without scaling it.

    The normal rows go 60/20/20 into training, validation and test. The anomalies that are not needed for training go
    half into validation and half into test.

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
    return Split(
        *(
            Part(
                np.concatenate([normal, anomalous]),
                np.repeat(np.arange(2, dtype=np.int8), [len(normal), len(anomalous)]),
            )
            for normal, anomalous in zip(*classes, strict=True)
        )
    )
