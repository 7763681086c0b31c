"""The models that encode a row: an autoencoder, a linear subspace, and Deep SVDD's sphere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pyqad.models.base import Architecture, Footprint, Model, Pretraining, negative_square_norm
from pyqad.models.layers import Linear, Perceptron, count_weights, initial_weights


class Reconstruction(Model):
    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def forward(self, x: Tensor) -> Tensor:
        return negative_square_norm(x - self.decoder(self.encoder(x)))


@dataclass(frozen=True)
class EncoderArchitecture(Architecture):
    """Networks of `nlayers` linear layers between the features and a code."""

    hdim: int
    zdim: int
    nlayers: int
    activation: str

    def _sizes(self, features: int) -> list[int]:
        return [features, *[self.hdim] * (self.nlayers - 1), self.zdim]

    def _network(self, sizes: Sequence[int], rng: np.random.Generator, layer: type[nn.Module] = Linear) -> Perceptron:
        return Perceptron([layer(weight) for weight in initial_weights(sizes, rng, last_zero=False)], self.activation)

    def footprint(self, features: int) -> Footprint:
        sizes = self._sizes(features)
        return Footprint(2 * count_weights(sizes), 4 * sum(sizes), 2 * count_weights(sizes))


@dataclass(frozen=True)
class AutoencoderArchitecture(EncoderArchitecture):
    def build(self, x: Tensor, rng: np.random.Generator) -> Reconstruction:
        sizes = self._sizes(len(x))
        return Reconstruction(self._network(sizes, rng), self._network(sizes[::-1], rng))


class Subspace(Model):
    def __init__(self, centre: Tensor, basis: Tensor) -> None:
        super().__init__()
        self.centre = nn.Parameter(centre[None])
        self.basis = nn.Parameter(basis[None])

    def forward(self, x: Tensor) -> Tensor:
        x = x - self.centre
        # Training does not keep the basis orthonormal. The unchecked solver never waits for the device.
        dual = torch.linalg.solve_ex(self.basis @ self.basis.mT, self.basis).result
        return negative_square_norm(x - self.basis.mT @ (dual @ x))


@dataclass(frozen=True)
class SubspaceArchitecture(Architecture):
    components: int

    def build(self, x: Tensor, rng: np.random.Generator) -> Subspace:
        """Starts as the principal subspace."""
        centre = x.mean(1, keepdim=True)
        centred = (x - centre).double()
        directions = torch.linalg.eigh(centred @ centred.T).eigenvectors.flip(1)
        return Subspace(centre, directions[:, : self.components].T.float().contiguous())

    def footprint(self, features: int) -> Footprint:
        weights = (self.components + 1) * features
        return Footprint(weights, 4 * features, 2 * weights)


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
