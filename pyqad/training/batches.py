"""The members' rows on the device, and each member's own random stream of batches."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyqad.scaling import spread
from pyqad.training.members import Member, Shape

# Batches are drawn this many floats per member at a time: few calls, and little memory.
FLOATS_PER_DRAW = 65_536


class Rows:
    def __init__(self, members: Sequence[Member], shape: Shape) -> None:
        self._shape = shape
        tables = {id(table): table for member in members for table in (member.train, member.validation)}
        starts = np.cumsum([0, *map(len, tables.values())])
        self._starts = dict(zip(tables, starts.tolist(), strict=False))
        self._table = self._to_device(np.concatenate(list(tables.values())))

    def batches(self, members: Sequence[Member], steps: int, *, probes: bool) -> Iterator[Tensor]:
        """Yield (members, features, batch), drawn with replacement. Probes come as further features."""
        features, batchsize = self._shape.features, self._shape.batchsize
        at_once = max(1, FLOATS_PER_DRAW // (features * batchsize))
        for done in range(0, steps, at_once):
            count = min(at_once, steps - done)
            picks = [self._rows_of(m.train, m.rng.integers(len(m.train), size=(count, batchsize))) for m in members]
            x = self._gather(np.stack(picks, 1))
            size = (count, features, batchsize)
            if any(member.noise for member in members):
                x += self._to_device(np.stack([_noise(member, size) for member in members], 1))
            if probes:
                signs = np.stack([m.rng.integers(2, size=size, dtype=np.int8) for m in members], 1)
                x = torch.cat([x, self._to_device(2 * signs - 1)], 2)
            yield from x

    def calibration(self, members: Sequence[Member]) -> Tensor:
        """Evenly spaced training rows, as noisy as the batches; all of them, if there are few."""
        count = self._shape.calibration_rows
        x = self._gather(np.stack([self._rows_of(m.train, spread(len(m.train), count)) for m in members]))
        return x + self._to_device(np.stack([_noise(member, x.shape[1:]) for member in members]))

    def validation(self, members: Sequence[Member]) -> tuple[Tensor, Tensor]:
        """The validation rows, padded with repeats to one length, and the weights that average the real ones."""
        counts = np.array([[len(member.validation)] for member in members])
        position = np.arange(counts.max())
        picks = [self._rows_of(member.validation, position % len(member.validation)) for member in members]
        return self._gather(np.stack(picks)), self._to_device((position < counts) / counts)

    def _rows_of(self, table: NDArray, rows: NDArray) -> NDArray:
        return self._starts[id(table)] + rows

    def _gather(self, rows: NDArray) -> Tensor:
        picked = self._table.index_select(0, torch.from_numpy(rows.ravel()).to(self._shape.device))
        return picked.view(*rows.shape, -1).mT.contiguous()

    def _to_device(self, array: NDArray) -> Tensor:
        return torch.from_numpy(array).to(self._shape.device, self._shape.dtype)


def _noise(member: Member, size: Sequence[int]) -> NDArray:
    if not member.noise:
        return np.zeros(size, dtype=np.float32)
    return np.float32(member.noise) * member.rng.standard_normal(size, dtype=np.float32)
