"""The PCA and autoencoder detectors. Their anomaly score is the squared error on the scaled row."""

from abc import ABC
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils._param_validation import Interval as Range
from sklearn.utils._param_validation import RealNotInt

from pyqad.detectors.affine import ACTIVATION
from pyqad.detectors.neural import COUNT, NeuralDetector
from pyqad.intervals import LIKELIHOOD, as_interval
from pyqad.models.reconstruction import AutoencoderArchitecture, SubspaceArchitecture
from pyqad.protocol import Space
from pyqad.scaling import SAMPLE_ROWS
from pyqad.training.members import Recipe, Shape


@dataclass(kw_only=True, eq=False, repr=False)
class EncoderDetector(NeuralDetector, ABC):
    """Hyperparameters of the encoding models, beside those of `NeuralDetector`.

    Parameters
    ----------
    hdim, nlayers, activation : width, linear layers and activation of the encoder, and of any decoder.
    zdim : length of the code.
    """

    hdim: int = 64
    zdim: int | None = None
    nlayers: int = 3
    activation: str = "relu"

    _parameter_constraints: ClassVar[dict[str, Any]] = NeuralDetector._parameter_constraints | {
        "hdim": [COUNT],
        "zdim": [COUNT, None],
        "nlayers": [COUNT],
        "activation": [ACTIVATION],
    }


@dataclass(kw_only=True, eq=False, repr=False)
class Autoencoder(EncoderDetector):
    """Reconstruction error of an autoencoder. By default the code is a third as long as the row."""

    search_space: ClassVar[Space] = {
        "hdim": [64, 32, 128],
        "zdim": [None, 1, 2, 4, 8],
        "nlayers": [3, 2],
        "noise": [0.1, 0.0],
        "max_iter": [2000],
    }

    def _architecture(self, features: int) -> AutoencoderArchitecture:
        return self._architecture_from_fields(AutoencoderArchitecture, zdim=self.zdim or max(1, features // 3))


@dataclass(kw_only=True, eq=False, repr=False)
class PCA(NeuralDetector):
    """Distance from a linear subspace: the principal one, or with an interval the one trained from there.

    Parameters
    ----------
    n_components : a number of directions, or a share of the features. At least one direction is left out.
    """

    n_components: int | float = 0.5
    noise: float = 0.0

    search_space: ClassVar[Space] = {"n_components": [0.5, 0.1, 0.25, 0.75, 0.9], "max_iter": [1000]}
    _parameter_constraints: ClassVar[dict[str, Any]] = NeuralDetector._parameter_constraints | {
        "n_components": [COUNT, Range(RealNotInt, 0, 1, closed="neither")]
    }

    def _architecture(self, features: int) -> SubspaceArchitecture:
        wanted = self.n_components if self.n_components >= 1 else max(1, round(self.n_components * features))
        return SubspaceArchitecture(min(int(wanted), features - 1))

    def _score_rows(self, X: NDArray) -> NDArray:
        """Rows that lie in the subspace all get the same score, or their rounding errors would decide the alarms."""
        rounding = X.shape[1] * (30 * float(np.finfo(np.float32).eps)) ** 2
        return np.minimum(super()._score_rows(X), -rounding)

    def _memorises(self, rows: int) -> bool:
        return rows < SAMPLE_ROWS  # it starts from the exact solution for that many rows, with no steps

    def _starts_at_optimum(self) -> bool:
        return as_interval(self.interval) == LIKELIHOOD

    def _shape(self, rows: int, validation_rows: int, features: int) -> Shape:
        shape = super()._shape(rows, validation_rows, features)
        return replace(shape, max_iter=1) if self._starts_at_optimum() else shape

    def _recipe(self) -> Recipe:
        return replace(super()._recipe(), lr=0.0, wreg=0.0) if self._starts_at_optimum() else super()._recipe()
