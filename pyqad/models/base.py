"""What training needs of a model.

A model is built as one member: every parameter and buffer has a leading axis of length 1. Training joins
many members along that axis, so `forward` must work for any length. Rows come last, because the CPU's
vector units then run along the long axis however few features there are.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Model(nn.Module):
    """Maps (members, features, rows) to (members, rows) scores, higher for more normal rows.

    A parameter `w` with a boolean buffer `w_mask` beside it is trained only where the mask is true. A training
    step is recorded and replayed, so in training mode no Python code may depend on a tensor's values. Scoring is
    recorded too, and may read values only through `int`, `float` or `bool`, which the recorder notices.
    """

    couples_rows = False  # in training mode, a row's score depends on the rest of the batch
    reads_values = False  # in scoring, which therefore cannot be replayed
    needs_probe = False  # training should call `estimate`

    def estimate(self, x: Tensor, probe: Tensor) -> Tensor:
        """A cheap, unbiased estimate of `forward(x)`, given random signs shaped like `x`."""
        return self(x)

    def begin(self, x: Tensor) -> None:
        """Set one member's buffers from its training rows `x`, after any pre-training."""

    def validate(self, x: Tensor) -> Tensor:
        """Scores that are accurate enough for early stopping."""
        return self(x)

    def calibrate(self, x: Tensor) -> list[Tensor]:
        """Update, in place, the buffers that follow from the weights and from the training rows `x`.

        If any of the booleans that it returns is true, training calls `replan` and then this again.
        """
        return []

    def replan(self) -> bool:
        """Read the buffers that decide which kernels a step takes. Returns whether those have changed."""
        return False

    def count_parameters(self) -> int:
        masks = [mask for name, mask in self.named_buffers() if name.endswith("_mask")]
        return sum(p.numel() for p in self.parameters()) - sum(int((~mask).sum()) for mask in masks)


class Density(Model, ABC):
    """A model whose scores are log-densities."""

    @abstractmethod
    def sample(self, noise: Tensor, rng: np.random.Generator) -> Tensor:
        """Turn standard normal `noise`, (1, features, rows), into draws from the density."""


class Flow(Density):
    """A bijection onto a standard normal."""

    @abstractmethod
    def transform(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The image of `x`, and log |det ∂z/∂x| for each row."""

    @abstractmethod
    def invert(self, z: Tensor) -> Tensor: ...

    def forward(self, x: Tensor) -> Tensor:
        return normal_log_density(*self.transform(x))

    def rough_transform(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`transform`, as accurately as early stopping needs it."""
        return self.transform(x)

    def validate(self, x: Tensor) -> Tensor:
        return normal_log_density(*self.rough_transform(x))

    def sample(self, noise: Tensor, rng: np.random.Generator) -> Tensor:
        return self.invert(noise)


class Footprint(NamedTuple):
    """The size of one member, known before it is built. The float counts are estimates."""

    parameters: int
    floats_per_row: int  # what a training step keeps alive for each row
    products_per_row: int  # multiplications in a forward pass


class Pretraining(NamedTuple):
    model: Model  # shares modules with the model that it prepares
    steps: int


@dataclass(frozen=True)
class Architecture(ABC):
    """A recipe for a model. Members with equal recipes stack; fields that keep the shape are not compared."""

    validation_cost: ClassVar[int] = 1  # of scoring a row, in the forward passes of training

    @abstractmethod
    def build(self, x: Tensor, rng: np.random.Generator) -> Model:
        """One member, initialised for the training rows `x`, (features, rows)."""

    @abstractmethod
    def footprint(self, features: int) -> Footprint: ...

    def pretraining(self, model: Model, features: int, rng: np.random.Generator) -> Pretraining | None:
        return None

    @property
    def calibration_rows(self) -> int:
        """How many training rows `Model.calibrate` wants at most."""
        return 0


def normal_log_density(z: Tensor, log_determinant: Tensor) -> Tensor:
    """The change-of-variables formula, for a standard normal over the second to last axis of `z`."""
    return torch.add(log_determinant - z.shape[-2] * LOG_SQRT_2PI, (z * z).sum(-2), alpha=-0.5)


def negative_square_norm(x: Tensor) -> Tensor:
    return -(x * x).sum(1)
