"""The normalising flows as detectors. Their networks are in `pyqad.models`."""

from abc import ABC
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

from pyqad.detectors.neural import ACTIVATION, DEFAULT_TRAINING, PUBLISHED_TRAINING, DensityDetector
from pyqad.models.affine import MAFArchitecture, RealNVPArchitecture
from pyqad.models.base import Architecture
from pyqad.models.ffjord import FFJORDArchitecture
from pyqad.models.planar import RankOneArchitecture
from pyqad.protocol import Space
from pyqad.sklearn_private import COUNT, Range, StrOptions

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


@dataclass(kw_only=True, eq=False, repr=False)
class MAF(AffineDetector):
    """Masked autoregressive flow. `AffineDetector` and `NeuralDetector` list the other hyperparameters.

    Parameters
    ----------
    ordering : "natural" alternates the columns' order with its reverse; "random" draws one for each flow.

    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> MAF(interval=(0.05, 1), max_iter=100, random_state=0).fit(X).predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    ordering: str = "natural"

    search_space: ClassVar[Space] = DEFAULT_SPACE
    published_space: ClassVar[Space] = {**PUBLISHED_SPACE, "ordering": ["natural", "random"]}
    _parameter_constraints: ClassVar[dict[str, Any]] = AffineDetector._parameter_constraints | {
        "ordering": [StrOptions({"natural", "random"})]
    }

    def _architecture(self, features: int) -> MAFArchitecture:
        return self._architecture_from_fields(MAFArchitecture)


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

    def _node_architecture(self, features: int) -> Architecture:
        self.trace = "exact"  # a network cannot pass an estimate's random signs down to its nodes
        return super()._node_architecture(features)
