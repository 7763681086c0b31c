"""The normalising flows as detectors. Their networks are in `pyqad.models`."""

from abc import ABC
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar

from pyqad.detectors.neural import ACTIVATION, DEFAULT_TRAINING, PUBLISHED_DENSITY, DensityDetector
from pyqad.models.affine import MAFArchitecture, RealNVPArchitecture
from pyqad.models.base import Architecture
from pyqad.models.ffjord import FFJORDArchitecture
from pyqad.models.planar import RankOneArchitecture
from pyqad.models.spline import NSFArchitecture
from pyqad.protocol import Space
from pyqad.sklearn_private import COUNT, Range, StrOptions

TWO_OR_MORE = Range(Integral, 2, None, closed="left")
ORDERING = StrOptions({"natural", "random"})
PUBLISHED_SPACE: Space = {
    **PUBLISHED_DENSITY,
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
DEFAULT_SPACE: Space = {**DEFAULT_TRAINING, "max_iter": [1000]}


@dataclass(kw_only=True, eq=False, repr=False)
class AffineDetector(DensityDetector, ABC):
    """A flow whose steps each shift and scale the features.

    Parameters
    ----------
    nflows : int
        The number of steps in the chain.
    hdim : int
        The width of the networks that give each step's shift and scale.
    nlayers : int
        The linear layers of each network, at least 2.
    act_loc : str
        The activation of the shift's network: "relu", "tanh", "sigmoid", "elu", "softplus", "swish" or "identity".
    act_scl : str or None
        The activation of a separate network for the scale, as in GenerativeAD.jl. With None, which is faster, the
        scale is a second output of the network for the shift.
    bn : bool
        Whether a batch normalisation follows each step.
    init_I : bool
        Whether each step starts as the identity.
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
        "nlayers": [TWO_OR_MORE],
        "act_loc": [ACTIVATION],
        "act_scl": [ACTIVATION, None],
        "bn": ["boolean"],
        "init_I": ["boolean"],
    }


@dataclass(kw_only=True, eq=False, repr=False)
class MAF(AffineDetector):
    """Masked autoregressive flow.

    Each step shifts and scales every feature by amounts that a masked network computes from the features before it.

    Parameters
    ----------
    ordering : {"natural", "random"}
        "natural" alternates the order of the columns with its reverse. "random" draws an order for each step.

    References
    ----------
    G. Papamakarios, T. Pavlakou and I. Murray (2017), Masked Autoregressive Flow for Density Estimation,
    arXiv:1705.07057.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.MAF(interval=(0.05, 1), max_iter=50, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    ordering: str = "natural"

    search_space: ClassVar[Space] = DEFAULT_SPACE
    published_space: ClassVar[Space] = {**PUBLISHED_SPACE, "ordering": ["natural", "random"]}
    _parameter_constraints: ClassVar[dict[str, Any]] = AffineDetector._parameter_constraints | {"ordering": [ORDERING]}

    def _architecture(self, features: int) -> MAFArchitecture:
        return self._architecture_from_fields(MAFArchitecture)


@dataclass(kw_only=True, eq=False, repr=False)
class RealNVP(AffineDetector):
    """Affine coupling flow.

    Each step shifts and scales one half of the features by amounts that a network computes from the other half.

    Parameters
    ----------
    tanhscaling : bool
        Whether the logarithm of the scale passes through a tanh with a learnt gain and offset. Without it,
        training can diverge on a wide table.

    References
    ----------
    L. Dinh, J. Sohl-Dickstein and S. Bengio (2017), Density Estimation Using Real NVP, arXiv:1605.08803.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.RealNVP(max_iter=50, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    tanhscaling: bool = True

    search_space: ClassVar[Space] = DEFAULT_SPACE
    # GenerativeAD.jl draws init_I too, but its RealNVP always starts as the identity.
    published_space: ClassVar[Space] = {**PUBLISHED_SPACE, "tanhscaling": [True, False], "init_I": [True]}
    _parameter_constraints: ClassVar[dict[str, Any]] = AffineDetector._parameter_constraints | {
        "tanhscaling": ["boolean"]
    }

    def _architecture(self, features: int) -> RealNVPArchitecture:
        return self._architecture_from_fields(RealNVPArchitecture)


@dataclass(kw_only=True, eq=False, repr=False)
class NSF(DensityDetector):
    """Neural spline flow.

    Each step bends every feature by a monotone rational-quadratic spline, which a masked network computes from the
    features before it. Unlike a step of `MAF`, one step can give a feature several modes.

    Parameters
    ----------
    nflows : int
        The number of steps in the chain.
    hdim : int
        The width of the networks that give each step's splines.
    nlayers : int
        The linear layers of each network, at least 2.
    bins : int
        The pieces of each spline, at least 2.
    activation : str
        The activation of the hidden layers: "relu", "tanh", "sigmoid", "elu", "softplus", "swish" or "identity".
    ordering : {"natural", "random"}
        "natural" alternates the order of the columns with its reverse. "random" draws an order for each step.

    References
    ----------
    C. Durkan, A. Bekasov, I. Murray and G. Papamakarios (2019), Neural Spline Flows, arXiv:1906.04032.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.NSF(max_iter=50, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    nflows: int = 2
    hdim: int = 64
    nlayers: int = 2
    bins: int = 8
    activation: str = "relu"
    ordering: str = "natural"

    search_space: ClassVar[Space] = DEFAULT_SPACE
    _parameter_constraints: ClassVar[dict[str, Any]] = DensityDetector._parameter_constraints | {
        "nflows": [COUNT],
        "hdim": [COUNT],
        "nlayers": [TWO_OR_MORE],
        "bins": [TWO_OR_MORE],
        "activation": [ACTIVATION],
        "ordering": [ORDERING],
    }

    def _architecture(self, features: int) -> NSFArchitecture:
        return self._architecture_from_fields(NSFArchitecture)


@dataclass(kw_only=True, eq=False, repr=False)
class PlanarFlow(DensityDetector):
    """Planar flow: a chain of steps that each bend space across a plane.

    Parameters
    ----------
    nflows : int
        The number of steps in the chain.

    References
    ----------
    D. J. Rezende and S. Mohamed (2015), Variational Inference with Normalizing Flows, arXiv:1505.05770.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.PlanarFlow(nflows=4, max_iter=50, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    nflows: int = 16
    lr: float = 1e-2

    search_space: ClassVar[Space] = DEFAULT_SPACE
    _parameter_constraints: ClassVar[dict[str, Any]] = DensityDetector._parameter_constraints | {"nflows": [COUNT]}

    def _architecture(self, features: int) -> RankOneArchitecture:
        return RankOneArchitecture(self.nflows, radial=False)


@dataclass(kw_only=True, eq=False, repr=False)
class RadialFlow(PlanarFlow):
    """Radial flow: a chain of steps that each stretch space around a point.

    References
    ----------
    D. J. Rezende and S. Mohamed (2015), Variational Inference with Normalizing Flows, arXiv:1505.05770.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.RadialFlow(nflows=4, max_iter=50, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    def _architecture(self, features: int) -> RankOneArchitecture:
        return RankOneArchitecture(self.nflows, radial=True)


# The trace must be continuous along a path, or no solver reaches its order: relu is left out.
SMOOTH_ACTIVATIONS = ["tanh", "sigmoid", "elu", "softplus", "identity"]


@dataclass(kw_only=True, eq=False, repr=False)
class FFJORD(DensityDetector):
    """Continuous normalising flow.

    A network gives a vector field, and a row moves along it for one unit of time. The trace of the field's Jacobian
    says how the density changes on the way.

    Parameters
    ----------
    nblocks : int
        The number of vector fields in the chain.
    nhidden : int
        The hidden-to-hidden layers of each field, which therefore has nhidden + 1 hidden layers.
    hdim : int
        The width of the hidden layers, if `size_hidden` is None.
    size_hidden : int or None
        Makes the width this many times the number of features, as in the thesis.
    activation : {"tanh", "sigmoid", "elu", "softplus", "identity"}
        The activation of the hidden layers. Its slope must be continuous, which rules out relu.
    trace : {"auto", "exact", "hutchinson"}
        Whether gradients come from the exact trace or from Hutchinson's estimate. "auto" takes the exact one while
        it has a closed form, which is up to nhidden=1. Scores, validation and the ranking of a batch are always exact.
    max_steps : int
        The most solver steps that one field may take for a row's score. Training takes at most an eighth of them.

    References
    ----------
    W. Grathwohl and others (2019), FFJORD: Free-form Continuous Dynamics for Scalable Reversible Generative Models,
    arXiv:1810.01367.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.FFJORD(hdim=16, max_iter=20, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    nblocks: int = 1
    nhidden: int = 1
    hdim: int = 48
    size_hidden: int | None = None
    activation: str = "tanh"
    trace: str = "auto"
    max_steps: int = 128
    max_iter: int = 800

    search_space: ClassVar[Space] = {**DEFAULT_TRAINING, "lr": [1e-2], "max_iter": [300]}
    published_space: ClassVar[Space] = {
        **PUBLISHED_DENSITY,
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
        # A network cannot pass the random signs of Hutchinson's estimate down to its nodes.
        return replace(super()._node_architecture(features), hutchinson=False)  # type: ignore[call-arg]
