"""GenerativeAD.jl as the host of a study."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from os import PathLike
from pathlib import Path

from pyqad.bridge.filing import add_upstream_figures, filing_of
from pyqad.bridge.library import GenerativeAD
from pyqad.bridge.natives import NativeFactory
from pyqad.data.datasets import Dataset, load_datasets
from pyqad.data.splits import Split
from pyqad.evaluation.records import Record
from pyqad.evaluation.versions import named_set_digest
from pyqad.names import GENERATIVEAD, NATIVE_PREFIX
from pyqad.protocol import Factory
from pyqad.registry import find_factory
from pyqad.studies.execute import execute
from pyqad.studies.tasks import Source, Task
from pyqad.studies.workers import run_tasks


@dataclass(frozen=True)
class UpstreamSet:
    """A data set that upstream loads by name. The digests of its splits cover its rows."""

    name: str

    @property
    def digest(self) -> str:
        return named_set_digest(self.name)


class GenerativeADHost:
    """Upstream splits the data, fits its own models, and saves and measures every run."""

    name = GENERATIVEAD

    def __init__(self, library: GenerativeAD, scaling: str, out: str | PathLike[str]) -> None:
        self.library, self.scaling = library, scaling
        self._native = cache(partial(NativeFactory, library=library))  # a model named twice is one model
        self.root = Path(out).absolute() / GENERATIVEAD / "experiments"

    def datasets(self, wanted: Iterable[str | Dataset] | None, data: str | PathLike[str] | None) -> list[Source]:
        """With no folder of data, a name that upstream knows means upstream's set."""
        if wanted is None or data is not None:
            return [*load_datasets(wanted, data)]
        loda, others = self.library.contents["loda"], self.library.contents["others"]
        theirs: list[str] = []
        ours = []
        for entry in wanted:
            name = entry.strip().lower() if isinstance(entry, str) else ""
            if name in ("all", *loda, *others):
                theirs += loda if name == "all" else [name]
            else:
                ours.append(entry)
        own = load_datasets(ours, None)
        if twice := {dataset.name for dataset in own}.intersection(theirs):
            raise ValueError(f"two different data sets are named {min(twice)!r}")
        return [*map(UpstreamSet, dict.fromkeys(theirs)), *own]

    def find_factory(self, name: str) -> Factory:
        return self._native(name.lower()) if name.lower().startswith(NATIVE_PREFIX) else find_factory(name)

    def splits(self, dataset: Source, seeds: Sequence[int], contamination: float) -> list[Split]:
        source = dataset if isinstance(dataset, Dataset) else dataset.name
        return [self.library.load_data(source, seed, contamination, self.scaling) for seed in seeds]

    def run(self, tasks: Sequence[Task], devices: Sequence[str]) -> Generator[list[Record], None, None]:
        natives = [task for task in tasks if isinstance(task.model.factory, NativeFactory)]
        ours = [task for task in tasks if not isinstance(task.model.factory, NativeFactory)]
        identities = {run.identity.run_id: run.identity for task in tasks for run in task.runs}

        def filed(records: list[Record]) -> list[Record]:
            scored = [record for record in records if record.row["status"] == "ok"]
            filings = [filing_of(self.root, identities[record.row["run_id"]], record) for record in scored]
            for record, statistics in zip(scored, self.library.request("file_results", filings=filings), strict=True):
                add_upstream_figures(record, statistics)
            return records

        with closing(run_tasks(ours, devices)) as finished:
            yield from map(filed, finished)
        # In the one session: a Julia for each worker would compile each model again, which takes minutes.
        yield from (filed(execute(task, "cpu")) for task in natives)
