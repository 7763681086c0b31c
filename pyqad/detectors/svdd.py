"""The Deep SVDD detector."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import StrOptions

from pyqad.detectors.fitting import Table
from pyqad.detectors.neural import PUBLISHED_TRAINING, STEPS
from pyqad.detectors.outlier import SHARE
from pyqad.detectors.reconstruction import EncoderDetector
from pyqad.detectors.scorer import Scorer
from pyqad.intervals import as_interval
from pyqad.models.svdd import SVDDArchitecture
from pyqad.protocol import Space
from pyqad.scaling import SAMPLE_ROWS, thin
from pyqad.training.members import Member, Recipe

SOFT_BOUNDARY_WARMUP = 100


@dataclass(kw_only=True, eq=False, repr=False)
class DeepSVDD(EncoderDetector):
    """Deep support vector data description. `EncoderDetector` and `NeuralDetector` list more hyperparameters.

    Parameters
    ----------
    objective : "one-class" minimises the mean squared distance from the centre. "soft-boundary" minimises
        R² + mean(max(0, distance² − R²)) / nu, with R at the (1 − nu) quantile of each batch after a warm-up.
    nu : the share of rows that the soft boundary leaves outside.
    ae_iters : steps of pre-training as an autoencoder.

    Attributes
    ----------
    radius_ : the boundary that leaves `nu` of the training rows outside. `anomaly_score` is distance².
    """

    zdim: int | None = 32
    objective: str = "one-class"
    nu: float = 0.1
    ae_iters: int = 0
    warmup: int = SOFT_BOUNDARY_WARMUP
    wreg: float = 1e-6
    max_iter: int = 2000

    search_space: ClassVar[Space] = {
        "hdim": [64, 128],
        "zdim": [32, 8],
        "objective": ["one-class", "soft-boundary"],
        "ae_iters": [0, 300],
        "max_iter": [500],
    }
    published_space: ClassVar[Space] = {
        **PUBLISHED_TRAINING,
        "hdim": [16, 32, 64, 128, 256, 512],
        "zdim": [8, 16, 32, 64, 128, 256],
        "nlayers": [3, 4],
        "activation": ["relu", "swish", "tanh"],
        "objective": ["one-class", "soft-boundary"],
        "nu": [0.01, 0.1, 0.5, 0.99],
        "lr": [1e-4, 1e-3],
        "ae_iters": [1000],
        "max_iter": [5000],
        "warmup": [SOFT_BOUNDARY_WARMUP],
        "stop_on": ["loss"],
    }
    _plain_state = (*EncoderDetector._plain_state, "radius_")
    _parameter_constraints: ClassVar[dict[str, Any]] = EncoderDetector._parameter_constraints | {
        "objective": [StrOptions({"one-class", "soft-boundary"})],
        "nu": [SHARE],
        "ae_iters": [STEPS],
    }

    def _architecture(self, features: int) -> SVDDArchitecture:
        return self._architecture_from_fields(SVDDArchitecture, zdim=self.zdim or features)

    def _recipe(self) -> Recipe:
        recipe = super()._recipe()
        if self.objective == "one-class":
            return recipe
        # With R at that quantile, the loss is the mean over the farthest share nu of the kept rows.
        left, right = recipe.interval
        outside = as_interval((left, round(left + self.nu * (right - left), 12)))
        return replace(recipe, interval=outside, stop_on=outside if self.stop_on == "loss" else recipe.stop_on)

    def _score_unit(self) -> float:
        return self.radius_**2

    def _adopt(self, member: Member, scorer: Scorer, table: Table) -> None:
        super()._adopt(member, scorer, table)
        squares = -self.scorer_.score(thin(table.rows.train, SAMPLE_ROWS))
        self.radius_ = float(np.sqrt(np.quantile(squares, 1 - self.nu)))
