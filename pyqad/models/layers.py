"""Linear layers and perceptrons with a member axis."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

NUMPY_ROWS = 200
ROUGH_WIDTH = 512  # in a narrower layer, converting to bfloat16 costs what it saves


class Activation(NamedTuple):
    apply: Callable[[Tensor], Tensor]  # may overwrite its argument
    slope: Callable[[Tensor], Tensor] | None  # a continuous derivative, from the activation's output


class _Tanh(torch.autograd.Function):
    """In place, as 2σ(2x) − 1: on AMD's CPUs, PyTorch's own tanh takes three to nine times as long as σ."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.add_(x).sigmoid_().add_(x).sub_(1) if x.is_cpu else x.tanh_())
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


ACTIVATIONS = {
    "relu": Activation(torch.relu_, None),
    "tanh": Activation(_Tanh.apply, lambda y: 1 - y * y),
    "sigmoid": Activation(torch.sigmoid_, lambda y: torch.addcmul(y, y, y, value=-1)),
    "elu": Activation(F.elu_, lambda y: y.clamp(max=0) + 1),
    "softplus": Activation(F.softplus, lambda y: 1 - torch.exp2(y * -math.log2(math.e))),
    "swish": Activation(F.silu, None),
    "identity": Activation(lambda x: x, torch.ones_like),
}


def uniform(rng: np.random.Generator, bound: float, *shape: int) -> Tensor:
    return torch.from_numpy(rng.random(shape, dtype=np.float32)).sub_(0.5).mul_(2 * bound)


def some_rows(x: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Random rows of `x`, (features, rows), as (count, features)."""
    return x.T[rng.choice(x.shape[1], count, replace=count > x.shape[1])]


def glorot(rng: np.random.Generator, outputs: int, inputs: int) -> Tensor:
    return uniform(rng, math.sqrt(6 / max(1, inputs + outputs)), outputs, inputs)


def product(weight: Tensor, x: Tensor, bias: Tensor | None = None) -> Tensor:
    """W x + b. Many rows on one thread are scored through NumPy, for the reason that `training/cpu.py` gives."""
    if not (
        x.shape[2] >= NUMPY_ROWS and x.is_cpu and torch.is_inference_mode_enabled() and torch.get_num_threads() == 1
    ):
        return torch.bmm(weight, x) if bias is None else torch.baddbmm(bias, weight, x)
    y = x.new_empty(*weight.shape[:2], x.shape[2])
    with np.errstate(all="ignore"):
        np.matmul(weight.detach().numpy(), x.numpy(), y.numpy())
    return y if bias is None else y.add_(bias)


class Linear(nn.Module):
    """y = W x + b. Weights outside `mask` start at zero and stay there, so `forward` never applies it."""

    def __init__(self, weight: Tensor, mask: Tensor | None = None) -> None:
        super().__init__()
        if mask is not None:
            weight = weight * mask
            self.register_buffer("weight_mask", mask[None], persistent=False)
        self.weight = nn.Parameter(weight[None])
        self.bias = nn.Parameter(torch.zeros(1, len(weight), 1))

    def forward(self, x: Tensor) -> Tensor:
        return product(self.weight, x, self.bias)


class HiddenLinear(Linear):
    """A layer between two hidden ones. A wide one trains with products in bfloat16, on a CPU that has them."""

    def forward(self, x: Tensor) -> Tensor:
        dtype = _product_dtype(self, x)
        return super().forward(x) if dtype == x.dtype else _Stairs.apply(x, dtype, self.weight, self.bias)


class StaircaseLinear(nn.Module):
    """A masked `HiddenLinear` whose rows read ever longer prefixes of the input. It skips the rest of the product."""

    def __init__(self, weight: Tensor, mask: Tensor, stairs: int) -> None:
        super().__init__()
        widths = [int(rows[-1].sum()) for rows in mask.chunk(stairs)]
        self.stairs = nn.ModuleList(
            Linear(weights[:, :width], rows[:, :width])
            for weights, rows, width in zip(weight.chunk(stairs), mask.chunk(stairs), widths, strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        return _Stairs.apply(x, _product_dtype(self, x), *self.parameters())


class _Stairs(torch.autograd.Function):
    """W x[:n] + b for each pair of parameters, one below the other. The last W reads all of x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dtype: torch.dtype, *parameters: Tensor) -> Tensor:
        rough, *weights = (each.to(dtype) for each in (x, *parameters[::2]))
        ctx.save_for_backward(rough, *weights)
        y = x.new_empty(len(x), sum(weight.shape[1] for weight in weights), x.shape[2])
        for part, weight in zip(y.chunk(len(weights), 1), weights, strict=True):
            part.copy_(product(weight, rough[:, : weight.shape[2]]))
        return y.add_(torch.cat(parameters[1::2], 1))

    @staticmethod
    def backward(ctx: Any, by_y: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        parts = by_y.to(x.dtype).chunk(len(weights), 1)
        by_x = torch.bmm(weights[-1].mT, parts[-1])
        for weight, part in zip(weights[:-1], parts, strict=False):
            by_x[:, : weight.shape[2]].add_(torch.bmm(weight.mT, part))
        by_weights = (torch.bmm(part, x[:, : w.shape[2]].mT) for w, part in zip(weights, parts, strict=True))
        by_biases = by_y.sum(2, keepdim=True).chunk(len(weights), 1)
        return by_x, None, *chain.from_iterable(zip(by_weights, by_biases, strict=True))  # autograd casts them back


def _product_dtype(layer: nn.Module, x: Tensor) -> torch.dtype:
    is_rough = layer.training and x.dtype == torch.float32 and x.shape[1] >= ROUGH_WIDTH and _has_bfloat16(x.device)
    return torch.bfloat16 if is_rough else x.dtype


@cache
def _has_bfloat16(device: torch.device) -> bool:
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Perceptron(nn.Module):
    def __init__(self, layers: Sequence[nn.Module], activation: str) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        activate = ACTIVATIONS[self.activation].apply
        *hidden, last = self.layers
        for layer in hidden:
            x = activate(layer(x))
        return last(x)


def initial_weights(sizes: Sequence[int], rng: np.random.Generator, *, last_zero: bool) -> list[Tensor]:
    weights = [glorot(rng, outputs, inputs) for inputs, outputs in pairwise(sizes)]
    if last_zero:
        weights[-1].zero_()
    return weights


def count_weights(sizes: Sequence[int]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in pairwise(sizes))
