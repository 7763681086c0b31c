"""MAF and RealNVP: chains of steps that shift and scale, each optionally followed by batch norm."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyqad.models.base import Architecture, Flow, Footprint
from pyqad.models.layers import HiddenLinear, Linear, Perceptron, StaircaseLinear, count_weights, initial_weights

# Scales are in bits, as exp2 is the fastest exponential. The bound keeps constant columns finite.
MAX_SCALE_BITS = 8.0


class Step(nn.Module):
    """One bijection of a chain. `forward(x, log_determinant)` returns both, updated."""

    @abstractmethod
    def invert(self, z: Tensor) -> Tensor: ...


class Chain(Flow):
    def __init__(self, steps: Sequence[Step]) -> None:
        super().__init__()
        self.steps = nn.ModuleList(steps)
        self.couples_rows = any(isinstance(step, BatchNorm) for step in steps)

    def transform(self, x: Tensor) -> tuple[Tensor, Tensor]:
        log_determinant = x.new_zeros(len(x), 1)
        for step in self.steps:
            x, log_determinant = step(x, log_determinant)
        return x, log_determinant

    def invert(self, z: Tensor) -> Tensor:
        for step in reversed(self.steps):
            assert isinstance(step, Step)
            z = step.invert(z)
        return z

    def calibrate(self, x: Tensor) -> list[Tensor]:
        log_determinant = x.new_zeros(len(x), 1)
        for step in self.steps:
            if isinstance(step, BatchNorm):
                step.remember(x)
            x, log_determinant = step(x, log_determinant)
        return []


class Rescale(Step):
    """A learnt scale and shift for each feature."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(1, features, 1))
        self.log_scale = nn.Parameter(torch.zeros(1, features, 1))

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        return torch.addcmul(self.shift, x, self.log_scale.exp()), log_determinant + self.log_scale.sum(1)

    def invert(self, z: Tensor) -> Tensor:
        return (z - self.shift) / self.log_scale.exp()


class BatchNorm(Rescale):
    """Training uses the batch's statistics; scoring uses those of the training rows."""

    mean: Tensor
    log_deviation: Tensor

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.register_buffer("mean", torch.zeros(1, features, 1))
        self.register_buffer("log_deviation", torch.zeros(1, features, 1))

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_deviation = _moments(x) if self.training else (self.mean, self.log_deviation)
        return super().forward((x - mean) * (-log_deviation).exp(), log_determinant - log_deviation.sum(1))

    def invert(self, z: Tensor) -> Tensor:
        return super().invert(z) * self.log_deviation.exp() + self.mean

    def remember(self, x: Tensor) -> None:
        self.mean[:], self.log_deviation[:] = _moments(x)


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    mean = x.mean(2, keepdim=True)
    centred = x - mean
    return mean, ((centred * centred).mean(2, keepdim=True) + 1e-5).log() / 2


def _shifted_and_scaled(x: Tensor, shift: Tensor, bits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(x + shift) · 2^bits, that scale, and the bits within their bounds."""
    bounded = bits.clamp(-MAX_SCALE_BITS, MAX_SCALE_BITS)
    scale = bounded.exp2()
    return (x + shift).mul_(scale), scale, bounded


class _ShiftAndScale(torch.autograd.Function):
    """(x + shift) · 2^bits and the sum of the bits. Autograd's own gradient would take twice as many kernels."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, shift: Tensor, bits: Tensor) -> tuple[Tensor, Tensor]:
        z, scale, bounded = _shifted_and_scaled(x, shift, bits)
        ctx.save_for_backward(z, scale, bounded)
        return z, bounded.sum(1)

    @staticmethod
    def backward(ctx: Any, by_z: Tensor, by_total: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z, scale, bounded = ctx.saved_tensors
        by_x, by_bits = by_z * scale, torch.addcmul(by_total[:, None], by_z, z, value=math.log(2))
        return by_x, by_x, torch.ops.aten.hardtanh_backward(by_bits, bounded, -MAX_SCALE_BITS, MAX_SCALE_BITS)


class ShiftAndScale(nn.Module):
    """z = (x + shift) · 2^bits, where one network with two heads, or two networks, read `given`."""

    def __init__(self, networks: Sequence[nn.Module], squashed_outputs: int | None = None) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.squashed = squashed_outputs is not None
        if squashed_outputs is not None:
            self.offset = nn.Parameter(torch.zeros(1, squashed_outputs, 1))
            self.gain = nn.Parameter(torch.ones(1, squashed_outputs, 1))

    def forward(self, x: Tensor, given: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        if torch.is_grad_enabled():
            z, total_bits = _ShiftAndScale.apply(x, *self._coefficients(given))
        else:  # going through autograd would slow the scoring of a few rows
            z, _, bounded = _shifted_and_scaled(x, *self._coefficients(given))
            total_bits = bounded.sum(1)
        return z, torch.add(log_determinant, total_bits, alpha=math.log(2))

    def invert(self, z: Tensor, given: Tensor) -> Tensor:
        shift, bits = self._coefficients(given)
        return z / bits.clamp(-MAX_SCALE_BITS, MAX_SCALE_BITS).exp2() - shift

    def _coefficients(self, given: Tensor) -> tuple[Tensor, Tensor]:
        outputs = [network(given) for network in self.networks]
        shift, bits = outputs if len(outputs) == 2 else outputs[0].chunk(2, 1)
        if self.squashed:
            bits = torch.addcmul(self.offset, self.gain, bits.tanh())
        return shift, bits


@dataclass(frozen=True)
class AffineArchitecture(Architecture):
    nflows: int
    hdim: int
    nlayers: int
    act_loc: str
    act_scl: str | None
    bn: bool
    init_I: bool = field(compare=False)

    @property
    def calibration_rows(self) -> int:
        return 1024 if self.bn else 0

    def _networks(self, build: Callable[[int, str], nn.Module]) -> list[nn.Module]:
        """Call `build(heads, activation)` for each network of a step."""
        if self.act_scl is None:
            return [build(2, self.act_loc)]
        return [build(1, self.act_loc), build(1, self.act_scl)]

    def _sizes(self, inputs: int, outputs: int) -> list[int]:
        return [inputs, *[self.hdim] * (self.nlayers - 1), outputs]

    def _normalised(self, steps: Sequence[Step], features: int) -> list[Step]:
        return [each for step in steps for each in ([step, BatchNorm(features)] if self.bn else [step])]

    def _footprint(self, inputs: int, outputs: int) -> Footprint:
        networks = 1 if self.act_scl is None else 2
        sizes = self._sizes(inputs, 2 * outputs // networks)
        weights = self.nflows * networks * count_weights(sizes)
        return Footprint(weights, self.nflows * (networks * sum(sizes) + 6 * outputs), weights)


class LeakyReLU(Step):
    """Maps onto all of ℝ, as a transformation must: tanh and SELU would lose mass."""

    slope = 0.5

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        return F.leaky_relu(x, self.slope), log_determinant + (x < 0).to(x.dtype).sum(1) * math.log(self.slope)

    def invert(self, z: Tensor) -> Tensor:
        return F.leaky_relu(z, 1 / self.slope)


@dataclass(frozen=True)
class LeakyReLUArchitecture(Architecture):
    def build(self, x: Tensor, rng: np.random.Generator) -> Chain:
        return Chain([LeakyReLU()])

    def footprint(self, features: int) -> Footprint:
        return Footprint(0, 3 * features, features)


STAIR_HEIGHT = 64
MAX_STAIRS = 4


class Autoregressive(Step):
    """A step that changes each feature by a map which depends on the features before it."""

    @abstractmethod
    def undo(self, z: Tensor, given: Tensor) -> Tensor:
        """Invert the maps that follow from the features `given`."""

    def invert(self, z: Tensor) -> Tensor:
        x = torch.zeros_like(z)
        for _ in range(z.shape[1]):  # each pass settles one more feature
            # An overflow in a feature that is not settled yet must not pass through the zero weights.
            x = self.undo(z, x).nan_to_num()
        return x


class AffineAutoregressive(Autoregressive):
    def __init__(self, networks: list[nn.Module]) -> None:
        super().__init__()
        self.affine = ShiftAndScale(networks)

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        return self.affine(x, x, log_determinant)

    def undo(self, z: Tensor, given: Tensor) -> Tensor:
        return self.affine.invert(z, given)


def feature_orders(features: int, steps: int, ordering: str, rng: np.random.Generator) -> Iterator[Tensor]:
    for index in range(steps):
        if ordering == "random":
            yield torch.from_numpy(rng.permutation(features))
        else:
            yield torch.arange(features).flip(0) if index % 2 else torch.arange(features)


def masked_network(
    sizes: Sequence[int], order: Tensor, activation: str, rng: np.random.Generator, *, last_zero: bool
) -> Perceptron:
    """A network whose outputs for a feature read only the features before it in `order`."""
    features, hdim = sizes[:2]
    # A hidden unit of degree k reads the features 0…k. Sorted degrees make the inner masks staircases.
    degrees = torch.arange(hdim) * (features - 1) // hdim
    first, *inner, last = initial_weights(sizes, rng, last_zero=last_zero)
    inner_mask = degrees[:, None] >= degrees
    stairs = min(hdim // STAIR_HEIGHT, MAX_STAIRS)
    layers = [
        Linear(first, degrees[:, None] >= order),
        *(StaircaseLinear(w, inner_mask, stairs) if stairs > 2 else HiddenLinear(w, inner_mask) for w in inner),
        Linear(last, order.repeat(sizes[-1] // features)[:, None] > degrees),
    ]
    return Perceptron(layers, activation)


@dataclass(frozen=True)
class MAFArchitecture(AffineArchitecture):
    ordering: str = field(compare=False)

    def build(self, x: Tensor, rng: np.random.Generator) -> Chain:
        steps = [
            AffineAutoregressive(self._networks(partial(self._made, order, rng)))
            for order in feature_orders(len(x), self.nflows, self.ordering, rng)
        ]
        return Chain(self._normalised(steps, len(x)))

    def footprint(self, features: int) -> Footprint:
        return self._footprint(features, features)

    def _made(self, order: Tensor, rng: np.random.Generator, heads: int, activation: str) -> Perceptron:
        sizes = self._sizes(len(order), heads * len(order))
        return masked_network(sizes, order, activation, rng, last_zero=self.init_I)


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
        first, *inner, last = initial_weights(self._sizes(given, heads * changed), rng, last_zero=self.init_I)
        return Perceptron([Linear(first), *map(HiddenLinear, inner), Linear(last)], activation)
