"""Deep SVDD (Ruff et al., 2018): the squared distance of a row's image from a fixed centre."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pyqad.models.base import Model, Pretraining, negative_square_norm
from pyqad.models.reconstruction import EncoderArchitecture, Reconstruction

MIN_CENTRE = 0.1  # zero weights would reach a centre at 0


class Projection(nn.Module):
    """A linear layer with no bias, with which the network could map every row to the centre."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight[None])

    def forward(self, x: Tensor) -> Tensor:
        return torch.bmm(self.weight, x)


class Sphere(Model):
    centre: Tensor

    def __init__(self, encoder: nn.Module, zdim: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("centre", torch.zeros(1, zdim, 1))

    def forward(self, x: Tensor) -> Tensor:
        return negative_square_norm(self.encoder(x) - self.centre)

    def begin(self, x: Tensor) -> None:
        mean = self.encoder(x).mean(2, keepdim=True)
        self.centre[:] = mean.abs().clamp(min=MIN_CENTRE).copysign(mean)


@dataclass(frozen=True)
class SVDDArchitecture(EncoderArchitecture):
    ae_iters: int

    def build(self, x: Tensor, rng: np.random.Generator) -> Sphere:
        return Sphere(self._network(self._sizes(len(x)), rng, Projection), self.zdim)

    def pretraining(self, model: Model, features: int, rng: np.random.Generator) -> Pretraining | None:
        if not self.ae_iters:
            return None
        decoder = self._network(self._sizes(features)[::-1], rng)
        return Pretraining(Reconstruction(model.get_submodule("encoder"), decoder), self.ae_iters)
