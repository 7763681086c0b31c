"""Every run of a study, grouped into tasks from the plan alone, so that no result depends on the workers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from pyqad.data.splits import Split
from pyqad.digests import digest
from pyqad.intervals import Interval
from pyqad.protocol import Stacking
from pyqad.spaces import draw_configurations
from pyqad.studies.hosts import Host
from pyqad.studies.models import Model
from pyqad.studies.tasks import Run, Setting, Source, Task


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

    def tasks(self) -> list[Task]:
        """The longest first, so that the workers finish together."""
        tasks: list[Task] = []
        for dataset in self.datasets:
            splits = self.host.splits(dataset, self.seeds, self.contamination)
            for model in self.models:
                tasks += self._stacked(model, self._runs(dataset, splits, model))
        return sorted(tasks, key=lambda task: -task.cost)

    def _runs(self, dataset: Source, splits: Sequence[Split], model: Model) -> Iterator[list[Run]]:
        """For each configuration and interval, its runs over the seeds."""
        seed = int(digest(dataset.digest, model.name), 16)
        configs = draw_configurations(model.space, self.samples, seed, first_as_listed=model.first_as_listed)
        intervals: Sequence[Interval | None] = self.intervals if "interval" in model.host_keywords else [None]
        setting = Setting(
            model=model,
            dataset=dataset,
            contamination=self.contamination,
            host=self.host.name,
            scaling=self.host.scaling,
        )
        for config, interval in product(configs, intervals):
            yield [setting.run(config, interval, *each) for each in zip(self.seeds, splits, strict=True)]

    def _stacked(self, model: Model, seed_groups: Iterator[list[Run]]) -> Iterator[Task]:
        groups: dict[tuple[object, int], list[tuple[Run, float]]] = defaultdict(list)
        for runs in seed_groups:
            stacking = self._stacking(Task(model, runs, self.time_limit))
            groups[stacking.key, stacking.members] += [(run, stacking.cost) for run in runs]
        for (_, members), group in groups.items():
            count = -(-len(group) // members)
            for index in range(count):
                stack, costs = zip(*group[index * len(group) // count : (index + 1) * len(group) // count], strict=True)
                yield Task(model, stack, self.time_limit, sum(costs))

    def _stacking(self, task: Task) -> Stacking:
        run = task.runs[0]
        rows, features = run.split.train.X.shape
        if hasattr(task.model.factory, "stacking"):
            try:
                return task.detector(run, self.device).stacking(rows, features)  # type: ignore[attr-defined]
            except ValueError as error:
                raise ValueError(f"{task.model.name} cannot take {dict(run.identity.config)}: {error}") from error
        return Stacking(None, len(task.runs), 1e-4 * rows)


def without(tasks: Sequence[Task], run_ids: set[str]) -> list[Task]:
    """What is left of `tasks` once these runs are done."""
    remaining = (replace(task, runs=[r for r in task.runs if r.identity.run_id not in run_ids]) for task in tasks)
    return [task for task in remaining if task.runs]
