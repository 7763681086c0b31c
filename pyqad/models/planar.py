"""Planar and radial flows (Rezende and Mohamed, 2015), with the constraints that keep them invertible."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyqad.models.affine import Chain, Rescale, Step
from pyqad.models.base import Architecture, Footprint
from pyqad.models.layers import some_rows, uniform

SOFTPLUS_OF_ONE = math.log(math.e - 1)  # shifts softplus so that zero weights give the identity
BISECTIONS = 64


class Planar(Step):
    """z = x + û tanh(wᵀx + b), where û is u corrected so that wᵀû > −1."""

    def __init__(self, features: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.w = nn.Parameter(uniform(rng, math.sqrt(3 / features), 1, 1, features))
        self.b = nn.Parameter(uniform(rng, 1.0, 1, 1, 1))
        self.u = nn.Parameter(torch.zeros(1, features, 1))

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        direction, gain = self._constrained()
        bend = torch.baddbmm(self.b, self.w, x).tanh()
        return torch.addcmul(x, direction, bend), log_determinant + (gain * (1 - bend * bend)).log1p()[:, 0]

    def invert(self, z: Tensor) -> Tensor:
        direction, gain = self._constrained()
        target = torch.baddbmm(self.b, self.w, z)  # = a + gain · tanh(a), which rises with a = wᵀx + b
        a, radius = target, gain.abs()
        for _ in range(BISECTIONS):
            radius = radius / 2
            a = a + radius * (target - a - gain * a.tanh()).sign()
        return z - direction * a.tanh()

    def _constrained(self) -> tuple[Tensor, Tensor]:
        """û and wᵀû."""
        free = torch.bmm(self.w, self.u)
        gain = F.softplus(free + SOFTPLUS_OF_ONE) - 1
        return self.u + (gain - free) * self.w.mT / (self.w * self.w).sum(2, keepdim=True), gain


class Radial(Step):
    """z = x + β (x − c) / (α + |x − c|), with α > 0 and β > −α."""

    def __init__(self, centre: Tensor) -> None:
        super().__init__()
        self.centre = nn.Parameter(centre.reshape(1, -1, 1).clone())
        self.shape = nn.Parameter(torch.zeros(1, 2, 1))

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        alpha, beta = self._constrained()
        offset = x - self.centre
        closeness = 1 / (alpha + _length(offset))
        stretch = beta * closeness
        change = (x.shape[1] - 1) * stretch.log1p() + (stretch * alpha * closeness).log1p()
        return torch.addcmul(x, stretch, offset), log_determinant + change[:, 0]

    def invert(self, z: Tensor) -> Tensor:
        alpha, beta = self._constrained()
        offset = z - self.centre
        length = _length(offset)
        half = (length - alpha - beta) / 2  # the radius solves r + β r / (α + r) = length
        radius = half + (half * half + alpha * length).sqrt()
        return self.centre + offset / (1 + beta / (alpha + radius))

    def _constrained(self) -> tuple[Tensor, Tensor]:
        alpha, total = F.softplus(self.shape + SOFTPLUS_OF_ONE).chunk(2, 1)
        return alpha, total - alpha


def _length(x: Tensor) -> Tensor:
    return ((x * x).sum(1, keepdim=True) + 1e-24).sqrt()  # keeps the gradient finite at the centre


@dataclass(frozen=True)
class RankOneArchitecture(Architecture):
    """A chain of planar or radial steps. Neither changes the far tails, so a scale per feature ends it."""

    nflows: int
    radial: bool

    def build(self, x: Tensor, rng: np.random.Generator) -> Chain:
        features = len(x)
        steps: list[Step] = [
            Radial(some_rows(x, 1, rng) + uniform(rng, 0.1, features)) if self.radial else Planar(features, rng)
            for _ in range(self.nflows)
        ]
        return Chain([*steps, Rescale(features)])

    def footprint(self, features: int) -> Footprint:
        weights = 2 * (self.nflows + 1) * (features + 1)
        return Footprint(weights, self.nflows * (3 * features + 8), 2 * weights)
