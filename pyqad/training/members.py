"""What goes into a stack and what comes out of it."""

from dataclasses import dataclass, field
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


@dataclass(eq=False)
class Member:
    """One fit. Training writes the chosen weights into `model`, and fills in the fields after `recipe`."""

    model: Model
    train: NDArray  # (rows, features), scaled
    validation: NDArray
    rng: np.random.Generator
    recipe: Recipe

    steps: int = 0
    seconds: float = 0.0  # its share of the stack's time
    stop_reason: StopReason | None = None
    training_losses: list[NDArray] = field(default_factory=list)
    validation_losses: dict[int, float] = field(default_factory=dict)  # by step
    best_loss: float = np.inf
    checks_since_best: int = 0
    warming_up: bool = field(init=False)

    def __post_init__(self) -> None:
        self.warming_up = self.recipe.warmup > 0 and self.recipe.interval != LIKELIHOOD

    @property
    def interval(self) -> Interval:
        return LIKELIHOOD if self.warming_up else self.recipe.interval

    @property
    def stop_on(self) -> Interval:
        return LIKELIHOOD if self.warming_up else self.recipe.stop_on

    def record(self, losses: NDArray, validation_loss: float | None, seconds: float, shape: Shape) -> None:
        """Take in the steps since the last check, and decide whether to stop."""
        self.training_losses.append(losses)
        self.steps += len(losses)
        self.seconds += seconds
        if self.recipe.patience is not None and validation_loss is not None:
            self.validation_losses[self.steps] = validation_loss
            self.checks_since_best = 0 if validation_loss < self.best_loss else self.checks_since_best + 1
            self.best_loss = min(self.best_loss, validation_loss)
        if not np.isfinite(losses).all() or losses[len(losses) // 2 :].min() > DIVERGED_LOSS:
            self.stop_reason = "diverged"
        elif self.checks_since_best == self.recipe.patience and not self.warming_up:
            self.stop_reason = "patience"
        elif self.steps == shape.max_iter:
            self.stop_reason = "max_iter"
        elif self.seconds >= shape.max_train_time:
            self.stop_reason = "time"

    def end_warmup_if_due(self, shape: Shape) -> bool:
        """The warm-up ends when it stops gaining, or at the last check within its limit and half of the steps."""
        spent = self.steps + shape.check_interval > min(self.recipe.warmup, shape.max_iter // 2)
        due = self.warming_up and (spent or self.checks_since_best == self.recipe.patience)
        if due:
            self.warming_up, self.best_loss, self.checks_since_best = False, np.inf, 0
        return due

    def history(self) -> dict[str, NDArray]:
        return {
            "training_loss": np.concatenate(self.training_losses),
            "validation_loss": np.array(list(self.validation_losses.values())),
            "validation_loss_step": np.array(list(self.validation_losses), dtype=np.int64),
        }
