"""Masked autoregressive flow (Papamakarios, Pavlakou and Murray, 2017)."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from pyqad.models.affine import AffineArchitecture, Chain, ShiftAndScale, Step
from pyqad.models.base import Footprint
from pyqad.models.layers import Linear, Perceptron, StaircaseLinear, initial_weights

STAIR_HEIGHT = 64
MAX_STAIRS = 4


class Autoregressive(Step):
    def __init__(self, networks: list[nn.Module]) -> None:
        super().__init__()
        self.affine = ShiftAndScale(networks)

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        return self.affine(x, x, log_determinant)

    def invert(self, z: Tensor) -> Tensor:
        x = torch.zeros_like(z)
        for _ in range(z.shape[1]):  # each pass settles one more feature
            # An overflow in a feature that is not settled yet must not pass through the zero weights.
            x = self.affine.invert(z, x).nan_to_num()
        return x


@dataclass(frozen=True)
class MAFArchitecture(AffineArchitecture):
    ordering: str = field(compare=False)

    def build(self, x: Tensor, rng: np.random.Generator) -> Chain:
        features = len(x)
        steps = []
        for index in range(self.nflows):
            if self.ordering == "random":
                order = torch.from_numpy(rng.permutation(features))
            else:
                order = torch.arange(features).flip(0) if index % 2 else torch.arange(features)
            steps.append(Autoregressive(self._networks(partial(self._made, order, rng))))
        return Chain(self._normalised(steps, features))

    def footprint(self, features: int) -> Footprint:
        return self._footprint(features, features)

    def _made(self, order: Tensor, rng: np.random.Generator, heads: int, activation: str) -> Perceptron:
        """A network whose output for a feature reads only the features before it in `order`."""
        features = len(order)
        # A hidden unit of degree k reads the features 0…k. Sorted degrees make the inner masks staircases.
        degrees = torch.arange(self.hdim) * (features - 1) // self.hdim
        first, *inner, last = initial_weights(self._sizes(features, heads * features), rng, last_zero=self.init_I)
        inner_mask = degrees[:, None] >= degrees
        stairs = min(self.hdim // STAIR_HEIGHT, MAX_STAIRS)
        layers = [
            Linear(first, degrees[:, None] >= order),
            *(StaircaseLinear(w, inner_mask, stairs) if stairs > 2 else Linear(w, inner_mask) for w in inner),
            Linear(last, order.repeat(heads)[:, None] > degrees),
        ]
        return Perceptron(layers, activation)
