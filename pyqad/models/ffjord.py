"""FFJORD (Grathwohl et al., 2019): dz/dt = f(z) and d log|det|/dt = tr ∂f/∂z, for t from 0 to 1.

An adaptive solver would share its step size, and any NaN, among all rows and members. So training runs on a
fixed grid per member, refined when it stops being accurate, and scoring adapts the step row by row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from pyqad.models.base import Architecture, Flow, Footprint, normal_log_density
from pyqad.models.layers import ACTIVATIONS, Linear, Perceptron, count_weights, initial_weights, product

Dynamics = Callable[[Tensor], tuple[Tensor, Tensor]]  # z ↦ (f(z), tr ∂f/∂z)

STEP_TOLERANCE = 5e-5  # the estimated error that one step adds to a row's log-density
ROUNDING = 1e-6  # of float32, also used in float64, so that a row takes the same steps in both
# A mean error beyond this, in nats, refines the training grid before the optimiser learns to exploit it.
TRAINING_TOLERANCE = 0.02


class Field(Perceptron):
    """The vector field of one block."""

    def dynamics(self, probe: Tensor | None = None) -> Dynamics:
        """The field with its exact trace, or with Hutchinson's estimate along `probe`."""
        weights, biases, activation = self._equivalent_network()
        if probe is not None:
            trace = partial(_probed_trace, weights[0] @ probe, weights[1:-1], weights[-1].mT @ probe)
        elif len(weights) <= 3:
            trace = partial(_shallow_trace, _trace_kernel(weights))
        else:
            trace = partial(_deep_trace, weights)
        activate, slope = ACTIVATIONS[activation]
        assert slope is not None

        def evaluate(z: Tensor) -> tuple[Tensor, Tensor]:
            slopes = []
            for weight, bias in zip(weights[:-1], biases, strict=False):
                z = activate(product(weight, z, bias))
                slopes.append(slope(z))
            return product(weights[-1], z, biases[-1]), trace(slopes)

        return evaluate

    def _equivalent_network(self) -> tuple[list[Tensor], list[Tensor], str]:
        """tanh(a) = 2σ(2a) − 1, and σ is up to nine times faster. The constants move into the weights."""
        weights: list[Tensor] = [layer.get_parameter("weight") for layer in self.layers]
        biases: list[Tensor] = [layer.get_parameter("bias") for layer in self.layers]
        if self.activation != "tanh":
            return weights, biases, self.activation
        biases[1:] = [bias - weight.sum(2, keepdim=True) for weight, bias in zip(weights[1:], biases[1:], strict=True)]
        weights = [2 * weights[0], *(4 * weight for weight in weights[1:-1]), 2 * weights[-1]]
        return weights, [*(2 * bias for bias in biases[:-1]), biases[-1]], "sigmoid"


def _trace_kernel(weights: list[Tensor]) -> Tensor:
    """The part of the closed-form trace that is the same for all rows."""
    if len(weights) == 2:
        return (weights[0] * weights[1].mT).sum(2)[:, None]
    return weights[1] * (weights[2].mT @ weights[0].mT)


def _shallow_trace(kernel: Tensor, slopes: list[Tensor]) -> Tensor:
    """s·diag(W₁W₂) for one hidden layer, and s₂ᵀ(W₂ ∘ (W₁W₃)ᵀ)s₁ for two."""
    mixed = product(kernel, slopes[0])
    return (mixed if len(slopes) == 1 else mixed * slopes[1]).sum(1)


def _probed_trace(tangent: Tensor, inner: list[Tensor], cotangent: Tensor, slopes: list[Tensor]) -> Tensor:
    """εᵀ(∂f/∂z)ε, given the tangent W₁ε and the cotangent W_lastᵀε."""
    for weight, slope in zip(inner, slopes, strict=False):
        tangent = torch.bmm(weight, tangent * slope)
    return (tangent * slopes[-1] * cotangent).sum(1)


def _deep_trace(weights: list[Tensor], slopes: list[Tensor]) -> Tensor:
    """Carry the Jacobian's columns forward, as (members, width, features, rows)."""
    columns = weights[0][..., None] * slopes[0][:, :, None]
    for weight, slope in zip(weights[1:-1], slopes[1:], strict=True):
        columns = product(weight, columns.flatten(2)).view_as(columns) * slope[:, :, None]
    return torch.bmm(weights[-1].mT.flatten(1)[:, None], columns.flatten(1, 2))[:, 0]


class ContinuousFlow(Flow):
    reads_values = True
    grid_steps: Tensor

    def __init__(self, blocks: list[Field], max_steps: int, *, hutchinson: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.max_steps = max_steps
        self.needs_probe = hutchinson
        self.register_buffer("grid_steps", torch.ones(1, 1, 1))
        self._longest_grid = 1  # kept on the host, so that a training step never waits for the device

    def transform(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.training:
            return self._on_grid(x, self.grid_steps, self._longest_grid)
        state = self._controlled(x, self._dynamics())
        return state[:, :-1], state[:, -1]

    def invert(self, z: Tensor) -> Tensor:
        return self._controlled(z, self._dynamics()[::-1], backwards=True)[:, :-1]

    def estimate(self, x: Tensor, probe: Tensor) -> Tensor:
        return normal_log_density(*self._on_grid(x, self.grid_steps, self._longest_grid, probe))

    def rough_transform(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """On a grid twice as fine as the one that training could exploit."""
        return self._on_grid(x, 2 * self.grid_steps, 2 * self._longest_grid)

    def calibrate(self, x: Tensor) -> list[Tensor]:
        # The same signs on both grids: the noise of the estimate cancels, and the error of the grid remains.
        probe = x.sign().roll(1, 2) if self.needs_probe else None
        coarse, fine = (
            normal_log_density(*self._on_grid(x, times * self.grid_steps, times * self._longest_grid, probe))
            for times in (1, 2)
        )
        finest = max(1, self.max_steps // 8)
        refines = ((coarse - fine).abs().mean(1) > TRAINING_TOLERANCE)[:, None, None] & (self.grid_steps < finest)
        self.grid_steps += refines * (self.grid_steps / 2).ceil()
        self.grid_steps.clamp_(max=finest)
        return [refines.any()]

    def replan(self) -> bool:
        before, self._longest_grid = self._longest_grid, int(self.grid_steps.max())
        return before != self._longest_grid

    def _dynamics(self, probe: Tensor | None = None) -> list[Dynamics]:
        return [block.dynamics(probe) for block in self.blocks if isinstance(block, Field)]

    def _on_grid(self, z: Tensor, steps: Tensor, longest: int, probe: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Classical RK4 with `steps` steps for each member; a member that has arrived takes empty steps.

        `odeint` has one grid for all members, and waits for the device at every step.
        """
        log_determinant = z.new_zeros(len(z), 1)
        lengths = [(steps > index) / steps for index in range(longest)]
        for dynamics in self._dynamics(probe):
            for h in lengths:
                k1, trace1 = dynamics(z)
                k2, trace2 = dynamics(torch.addcmul(z, h / 2, k1))
                k3, trace3 = dynamics(torch.addcmul(z, h / 2, k2))
                k4, trace4 = dynamics(torch.addcmul(z, h, k3))
                z = torch.addcmul(z, h / 6, torch.add(k1 + k4, k2 + k3, alpha=2))
                traces = torch.add(trace1 + trace4, trace2 + trace3, alpha=2)
                log_determinant = torch.addcmul(log_determinant, h[:, 0] / 6, traces)
        return z, log_determinant

    def _controlled(self, x: Tensor, blocks: list[Dynamics], *, backwards: bool = False) -> Tensor:
        """Solve for [z; log|det|]."""

        def derivative(dynamics: Dynamics, state: Tensor) -> Tensor:
            velocity, trace = dynamics(state[:, :-1])
            joined = torch.cat([velocity, trace[:, None]], 1)
            return -joined if backwards else joined

        def error_of(state: Tensor, estimate: Tensor) -> Tensor:
            # An error in z moves the log-density by |z| times as much. Far out, rounding sets the limit.
            z = state[:, :-1]
            error = (estimate[:, :-1] * (z.abs() + 1)).square().sum(1).sqrt() + estimate[:, -1].abs()
            return (error / (STEP_TOLERANCE / len(blocks) + ROUNDING * z.square().sum(1)))[:, None]

        state = torch.cat([x, torch.zeros_like(x[:, :1])], 1)
        for dynamics in blocks:
            state = solve(partial(derivative, dynamics), state, error_of, 1 / self.grid_steps, 1 / self.max_steps)
        return state


@dataclass(frozen=True)
class FFJORDArchitecture(Architecture):
    width: int
    nhidden: int
    nblocks: int
    activation: str
    hutchinson: bool
    max_steps: int

    validation_cost = 2

    @property
    def calibration_rows(self) -> int:
        return 64

    def build(self, x: Tensor, rng: np.random.Generator) -> ContinuousFlow:
        blocks = [
            Field(
                [Linear(w) for w in initial_weights(self._sizes(len(x)), rng, last_zero=True)],
                self.activation,
            )
            for _ in range(self.nblocks)
        ]
        return ContinuousFlow(blocks, self.max_steps, hutchinson=self.hutchinson)

    def footprint(self, features: int) -> Footprint:
        sizes = self._sizes(features)
        weights = self.nblocks * count_weights(sizes)
        evaluations = 8  # of a typical training grid
        columns = features if self.nhidden > 1 else 1
        kept_for_gradients = evaluations * self.nblocks * sum(sizes) * (3 + (0 if self.hutchinson else columns))
        floats = max(kept_for_gradients, 3 * columns * self.width)
        return Footprint(weights, floats, evaluations * weights * (2 if self.hutchinson else 1 + columns))

    def _sizes(self, features: int) -> list[int]:
        return [features, *[self.width] * (self.nhidden + 1), features]


Derivative = Callable[[Tensor], Tensor]  # of states, which are (members, coordinates, rows)
Error = Callable[[Tensor, Tensor], Tensor]  # (states, estimated errors) ↦ (members, 1, rows); 1 is just tolerable


def solve(derivative: Derivative, state: Tensor, error_of: Error, first_step: Tensor, least_step: float) -> Tensor:
    """The states one unit of time later. A step of `least_step` is taken whatever its error."""
    stages, error_weights = _tableau(state.dtype, state.device)
    left = torch.ones_like(state[:, :1])
    solution, rows = torch.empty_like(state), torch.arange(state.shape[2], device=state.device).expand_as(left)
    step, slope = left * first_step, derivative(state)
    while rows.shape[2]:
        step = left / (left / step - 0.01).ceil().clamp(min=1)  # in equal parts, so that no sliver remains
        slopes = state.new_empty(len(error_weights), *state.shape)
        slopes[0] = slope
        for index, weights in enumerate(stages, 1):
            proposal = torch.addcmul(state, step, (weights @ slopes[:index].flatten(1)).view_as(state))
            slopes[index] = derivative(proposal)
        estimate = step * (error_weights @ slopes.detach().flatten(1)).view_as(state)
        error = error_of(proposal.detach(), estimate).nan_to_num(0.0)  # a row that is NaN stays so, and may hurry
        taken = ((error <= 1) | (step <= 1.02 * least_step)) & (left > 0)
        state, slope = torch.where(taken, proposal, state), torch.where(taken, slopes[-1], slope)
        left = left - taken * step
        step = (step * (0.9 * error**-0.2).clamp(0.2, 5)).clamp(min=least_step)
        # Rows that have arrived leave, except those that pad a member to the length of the slowest one.
        if (most := int((left > 0).sum(2).max())) < rows.shape[2]:
            solution.scatter_(2, rows.expand_as(state), state)
            going = (left <= 0).argsort(dim=2, stable=True)[..., :most]
            rows, state, slope, left, step = (
                each.gather(2, going.expand(-1, each.shape[1], -1)) for each in (rows, state, slope, left, step)
            )
    return solution


@cache
def _tableau(dtype: torch.dtype, device: torch.device) -> tuple[list[Tensor], Tensor]:
    """The last stage is the solution, so its slope starts the next step."""
    from torchdiffeq._impl.dopri5 import Dopri5Solver  # it brings scipy.integrate, which is slow to import

    with torch.inference_mode(False):
        stages = [weights.to(device, dtype) for weights in Dopri5Solver.tableau.beta]
        return stages, Dopri5Solver.tableau.c_error.to(device, dtype)
