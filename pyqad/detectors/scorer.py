"""A trained model applied to tables in their own units, a chunk at a time."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyqad.detectors.base import MAX_REMEMBERED_ROWS, Memo
from pyqad.detectors.training_table import AnyScaler
from pyqad.models.base import Density, Model
from pyqad.scaling import Scaler
from pyqad.training.devices import (
    SECONDS_PER_PRODUCT,
    default_torch_state,
    device_or_auto,
    members_per_stack,
    resolve_device,
    rows_per_chunk,
    scoring_state,
)
from pyqad.training.loop import score_in_chunks
from pyqad.training.members import Shape
from pyqad.training.stack import Joined
from pyqad.training.tape import Replays
from pyqad.training.threads import map_on_cores, usable_threads

# A call with this few rows is scored in float64. That costs no more, and a row's score is then the same to the last
# digits whatever the other rows are.
PRECISE_ROWS = 32
REPLAYED_CHUNKS = 20  # for each thread; fewer would not repay a recording
LOWEST_SCORE = float(np.finfo(np.float32).min)
CPU = torch.device("cpu")
GPU_CELLS = 20_000_000  # scaled at once for a GPU, which could take more rows than the host should hold


class Scorer:
    """Scales rows as the training rows were scaled, and scores them on the device. Fits that train alike share one."""

    def __init__(self, model: Model, scaler: AnyScaler, shape: Shape, device: str | torch.device) -> None:
        self.model = model.eval().requires_grad_(False)
        self.scaler, self.shape, self.dtype, self.device = scaler, shape, shape.dtype, device
        self.footprint = shape.architecture.footprint(shape.features)
        self.memo = Memo[NDArray]()
        self._copies: dict[tuple[torch.dtype, torch.device], Model] = {}
        self._for_one_row: dict[str, Replays] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copies": {}, "_for_one_row": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, device=device_or_auto(state["device"]))

    def score(self, X: NDArray, jacobian: float = 1.0) -> NDArray:
        """Finite scores for finite rows. A row that overflows even float64 gets `LOWEST_SCORE`.

        A density's scores are in the units of `X` if the scaling's Jacobian has the weight 1.
        """
        scores, log_determinant = self.score_parts(X)
        return np.maximum(scores + jacobian * log_determinant, LOWEST_SCORE)

    def score_parts(self, X: NDArray) -> NDArray:
        """What `apply` gives for the model, all finite. The caller must not change it."""
        return self.memo.answer(X, self._finite_scores)

    def _finite_scores(self, X: NDArray) -> NDArray:
        return self._mended(self._score(X, torch.float64 if len(X) <= PRECISE_ROWS else self.dtype), X)

    def _mended(self, parts: NDArray, X: NDArray) -> NDArray:
        overflowed = ~np.isfinite(parts[0])
        if overflowed.any():
            again = self._score(X[overflowed], torch.float64)[0]
            parts[0, overflowed] = np.where(np.isfinite(again), again, LOWEST_SCORE)
        return parts

    def sample(self, rows: int, rng: np.random.Generator) -> NDArray:
        """Always on the CPU, so that a seed gives the same rows on every device."""
        model = self.precise_model()
        assert isinstance(model, Density) and isinstance(self.scaler, Scaler)
        X = np.empty((rows, len(self.scaler.scale)))
        with scoring_state():
            for part in self.chunks(rows):
                noise = torch.from_numpy(rng.standard_normal(X[part].T.shape))
                X[part] = self.scaler.invert(model.sample(noise[None], rng)[0].T.numpy())
        return X

    def precise_model(self) -> Model:
        return self._model(torch.float64, CPU)

    def apply(
        self, function: Callable[[Tensor], Tensor], X: NDArray, dtype: torch.dtype, device: torch.device = CPU
    ) -> NDArray:
        """2 × rows: the scores of `function` on the scaled rows, and what brings a density's to the units of `X`."""
        parts = np.empty((2, len(X)))

        def fill(part: slice) -> None:
            columns, parts[1, part] = self._columns(X[part], dtype)
            parts[0, part] = function(columns.to(device)).cpu().numpy()[0]

        self._in_chunks(fill, len(X), device)
        return parts

    def per_cell(self, method: str, X: NDArray) -> NDArray:
        """Rows × features, from a method of the model that gives a number for each cell."""
        dtype, device = torch.float64 if len(X) <= PRECISE_ROWS else self.dtype, self._device_for(X)
        function, cells = self._method(method, len(X), dtype, device), np.empty(X.shape)

        def fill(part: slice) -> None:
            cells[part] = function(self._columns(X[part], dtype)[0].to(device))[0].T.cpu().numpy()

        self._in_chunks(fill, len(X), device)
        return cells

    def _in_chunks(self, fill: Callable[[slice], None], rows: int, device: torch.device) -> None:
        def score(part: slice) -> None:
            with scoring_state():
                fill(part)

        parts = list(self.chunks(rows, device))
        if device.type == "cpu":
            map_on_cores(score, parts)
        else:
            for part in parts:
                score(part)

    def chunks(self, rows: int, device: torch.device = CPU) -> Iterator[slice]:
        size = self._chunk_rows(device)
        return (slice(start, start + size) for start in range(0, rows, size))

    def _chunk_rows(self, device: torch.device) -> int:
        return min(rows_per_chunk(self.footprint, 1, device), 1 + GPU_CELLS // self.shape.features)

    def _columns(self, X: NDArray, dtype: torch.dtype) -> tuple[Tensor, NDArray | float]:
        """The model's input, and what brings its scores to the units of `X`."""
        scaled, log_determinant = self.scaler.transform(X)
        columns = np.ascontiguousarray(scaled.T[None], np.float32 if dtype == torch.float32 else None)
        return torch.from_numpy(columns), log_determinant if isinstance(self.model, Density) else 0.0

    def _score(self, X: NDArray, dtype: torch.dtype) -> NDArray:
        device = self._device_for(X)
        return self.apply(self._method("forward", len(X), dtype, device), X, dtype, device)

    def _method(self, name: str, rows: int, dtype: torch.dtype, device: torch.device) -> Callable[[Tensor], Tensor]:
        """The model's method, replayed where the same shape keeps coming: in a long table, or one row at a time."""
        method = getattr(model := self._model(dtype, device), name)
        if device.type != "cpu":
            return method
        if rows == 1:
            return self._for_one_row.setdefault(name, Replays(method, 1))
        size = self._chunk_rows(device)
        # A failed recording would cost every call on a long table a chunk for each thread.
        pays = rows >= REPLAYED_CHUNKS * usable_threads() * size and not model.reads_values
        return Replays(method, size) if pays else method

    def _device_for(self, X: NDArray) -> torch.device:
        return resolve_device(self.device, SECONDS_PER_PRODUCT * len(X) * self.footprint.products_per_row)

    def _model(self, dtype: torch.dtype, device: torch.device) -> Model:
        if dtype == self.dtype and device.type == "cpu":
            return self.model
        if (dtype, device) not in self._copies:
            with default_torch_state():
                self._copies[dtype, device] = copy.deepcopy(self.model).to(device, dtype)
        return self._copies[dtype, device]


def score_together(scorers: Sequence[Scorer], tables: Sequence[Sequence[NDArray]]) -> None:
    """Fill the memos of scorers that were trained on a GPU with the answers for their tables.

    One model's pass over a small table is all launches and waits there, and a stack's pass costs no more.
    """
    groups: dict[tuple[Shape, int], dict[Scorer, list[NDArray]]] = defaultdict(dict)
    for scorer, own in zip(scorers, tables, strict=True):
        wanted = [X for X in own if len(X) <= MAX_REMEMBERED_ROWS]
        if wanted and scorer.shape.device.type != "cpu":
            groups[scorer.shape, sum(map(len, wanted))][scorer] = wanted
    for (shape, rows), group in groups.items():
        footprint, members = next(iter(group)).footprint, list(group.items())
        size = min(members_per_stack(footprint, 1, shape.device), 1 + GPU_CELLS // (rows * shape.features))
        for start in range(0, len(members), size):
            _score_stack(dict(members[start : start + size]), shape)


def _score_stack(tables: dict[Scorer, list[NDArray]], shape: Shape) -> None:
    with default_torch_state():
        model = Joined([scorer.model for scorer in tables], shape).model
    inputs = [scorer._columns(np.concatenate(own), shape.dtype) for scorer, own in tables.items()]
    x = torch.cat([columns for columns, _ in inputs]).to(shape.device)
    with scoring_state():
        scores = score_in_chunks(model, x, rows_per_chunk(next(iter(tables)).footprint, len(x), shape.device))
    for (scorer, own), values, (_, units) in zip(tables.items(), scores.cpu().numpy(), inputs, strict=True):
        parts = np.array(np.broadcast_arrays(values, units), dtype=np.float64)
        for X, answer in zip(own, np.split(parts, np.cumsum([len(X) for X in own[:-1]]), 1), strict=True):
            scorer.memo.remember(X, scorer._mended(answer, X))
