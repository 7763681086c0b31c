"""From detectors and their tables to trained stacks, and back."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pyqad.detectors.inputs import checked_training_rows, checked_validation_rows
from pyqad.detectors.partition import HoldOut, Partition, given_sizes
from pyqad.detectors.repeats import Repeats
from pyqad.detectors.scorer import Scorer
from pyqad.errors import FitError, is_lack_of_memory, lack_of_memory_as_fit_error
from pyqad.protocol import Outcome
from pyqad.scaling import SAMPLE_ROWS, Scaler, thin
from pyqad.training.devices import default_torch_state, members_per_stack, require_memory
from pyqad.training.loop import train
from pyqad.training.members import Member, Shape

if TYPE_CHECKING:
    from pyqad.detectors.neural import NeuralDetector


class Table(NamedTuple):
    """Rows ready for training. Fits on the same rows share one."""

    rows: Partition  # in the data's units
    scaler: Scaler
    train: NDArray
    validation: NDArray

    @classmethod
    def prepare(cls, rows: Partition, dtype: str) -> Table:
        scaler = Scaler.fit(rows.train)

        def scaled(X: NDArray) -> NDArray:
            parts = np.array_split(X, 1 + X.size // 1_000_000)  # to bound the float64 temporaries
            return np.concatenate([scaler.transform(scaler.tame(part))[0].astype(dtype) for part in parts])

        return cls(rows, scaler, scaled(rows.train), scaled(rows.stopping))


@dataclass(eq=False)
class Job:
    detector: NeuralDetector
    X: NDArray
    validation: NDArray | HoldOut  # the rows that were given for it, or those of `X` that are held out
    seeds: list[np.random.SeedSequence]  # of the batches and of the weights
    shape: Shape
    twins: list[Job] = field(default_factory=list)  # would train the very same model, so they take this one
    outcome: Outcome | None = None

    @classmethod
    def check(cls, detector: NeuralDetector, X: Any, X_val: Any, repeats: dict[int, Repeats]) -> Job:
        """`repeats` remembers those of each table by its identity, for the other fits on it."""
        detector._validate_params()
        table, X = id(X), checked_training_rows(detector, X, minimum=2)
        split_seed, *seeds = _seeds(detector)
        validation: NDArray | HoldOut
        if X_val is None:
            if table not in repeats:
                repeats[table] = Repeats.of(X)
            validation = HoldOut.draw(repeats[table], detector.validation_fraction, np.random.default_rng(split_seed))
            sizes = len(validation.train), len(validation.stopping)
        else:
            validation = checked_validation_rows(detector, X_val)
            sizes = given_sizes(len(X), len(validation))
        shape = detector._shape(*sizes, X.shape[1])
        require_memory(shape.architecture.footprint(shape.features), shape.batchsize, shape.dtype, shape.device)
        return cls(detector, X, validation, seeds, shape)

    def finish(self, member: Member, table: Table, seconds: float) -> None:
        if member.stop_reason == "diverged" or not all(p.isfinite().all() for p in member.model.parameters()):
            advice = f"try a learning rate below {member.recipe.lr:g}"
            self.fail(f"training diverged by step {member.steps}; {advice}", seconds)
            return
        scorer = Scorer(member.model, table.scaler, self.shape)
        scorer.memo.users = 1 + len(self.twins)
        for job in (self, *self.twins):
            started = perf_counter()
            job.detector._adopt(member, scorer, table)
            job.outcome = Outcome(seconds + perf_counter() - started)

    def fail(self, reason: str, seconds: float) -> None:
        for job in (self, *self.twins):
            job.outcome = _failed(job.detector, FitError(reason), seconds)

    def start(self, tables: dict[Hashable, Table]) -> tuple[Member, Table]:
        detector = self.detector
        batch_rng, weight_rng = map(np.random.default_rng, self.seeds)
        X, validation = self.X, self.validation
        if (key := (id(X), id(validation), detector.dtype)) not in tables:
            rows = validation.of(X) if isinstance(validation, HoldOut) else Partition.of_given(X, validation)
            tables[key] = Table.prepare(rows, detector.dtype)
        table = tables[key]
        initial_rows = torch.from_numpy(thin(table.train, SAMPLE_ROWS).T).float()
        model = self.shape.architecture.build(initial_rows, weight_rng)
        return Member(model, table.train, table.validation, batch_rng, detector._recipe()), table


def twin_key(detector: Any, X: Any, X_val: Any) -> Hashable:
    """Equal for fits that would train the very same model. An unseeded fit has no twin."""
    return (id(X), id(X_val), detector._training()) if isinstance(detector.random_state, int) else object()


@default_torch_state()
def fit_in_stacks(detectors: Sequence[NeuralDetector], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
    checked: list[Job | Outcome] = []
    groups: dict[tuple[Shape, bool], list[Job]] = defaultdict(list)
    leaders: dict[object, Job] = {}
    repeats: dict[int, Repeats] = {}
    for detector, X, X_val in zip(detectors, Xs, X_vals, strict=True):
        detector._forget_fit()
        try:
            with lack_of_memory_as_fit_error():
                job = Job.check(detector, X, X_val, repeats)
        except (ValueError, TypeError, FitError) as error:
            checked.append(_failed(detector, error, 0.0))
        else:
            checked.append(job)
            leader = leaders.setdefault(twin_key(detector, X, X_val), job)
            (groups[job.shape, detector._is_narrow()] if leader is job else leader.twins).append(job)
    for (shape, _), jobs in groups.items():
        size = members_per_stack(shape.architecture.footprint(shape.features), shape.batchsize, shape.device)
        stacks = math.ceil(len(jobs) / size)
        for index in range(stacks):
            _fit_within_memory(jobs[index * len(jobs) // stacks : (index + 1) * len(jobs) // stacks])
    return [each if isinstance(each, Outcome) else each.outcome for each in checked]  # type: ignore[misc]


def _fit_within_memory(jobs: Sequence[Job]) -> None:
    """Halve a stack that runs out of memory, until it fits or a single member does not."""
    try:
        _fit_stack(jobs)
    except (MemoryError, RuntimeError) as error:
        if not is_lack_of_memory(error):
            raise
        reason = f"not enough memory: {error}"
    else:
        return
    if len(jobs) == 1:
        jobs[0].fail(reason, 0.0)
    else:
        _fit_within_memory(jobs[: len(jobs) // 2])
        _fit_within_memory(jobs[len(jobs) // 2 :])


def _fit_stack(jobs: Sequence[Job]) -> None:
    started = perf_counter()
    shared: dict[Hashable, Table] = {}
    members, tables = zip(*(job.start(shared) for job in jobs), strict=True)
    set_up = (perf_counter() - started) / len(jobs)
    train(members, jobs[0].shape)
    for job, member, table in zip(jobs, members, tables, strict=True):
        job.finish(member, table, set_up + member.seconds)


def _seeds(detector: NeuralDetector) -> list[np.random.SeedSequence]:
    """Independent streams for the hold-out, the batches and the weights. No global state is touched."""
    state, init_seed = detector.random_state, detector.init_seed
    seed = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
    batch_seed = init_seed if seed is None else seed
    seeds = [batch_seed, batch_seed, batch_seed if init_seed is None else init_seed]
    return [np.random.SeedSequence(s, spawn_key=[i]) for i, s in enumerate(seeds)]


def _failed(detector: NeuralDetector, error: Exception, seconds: float) -> Outcome:
    if isinstance(error, FitError):
        detector.failure_ = str(error)
    return Outcome(seconds, error)
