"""Real NVP, the affine coupling flow (Dinh, Sohl-Dickstein and Bengio, 2017)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pyqad.models.affine import AffineArchitecture, Chain, ShiftAndScale, Step
from pyqad.models.base import Footprint
from pyqad.models.layers import Linear, Perceptron, initial_weights


class EvenThenOdd(Step):
    """Gathers the even features before the odd ones, so that couplings need slices and no masks."""

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([x[:, ::2], x[:, 1::2]], 1), log_determinant

    def invert(self, z: Tensor) -> Tensor:
        x = torch.empty_like(z)
        x[:, ::2], x[:, 1::2] = z.tensor_split([(z.shape[1] + 1) // 2], 1)
        return x


class Coupling(Step):
    """Changes the leading features given the others, and moves them to the end for the next step."""

    def __init__(self, affine: ShiftAndScale, changed: int, given: int) -> None:
        super().__init__()
        self.affine = affine
        self.halves = [changed, given]

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        changed, given = x.split_with_sizes(self.halves, 1)
        changed, log_determinant = self.affine(changed, given, log_determinant)
        return torch.cat([given, changed], 1), log_determinant

    def invert(self, z: Tensor) -> Tensor:
        given, changed = z.split_with_sizes(self.halves[::-1], 1)
        return torch.cat([self.affine.invert(changed, given), given], 1)


@dataclass(frozen=True)
class RealNVPArchitecture(AffineArchitecture):
    tanhscaling: bool

    def build(self, x: Tensor, rng: np.random.Generator) -> Chain:
        features = len(x)
        changed, given = (features + 1) // 2, features // 2
        steps = []
        for _ in range(self.nflows):
            networks = self._networks(partial(self._perceptron, given, changed, rng))
            affine = ShiftAndScale(networks, changed if self.tanhscaling else None)
            steps.append(Coupling(affine, changed, given))
            if given:  # a single feature has no other half to swap with
                changed, given = given, changed
        return Chain([EvenThenOdd(), *self._normalised(steps, features)])

    def footprint(self, features: int) -> Footprint:
        return self._footprint(features // 2, (features + 1) // 2)

    def _perceptron(
        self, given: int, changed: int, rng: np.random.Generator, heads: int, activation: str
    ) -> Perceptron:
        weights = initial_weights(self._sizes(given, heads * changed), rng, last_zero=self.init_I)
        return Perceptron([Linear(weight) for weight in weights], activation)
