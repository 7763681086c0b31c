"""Python's side of one job that Julia drives. julia/src/upstream/experiment.jl calls these methods in order."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pyqad.bridge import filing
from pyqad.bridge.grid import Grid
from pyqad.bridge.host import UpstreamSet
from pyqad.bridge.library import split_from
from pyqad.bridge.locations import find_checkout
from pyqad.detectors import model_files
from pyqad.digests import digest
from pyqad.evaluation.records import Identity, Record
from pyqad.files import write_atomically
from pyqad.intervals import LIKELIHOOD, as_interval, interval_text
from pyqad.names import GENERATIVEAD
from pyqad.registry import find_factory
from pyqad.spaces import space_of
from pyqad.store.asked import ask_for
from pyqad.store.folder import Store, read_results
from pyqad.studies import defaults
from pyqad.studies.execute import fit_on_splits, make_record
from pyqad.studies.limits import check_count, check_run_options
from pyqad.studies.models import resolve_models
from pyqad.studies.tasks import Setting, Task
from pyqad.training.devices import resolve_device


class Experiment:
    def __init__(self, options: Namespace, project: Path) -> None:
        """`project` is Julia's active project."""
        check_count("max_seed", options.max_seed, defaults.MAX_SEEDS)
        check_run_options(options.contamination, options.time_limit)
        resolve_device(options.device)
        self.options = options
        in_checkout = (project / "src" / "GenerativeAD.jl").is_file()
        self.checkout = find_checkout(options.checkout or (project if in_checkout else None))
        self.datadir = Path(options.datadir or self.checkout / "data").absolute()
        self.root = self.datadir / ("experiments_bayes" if options.sampling == "bayes" else "experiments")

        factory = find_factory(options.model)
        name = getattr(factory, "__name__", options.model)
        space = {**space_of(factory, options.space), **{key: [value] for key, value in options.fix}}
        (model,) = resolve_models({name: factory}, {name: space})
        if options.interval and "interval" not in model.host_keywords:
            raise ValueError(f"{name} takes no interval")
        if options.time_limit and "max_train_time" not in model.host_keywords:
            raise ValueError(f"{name} cannot keep a time limit: it takes no max_train_time. Limit the job instead.")
        self.interval = as_interval(options.interval or LIKELIHOOD) if "interval" in model.host_keywords else None
        self.grid = Grid(space)
        self.setting = Setting(
            model=model,
            dataset=UpstreamSet(options.dataset),
            contamination=options.contamination,
            host=GENERATIVEAD,
            scaling=options.scaling,
        )
        self._store = Store(options.out or self.datadir / filing.STORE_IN_DATADIR)
        ask_for(self._store.folder, {name: model.definition.digest})

    def setup(self) -> dict[str, Any]:
        options, model = self.options, self.setting.model
        name = filing.filed_name(model.name, interval_text(self.interval) if self.interval else "", options.scaling)
        # Apart from the results, among which upstream's `collect_files` would take it for one.
        search = digest(self.grid.digest, model.definition.digest, options.contamination)
        cache = self.datadir.joinpath("bayes_caches", *map(filing.path_segment, (name, options.dataset, search)))
        return {
            **{key: getattr(options, key) for key in ("dataset", "max_seed", "contamination")},
            "checkout": self.checkout,
            "modelname": name,
            "bayes": options.sampling == "bayes",
            "bayes_folder": cache,
            "dimensions": self.grid.dimensions(),
        }

    def take_splits(self, splits: Sequence[Sequence[tuple[NDArray, NDArray]]]) -> None:
        self.splits = [split_from(parts, self.options.scaling) for parts in splits]

    def draw(self, point: Mapping[str, int] | None) -> dict[str, Any]:
        config = self.grid.draw(point)
        return {"config": config, "point": self.grid.point(config)}

    def plan(self, configs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Where the result of each seed would go, and whether it has run out of as much time as it has now."""
        self.runs = {
            seed: self.setting.run(config, self.interval, seed, split)
            for seed, (config, split) in enumerate(zip(configs, self.splits, strict=True), 1)
        }
        return [
            filing.place_of(self.root, run.identity) | {"too_slow": run.identity.run_id in self._too_slow}
            for run in self.runs.values()
        ]

    def fit(self, seeds: Sequence[int]) -> list[dict[str, Any]]:
        """Train these seeds as one stack and save their models. Returns the filings of those that succeed."""
        task = Task(self.setting.model, [self.runs[seed] for seed in seeds], self.options.time_limit)
        detectors = [task.detector(run, self.options.device) for run in task.runs]
        outcomes = fit_on_splits(detectors, [run.split for run in task.runs])
        self.scored: list[Record] = []
        self.failed: list[Record] = []
        filings = []
        for run, detector, outcome in zip(task.runs, detectors, outcomes, strict=True):
            record = make_record(task, run, detector, outcome)
            if record.row["status"] != "ok":
                self.failed.append(record)
                continue
            self.scored.append(record)
            filings.append(filing.filing_of(self.root, run.identity, record))
            if model_files.can_be_saved(detector):
                self._save(detector, run.identity)
        return filings

    def store(self, statistics: Sequence[Mapping[str, Any]]) -> list[str]:
        """Store the runs, with upstream's figures for each filing. Returns why the others failed."""
        for record, figures in zip(self.scored, statistics, strict=True):
            filing.add_upstream_figures(record, figures)
        with self._store as store:
            store.add(self.scored + self.failed)
        return [f"seed {record.row['seed']} failed: {record.row['error']}" for record in self.failed]

    @cached_property
    def _too_slow(self) -> set[str]:
        if self.options.time_limit is None:
            return set()
        return set(
            read_results(self._store.folder).loc[lambda runs: runs["time_limit"] >= self.options.time_limit, "run_id"]
        )

    def _save(self, detector: Any, identity: Identity) -> None:
        path = filing.model_file(self.root, identity)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, model_files.to_bytes(detector, calibrate=False))
