"""Splits that a plan knows without keeping their rows: it holds each data set once, not once per seed."""

from dataclasses import dataclass, replace
from typing import cast

from pyqad.data.datasets import Dataset
from pyqad.data.splits import Split, split_dataset
from pyqad.studies.tasks import Task


@dataclass(frozen=True)
class DeferredSplit:
    """Stands in for a `Split` in a task, until a `Splitter` makes the rows."""

    seed: int
    contamination: float
    digest: str
    training_shape: tuple[int, ...]
    nbytes: int


def defer_split(dataset: Dataset, seed: int, contamination: float) -> Split:
    split = _make(dataset, seed, contamination)
    return cast(Split, DeferredSplit(seed, contamination, split.digest, training_shape(split), split_bytes(split)))


def training_shape(split: Split | DeferredSplit) -> tuple[int, ...]:
    return split.train.X.shape if isinstance(split, Split) else split.training_shape


def split_bytes(split: Split | DeferredSplit) -> int:
    return sum(part.X.nbytes for part in split.parts) if isinstance(split, Split) else split.nbytes


class Splitter:
    """Gives tasks their rows, and keeps the last task's for the next."""

    def __init__(self) -> None:
        self._made: dict[object, Split] = {}

    def with_rows(self, task: Task, dataset: Dataset | None) -> Task:
        if dataset is None:  # the host made the splits
            return task
        wanted = {cast(DeferredSplit, run.split) for run in task.runs}
        self._made = {deferred: split for deferred, split in self._made.items() if deferred in wanted}
        for deferred in wanted.difference(self._made):
            split = _make(dataset, deferred.seed, deferred.contamination)
            if split.digest != deferred.digest:
                raise ValueError(f"this machine splits {dataset.name} differently; install the same NumPy everywhere")
            self._made[deferred] = split
        return replace(task, runs=[replace(run, split=self._made[run.split]) for run in task.runs])


def _make(dataset: Dataset, seed: int, contamination: float) -> Split:
    return split_dataset(dataset, seed, contamination).standardised()
