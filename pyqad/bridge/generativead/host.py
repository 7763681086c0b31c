"""GenerativeAD.jl as the host of a study."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from os import PathLike
from pathlib import Path

from pyqad.bridge.generativead.library import GenerativeAD
from pyqad.bridge.generativead.natives import NativeFactory
from pyqad.bridge.generativead.result_tree import add_upstream_figures, describe_result
from pyqad.data.datasets import Dataset
from pyqad.data.splits import Split
from pyqad.evaluation.records import Record
from pyqad.evaluation.versions import named_set_digest
from pyqad.names import GENERATIVEAD, NATIVE_PREFIX
from pyqad.protocol import Factory
from pyqad.registry import find_factory
from pyqad.studies.datasets import load_datasets
from pyqad.studies.execute import fit_and_score
from pyqad.studies.tasks import DatasetRef, Task
from pyqad.studies.workers.local import LocalWorkers


@dataclass(frozen=True)
class UpstreamSet:
    """A data set that upstream loads by name. Its digest cannot cover its rows, but those of its splits do."""

    name: str

    @property
    def digest(self) -> str:
        return named_set_digest(self.name)


class GenerativeADHost:
    """The `Host` under which upstream splits the data, fits its own models, and saves and measures every run.

    Parameters
    ----------
    library : GenerativeAD
        The session with the library.
    scaling : {"train", "upstream"}
        How the splits are standardised.
    out : str or path
        The study's results folder. Upstream's result files go into its subfolder `generativead`.
    """

    name = GENERATIVEAD

    def __init__(self, library: GenerativeAD, scaling: str, out: str | PathLike[str]) -> None:
        self.library, self.scaling = library, scaling
        self._native = cache(partial(NativeFactory, library=library))  # a model named twice is one model
        self.root = Path(out).absolute() / GENERATIVEAD / "experiments"

    def datasets(self, wanted: Iterable[str | Dataset] | None, data: str | PathLike[str] | None) -> list[DatasetRef]:
        """Return the data sets. Unless there is a folder of data, a name that upstream knows means upstream's set."""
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

    def splits(self, dataset: DatasetRef, seeds: Sequence[int], contamination: float) -> list[Split]:
        source = dataset if isinstance(dataset, Dataset) else dataset.name
        return [self.library.load_data(source, seed, contamination, self.scaling) for seed in seeds]

    def run(self, tasks: Sequence[Task], devices: Sequence[str]) -> Generator[list[Record], None, None]:
        natives = [task for task in tasks if isinstance(task.model.factory, NativeFactory)]
        ours = [task for task in tasks if not isinstance(task.model.factory, NativeFactory)]
        identities = {run.identity.run_id: run.identity for task in tasks for run in task.runs}

        def saved(records: list[Record]) -> list[Record]:
            scored = [record for record in records if record.row["status"] == "ok"]
            files = [describe_result(self.root, identities[record.row["run_id"]], record) for record in scored]
            add_upstream_figures(scored, self.library.request("save_results", files=files))
            return records

        with closing(LocalWorkers()) as workers, closing(workers.run(ours, devices, {})) as finished:
            yield from map(saved, finished)
        # Upstream's models all run in the one session. A Julia for each worker would have to compile each model
        # again, which takes minutes.
        for task in natives:
            yield saved([record for _, _, record in fit_and_score(task, "cpu")])
