"""GenerativeAD.jl as the host of a study."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import cast

from pyqad.bridge.generativead.library import GenerativeAD
from pyqad.bridge.generativead.native_runs import JuliaWorkers, group_fits
from pyqad.bridge.generativead.natives import NativeFactory
from pyqad.bridge.generativead.result_tree import add_upstream_figures, describe_result
from pyqad.bridge.generativead.sets import UpstreamSet, upstream_sets
from pyqad.data.datasets import Dataset
from pyqad.data.splits import Split
from pyqad.evaluation.records import Record
from pyqad.names import GENERATIVEAD, NATIVE_PREFIX
from pyqad.protocol import Factory
from pyqad.registry import find_factory
from pyqad.studies.datasets import load_datasets
from pyqad.studies.tasks import DatasetRef, Task
from pyqad.studies.workers.local import LocalWorkers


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
        self._natives: dict[str, Factory] = {}
        self._julias = JuliaWorkers(library)
        self.root = Path(out).absolute() / GENERATIVEAD / "experiments"

    def datasets(self, wanted: Iterable[str | Dataset] | None, data: str | PathLike[str] | None) -> list[DatasetRef]:
        """Return the data sets. Unless there is a folder of data, a name that upstream knows means upstream's set."""
        if wanted is None or data is not None:
            return [*load_datasets(wanted, data)]
        theirs: list[UpstreamSet] = []
        ours = []
        for entry in wanted:
            library = self.library
            if isinstance(entry, str) and (found := upstream_sets(entry.strip(), library.checkout, library.contents)):
                theirs += found
            else:
                ours.append(entry)
        own = load_datasets(ours, None)
        if twice := {dataset.name for dataset in own}.intersection(dataset.name for dataset in theirs):
            raise ValueError(f"two different data sets are named {min(twice)!r}")
        return [*dict.fromkeys(theirs), *own]

    def find_factory(self, name: str) -> Factory:
        if not name.lower().startswith(NATIVE_PREFIX):
            return find_factory(name)
        factory = NativeFactory(name, self.library)
        return self._natives.setdefault(factory.__name__, cast(Factory, factory))  # it may be named in two ways

    def splits(self, dataset: DatasetRef, seeds: Sequence[int], contamination: float) -> list[Split]:
        source = dataset if isinstance(dataset, Dataset) else dataset.name
        return [self.library.load_data(source, seed, contamination, self.scaling) for seed in seeds]

    def run(self, tasks: Sequence[Task], devices: Sequence[str]) -> Generator[list[Record]]:
        natives = [task for task in tasks if isinstance(task.model.factory, NativeFactory)]
        ours = [task for task in tasks if not isinstance(task.model.factory, NativeFactory)]
        identities = {run.identity.run_id: run.identity for task in tasks for run in task.runs}

        def saved(records: list[Record], library: GenerativeAD) -> list[Record]:
            if scored := [record for record in records if record.row["status"] == "ok"]:
                files = [describe_result(self.root, identities[record.row["run_id"]], record) for record in scored]
                add_upstream_figures(scored, library.request("save_results", files=files))
            return records

        with closing(LocalWorkers()) as workers, closing(workers.run(ours, devices, {})) as finished:
            yield from (saved(records, self.library) for records in finished)
        yield from self._julias.run(
            group_fits(natives), len(devices), lambda fit, library: saved(fit.records(library), library)
        )

    def close(self) -> None:
        """End the Julias that only this study has used."""
        self._julias.close()
