"""Many members as one model, with their weights and optimiser state in flat (members, weights) buffers."""

import copy
import math
from collections.abc import Container, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from pyqad.models.base import Model
from pyqad.training.devices import upload
from pyqad.training.members import Member, Shape

# On a GPU, the fused Adam gives each 65,536 weights of a tensor to one block of threads. Cutting a small buffer into
# pieces spreads it over more blocks. One launch takes up to 36 tensors.
ADAM_PIECES, LEAST_ADAM_PIECE = 32, 2048


class _Seed(torch.autograd.Function):
    """A number whose gradient is `weights`. Passing those to autograd would import SymPy, which takes half a second."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(weights)
        return scores[0, 0]

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0], None


class Joined:
    """Models of one architecture as one model on a device. Its weights and its buffers are views of two tensors."""

    def __init__(self, models: Sequence[Model], shape: Shape) -> None:
        self.model = copy.deepcopy(models[0])
        states = [model.state_dict() for model in models]
        weights = {name: p.shape[1:] for name, p in self.model.named_parameters()}
        self._layouts = weights, {name: each.shape[1:] for name, each in states[0].items() if name not in weights}
        self.weights, self.buffers = (
            _on_device([[state[name] for name in layout] for state in states], shape) for layout in self._layouts
        )
        self._bind()

    def _named(self, weights: Tensor, buffers: Tensor) -> dict[str, Tensor]:
        return {
            name: piece.view(len(flat), *shape)
            for flat, layout in zip((weights, buffers), self._layouts, strict=True)
            if layout
            for (name, shape), piece in zip(
                layout.items(), flat.split([s.numel() for s in layout.values()], 1), strict=True
            )
        }

    def _bind(self) -> None:
        for name, view in self._named(self.weights, self.buffers).items():
            owner, _, attribute = name.rpartition(".")
            setattr(
                self.model.get_submodule(owner), attribute, nn.Parameter(view) if name in self._layouts[0] else view
            )


class Stack(Joined):
    def __init__(self, members: Sequence[Member], shape: Shape) -> None:
        self.members, self._max_iter = list(members), shape.max_iter
        super().__init__([member.model for member in members], shape)
        masks = [_masks(member.model) for member in members]
        self._mask = None if all(mask.all() for own in masks for mask in own) else _on_device(masks, shape)
        self._best = [self.weights.clone(), self.buffers.clone()]
        self._moments = [torch.zeros_like(self.weights) for _ in range(2)]
        self._group()

    def add_gradient(self, scores: Tensor, row_weights: Tensor, *, first: bool) -> None:
        """Take the gradient of the weighted sum of `scores`. Unless `first`, add it to the one at hand."""
        gradients = torch.autograd.grad(_Seed.apply(scores, row_weights), self._parameters)
        if first:
            _flatten(gradients, out=self._gradient)
        else:
            self._gradient += _flatten(gradients)

    def update(self) -> None:
        """One step of Adam. `wreg` is a decay per step, not multiplied by the learning rate."""
        if self._mask is not None:
            self._gradient *= self._mask
        for lr, wreg, first_lr, (weights, gradient, mean, square, step) in self._groups:
            # A recorded step can only follow a rate that is a tensor.
            rate = lr if first_lr is None else torch.add(first_lr, step[0], alpha=-lr / self._max_iter)
            adamw(
                weights, gradient, mean, square, [], step,
                fused=True, lr=rate, weight_decay=wreg and wreg / lr,
                beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip

    def checkpoint(self, chosen: Container[Member]) -> None:
        _copy_rows([self.weights, self.buffers], self._best, [member in chosen for member in self.members])

    def restore(self, chosen: Container[Member]) -> None:
        _copy_rows(self._best, [self.weights, self.buffers], [member in chosen for member in self.members])

    def separate_twins(self, chosen: Container[Member]) -> None:
        """Give each twin of these members a place of its own, with a copy of the place that it has shared."""
        places: dict[Member, int] = {}
        for index, member in enumerate(self.members):
            places[member] = index
            while member in chosen and member.twins:
                places[member.twins.pop(0)] = index
        self._keep(places)

    def release_finished(self) -> None:
        """Give the members that have stopped their checkpoints, and go on without them."""
        finished = [index for index, member in enumerate(self.members) if member.stop_reason is not None]
        if not finished:
            return
        leaving = upload(np.array(finished), self.weights.device)
        best = self._named(*(tensor[leaving].cpu() for tensor in self._best))
        for row, index in enumerate(finished):
            self.members[index].model.load_state_dict({name: tensor[row : row + 1] for name, tensor in best.items()})
        self._keep({member: index for index, member in enumerate(self.members) if member.stop_reason is None})

    def _keep(self, places: dict[Member, int]) -> None:
        """Go on with these members, each with what is now in this place."""
        self.members = list(places)
        if self.members:
            rows = upload(np.array(list(places.values())), self.weights.device)
            self.weights, self.buffers = self.weights[rows], self.buffers[rows]
            self._mask = None if self._mask is None else self._mask[rows]
            self._best = [tensor[rows] for tensor in self._best]
            self._moments = [tensor[rows] for tensor in self._moments]
            self._bind()
            self._group()

    def _group(self) -> None:
        """Group neighbours that one optimiser call can serve."""
        self._parameters = [self.model.get_parameter(name) for name in self._layouts[0]]
        self._gradient = torch.empty_like(self.weights)
        self._groups = []
        start, device, taken = 0, self.weights.device, max(member.steps for member in self.members)
        for (lr, wreg, anneals), group in groupby(member.recipe.optimiser for member in self.members):
            rows = slice(start, start := start + len(list(group)))
            flat = [tensor[rows].view(-1) for tensor in (self.weights, self._gradient, *self._moments)]
            pieces = 1 if self.weights.is_cpu else ADAM_PIECES
            size = LEAST_ADAM_PIECE * math.ceil(len(flat[0]) / pieces / LEAST_ADAM_PIECE)
            tensors = [list(tensor.split(size)) for tensor in flat]
            steps = list(torch.full([len(tensors[0])], taken, dtype=torch.float32, device=device))
            self._groups.append((lr, wreg, torch.full_like(steps[0], lr) if anneals else None, [*tensors, steps]))


def _copy_rows(sources: Sequence[Tensor], targets: Sequence[Tensor], chosen: Sequence[bool]) -> None:
    if any(chosen):
        mask = None if all(chosen) else upload(np.array(chosen)[:, None], targets[0].device)
        for source, target in zip(sources, targets, strict=True):
            target.copy_(source) if mask is None else torch.where(mask, source, target, out=target)


def _flatten(tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in tensors], 1, out=out)


def _on_device(members: Sequence[Sequence[Tensor]], shape: Shape) -> Tensor:
    """(members, floats), from each member's tensors."""
    flat = torch.cat([tensor.flatten() for tensors in members for tensor in tensors] or [torch.empty(0)])
    return upload(flat.numpy(), shape.device).to(shape.dtype).view(len(members), len(flat) // len(members))


def _masks(model: nn.Module) -> list[Tensor]:
    masks = dict(model.named_buffers(remove_duplicate=False))
    return [masks.get(f"{name}_mask", torch.ones_like(p, dtype=torch.bool)) for name, p in model.named_parameters()]
