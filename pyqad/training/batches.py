"""The members' rows on the device, and each member's own random stream of batches."""

from collections.abc import Generator, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyqad.intervals import kept_ranks
from pyqad.scaling import spread
from pyqad.training.members import Member, Shape

# Batches are drawn this many floats per member at a time: few calls, and little memory.
FLOATS_PER_DRAW = 65_536
# Noise is a random window on one long normal sequence: far cheaper than drawing it, and already on the device.
NOISE_WINDOWS = 1 << 18


class Rows:
    def __init__(self, members: Sequence[Member], shape: Shape) -> None:
        self._shape = shape
        tables = {id(table): table for member in members for table in (member.train, member.validation)}
        starts = np.cumsum([0, *map(len, tables.values())])
        self._starts = dict(zip(tables, starts.tolist(), strict=False))
        self._table = self._to_device(np.concatenate(list(tables.values())))
        longest = shape.features * max(shape.batchsize, shape.calibration_rows)
        self._normals = self._to_device(_normal_sequence(1 + longest // NOISE_WINDOWS))

    def batches(self, members: Sequence[Member], steps: int, *, probes: bool) -> Generator[Tensor, None, None]:
        """Yield (members, features, batch), drawn with replacement. Probes come as further features."""
        batchsize = self._shape.batchsize
        at_once = max(1, FLOATS_PER_DRAW // (self._shape.features * batchsize))
        for done in range(0, steps, at_once):
            # For each step: its rows, and the windows of its noise and of its probes.
            draws = np.stack([m.rng.random((min(at_once, steps - done), batchsize + 2)) for m in members], 1)
            starts, counts = np.array([[[self._starts[id(m.train)]], [len(m.train)]] for m in members]).swapaxes(0, 1)
            x = self._gather(starts + (draws[..., :batchsize] * counts).astype(np.int64))
            x = self._with_noise(x, members, draws[..., -2])
            x = torch.cat([x, self._windows(x, draws[..., -1]).sign()], 2) if probes else x
            for taken, batch in enumerate(x, 1):
                try:
                    yield batch
                except GeneratorExit:  # a pause for one member's sake must not cost the others their next batches
                    for member in members:
                        member.rng.bit_generator.advance((taken - len(x)) * (batchsize + 2))  # type: ignore[attr-defined]
                    raise

    def calibration(self, members: Sequence[Member]) -> Tensor:
        """Evenly spaced training rows, as noisy as the batches; all of them, if there are few."""
        count = self._shape.calibration_rows
        x = self._gather(np.stack([self._starts[id(m.train)] + spread(len(m.train), count) for m in members]))
        return self._with_noise(x, members, np.zeros(len(members)))

    def validation(self, members: Sequence[Member]) -> tuple[Tensor, Tensor, Tensor]:
        """The validation rows, padded to one length; which of them are padding; and the weight of each rank."""
        counts = np.array([[len(member.validation)] for member in members])
        starts = np.array([[self._starts[id(member.validation)]] for member in members])
        position = np.arange(counts.max())
        weights = np.zeros((len(members), len(position)))
        for own, member in zip(weights, members, strict=True):
            ranks = kept_ranks(member.stop_on, len(member.validation))
            own[ranks.start : ranks.stop] = 1 / len(ranks)
        padding = torch.from_numpy(position >= counts).to(self._shape.device)
        return self._gather(starts + position % counts), padding, self._to_device(weights)

    def _with_noise(self, x: Tensor, members: Sequence[Member], draws: NDArray) -> Tensor:
        levels = np.array([[[member.recipe.noise]] for member in members])
        return x.addcmul_(self._windows(x, draws), self._to_device(levels)) if levels.any() else x

    def _windows(self, like: Tensor, draws: NDArray) -> Tensor:
        """Standard normal noise shaped `like`, from one uniform draw for each of its matrices."""
        offsets = torch.from_numpy((draws.ravel() * NOISE_WINDOWS).astype(np.int64)).to(like.device)
        return self._normals.unfold(0, like.shape[-2:].numel(), 1)[offsets].view_as(like)

    def _gather(self, rows: NDArray) -> Tensor:
        picked = self._table.index_select(0, torch.from_numpy(rows.ravel()).to(self._shape.device))
        return picked.view(*rows.shape, -1).mT.contiguous()

    def _to_device(self, array: NDArray) -> Tensor:
        return torch.from_numpy(array).to(self._shape.device, self._shape.dtype)


@lru_cache(maxsize=1)
def _normal_sequence(spare_blocks: int) -> NDArray:
    return np.random.default_rng(0).standard_normal((1 + spare_blocks) * NOISE_WINDOWS, dtype=np.float32)
