"""torchdiffeq's Dormand–Prince method, with a step size for each row.

Its own loop has one for all rows, so the hardest row would set the cost, and the score, of every other.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torchdiffeq._impl.dopri5 import Dopri5Solver

Derivative = Callable[[Tensor], Tensor]  # of states, which are (coordinates, rows)
Error = Callable[[Tensor, Tensor], Tensor]  # (states, their estimated errors) ↦ (rows,), where 1 is just tolerable


def solve(derivative: Derivative, state: Tensor, error_of: Error, first_step: float, least_step: float) -> Tensor:
    """The states one unit of time later. A step of `least_step` is taken whatever its error."""
    stages, error_weights = _tableau(state.dtype, state.device)
    solution, rows = torch.empty_like(state), torch.arange(state.shape[1], device=state.device)
    left = torch.ones_like(state[0])
    step, slope = left * first_step, derivative(state)
    while len(rows):
        step = left / (left / step - 0.01).ceil().clamp(min=1)  # in equal parts, so that no sliver remains
        slopes = state.new_empty(len(error_weights), *state.shape)
        slopes[0] = slope
        for index, weights in enumerate(stages, 1):
            proposal = torch.addcmul(state, step, (weights @ slopes[:index].flatten(1)).view_as(state))
            slopes[index] = derivative(proposal)
        estimate = step * (error_weights @ slopes.detach().flatten(1)).view_as(state)
        error = error_of(proposal.detach(), estimate).nan_to_num(0.0)  # a row that is NaN stays so, and may hurry
        taken = (error <= 1) | (step <= 1.02 * least_step)
        state, slope = torch.where(taken, proposal, state), torch.where(taken, slopes[-1], slope)
        left = left - taken * step
        step = (step * (0.9 * error**-0.2).clamp(0.2, 5)).clamp(min=least_step)
        if (arrived := left <= 0).any():
            solution[:, rows] = state
            going = (~arrived).nonzero()[:, 0]
            rows, state, slope, left, step = (each[..., going] for each in (rows, state, slope, left, step))
    return solution


@cache
def _tableau(dtype: torch.dtype, device: torch.device) -> tuple[list[Tensor], Tensor]:
    """The last stage is the solution, so its slope starts the next step."""
    with torch.inference_mode(False):
        stages = [weights.to(device, dtype) for weights in Dopri5Solver.tableau.beta]
        return stages, Dopri5Solver.tableau.c_error.to(device, dtype)
