"""The RealNVP detector."""

from dataclasses import dataclass
from typing import Any, ClassVar

from pyqad.detectors.affine import DEFAULT_SPACE, PUBLISHED_SPACE, AffineDetector
from pyqad.models.realnvp import RealNVPArchitecture
from pyqad.protocol import Space


@dataclass(kw_only=True, eq=False, repr=False)
class RealNVP(AffineDetector):
    """Affine coupling flow. `AffineDetector` and `NeuralDetector` list the other hyperparameters.

    Parameters
    ----------
    tanhscaling : pass the log-scale through a tanh with a learnt gain and offset.
    """

    tanhscaling: bool = False

    search_space: ClassVar[Space] = DEFAULT_SPACE
    # GenerativeAD.jl draws init_I too, but its RealNVP always starts as the identity.
    published_space: ClassVar[Space] = {**PUBLISHED_SPACE, "tanhscaling": [True, False], "init_I": [True]}
    _parameter_constraints: ClassVar[dict[str, Any]] = AffineDetector._parameter_constraints | {
        "tanhscaling": ["boolean"]
    }

    def _architecture(self, features: int) -> RealNVPArchitecture:
        return self._architecture_from_fields(RealNVPArchitecture)
