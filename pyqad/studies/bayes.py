"""Bayesian search with Optuna's tree-structured Parzen estimator.

A round's proposals are a function of the plan and of the stored validation results of the rounds before. So
there is no state to save: a resumed study replays its rounds, and finds the runs of the finished ones stored.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from pyqad.digests import digest, exact_json
from pyqad.intervals import Interval, interval_text
from pyqad.store.plans import PlannedRun
from pyqad.studies.plan import Cell, Choice, Config, Plan
from pyqad.studies.searches import Round

RANDOM_START = 8
SMALLEST_ROUND = 4


def bayesian_search(plan: Plan, criteria: Mapping[str, float]) -> Iterator[Round]:
    """All data sets, models and intervals advance together, so that a round has tasks for many workers."""
    if plan.samples <= RANDOM_START:
        raise ValueError(
            f"Bayesian search starts from {RANDOM_START} random configurations, so it needs more samples "
            f"than that; got {plan.samples}"
        )
    searches = [Search(plan, cell, interval) for cell in plan.cells for interval in plan.intervals_of(cell.model)]
    choices: Mapping[Cell, Sequence[Choice]] = {cell: plan.random_choices(cell, RANDOM_START) for cell in plan.cells}
    while choices:
        yield Round(plan.tasks(choices), [run for search in searches for run in search.unchosen()])
        proposed: dict[Cell, list[Choice]] = defaultdict(list)
        for search in filter(Search.left, searches):
            proposed[search.cell] += [(config, search.interval) for config in search.propose(criteria)]
        choices = proposed


class Search:
    """For one model with one interval on one data set."""

    def __init__(self, plan: Plan, cell: Cell, interval: Interval | None) -> None:
        self.plan, self.cell, self.interval = plan, cell, interval
        self._method = cell.dataset.name, cell.model.name, interval_text(interval) if interval else ""
        self._tried: dict[str, Config] = {self._text(config): config for config in cell.draw(RANDOM_START)}
        self._axes = {name: Axis(values, self._value_text) for name, values in sorted(cell.model.space.items())}
        self._distributions = {name: axis.distribution for name, axis in self._axes.items()}
        self._trials: list[optuna.trial.FrozenTrial] = []
        self._target = len({self._text(config) for config in cell.draw(plan.samples)})
        self._key = digest(self._method, [run.identity.run_id for run in plan.runs(cell, ({}, interval))])

    def _text(self, config: Config) -> str:
        return exact_json(self.cell.model.definition.named(config))

    def _value_text(self, value: Any) -> str:
        return self._text({"": value})

    def left(self) -> int:
        return self._target - len(self._tried)

    def unchosen(self) -> Iterator[PlannedRun]:
        seeds = len(self.plan.seeds)
        for number in range(len(self._tried) * seeds, self._target * seeds):
            yield PlannedRun(*self._method, f"?{self._key[:15]}{number:08}", self.cell.model.definition.digest)

    def propose(self, criteria: Mapping[str, float]) -> list[Config]:
        """New configurations. Their number depends on nothing else, and grows, since each round ends in a wait."""
        known = len(self._tried)
        self._trials += [self._trial(config, criteria) for config in list(self._tried.values())[len(self._trials) :]]
        draws = cache(lambda: self.cell.draw(self.plan.samples))
        with _quiet():
            seed = int(digest(self.cell.seed, known), 16) % 2**32
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=0, multivariate=True, constant_liar=True)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials(self._trials)
            for _ in range(min(self.left(), max(SMALLEST_ROUND, known // 4))):
                point = study.ask(self._distributions).params
                config = {name: axis.value(point[name]) for name, axis in self._axes.items()}
                if self._text(config) in self._tried:  # a grid makes the estimator repeat itself
                    config = next(each for each in draws() if self._text(each) not in self._tried)
                self._tried[self._text(config)] = config
        return list(self._tried.values())[known:]

    def _trial(self, config: Config, criteria: Mapping[str, float]) -> optuna.trial.FrozenTrial:
        results = [criteria[run.identity.run_id] for run in self.plan.runs(self.cell, (config, self.interval))]
        return optuna.trial.create_trial(
            params={name: axis.position(config[name]) for name, axis in self._axes.items()},
            distributions=self._distributions,
            value=float(np.nan_to_num(results).mean()),  # a failed run counts as the worst
        )


class Axis:
    """A hyperparameter's values, by position. Numbers are ordered, so that a result informs its neighbours."""

    def __init__(self, values: Sequence[Any], as_text: Callable[[Any], str]) -> None:
        self._as_text = as_text
        self.distribution: BaseDistribution
        if isinstance(values, range) or all(isinstance(v, Real) and not isinstance(v, bool) for v in values):
            self._values = values if isinstance(values, range) else sorted(values)
            self.distribution = IntDistribution(0, len(values) - 1)
        else:
            self._values = list(values)
            self.distribution = CategoricalDistribution(range(len(values)))

    def value(self, position: int) -> Any:
        value = self._values[position]
        return value.item() if isinstance(value, np.generic) else value

    def position(self, value: Any) -> int:
        if isinstance(self._values, range):
            return self._values.index(value)
        return list(map(self._as_text, self._values)).index(self._as_text(value))  # for to Python, True == 1 == 1.0


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
