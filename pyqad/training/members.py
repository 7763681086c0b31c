"""What goes into a stack and what comes out of it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from pyqad.intervals import LIKELIHOOD, Interval
from pyqad.models.base import Architecture, Model

StopReason = Literal["patience", "max_iter", "time", "diverged"]
# On scaled rows an untrained model's loss is a few nats per feature.
DIVERGED_LOSS = 1e8


@dataclass(frozen=True)
class Shape:
    """All that the members of one stack must have in common."""

    architecture: Architecture
    features: int
    batchsize: int
    check_interval: int
    max_iter: int
    max_train_time: float
    calibration_rows: int
    dtype: torch.dtype
    device: torch.device


@dataclass(frozen=True)
class Recipe:
    """The settings in which the members of one stack may differ."""

    lr: float
    wreg: float = 0.0
    noise: float = 0.0
    patience: int | None = None
    interval: Interval = LIKELIHOOD
    stop_on: Interval = LIKELIHOOD  # the interval of the validation loss
    warmup: int = 0  # at most this many steps on all rows come first
    anneals: bool = False  # the learning rate falls in a straight line, to zero after `max_iter` steps
    pretraining_lr: float | None = None  # None means `lr`

    @property
    def optimiser(self) -> tuple[float, float, bool]:
        """Members that agree in these can share one call of the optimiser."""
        return self.lr, self.wreg, self.anneals

    def for_pretraining(self) -> Recipe:
        """Return the plain recipe with which a part of the model trains first."""
        return Recipe(self.pretraining_lr or self.lr, self.wreg)


@dataclass(eq=False)
class Member:
    """One fit. Training writes the chosen weights into `model`, and fills in the fields after `origin`."""

    model: Model
    train: NDArray  # (rows, features), scaled
    validation: NDArray
    rng: np.random.Generator
    recipe: Recipe
    origin: Hashable = field(default_factory=object)  # equal for members with the same rows, first weights and batches

    twins: list[Member] = field(default_factory=list)  # they take the very same steps so far, and so share its place
    steps: int = 0
    seconds: float = 0.0  # its share of the stack's time
    stop_reason: StopReason | None = None
    training_losses: list[NDArray] = field(default_factory=list)
    validation_losses: dict[int, float] = field(default_factory=dict)  # by step
    best_loss: float = np.inf
    checks_since_best: int = 0
    warming_up: bool = field(init=False)
    _hurried: bool = False  # the clock ended the warm-up, so the result depends on the machine however it stops
    _checked_parts: int = 0  # of `training_losses`

    def __post_init__(self) -> None:
        self.warming_up = self.recipe.warmup > 0 and self.recipe.interval != LIKELIHOOD

    @property
    def interval(self) -> Interval:
        return LIKELIHOOD if self.warming_up else self.recipe.interval

    @property
    def stop_on(self) -> Interval:
        return LIKELIHOOD if self.warming_up else self.recipe.stop_on

    @property
    def with_twins(self) -> list[Member]:
        return [self, *self.twins]

    def record(self, losses: NDArray, seconds: float) -> None:
        """Take in some steps."""
        self.training_losses.append(losses)
        self.steps += len(losses)
        self.seconds += seconds

    def check(self, validation_loss: float | None, shape: Shape) -> None:
        """Decide whether to stop. A member that is warming up goes on, because its interval has yet to apply."""
        if self.recipe.patience is not None and validation_loss is not None:
            self.validation_losses[self.steps] = validation_loss
            self.checks_since_best = 0 if validation_loss < self.best_loss else self.checks_since_best + 1
            self.best_loss = min(self.best_loss, validation_loss)
        losses = np.concatenate(self.training_losses[self._checked_parts :])
        self._checked_parts = len(self.training_losses)
        if not np.isfinite(losses).all() or losses[len(losses) // 2 :].min() > DIVERGED_LOSS:
            self.stop_reason = "diverged"
        elif self.warming_up:
            return
        elif self.checks_since_best == self.recipe.patience:
            self.stop_reason = "time" if self._hurried else "patience"
        elif self.steps == shape.max_iter:
            self.stop_reason = "time" if self._hurried else "max_iter"
        elif self.seconds >= shape.max_train_time:
            self.stop_reason = "time"

    def steps_until_pause(self, shape: Shape) -> int:
        """The steps up to the next check, or to the end of the warm-up if that comes first."""
        end = self._last_warmup_step(shape) if self.warming_up else shape.max_iter
        return min(shape.check_interval - self.steps % shape.check_interval, end - self.steps)

    def seconds_until_pause(self, shape: Shape) -> float:
        """A warm-up leaves half of the time to the interval."""
        return shape.max_train_time / (2 if self.warming_up else 1) - self.seconds

    def end_warmup_if_due(self, shape: Shape) -> bool:
        """The warm-up ends when it stops gaining, or when it has used its steps or its time."""
        if not self.warming_up:
            return False
        done = self.steps >= self._last_warmup_step(shape) or self.checks_since_best == self.recipe.patience
        self._hurried = not done and self.seconds_until_pause(shape) <= 0
        if done or self._hurried:
            self.warming_up, self.best_loss, self.checks_since_best = False, np.inf, 0
        return not self.warming_up

    def _last_warmup_step(self, shape: Shape) -> int:
        return min(self.recipe.warmup, shape.max_iter // 2)

    def history(self) -> dict[str, NDArray]:
        return {
            "training_loss": np.concatenate(self.training_losses),
            "validation_loss": np.array(list(self.validation_losses.values())),
            "validation_loss_step": np.array(list(self.validation_losses), dtype=np.int64),
        }


def join_twins(members: Sequence[Member]) -> list[Member]:
    """The members that need a place in a stack. The others differ from one of them only after their warm-up."""
    firsts: dict[Hashable, Member] = {}
    for member in members:
        is_plain = member.interval == member.stop_on == LIKELIHOOD
        key = (member.origin, replace(member.recipe, interval=LIKELIHOOD, stop_on=LIKELIHOOD)) if is_plain else member
        if (first := firsts.setdefault(key, member)) is not member:
            first.twins.append(member)
    return list(firsts.values())
