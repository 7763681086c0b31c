"""A trained model applied to tables in their own units, a chunk at a time."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyqad.detectors.base import Memo
from pyqad.detectors.training_table import AnyScaler
from pyqad.models.base import Density, Model
from pyqad.scaling import Scaler
from pyqad.training.devices import default_torch_state, rows_per_chunk, scoring_state
from pyqad.training.members import Shape

# A call with this few rows is scored in float64. That costs no more, and a row's score is then the same to the last
# digits whatever the other rows are.
PRECISE_ROWS = 32
LOWEST_SCORE = float(np.finfo(np.float32).min)


class Scorer:
    """Scales rows as the training rows were scaled, and scores them on the device. Fits that train alike share one."""

    def __init__(self, model: Model, scaler: AnyScaler, shape: Shape) -> None:
        self.model = model.eval().requires_grad_(False)
        self.scaler = scaler
        self.dtype, self.device = shape.dtype, shape.device
        self.chunk = rows_per_chunk(shape.architecture.footprint(shape.features), 1, shape.device)
        self.memo = Memo[NDArray]()
        self._copies: dict[torch.dtype, Model] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copies": {}}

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
        parts = self._score(X, torch.float64 if len(X) <= PRECISE_ROWS else self.dtype)
        overflowed = ~np.isfinite(parts[0])
        if overflowed.any():
            again = self._score(X[overflowed], torch.float64)[0]
            parts[0, overflowed] = np.where(np.isfinite(again), again, LOWEST_SCORE)
        return parts

    def sample(self, rows: int, rng: np.random.Generator) -> NDArray:
        model = self.precise_model()
        assert isinstance(model, Density) and isinstance(self.scaler, Scaler)
        X = np.empty((rows, len(self.scaler.scale)))
        with scoring_state():
            for part in self.chunks(rows):
                noise = torch.from_numpy(rng.standard_normal(X[part].T.shape)).to(self.device)
                X[part] = self.scaler.invert(model.sample(noise[None], rng)[0].T.cpu().numpy())
        return X

    def precise_model(self) -> Model:
        return self._model(torch.float64)

    def apply(self, function: Callable[[Tensor], Tensor], X: NDArray, dtype: torch.dtype) -> NDArray:
        """2 × rows: the scores of `function` on the scaled rows, and what brings a density's to the units of `X`."""
        parts = np.zeros((2, len(X)))
        with scoring_state():
            for part in self.chunks(len(X)):
                scaled, log_determinant = self.scaler.transform(X[part])
                columns = np.ascontiguousarray(scaled.T[None], np.float32 if dtype == torch.float32 else None)
                parts[0, part] = function(torch.from_numpy(columns).to(self.device)).cpu().numpy()[0]
                if isinstance(self.model, Density):
                    parts[1, part] = log_determinant
        return parts

    def per_cell(self, method: str, X: NDArray) -> NDArray:
        """Rows × features, from a method of the model that gives a number for each cell."""
        precise, cells = len(X) <= PRECISE_ROWS, np.empty(X.shape)
        function = getattr(self._model(torch.float64 if precise else self.dtype), method)
        with scoring_state():
            for part in self.chunks(len(X)):
                columns = torch.from_numpy(self.scaler.transform(X[part])[0].T[None].copy())
                cells[part] = function(columns.to(self.device, None if precise else self.dtype))[0].T.cpu().numpy()
        return cells

    def _score(self, X: NDArray, dtype: torch.dtype) -> NDArray:
        return self.apply(self._model(dtype), X, dtype)

    def chunks(self, rows: int) -> Iterator[slice]:
        return (slice(start, start + self.chunk) for start in range(0, rows, self.chunk))

    def _model(self, dtype: torch.dtype) -> Model:
        if dtype == self.dtype and self.device.type == "cpu":
            return self.model
        if dtype not in self._copies:
            with default_torch_state():
                self._copies[dtype] = copy.deepcopy(self.model).to(self.device, dtype)
        return self._copies[dtype]
