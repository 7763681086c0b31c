"""Listing the runs of a study, and grouping them into tasks.

Runs that train as one stack affect each other's rounding. The groups therefore follow from the plan alone, and never
from the machine or the number of workers.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product

from pyqad.data.splits import Split
from pyqad.intervals import Interval
from pyqad.protocol import GPU_PAYS_SECONDS, Stacking
from pyqad.studies.hosts import Host
from pyqad.studies.limits import check_total_runs
from pyqad.studies.tasks import Config, DatasetRef, ModelOnDataset, ModelSpec, Run, Task

# The most bytes of splits in one task. A share of this machine's memory would make the stacks differ by machine.
TASK_BYTES = 1 << 30
# Tasks for a GPU are joined, because only the stacks of one task train side by side. The limit on their cost keeps
# wide models apart, whose weights would fill the host's memory.
JOINED_RUNS, JOINED_SECONDS = 160, 1000
Choice = tuple[Config, Interval | None]  # what a search decides to try; it is then run on every seed


@dataclass(frozen=True)
class Plan:
    """The options of a study, from which all its runs follow.

    Attributes
    ----------
    host : Host
        Makes the splits and runs the tasks.
    datasets : list of DatasetRef
        The data sets, as the host has returned them.
    models : list of ModelSpec
        The models.
    intervals : list of tuple
        The quantile intervals, for the models that take one.
    samples : int
        The number of configurations to try for each model on each data set.
    seeds : list of int
        The seeds of the splits on which every configuration is run.
    contamination : float
        The share of anomalies among the training rows.
    time_limit : float or None
        The seconds that one run may take.
    device : str
        "cpu", a GPU, or "auto" for a machine with a GPU that is to take only the work on which it pays.
    """

    host: Host
    datasets: Sequence[DatasetRef]
    models: Sequence[ModelSpec]
    intervals: Sequence[Interval]
    samples: int
    seeds: Sequence[int]
    contamination: float
    time_limit: float | None
    device: str

    def __post_init__(self) -> None:
        per_split = sum(self._samples_of(model) * len(self.intervals_of(model)) for model in self.models)
        check_total_runs(per_split * len(self.seeds) * len(self.datasets))

    @property
    def pairs(self) -> list[ModelOnDataset]:
        """Every model on every data set."""
        host, share = self.host, self.contamination
        return [
            ModelOnDataset(model=model, dataset=dataset, contamination=share, host=host.name, scaling=host.scaling)
            for dataset, model in product(self.datasets, self.models)
        ]

    def intervals_of(self, model: ModelSpec) -> Sequence[Interval | None]:
        """Return the study's intervals, or `[None]` for a model that takes none."""
        return self.intervals if "interval" in model.host_keywords else [None]

    def random_choices(self, pair: ModelOnDataset, count: int) -> list[Choice]:
        """Return the first `count` random configurations, each with every interval."""
        return list(product(pair.draw(count), self.intervals_of(pair.model)))

    def runs(self, pair: ModelOnDataset, choice: Choice) -> list[Run]:
        """Return the runs of one choice, one for each seed and each score of its fit."""
        splits, configs = self._splits[pair.dataset], pair.model.configurations_of(choice[0])
        return [
            pair.run(config, choice[1], *each) for config in configs for each in zip(self.seeds, splits, strict=True)
        ]

    def tasks(self, choices: Mapping[ModelOnDataset, Sequence[Choice]] | None = None) -> list[Task]:
        """Group the runs of these choices into tasks. Without choices, take those of the random search.

        The longest tasks come first, so that all workers finish at about the same time.
        """
        if choices is None:
            choices = {pair: self.random_choices(pair, self.samples) for pair in self.pairs}
        tasks = (task for pair, own in choices.items() for task in self._on_best_device(pair, own))
        return sorted(_joined(tasks), key=lambda task: -task.cost)

    @cached_property
    def _splits(self) -> dict[DatasetRef, list[Split]]:
        return {dataset: self.host.splits(dataset, self.seeds, self.contamination) for dataset in self.datasets}

    def _samples_of(self, model: ModelSpec) -> int:
        # A value that is not a list counts as one here. `draw_configurations` refuses it later, with a clear message.
        return min(self.samples, math.prod(len(v) if hasattr(v, "__len__") else 1 for v in model.space.values()))

    def _on_best_device(self, pair: ModelOnDataset, choices: Sequence[Choice]) -> list[Task]:
        if self.device == "cpu" or "device" not in pair.model.host_keywords:
            return self._stacked(pair, choices, "cpu")[0]
        if self.device != "auto":
            return self._stacked(pair, choices, self.device)[0]
        tasks, arithmetic = self._stacked(pair, choices, "cpu")
        return tasks if arithmetic <= GPU_PAYS_SECONDS else self._stacked(pair, choices, "cuda")[0]

    def _stacked(self, pair: ModelOnDataset, choices: Sequence[Choice], device: str) -> tuple[list[Task], float]:
        """Return a task for each call in which these choices can train, and the seconds that a GPU would take over."""
        splits_per_task = max(1, TASK_BYTES // self._splits[pair.dataset][0].nbytes)
        # A group holds the members that may train in one stack. A member is one training on one split, and it lists
        # all the runs that share this training.
        groups: dict[tuple[object, int, int], dict[tuple[object, int], list[Run]]] = defaultdict(dict)
        stackings: dict[object, Stacking] = {}
        trainings: dict[object, int] = {}
        for number, choice in enumerate(choices):
            runs = self.runs(pair, choice)
            stacking = _stacking(Task(pair.model, runs, self.time_limit), min(len(runs), splits_per_task), device)
            training = number if stacking.training is None else trainings.setdefault(stacking.training, number)
            for first in range(0, len(runs), splits_per_task):
                group = groups[stacking.key, stacking.members, first]
                for index, run in enumerate(runs[first : first + splits_per_task], first):
                    group.setdefault((training, index), []).append(run)
                    stackings[training, index] = stacking
        # Cut each group into as few stacks as its largest allowed size permits, all of about the same size.
        tasks = []
        for (_, size, _), group in groups.items():
            members, count = list(group), math.ceil(len(group) / size)
            if device == "cpu":  # the intervals of one split then fall into one stack, where they share their warm-up
                members.sort(key=lambda member: member[1])
            for index in range(count):
                stack = members[index * len(members) // count : (index + 1) * len(members) // count]
                runs = list(chain.from_iterable(group[member] for member in stack))
                cost = sum(stackings[member].cost for member in stack)
                tasks.append(Task(pair.model, runs, self.time_limit, cost, cpu_only=device == "cpu"))
        return tasks, sum(stacking.arithmetic for stacking in stackings.values())


def _stacking(task: Task, seeds: int, device: str) -> Stacking:
    run = task.runs[0]
    rows, features = run.split.training_shape
    if hasattr(task.model.factory, "stacking"):
        try:
            return task.detector(run, device).stacking(rows, features)  # type: ignore[attr-defined]
        except ValueError as error:
            raise ValueError(f"{task.model.name} cannot take {dict(run.identity.config)}: {error}") from error
    # A model that cannot stack gets a task for each configuration, so that a crash fails no other configuration.
    return Stacking(id(run.config), seeds, 1e-4 * rows)


def _joined(tasks: Iterable[Task]) -> list[Task]:
    """Join the small tasks for a GPU that one of pyqad's networks has on different data sets."""
    joined: list[Task] = []
    growing: dict[ModelSpec, int] = {}
    for task in tasks:
        if not task.cpu_only and hasattr(task.model.factory, "score_ahead"):
            index = growing.setdefault(task.model, len(joined))
            if index < len(joined) and not task.data & (earlier := joined[index]).data:
                both = replace(earlier, runs=[*earlier.runs, *task.runs], cost=earlier.cost + task.cost)
                if len(both.runs) <= JOINED_RUNS and both.nbytes <= TASK_BYTES and both.cost <= JOINED_SECONDS:
                    joined[index] = both
                    continue
            growing[task.model] = len(joined)
        joined.append(task)
    return joined


def without(tasks: Sequence[Task], run_ids: Set[str]) -> list[Task]:
    """Return what is left of the tasks once the runs with these ids are done.

    A task is stored as a whole. After an interruption it is therefore left either whole or not at all, and it trains
    the same stack as it would have. Only another plan, or a retry of failed runs, leaves a part of a task.
    """
    remaining = (replace(task, runs=[r for r in task.runs if r.identity.run_id not in run_ids]) for task in tasks)
    return [task for task in remaining if task.runs]
