"""Hosts: where a study's data and splits come from, and who runs its tasks."""

from collections.abc import Generator, Iterable, Sequence
from os import PathLike
from typing import Any, Protocol

from pyqad.data.datasets import Dataset, load_datasets
from pyqad.data.splits import Split, split_dataset
from pyqad.protocol import Factory
from pyqad.records import Record
from pyqad.registry import find_factory
from pyqad.studies.defaults import BUILTIN, GENERATIVEAD, NATIVE_PREFIX
from pyqad.studies.tasks import Source, Task
from pyqad.studies.workers import run_tasks


class Host(Protocol):
    name: str
    scaling: str

    def datasets(
        self, wanted: Iterable[str | Dataset] | None, data: str | PathLike[str] | None
    ) -> Sequence[Source]: ...

    def find_factory(self, name: str) -> Factory: ...

    def splits(self, dataset: Any, seeds: Sequence[int], contamination: float) -> list[Split]:
        """`dataset` is one that `datasets` gave."""

    def run(self, tasks: Sequence[Task], devices: Sequence[str]) -> Generator[list[Record], None, None]: ...


class BuiltinHost:
    name = BUILTIN
    scaling = "train"
    datasets = staticmethod(load_datasets)
    run = staticmethod(run_tasks)

    def find_factory(self, name: str) -> Factory:
        if name.lower().startswith(NATIVE_PREFIX):
            raise ValueError(f"{name} is a model of GenerativeAD.jl; it needs --host {GENERATIVEAD}")
        return find_factory(name)

    def splits(self, dataset: Dataset, seeds: Sequence[int], contamination: float) -> list[Split]:
        return [split_dataset(dataset, seed, contamination).standardised() for seed in seeds]
