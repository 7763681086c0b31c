"""Runs, and the tasks that fit them together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pyqad.data.splits import Split
from pyqad.evaluation.records import Identity
from pyqad.intervals import Interval, interval_text
from pyqad.protocol import Detector
from pyqad.studies.models import Model


class Source(Protocol):
    """A data set, as far as a plan needs to know it."""

    @property
    def name(self) -> str: ...

    @property
    def digest(self) -> str: ...


@dataclass(frozen=True)
class Run:
    identity: Identity
    config: Mapping[str, Any]  # with the functions and objects that the identity only names
    interval: Interval | None
    split: Split


@dataclass(frozen=True)
class Task:
    """Runs of one model that are fitted together and stored together."""

    model: Model
    runs: Sequence[Run]
    time_limit: float | None
    cost: float = 0.0

    def detector(self, run: Run, device: str) -> Detector:
        # The seed alone: intervals and configurations are compared on the same batches, and can share a training.
        return self.model.build(
            run.config,
            interval=run.interval,
            random_state=run.identity.seed,
            device=device,
            max_train_time=self.time_limit,
        )


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What the runs of one model on one data set share."""

    model: Model
    dataset: Source
    contamination: float
    host: str
    scaling: str

    def run(self, config: Mapping[str, Any], interval: Interval | None, seed: int, split: Split) -> Run:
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
