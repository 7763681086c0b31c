"""Many members as one model, with their weights and optimiser state in flat (members, weights) buffers."""

import copy
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from pyqad.training.members import Member, Shape


class Stack:
    def __init__(self, members: Sequence[Member], shape: Shape) -> None:
        models = [member.model for member in members]
        self.members, self._max_iter = list(members), shape.max_iter
        self.model = copy.deepcopy(models[0])
        self._shapes = {name: p.shape[1:] for name, p in self.model.named_parameters()}
        states = [model.state_dict() for model in models]

        def joined(tensors: Sequence[Tensor]) -> Tensor:
            return torch.cat(list(tensors)).to(shape.device, shape.dtype)

        self.weights = joined([_flatten([state[name] for name in self._shapes]) for state in states])
        masks = [_flat_mask(model) for model in models]
        self._mask = None if all(mask.all() for mask in masks) else joined(masks)
        self._buffers = {n: joined([state[n] for state in states]) for n in states[0] if n not in self._shapes}
        self._best = [tensor.clone() for tensor in self._state()]
        self._moments = [torch.zeros_like(self.weights) for _ in range(2)]
        self._bind()

    def add_gradient(self, scores: Tensor, row_weights: Tensor, *, first: bool) -> None:
        """Take the gradient of the weighted sum of `scores`. Unless `first`, add it to the one at hand."""
        gradients = torch.autograd.grad(scores, self._parameters, row_weights)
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

    def checkpoint(self, indices: Sequence[int]) -> None:
        for best, current in zip(self._best, self._state(), strict=True):
            if len(indices) == len(self.members):
                best.copy_(current)
            elif indices:
                best[indices] = current[indices]

    def restore(self, indices: Sequence[int]) -> None:
        for best, current in zip(self._best, self._state(), strict=True):
            current[indices] = best[indices]

    def release(self, indices: Sequence[int]) -> None:
        """Give these members their checkpoints and go on without them."""
        weights, *buffers = self._best
        for index in indices:
            own = slice(index, index + 1)
            state = self._unflatten(weights[own]) | {n: b[own] for n, b in zip(self._buffers, buffers, strict=True)}
            self.members[index].model.load_state_dict(state)
        staying = sorted(set(range(len(self.members))) - set(indices))
        self.members = [self.members[index] for index in staying]
        if staying:
            self.weights = self.weights[staying]
            self._mask = None if self._mask is None else self._mask[staying]
            self._buffers = {name: buffer[staying] for name, buffer in self._buffers.items()}
            self._best = [tensor[staying] for tensor in self._best]
            self._moments = [tensor[staying] for tensor in self._moments]
            self._bind()

    def _state(self) -> list[Tensor]:
        return [self.weights, *self._buffers.values()]

    def _unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        pieces = weights.split([shape.numel() for shape in self._shapes.values()], 1)
        return {
            name: piece.view(len(weights), *shape)
            for (name, shape), piece in zip(self._shapes.items(), pieces, strict=True)
        }

    def _bind(self) -> None:
        """Point the model at the flat buffers, and group neighbours that one optimiser call can serve."""
        parameters = {name: nn.Parameter(view) for name, view in self._unflatten(self.weights).items()}
        for name, tensor in (parameters | self._buffers).items():
            owner, _, attribute = name.rpartition(".")
            setattr(self.model.get_submodule(owner), attribute, tensor)
        self._parameters = list(parameters.values())
        self._gradient = torch.empty_like(self.weights)
        self._groups = []
        start = 0
        for (lr, wreg, anneals), group in groupby(member.recipe.optimiser for member in self.members):
            rows = slice(start, start := start + len(list(group)))
            step = torch.tensor(self.members[0].steps, dtype=torch.float32, device=self.weights.device)
            tensors = [[tensor[rows]] for tensor in (self.weights, self._gradient, *self._moments)]
            self._groups.append((lr, wreg, torch.full_like(step, lr) if anneals else None, [*tensors, [step]]))


def _flatten(tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
    return torch.cat([tensor.flatten(1) for tensor in tensors], 1, out=out)


def _flat_mask(model: nn.Module) -> Tensor:
    masks = dict(model.named_buffers(remove_duplicate=False))
    return _flatten(
        [masks.get(f"{name}_mask", torch.ones_like(p, dtype=torch.bool)) for name, p in model.named_parameters()]
    )
