"""Sum-product(-transform) networks: any that `pyqad.nodes` can compose, and the benchmark's layered one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
import torch
from numpy.typing import NDArray

from pyqad import nodes
from pyqad.detectors.base import checked_incomplete_rows
from pyqad.detectors.neural import DEFAULT_TRAINING, PUBLISHED_DENSITY, DensityDetector
from pyqad.models.circuit import Circuit, CircuitArchitecture
from pyqad.protocol import Space
from pyqad.scaling import Scaler
from pyqad.sklearn_private import COUNT, StrOptions


@dataclass(kw_only=True, eq=False, repr=False)
class CircuitDetector(DensityDetector, ABC):
    """A detector whose density is a network of sums, products and transformations."""

    lr: float = 2e-2
    max_iter: int = 1000

    @abstractmethod
    def _network(self, features: int) -> nodes.Node: ...

    def score_marginals(self, X: Any) -> NDArray:
        """Give the exact log-density of each row's observed cells, under the fitted model.

        Densities of different sets of columns have different units, so compare only rows that miss the same ones. A
        transformation that is not affine needs all of its columns, or none.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The rows, with NaN for a missing cell.

        Returns
        -------
        ndarray of shape (rows,)
            The log-densities.
        """
        scorer = self._fitted_scorer()
        X = checked_incomplete_rows(self, X)
        circuit = scorer.precise_model()
        assert isinstance(circuit, Circuit)
        patterns, which = np.unique(np.isnan(X), axis=0, return_inverse=True)
        groups = np.split(which.ravel().argsort(), np.bincount(which.ravel()).cumsum()[:-1])
        scores, scaler = np.empty(len(X)), cast(Scaler, scorer.scaler)
        for missing, rows in zip(patterns, groups, strict=True):
            marginal = partial(circuit.marginal, missing=frozenset(np.flatnonzero(missing).tolist()))
            filled = np.where(missing, scaler.centre, X[rows])
            unobserved = scaler.log_slopes_at_centre[missing].sum()
            scores[rows] = scorer.apply(marginal, filled, torch.float64).sum(0) - unobserved
        return scores

    def _architecture(self, features: int) -> CircuitArchitecture:
        return self._network(features).compile(features)


@dataclass(kw_only=True, eq=False, repr=False)
class SPN(CircuitDetector):
    """Sum-product network, or any network that you compose of `pyqad.nodes`.

    Parameters
    ----------
    network : Node, str or None
        The root of the network, or the text that its `describe()` gives. None is a mixture of `ncomp` normal
        distributions with independent columns.
    ncomp : int
        The components of that mixture. It is used only if `network` is None.

    References
    ----------
    H. Poon and P. Domingos (2011), Sum-Product Networks: A New Deep Architecture, arXiv:1202.3732.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> from pyqad.nodes import Affine, Leaf, Product, Sum
    >>> network = Sum(Product(Leaf(0), Affine(Leaf(1, 2))), Leaf(0, 1, 2))
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> pyqad.SPN(network=network, max_iter=50).fit(X).score_marginals([[0.0, np.nan, 1.0]]).shape
    (1,)
    """

    network: nodes.Node | str | None = None
    ncomp: int = 8

    search_space: ClassVar[Space] = {**DEFAULT_TRAINING, "ncomp": [8, 32], "max_iter": [400]}
    _parameter_constraints: ClassVar[dict[str, Any]] = DensityDetector._parameter_constraints | {
        "network": [nodes.Node, str, None],
        "ncomp": [COUNT],
    }

    def _network(self, features: int) -> nodes.Node:
        if self.network is None:
            return nodes.Sum(*(nodes.Leaf(*range(features)) for _ in range(self.ncomp)))
        return nodes.parse(self.network) if isinstance(self.network, str) else self.network


@dataclass(kw_only=True, eq=False, repr=False)
class SPTN(CircuitDetector):
    """Sum-product-transform network: levels of mixtures whose children are affine maps, above a standard normal.

    Each path from the root to the leaf is one Gaussian, and there are ncomp ** nlayers paths.

    Parameters
    ----------
    ncomp : int
        The children of each mixture.
    nlayers : int
        The levels of mixtures.
    sharing : {"dense", "all", "none"}
        With "none" the network is a tree. With "dense" the mixtures of a level share their affine maps, and with
        "all" they share their weights too.
    firstdense : bool
        Whether one more affine map stands at the root.

    References
    ----------
    T. Pevný and others (2020), Sum-Product-Transform Networks: Exploiting Symmetries using Invertible
    Transformations, arXiv:2005.01297.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.SPTN(ncomp=2, max_iter=50, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    ncomp: int = 6
    nlayers: int = 2
    sharing: str = "dense"
    firstdense: bool = False

    search_space: ClassVar[Space] = {**DEFAULT_TRAINING, "ncomp": [16], "nlayers": [1], "max_iter": [400]}
    published_space: ClassVar[Space] = {
        **PUBLISHED_DENSITY,
        "ncomp": [2, 4, 8, 16],
        "nlayers": [1, 2, 3],
        "sharing": ["dense", "all", "none"],
        "firstdense": [True, False],
        "lr": [1e-3],
    }
    _parameter_constraints: ClassVar[dict[str, Any]] = DensityDetector._parameter_constraints | {
        "ncomp": [COUNT],
        "nlayers": [COUNT],
        "sharing": [StrOptions(set(nodes.SHARING))],
        "firstdense": ["boolean"],
    }

    def _network(self, features: int) -> nodes.Node:
        leaf = nodes.Leaf(*range(features), standard=True)
        return nodes.Layers(leaf, self.ncomp, self.nlayers, self.sharing, self.firstdense)
