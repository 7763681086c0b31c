"""The protocol's split into training, validation and test rows."""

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
    X: NDArray  # rows × features
    y: NDArray  # 1 for anomalies


@dataclass(frozen=True, eq=False)
class Split:
    train: Part
    validation: Part
    test: Part

    @property
    def parts(self) -> tuple[Part, Part, Part]:
        return self.train, self.validation, self.test

    @cached_property
    def digest(self) -> str:
        return digest(*(array for part in self.parts for array in part))

    def standardised(self) -> "Split":
        """Scaled by the training rows alone: statistics of all rows would leak the labels."""
        centre, scale = moments(self.train.X.astype(np.float64))
        return Split(*(Part(standardised(X, centre, scale), y) for X, y in self.parts))


def split_dataset(dataset: Dataset, seed: int, contamination: float = 0.0) -> Split:
    """Normal rows go 60/20/20. Anomalies make up `contamination` of the training rows; the rest go 50/50."""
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
