"""The units of a study's work: its models, their runs, and the tasks in which runs are fitted together."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from pyqad.data.splits import Split
from pyqad.digests import digest
from pyqad.evaluation.records import Identity
from pyqad.intervals import Interval, interval_text
from pyqad.protocol import Detector, Factory, Space
from pyqad.registry import as_factory, find_factory, takes
from pyqad.spaces import draw_configurations, space_of
from pyqad.studies.definitions.definition import Definition, own_copy

Config = Mapping[str, Any]  # one value for each hyperparameter of a search space

# A study gives these keywords to every factory that names them. They are not part of a configuration.
HOST_KEYWORDS = ("interval", "random_state", "device", "max_train_time")


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """One of the models that a study compares.

    Attributes
    ----------
    name : str
        The name that the results show in their column `modelname`.
    factory : callable
        Makes an unfitted detector from keywords.
    space : dict of lists
        The values that the search may give each hyperparameter.
    first_as_listed : bool
        Whether the first configuration takes the first value of every hyperparameter, rather than a random one.
    """

    name: str
    factory: Factory
    space: Space
    first_as_listed: bool

    @cached_property
    def host_keywords(self) -> frozenset[str]:
        """Those of `HOST_KEYWORDS` that the factory takes."""
        return frozenset(keyword for keyword in HOST_KEYWORDS if takes(self.factory, keyword))

    @cached_property
    def definition(self) -> Definition:
        """The description of the model's code, which is taken on first use."""
        try:
            return Definition(self.factory, self.space)
        except RecursionError:
            raise ValueError(f"{self.name} holds an object that is nested too deeply to tell when it changes") from None

    def configurations_of(self, choice: Config) -> list[Config]:
        """Return the configurations that trying this one gives. A native model gets several scores from one fit."""
        return getattr(self.factory, "configurations_of", lambda config: [config])(choice)

    def build(self, config: Config, **offered: Any) -> Detector:
        """Make a detector from a configuration, and from those of the offered keywords that the factory takes."""
        taken = {name: value for name, value in offered.items() if name in self.host_keywords and value is not None}
        return self.factory(**(taken | {name: own_copy(value) for name, value in config.items()}))

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the definition out of a pickle. A worker does not need it, since its runs have their identities."""
        return ModelSpec, (self.name, self.factory, self.space, self.first_as_listed)


def resolve_models(
    wanted: Iterable[str | Factory] | Mapping[str, str | Factory],
    space: str | Mapping[str, Space],
    find: Callable[[str], Factory] = find_factory,
) -> list[ModelSpec]:
    """Turn the options `models` and `space` of a study into its models.

    Parameters
    ----------
    wanted : list or dict
        Names or factories. The keys of a dict are the names that the models get.
    space : str or dict
        The name of the space that all models use, or spaces by model name. Models that a dict leaves out use their
        default space.
    find : callable, default=find_factory
        Gives the factory for a name.

    Returns
    -------
    list of ModelSpec
        The models in the given order. One that is named twice appears once.
    """
    own_spaces = {} if isinstance(space, str) else {name.lower(): values for name, values in space.items()}
    space_name = space if isinstance(space, str) else "default"
    models: dict[str, ModelSpec] = {}
    for label, entry in wanted.items() if isinstance(wanted, Mapping) else ((None, each) for each in wanted):
        factory = find(entry) if isinstance(entry, str) else as_factory(entry) if isinstance(entry, type) else entry
        name = label or getattr(factory, "__name__", None)
        if not callable(factory) or name is None:
            raise ValueError(f"{entry!r} is not a model: give a name, a class, or a dict of names and callables")
        values = own_spaces.get(name.lower(), space_of(factory, space_name))
        try:
            inspect.signature(factory).bind_partial(**values)
        except TypeError as error:
            raise ValueError(f"the search space does not suit {name}: {error}") from error
        if "interval" in values:
            raise ValueError(f"the search space of {name} has 'interval'; give intervals to the study instead")
        model = models.setdefault(name, ModelSpec(name, factory, values, first_as_listed=space_name != "published"))
        if model.factory is not factory:
            raise ValueError(f"two models are named {name}; give them as a dict of names and callables")
    if unknown := own_spaces.keys() - {name.lower() for name in models}:
        raise ValueError(f"space names {min(unknown)!r}, which is not among the models: {', '.join(models)}")
    return list(models.values())


class DatasetRef(Protocol):
    """What a plan needs to know of a data set. Its rows may be elsewhere, such as in Julia."""

    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str: ...


@dataclass(frozen=True)
class Run:
    """One fit: a model with one configuration and one interval, on one split of a data set.

    Attributes
    ----------
    identity : Identity
        All that decides the result, as plain data.
    config : dict
        The configuration. It holds the functions and objects that the identity only names.
    interval : tuple of float or None
        The quantile interval, for a model that takes one.
    split : Split
        The rows. Until a worker needs them, a `SplitRecipe` may stand in for them.
    """

    identity: Identity
    config: Config
    interval: Interval | None
    split: Split


@dataclass(frozen=True)
class Task:
    """Runs of one model that are fitted together and stored together.

    Attributes
    ----------
    model : ModelSpec
        The model of all the runs.
    runs : list of Run
        The runs. Only a task for a GPU has them on more than one data set.
    time_limit : float or None
        The seconds that each run may take.
    cost : float, default=0.0
        A rough guess at the task's seconds, which only serves to start long tasks first.
    cpu_only : bool, default=False
        Whether the task stays on the CPU even in a worker that has a GPU.
    """

    model: ModelSpec
    runs: Sequence[Run]
    time_limit: float | None
    cost: float = 0.0
    cpu_only: bool = False

    @property
    def data(self) -> set[str]:
        """The digests of the data sets of its runs."""
        return {run.identity.data for run in self.runs}

    @property
    def nbytes(self) -> int:
        """The size of the splits of its runs."""
        return sum(split.nbytes for split in {run.split for run in self.runs})

    @property
    def imposed_limit(self) -> float | None:
        """The time limit if the study has to enforce it, and None if the model watches the clock itself."""
        return None if "max_train_time" in self.model.host_keywords else self.time_limit

    def detector(self, run: Run, device: str) -> Detector:
        """Make the unfitted detector of one of the runs."""
        # The random state is the seed alone. Intervals and configurations are thus compared on the same batches,
        # and those that differ only after training can share one training.
        return self.model.build(
            run.config,
            interval=run.interval,
            random_state=run.identity.seed,
            device="cpu" if self.cpu_only else device,
            max_train_time=self.time_limit,
        )


@dataclass(frozen=True, kw_only=True)
class ModelOnDataset:
    """One model on one data set, with all else that their runs have in common.

    Attributes
    ----------
    model : ModelSpec
        The model.
    dataset : DatasetRef
        The data set.
    contamination : float
        The share of anomalies among the training rows.
    host, scaling : str
        The names of the host that makes the splits, and of the way in which it scales them.
    """

    model: ModelSpec
    dataset: DatasetRef
    contamination: float
    host: str
    scaling: str

    @property
    def search_seed(self) -> int:
        """The seed of the search. It does not depend on the other models and data sets of the study."""
        return int(digest(self.dataset.digest, self.model.name), 16)

    def draw(self, count: int) -> list[dict[str, Any]]:
        """Return the first `count` configurations of the random search."""
        model = self.model
        draw = getattr(model.factory, "draw_configurations", draw_configurations)  # a native model asks its script
        return draw(model.space, count, self.search_seed, first_as_listed=model.first_as_listed)

    def run(self, config: Config, interval: Interval | None, seed: int, split: Split) -> Run:
        """Describe the run of this configuration and interval on the split of this seed."""
        identity = Identity(
            modelname=self.model.name,
            dataset=self.dataset.name,
            seed=seed,
            interval=interval_text(interval) if interval else "",
            config=self.model.definition.named(config),
            definition=self.model.definition.digest,
            contamination=self.contamination,
            host=self.host,
            scaling=self.scaling,
            data=self.dataset.digest,
            split=split.digest,
        )
        return Run(identity, config, interval, split)
