"""The SPTN detector."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sklearn.utils._param_validation import StrOptions

from pyqad.detectors.neural import COUNT, PUBLISHED_TRAINING, DensityDetector
from pyqad.models.sptn import SPTNArchitecture
from pyqad.protocol import Space


@dataclass(kw_only=True, eq=False, repr=False)
class SPTN(DensityDetector):
    """Sum-product-transform network with affine nodes. `NeuralDetector` lists the other hyperparameters.

    Parameters
    ----------
    ncomp, nlayers : children of each sum node, and levels of sums. There are ncomp^nlayers Gaussian paths.
    sharing : "none" is a tree; "dense" shares each level's transformations; "all" shares its weights too.
    firstdense : one more transformation at the root.
    """

    ncomp: int = 4
    nlayers: int = 2
    sharing: str = "dense"
    firstdense: bool = False
    lr: float = 1e-2

    search_space: ClassVar[Space] = {
        "ncomp": [4, 2, 8],
        "nlayers": [1, 2],
        "noise": [0.1, 0.03, 0.3],
        "firstdense": [True, False],
        "max_iter": [2000],
        "patience": [10],
    }
    published_space: ClassVar[Space] = {
        **PUBLISHED_TRAINING,
        "ncomp": [2, 4, 8, 16],
        "nlayers": [1, 2, 3],
        "sharing": ["dense", "all", "none"],
        "firstdense": [True, False],
        "lr": [1e-3],
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = DensityDetector._parameter_constraints | {
        "ncomp": [COUNT],
        "nlayers": [COUNT],
        "sharing": [StrOptions({"dense", "all", "none"})],
        "firstdense": ["boolean"],
    }

    def _architecture(self, features: int) -> SPTNArchitecture:
        return self._architecture_from_fields(SPTNArchitecture)
