"""Every run of a study, grouped into tasks from the plan alone, so that no result depends on the workers."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from typing import Any, NamedTuple

from pyqad.data.splits import Split
from pyqad.digests import digest
from pyqad.intervals import Interval
from pyqad.protocol import Stacking
from pyqad.spaces import draw_configurations
from pyqad.studies.deferred import split_bytes, training_shape
from pyqad.studies.hosts import Host
from pyqad.studies.limits import check_total_runs
from pyqad.studies.models import Model
from pyqad.studies.tasks import Run, Setting, Source, Task

TASK_BYTES = 1 << 30  # of splits. Not a share of this machine's memory, for then stacks would differ by machine
Config = Mapping[str, Any]
Choice = tuple[Config, Interval | None]


class Cell(NamedTuple):
    """One model on one data set."""

    dataset: Source
    model: Model

    @property
    def seed(self) -> int:
        return int(digest(self.dataset.digest, self.model.name), 16)

    def draw(self, count: int) -> list[dict[str, Any]]:
        return draw_configurations(self.model.space, count, self.seed, first_as_listed=self.model.first_as_listed)


@dataclass(frozen=True)
class Plan:
    host: Host
    datasets: Sequence[Source]
    models: Sequence[Model]
    intervals: Sequence[Interval]
    samples: int
    seeds: Sequence[int]
    contamination: float
    time_limit: float | None
    device: str

    def __post_init__(self) -> None:
        per_split = sum(self.samples_of(model) * len(self.intervals_of(model)) for model in self.models)
        check_total_runs(per_split * len(self.seeds) * len(self.datasets))

    @property
    def cells(self) -> list[Cell]:
        return [Cell(*pair) for pair in product(self.datasets, self.models)]

    def intervals_of(self, model: Model) -> Sequence[Interval | None]:
        return self.intervals if "interval" in model.host_keywords else [None]

    def samples_of(self, model: Model) -> int:
        # A malformed space is for `draw_configurations` to name.
        return min(self.samples, math.prod(len(v) if hasattr(v, "__len__") else 1 for v in model.space.values()))

    def random_choices(self, cell: Cell, count: int) -> list[Choice]:
        return list(product(cell.draw(count), self.intervals_of(cell.model)))

    def runs(self, cell: Cell, choice: Choice) -> list[Run]:
        setting = Setting(
            model=cell.model,
            dataset=cell.dataset,
            contamination=self.contamination,
            host=self.host.name,
            scaling=self.host.scaling,
        )
        return [setting.run(*choice, *each) for each in zip(self.seeds, self._splits[cell.dataset], strict=True)]

    def tasks(self, choices: Mapping[Cell, Sequence[Choice]] | None = None) -> list[Task]:
        """By default, of the random search. The longest first, so that the workers finish together."""
        if choices is None:
            choices = {cell: self.random_choices(cell, self.samples) for cell in self.cells}
        tasks = (task for cell, own in choices.items() for task in self._stacked(cell, own))
        return sorted(tasks, key=lambda task: -task.cost)

    @cached_property
    def _splits(self) -> dict[Source, list[Split]]:
        return {dataset: self.host.splits(dataset, self.seeds, self.contamination) for dataset in self.datasets}

    def _stacked(self, cell: Cell, choices: Sequence[Choice]) -> Iterator[Task]:
        splits_per_task = max(1, TASK_BYTES // split_bytes(self._splits[cell.dataset][0]))
        # Stacks that can be joined, then their members, then the runs that share a member's training.
        groups: dict[tuple[object, int, int], dict[object, list[Run]]] = defaultdict(lambda: defaultdict(list))
        costs: dict[object, float] = {}
        trainings: dict[object, int] = {}
        for number, choice in enumerate(choices):
            runs = self.runs(cell, choice)
            stacking = self._stacking(Task(cell.model, runs, self.time_limit), min(len(runs), splits_per_task))
            training = number if stacking.training is None else trainings.setdefault(stacking.training, number)
            for first in range(0, len(runs), splits_per_task):
                group = groups[stacking.key, stacking.members, first]
                for index, run in enumerate(runs[first : first + splits_per_task], first):
                    group[training, index].append(run)
                    costs[training, index] = stacking.cost
        for (_, size, _), group in groups.items():
            members, count = list(group), -(-len(group) // size)
            for index in range(count):
                stack = members[index * len(members) // count : (index + 1) * len(members) // count]
                runs = list(chain.from_iterable(group[member] for member in stack))
                yield Task(cell.model, runs, self.time_limit, sum(costs[member] for member in stack))

    def _stacking(self, task: Task, seeds: int) -> Stacking:
        run = task.runs[0]
        rows, features = training_shape(run.split)
        if hasattr(task.model.factory, "stacking"):
            try:
                return task.detector(run, self.device).stacking(rows, features)  # type: ignore[attr-defined]
            except ValueError as error:
                raise ValueError(f"{task.model.name} cannot take {dict(run.identity.config)}: {error}") from error
        return Stacking(id(run.config), seeds, 1e-4 * rows)  # apart, so that a crash is its own


def without(tasks: Sequence[Task], run_ids: Set[str]) -> list[Task]:
    """What is left of `tasks` once these runs are done.

    A task is stored whole, so after an interruption each is left whole or not at all, and trains the same stack.
    Only another plan, or a retry of failed runs, leaves a part.
    """
    remaining = (replace(task, runs=[r for r in task.runs if r.identity.run_id not in run_ids]) for task in tasks)
    return [task for task in remaining if task.runs]
