"""The planar and radial flow detectors."""

from dataclasses import dataclass
from typing import Any, ClassVar

from pyqad.detectors.neural import COUNT, DEFAULT_TRAINING, DensityDetector
from pyqad.models.planar import RankOneArchitecture
from pyqad.protocol import Space


@dataclass(kw_only=True, eq=False, repr=False)
class PlanarFlow(DensityDetector):
    """A chain of `nflows` steps that each bend space across a plane. See `NeuralDetector` for the rest."""

    nflows: int = 16
    lr: float = 1e-2

    search_space: ClassVar[Space] = {**DEFAULT_TRAINING, "max_iter": [1000]}
    _parameter_constraints: ClassVar[dict[str, Any]] = DensityDetector._parameter_constraints | {"nflows": [COUNT]}

    def _architecture(self, features: int) -> RankOneArchitecture:
        return RankOneArchitecture(self.nflows, radial=False)


@dataclass(kw_only=True, eq=False, repr=False)
class RadialFlow(PlanarFlow):
    """A chain of `nflows` steps that each stretch space around a point. See `NeuralDetector` for the rest."""

    def _architecture(self, features: int) -> RankOneArchitecture:
        return RankOneArchitecture(self.nflows, radial=True)
