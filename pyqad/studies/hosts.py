"""A study's host decides where the data sets and their splits come from, and who runs the tasks.

This module has the built-in host. The other one, GenerativeAD.jl, is part of the bridge.
"""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, Protocol, cast

from pyqad.data.datasets import Dataset
from pyqad.data.splits import Split, split_dataset
from pyqad.evaluation.records import Record
from pyqad.names import BUILTIN, GENERATIVEAD, NATIVE_PREFIX
from pyqad.protocol import Factory
from pyqad.registry import find_factory
from pyqad.studies.datasets import load_datasets
from pyqad.studies.tasks import DatasetRef, Task


class Host(Protocol):
    """What a study asks of its host.

    Attributes
    ----------
    name, scaling : str
        What the records of its runs say in the columns `host` and `scaling`.
    """

    name: str
    scaling: str

    def datasets(
        self, wanted: Iterable[str | Dataset] | None, data: str | PathLike[str] | None
    ) -> Sequence[DatasetRef]:
        """Return the data sets that the study's options `datasets` and `data` ask for."""

    def find_factory(self, name: str) -> Factory:
        """Return the factory of the model with this name."""

    def splits(self, dataset: Any, seeds: Sequence[int], contamination: float) -> list[Split]:
        """Return a split for each seed. The data set is one of those that `datasets` has returned."""

    def run(self, tasks: Sequence[Task], devices: Sequence[str]) -> Generator[list[Record]]:
        """Do the tasks with one worker for each of the devices, and yield the records as whole tasks finish."""


class WorkerPool(Protocol):
    """The workers of this machine, or those of a cluster."""

    def run(
        self, tasks: Sequence[Task], devices: Sequence[str], datasets: Mapping[str, Dataset]
    ) -> Generator[list[Record]]:
        """Yield records as whole tasks finish. `datasets` holds, by digest, the data sets that recipes refer to."""

    def close(self) -> None:
        """Stop the workers."""


class BuiltinHost:
    """The `Host` that loads and splits the data in Python.

    Parameters
    ----------
    workers : WorkerPool
        The workers that do the tasks.
    """

    name = BUILTIN
    scaling = "train"

    def __init__(self, workers: WorkerPool) -> None:
        self._workers = workers
        self._datasets: dict[str, Dataset] = {}

    def datasets(self, wanted: Iterable[str | Dataset] | None, data: str | PathLike[str] | None) -> list[Dataset]:
        return load_datasets(wanted, data)

    def find_factory(self, name: str) -> Factory:
        if name.lower().startswith(NATIVE_PREFIX):
            raise ValueError(f"{name} is a model of GenerativeAD.jl; it needs --host {GENERATIVEAD}")
        return find_factory(name)

    def splits(self, dataset: Dataset, seeds: Sequence[int], contamination: float) -> list[Split]:
        self._datasets[dataset.digest] = dataset
        return [cast(Split, SplitRecipe.of(dataset, seed, contamination)) for seed in seeds]

    def run(self, tasks: Sequence[Task], devices: Sequence[str]) -> Generator[list[Record]]:
        return self._workers.run(tasks, devices, self._datasets)


@dataclass(frozen=True)
class SplitRecipe:
    """Stands in for a `Split` until a worker needs its rows, so that a plan holds a data set once and not per seed.

    Attributes
    ----------
    seed, contamination : int, float
        The arguments with which the split is made.
    digest, training_shape, nbytes : str, tuple of int, int
        What the split's attributes of the same names will be.
    """

    seed: int
    contamination: float
    digest: str
    training_shape: tuple[int, ...]
    nbytes: int

    @classmethod
    def of(cls, dataset: Dataset, seed: int, contamination: float) -> SplitRecipe:
        """Make the split once in order to describe it, and let its rows go."""
        split = split_dataset(dataset, seed, contamination).standardised()
        return cls(seed, contamination, split.digest, split.training_shape, split.nbytes)

    def make(self, dataset: Dataset) -> Split:
        """Make the split again, and check that it has the rows that were planned."""
        split = split_dataset(dataset, self.seed, self.contamination).standardised()
        if split.digest != self.digest:
            raise ValueError(f"this machine splits {dataset.name} differently; install the same NumPy everywhere")
        return split


class SplitMaker:
    """Replaces the recipes in tasks by their rows. It keeps the splits of one task, since the next may need them."""

    def __init__(self) -> None:
        self._made: dict[object, Split] = {}

    def with_rows(self, task: Task, datasets: Mapping[str, Dataset]) -> Task:
        """Return the task with real splits. If `datasets` is empty, its host has already given it the rows."""
        if not datasets:
            return task
        wanted = {cast(SplitRecipe, run.split): datasets[run.identity.data] for run in task.runs}
        self._made = {recipe: split for recipe, split in self._made.items() if recipe in wanted}
        self._made |= {recipe: recipe.make(wanted[recipe]) for recipe in wanted.keys() - self._made.keys()}
        return replace(task, runs=[replace(run, split=self._made[run.split]) for run in task.runs])
