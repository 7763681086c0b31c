"""The hyperparameters that MAF and RealNVP share."""

from abc import ABC
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

from sklearn.utils._param_validation import Interval as Range
from sklearn.utils._param_validation import StrOptions

from pyqad.detectors.neural import COUNT, DEFAULT_TRAINING, PUBLISHED_TRAINING, DensityDetector
from pyqad.models.layers import ACTIVATIONS
from pyqad.protocol import Space

ACTIVATION = StrOptions(set(ACTIVATIONS))
PUBLISHED_SPACE: Space = {
    **PUBLISHED_TRAINING,
    "nflows": [2, 4, 8],
    "hdim": [16, 32, 64, 128, 256, 512, 1024],
    "nlayers": [2, 3],
    "act_loc": ["relu", "tanh"],
    "act_scl": ["relu", "tanh"],
    "bn": [True, False],
    "init_I": [True, False],
    "wreg": [0.0, 1e-5, 1e-6],
    "lr": [1e-4],
}
DEFAULT_SPACE: Space = {**DEFAULT_TRAINING, "lr": [3e-3], "max_iter": [1000]}


@dataclass(kw_only=True, eq=False, repr=False)
class AffineDetector(DensityDetector, ABC):
    """Hyperparameters of the affine flows, beside those of `NeuralDetector`.

    Parameters
    ----------
    nflows, hdim, nlayers : flows in the chain, width of their networks, and linear layers in each network.
    act_loc : activation of the location network.
    act_scl : activation of a separate scale network, as in GenerativeAD.jl. With None, the scale is a second
        head of the location network.
    bn : batch norm after each flow.
    init_I : start as the identity.
    """

    nflows: int = 4
    hdim: int = 64
    nlayers: int = 2
    act_loc: str = "relu"
    act_scl: str | None = None
    bn: bool = False
    init_I: bool = True

    _parameter_constraints: ClassVar[dict[str, Any]] = DensityDetector._parameter_constraints | {
        "nflows": [COUNT],
        "hdim": [COUNT],
        "nlayers": [Range(Integral, 2, None, closed="left")],
        "act_loc": [ACTIVATION],
        "act_scl": [ACTIVATION, None],
        "bn": ["boolean"],
        "init_I": ["boolean"],
    }
