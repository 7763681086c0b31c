"""Sum-product(-transform) networks: any that `pyqad.nodes` can compose, and the benchmark's layered one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from pyqad import nodes
from pyqad.detectors.base import checked_incomplete_rows
from pyqad.detectors.neural import DEFAULT_TRAINING, PUBLISHED_TRAINING, DensityDetector
from pyqad.models.circuit import Circuit, CircuitArchitecture
from pyqad.protocol import Space
from pyqad.sklearn_private import COUNT, StrOptions


@dataclass(kw_only=True, eq=False, repr=False)
class CircuitDetector(DensityDetector, ABC):
    lr: float = 1e-2

    @abstractmethod
    def _network(self, features: int) -> nodes.Node: ...

    def score_marginals(self, X: Any) -> NDArray:
        """The exact log-density of each row's observed cells; NaN marks a missing one.

        Densities of different sets of columns have different units: compare rows that miss the same ones.
        A transformation that is not affine needs all of its columns, or none.
        """
        scorer = self._fitted_scorer()
        X = checked_incomplete_rows(self, X)
        circuit = scorer.precise_model()
        assert isinstance(circuit, Circuit)
        patterns, which = np.unique(np.isnan(X), axis=0, return_inverse=True)
        groups = np.split(which.ravel().argsort(), np.bincount(which.ravel()).cumsum()[:-1])
        scores = np.empty(len(X))
        for missing, rows in zip(patterns, groups, strict=True):
            marginal = partial(circuit.marginal, missing=frozenset(np.flatnonzero(missing).tolist()))
            filled = np.where(missing, scorer.scaler.centre, X[rows])
            scores[rows] = scorer.apply(marginal, filled, torch.float64) + np.log(scorer.scaler.units[missing]).sum()
        return scores

    def _architecture(self, features: int) -> CircuitArchitecture:
        return self._network(features).compile(features)


@dataclass(kw_only=True, eq=False, repr=False)
class SPN(CircuitDetector):
    """A network composed of `pyqad.nodes`. `NeuralDetector` lists the other hyperparameters.

    Parameters
    ----------
    network : the root node, or its `describe()`. None is a sum of `ncomp` products of normal leaves.

    >>> from pyqad.nodes import Affine, Leaf, Product, Sum
    >>> network = Sum(Product(Leaf(0), Affine(Leaf(1, 2))), Leaf(0, 1, 2))
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> SPN(network=network, max_iter=50).fit(X).score_marginals([[0.0, np.nan, 1.0]]).shape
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

    search_space: ClassVar[Space] = {**DEFAULT_TRAINING, "ncomp": [16], "nlayers": [1], "max_iter": [400]}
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
        "sharing": [StrOptions(set(nodes.SHARING))],
        "firstdense": ["boolean"],
    }

    def _network(self, features: int) -> nodes.Node:
        leaf = nodes.Leaf(*range(features), standard=True)
        return nodes.Layers(leaf, self.ncomp, self.nlayers, self.sharing, self.firstdense)
