"""The FFJORD detector."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

from sklearn.utils._param_validation import Interval as Range
from sklearn.utils._param_validation import StrOptions

from pyqad.detectors.neural import COUNT, DEFAULT_TRAINING, PUBLISHED_TRAINING, DensityDetector
from pyqad.models.ffjord import FFJORDArchitecture
from pyqad.protocol import Space

# The trace must be continuous along a path, or no solver reaches its order: relu is left out.
SMOOTH_ACTIVATIONS = ["tanh", "sigmoid", "elu", "softplus", "identity"]


@dataclass(kw_only=True, eq=False, repr=False)
class FFJORD(DensityDetector):
    """Continuous normalising flow. `NeuralDetector` lists the other hyperparameters.

    Parameters
    ----------
    nblocks : differential equations in the chain.
    nhidden : hidden-to-hidden layers of each vector field, so it has nhidden + 1 hidden layers.
    hdim, size_hidden : the width is features × size_hidden, as published, or hdim if size_hidden is None.
    activation : "tanh", "sigmoid", "elu", "softplus" or "identity".
    trace : what gradients come from: "exact", "hutchinson", or "auto", which is exact while that has a closed
        form (nhidden ≤ 1). Scores, validation and the ranking of a quantile loss always use the exact trace.
    max_steps : the most solver steps per block for a row's score. Training takes at most an eighth of it.
    """

    nblocks: int = 1
    nhidden: int = 1
    hdim: int = 64
    size_hidden: int | None = None
    activation: str = "tanh"
    trace: str = "auto"
    max_steps: int = 128
    lr: float = 5e-3

    search_space: ClassVar[Space] = {**DEFAULT_TRAINING, "lr": [1e-2], "max_iter": [300]}
    published_space: ClassVar[Space] = {
        **PUBLISHED_TRAINING,
        "activation": SMOOTH_ACTIVATIONS,
        "nhidden": [1, 2, 3, 4],
        "size_hidden": [5, 10, 15, 20],
        "nblocks": [1, 3, 5, 7, 9],
        "lr": [1e-3],
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = DensityDetector._parameter_constraints | {
        "nblocks": [COUNT],
        "nhidden": [Range(Integral, 0, None, closed="left")],
        "hdim": [COUNT],
        "size_hidden": [COUNT, None],
        "activation": [StrOptions(set(SMOOTH_ACTIVATIONS))],
        "trace": [StrOptions({"auto", "exact", "hutchinson"})],
        "max_steps": [COUNT],
    }

    def _architecture(self, features: int) -> FFJORDArchitecture:
        return self._architecture_from_fields(
            FFJORDArchitecture,
            width=features * self.size_hidden if self.size_hidden else self.hdim,
            hutchinson=self.nhidden > 1 if self.trace == "auto" else self.trace == "hutchinson",
        )
