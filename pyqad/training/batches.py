"""The members' rows on the device, and each member's own random stream of batches."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyqad.intervals import kept_ranks
from pyqad.scaling import spread
from pyqad.training.devices import upload
from pyqad.training.members import Member, Shape

# Batches are drawn this many floats per member at a time: few calls, and little memory.
FLOATS_PER_DRAW = 65_536
# Noise is a random window on one long normal sequence: far cheaper than drawing it, and already on the device.
NOISE_WINDOWS = 1 << 18
# SplitMix64 (Steele, Lea and Flood, 2014), as signed integers. PyTorch's generators differ between devices.
GOLDEN_GAMMA = 0x9E3779B97F4A7C15 - 2**64
MIXERS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


class Rows:
    def __init__(self, members: Sequence[Member], shape: Shape) -> None:
        self._shape = shape
        tables = {id(table): table for member in members for table in (member.train, member.validation)}
        starts = np.cumsum([0, *map(len, tables.values())])
        self._starts = dict(zip(tables, starts.tolist(), strict=False))
        self._keys = {member: int(member.rng.integers(2**63)) for member in members}
        self._table = self._to_device(np.concatenate(list(tables.values())))
        longest = shape.features * max(shape.batchsize, shape.calibration_rows)
        self._normals = self._to_device(_normal_sequence(1 + longest // NOISE_WINDOWS))

    def batches(self, members: Sequence[Member], first_step: int, *, probes: bool) -> Iterator[Tensor]:
        """Yield (members, features, batch), drawn with replacement. Probes come as further features.

        A batch follows from its member and its step alone, so neither a pause nor the other members change it.
        """
        batchsize, device = self._shape.batchsize, self._shape.device
        at_once = max(1, FLOATS_PER_DRAW // (self._shape.features * batchsize))
        each = [[[self._keys[m]], [self._starts[id(m.train)]], [len(m.train)]] for m in members]
        keys, starts, counts = upload(np.array(each), device).unbind(1)
        levels = self._noise_levels(members)
        for first in range(first_step, self._shape.max_iter, at_once):
            # For each step: its rows, and the windows of its noise and of its probes.
            end = min(first + at_once, self._shape.max_iter)
            places = torch.arange(first * (batchsize + 2), end * (batchsize + 2), device=device)
            draws = _random_bits(keys, places.view(end - first, 1, -1))
            x = self._gather((draws[..., :batchsize] * counts >> 32) + starts)
            x = x if levels is None else x.addcmul_(self._windows(x, draws[..., -2]), levels)
            yield from torch.cat([x, self._windows(x, draws[..., -1]).sign()], 2) if probes else x

    def calibration(self, members: Sequence[Member]) -> Tensor:
        """Evenly spaced training rows, as noisy as the batches; all of them, if there are few."""
        count, levels = self._shape.calibration_rows, self._noise_levels(members)
        rows = np.stack([self._starts[id(m.train)] + spread(len(m.train), count) for m in members])
        x = self._gather(upload(rows, self._shape.device))
        return x if levels is None else x.addcmul_(self._normals[: x[0].numel()].view_as(x[0]), levels)

    def validation(self, members: Sequence[Member]) -> tuple[Tensor, Tensor, Tensor]:
        """The validation rows, padded to one length; which of them are padding; and the weight of each rank."""
        counts = np.array([[len(member.validation)] for member in members])
        starts = np.array([[self._starts[id(member.validation)]] for member in members])
        position = np.arange(counts.max())
        weights = np.zeros((len(members), len(position)))
        for own, member in zip(weights, members, strict=True):
            ranks = kept_ranks(member.stop_on, len(member.validation))
            own[ranks.start : ranks.stop] = 1 / len(ranks)
        rows, padding = (upload(each, self._shape.device) for each in (starts + position % counts, position >= counts))
        return self._gather(rows), padding, self._to_device(weights)

    def _noise_levels(self, members: Sequence[Member]) -> Tensor | None:
        levels = np.array([[[member.recipe.noise]] for member in members])
        return self._to_device(levels) if levels.any() else None

    def _windows(self, like: Tensor, draws: Tensor) -> Tensor:
        """Standard normal noise shaped `like`, from one draw for each of its matrices."""
        windows = self._normals.unfold(0, like.shape[-2:].numel(), 1)
        return windows[draws.flatten() * NOISE_WINDOWS >> 32].view_as(like)

    def _gather(self, rows: Tensor) -> Tensor:
        return self._table.index_select(0, rows.flatten()).view(*rows.shape, -1).mT.contiguous()

    def _to_device(self, array: NDArray) -> Tensor:
        return upload(array, self._shape.device).to(self._shape.dtype)


def _random_bits(keys: Tensor, places: Tensor) -> Tensor:
    """32 bits from each of these places in the random sequence of each key."""
    z = keys + places * GOLDEN_GAMMA
    for shift, factor in MIXERS:
        z.bitwise_xor_((z >> shift).bitwise_and_((1 << 64 - shift) - 1)).mul_(factor)
    return (z >> 32).bitwise_and_(2**32 - 1)


@lru_cache(maxsize=1)
def _normal_sequence(spare_blocks: int) -> NDArray:
    return np.random.default_rng(0).standard_normal((1 + spare_blocks) * NOISE_WINDOWS, dtype=np.float32)
