"""Python's side of one job that Julia drives, which trains one new configuration on every seed.

julia/src/upstream/experiment.jl is the other side. It calls the methods of `Experiment` in their order here.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pyqad.bridge.generativead import result_tree
from pyqad.bridge.generativead.library import split_from
from pyqad.bridge.generativead.sets import UpstreamSet
from pyqad.bridge.locations import find_checkout
from pyqad.detectors import model_files
from pyqad.digests import digest
from pyqad.evaluation.records import Identity, Record
from pyqad.files import write_atomically
from pyqad.intervals import LIKELIHOOD, as_interval, interval_text
from pyqad.names import GENERATIVEAD
from pyqad.protocol import Space
from pyqad.registry import find_factory
from pyqad.spaces import Axis, draw_configurations, space_of
from pyqad.store.folder import read_results
from pyqad.studies.execute import fit_and_score
from pyqad.studies.limits import MAX_SEEDS, check_count, check_run_options
from pyqad.studies.study import Ledger
from pyqad.studies.tasks import ModelOnDataset, Task, resolve_models
from pyqad.training.devices import resolve_device

# The optimiser's dimensions begin with this, because upstream gives a special meaning to some beginnings of names.
POSITION_PREFIX = "position_"
NOT_OPTIMISED = ("init_seed", "random_state")


@dataclass(frozen=True, kw_only=True)
class ExperimentOptions:
    """The arguments of julia/scripts/experiment.jl, whose `--help` explains each of them."""

    max_seed: int
    dataset: str
    sampling: str
    contamination: float
    model: str
    interval: str | None
    space: str
    fix: Sequence[tuple[str, Any]]
    scaling: str
    time_limit: float | None
    device: str
    checkout: str | None
    datadir: str | None
    out: str | None


class Experiment:
    """The state that Python keeps during one job.

    Parameters
    ----------
    options : ExperimentOptions
        The arguments of the script.
    project : Path
        Julia's active project. If it is a checkout of GenerativeAD.jl, it is used unless the options name another.
    """

    def __init__(self, options: ExperimentOptions, project: Path) -> None:
        check_count("max_seed", options.max_seed, MAX_SEEDS)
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
        self.dataset = UpstreamSet.named(options.dataset)
        self.pair = ModelOnDataset(
            model=model,
            dataset=self.dataset,
            contamination=options.contamination,
            host=GENERATIVEAD,
            scaling=options.scaling,
        )
        # Thousands of jobs may share the store, and upstream's files already tell which runs are done. So a job
        # reads the store only if it has to know which runs have run out of time.
        folder = Path(options.out or self.datadir / result_tree.STORE_IN_DATADIR)
        stored = read_results(folder) if options.time_limit and folder.is_dir() else None
        self._ledger = Ledger(folder, stored, options.time_limit)
        self._store = self._ledger.open([model], [self.pair.dataset])

    def setup(self) -> dict[str, Any]:
        """Return what the Julia script needs to know of the job."""
        options, model = self.options, self.pair.model
        interval = interval_text(self.interval) if self.interval else ""
        name = result_tree.upstream_name(model.name, interval, options.scaling)
        # The optimiser's cache lies apart from the results, where upstream's `collect_files` would take it for one.
        search = digest(self.grid.digest, model.definition.digest, options.contamination)
        cache = self.datadir.joinpath("bayes_caches", *map(result_tree.path_segment, (name, self.dataset.name, search)))
        return {
            "dataset": self.dataset.name,
            "max_seed": options.max_seed,
            "loading": self.dataset.loading | {"contamination": options.contamination},
            "checkout": self.checkout,
            "modelname": name,
            "bayes": options.sampling == "bayes",
            "bayes_folder": cache,
            "dimensions": self.grid.dimensions(),
        }

    def take_splits(self, splits: Sequence[Sequence[tuple[NDArray, NDArray]]]) -> None:
        """Receive upstream's split for each seed, as its three pairs of rows and labels."""
        self.splits = [split_from(parts, self.options.scaling) for parts in splits]

    def draw(self, point: Mapping[str, int] | None) -> dict[str, Any]:
        """Return the configuration at the optimiser's point, or a random one, together with its point."""
        config = self.grid.draw(point)
        return {"config": config, "point": self.grid.point(config)}

    def plan(self, configs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Take one configuration for each seed, and return where each result would go.

        `too_slow` marks a run that has already run out of as much time as it would have now.
        """
        self.runs = {
            seed: self.pair.run(config, self.interval, seed, split)
            for seed, (config, split) in enumerate(zip(configs, self.splits, strict=True), 1)
        }
        return [
            result_tree.place_of(self.root, identity) | {"too_slow": identity.run_id in self._ledger.out_of_time}
            for identity in (run.identity for run in self.runs.values())
        ]

    def fit(self, seeds: Sequence[int]) -> list[dict[str, Any]]:
        """Train these seeds as one stack, and save their models. Returns the result files for Julia to write."""
        task = Task(self.pair.model, [self.runs[seed] for seed in seeds], self.options.time_limit)
        self.scored: list[Record] = []
        self.failed: list[Record] = []
        files = []
        for run, detector, record in fit_and_score(task, self.options.device):
            if detector is None or record.row["status"] != "ok":
                self.failed.append(record)
                continue
            self.scored.append(record)
            files.append(result_tree.describe_result(self.root, run.identity, record))
            if model_files.can_be_saved(detector):
                self._save(detector, run.identity)
        return files

    def store(self, statistics: Sequence[Mapping[str, Any]]) -> list[str]:
        """Store all the runs, given upstream's figures for each result file. Returns why the others have failed."""
        result_tree.add_upstream_figures(self.scored, statistics)
        with self._store:
            self._ledger.add(self.scored + self.failed)
        return [f"seed {record.row['seed']} failed: {record.row['error']}" for record in self.failed]

    def _save(self, detector: Any, identity: Identity) -> None:
        path = result_tree.model_file(self.root, identity)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, model_files.to_bytes(detector, calibrate=False))


class Grid:
    """A search space as upstream's Bayesian optimiser sees it. A point gives a position on each `Axis`.

    Parameters
    ----------
    space : dict of lists
        The search space. Seeds, and hyperparameters that have only one value, get no axis.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self.draw()  # this refuses a malformed space
        self._axes = {
            name: Axis(list(values)) for name, values in space.items() if name not in NOT_OPTIMISED and len(values) > 1
        }

    @property
    def digest(self) -> str:
        """A hash of the space, since a position has its meaning only within one space."""
        return digest({**self._space, **{name: axis.values for name, axis in self._axes.items()}})

    def dimensions(self) -> dict[str, tuple[int, bool]]:
        """Return the length of each axis, and whether its values are in order."""
        return {POSITION_PREFIX + name: (len(axis), axis.is_ordered) for name, axis in self._axes.items()}

    def draw(self, point: Mapping[str, int] | None = None) -> dict[str, Any]:
        """Return the configuration at a point. What that leaves open is drawn anew each time, as upstream does."""
        space = dict(self._space)
        if point is not None:
            space |= {name: [axis.value(point[POSITION_PREFIX + name])] for name, axis in self._axes.items()}
        return draw_configurations(space, 1, secrets.randbits(64), first_as_listed=False)[0]

    def point(self, config: Mapping[str, Any]) -> dict[str, int]:
        """Return the point at which a configuration lies."""
        return {POSITION_PREFIX + name: axis.position(config[name]) for name, axis in self._axes.items()}
