"""Choosing the configurations that a study tries: at random, or with Optuna's tree-structured Parzen estimator.

A search yields its tasks in rounds. Each round follows from the plan and from the stored validation results of the
rounds before it. A search therefore has no state to save: a resumed study goes through the same rounds again, and
finds that the runs of the finished ones are stored.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pyqad.digests import digest, exact_json
from pyqad.intervals import Interval, interval_text
from pyqad.spaces import Axis
from pyqad.store.plans import PlannedRun
from pyqad.studies.plan import Choice, Plan
from pyqad.studies.tasks import Config, ModelOnDataset, Task

CRITERION = "val_auc"  # the column that a search tries to make high
RANDOM_START = 8  # a Bayesian search begins with this many random configurations
SMALLEST_ROUND = 4  # and then proposes at least this many at a time


class Round(NamedTuple):
    """The work that a search asks for before it looks at the results again.

    Attributes
    ----------
    tasks : list of Task
        The tasks of this round, whether or not their runs are already stored.
    unchosen : list of PlannedRun, default=()
        Placeholders for the runs of later rounds, so that they can be counted as left to do.
    """

    tasks: Sequence[Task]
    unchosen: Sequence[PlannedRun] = ()


# A search gets the plan, and the `CRITERION` of each finished run by its id, which is NaN for a failed run. The study
# adds to that mapping after every round.
SearchMethod = Callable[[Plan, Mapping[str, float]], Iterator[Round]]


def random_search(plan: Plan, criteria: Mapping[str, float]) -> Iterator[Round]:
    """Yield all the tasks in one round, since no random choice depends on a result."""
    yield Round(plan.tasks())


def bayesian_search(plan: Plan, criteria: Mapping[str, float]) -> Iterator[Round]:
    """Yield rounds in which all data sets, models and intervals advance together, to keep many workers busy."""
    if plan.samples <= RANDOM_START:
        raise ValueError(
            f"Bayesian search starts from {RANDOM_START} random configurations, so it needs more samples "
            f"than that; got {plan.samples}"
        )
    proposers = [Proposer(plan, pair, interval) for pair in plan.pairs for interval in plan.intervals_of(pair.model)]
    choices = {pair: plan.random_choices(pair, RANDOM_START) for pair in plan.pairs}
    while choices:
        yield Round(plan.tasks(choices), [run for proposer in proposers for run in proposer.unchosen()])
        proposed: dict[ModelOnDataset, list[Choice]] = defaultdict(list)
        for proposer in filter(Proposer.left, proposers):
            proposed[proposer.pair] += [(config, proposer.interval) for config in proposer.propose(criteria)]
        choices = proposed


class Proposer:
    """Proposes the next configurations of one model, with one interval, on one data set.

    Parameters
    ----------
    plan : Plan
        The plan of the study.
    pair : ModelOnDataset
        The model and the data set.
    interval : tuple of float or None
        The interval, for a model that takes one.
    """

    def __init__(self, plan: Plan, pair: ModelOnDataset, interval: Interval | None) -> None:
        from optuna.distributions import CategoricalDistribution, IntDistribution  # Optuna is an optional package

        self.plan, self.pair, self.interval = plan, pair, interval
        self._method = pair.dataset.name, pair.model.name, interval_text(interval) if interval else ""
        self._tried: dict[str, Config] = {self._text(config): config for config in pair.draw(RANDOM_START)}
        self._axes = {name: Axis(values, self._value_text) for name, values in sorted(pair.model.space.items())}
        self._distributions: dict[str, Any] = {
            name: IntDistribution(0, len(axis) - 1) if axis.is_ordered else CategoricalDistribution(range(len(axis)))
            for name, axis in self._axes.items()
        }
        self._trials: list[Any] = []
        self._target = len({self._text(config) for config in pair.draw(plan.samples)})
        self._key = digest(self._method, [run.identity.run_id for run in plan.runs(pair, ({}, interval))])

    def left(self) -> int:
        """Return the number of configurations that are still to be proposed."""
        return self._target - len(self._tried)

    def unchosen(self) -> Iterator[PlannedRun]:
        """Yield a placeholder for each run whose configuration has not been proposed yet."""
        seeds = len(self.plan.seeds)
        for number in range(len(self._tried) * seeds, self._target * seeds):
            yield PlannedRun(*self._method, f"?{self._key[:15]}{number:08}", self.pair.model.definition.digest)

    def propose(self, criteria: Mapping[str, float]) -> list[Config]:
        """Return the configurations of the next round, given the results of all earlier ones.

        Their number depends only on how many have been tried. It grows, because at the end of every round the workers
        have to wait for the slowest task.
        """
        import optuna

        known = len(self._tried)
        for config in list(self._tried.values())[len(self._trials) :]:
            results = [criteria[run.identity.run_id] for run in self.plan.runs(self.pair, (config, self.interval))]
            trial = optuna.trial.create_trial(
                params={name: axis.position(config[name]) for name, axis in self._axes.items()},
                distributions=self._distributions,
                value=float(np.nan_to_num(results).mean()),  # a failed run counts as the worst possible result
            )
            self._trials.append(trial)
        draws = cache(lambda: self.pair.draw(self.plan.samples))
        with _quiet_optuna():
            seed = int(digest(self.pair.search_seed, known), 16) % 2**32
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, multivariate=True, constant_liar=True)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials(self._trials)
            for _ in range(min(self.left(), max(SMALLEST_ROUND, known // 4))):
                point = study.ask(self._distributions).params
                config = {name: axis.value(point[name]) for name, axis in self._axes.items()}
                if self._text(config) in self._tried:  # on a grid the estimator repeats itself, so draw at random
                    config = next(each for each in draws() if self._text(each) not in self._tried)
                self._tried[self._text(config)] = config
        return list(self._tried.values())[known:]

    def _text(self, config: Config) -> str:
        """Configurations are compared as text, because Python takes True, 1 and 1.0 for equal."""
        return exact_json(self.pair.model.definition.named(config))

    def _value_text(self, value: Any) -> str:
        return self._text({"": value})


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
