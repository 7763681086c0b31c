"""Hosts: where a study's splits come from."""

from collections.abc import Sequence
from typing import Protocol

from pyqad.data.datasets import Dataset
from pyqad.data.splits import Split, split_dataset


class Host(Protocol):
    name: str
    scaling: str

    def splits(self, dataset: Dataset, seeds: Sequence[int], contamination: float) -> list[Split]: ...


class BuiltinHost:
    name = "builtin"
    scaling = "train"

    def splits(self, dataset: Dataset, seeds: Sequence[int], contamination: float) -> list[Split]:
        return [split_dataset(dataset, seed, contamination).standardised() for seed in seeds]
