"""Hosts: where a study's data and splits come from, and who runs its tasks."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Protocol

from pyqad.data.datasets import Dataset, load_datasets
from pyqad.data.splits import Split
from pyqad.evaluation.records import Record
from pyqad.names import BUILTIN, GENERATIVEAD, NATIVE_PREFIX
from pyqad.protocol import Factory
from pyqad.registry import find_factory
from pyqad.studies.deferred import defer_split
from pyqad.studies.tasks import Source, Task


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


class Workers(Protocol):
    """This machine's, or a cluster's."""

    def start_early(self, count: int | None, models: Sequence[str]) -> None: ...

    def run(
        self, tasks: Sequence[Task], devices: Sequence[str], datasets: Mapping[str, Dataset]
    ) -> Generator[list[Record], None, None]: ...

    def close(self) -> None: ...


class BuiltinHost:
    name = BUILTIN
    scaling = "train"

    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._split: dict[str, Dataset] = {}

    def datasets(self, wanted: Iterable[str | Dataset] | None, data: str | PathLike[str] | None) -> list[Dataset]:
        return load_datasets(wanted, data)

    def find_factory(self, name: str) -> Factory:
        if name.lower().startswith(NATIVE_PREFIX):
            raise ValueError(f"{name} is a model of GenerativeAD.jl; it needs --host {GENERATIVEAD}")
        return find_factory(name)

    def splits(self, dataset: Dataset, seeds: Sequence[int], contamination: float) -> list[Split]:
        self._split[dataset.digest] = dataset
        return [defer_split(dataset, seed, contamination) for seed in seeds]

    def run(self, tasks: Sequence[Task], devices: Sequence[str]) -> Generator[list[Record], None, None]:
        return self._workers.run(tasks, devices, self._split)
