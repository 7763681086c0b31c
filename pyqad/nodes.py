"""Nodes from which to compose a sum-product(-transform) network for `pyqad.SPN`.

A node's scope is the set of columns, by position, that it is a density of. Use one node object under several
parents to share its weights.

>>> pair = Transform("maf", Leaf(0, 1), nflows=2)
>>> Sum(Product(pair, Leaf(2)), Affine(Leaf(0, 1, 2))).scope
(0, 1, 2)
"""

import json
from collections import Counter
from numbers import Integral
from typing import Any

from pyqad.catalogue import MODELS
from pyqad.digests import exact_json
from pyqad.models.affine import LeakyReLUArchitecture
from pyqad.models.circuit import Blueprint, CircuitArchitecture
from pyqad.models.sptn import Layout

__all__ = ["Affine", "Layers", "Leaf", "Node", "Product", "Sum", "Transform", "parse"]

SHARING = ("dense", "all", "none")
FLOWS = tuple(name for name, entry in MODELS.items() if entry.is_flow)
MAX_DEPTH = 100


class Node:
    """A density of some columns, and a part of a network.

    Attributes
    ----------
    scope : tuple of int
        The positions of the columns that it is a density of.
    children : tuple of Node
        The nodes right below it.
    """

    def __init__(self, children: tuple[Node, ...], **settings: Any) -> None:
        if not children and not isinstance(self, Leaf):
            raise ValueError(f"a {type(self).__name__} needs at least one child")
        for child in children:
            if not isinstance(child, Node):
                raise TypeError(f"the children of a {type(self).__name__} must be nodes; got {child!r}")
        self.children, self.settings = children, settings
        self.scope: tuple[int, ...] = tuple(sorted({feature for child in children for feature in child.scope}))
        self.depth: int = 1 + max((child.depth for child in children), default=0)
        if self.depth > MAX_DEPTH:
            raise ValueError(f"a network may be at most {MAX_DEPTH} nodes deep")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of the columns {list(self.scope)}>"

    def describe(self) -> str:
        """The network as JSON, which `SPN(network=...)` takes too: its nodes in a list, children first."""
        order = self._in_order({})
        return exact_json([[type(n).__name__, [order[child] for child in n.children], n.settings] for n in order])

    def compile(self, features: int) -> CircuitArchitecture:
        """Turn the network into an architecture for a table with so many features. `SPN` calls this."""
        if self.scope != tuple(range(features)):
            raise ValueError(f"the network must cover the columns 0 to {features - 1}; its scope is {list(self.scope)}")
        order = self._in_order({})
        if all(isinstance(node, Product) or node.settings.get("standard") for node in order):
            raise ValueError("the network has nothing to train: it is a product of standard leaves")
        return CircuitArchitecture(tuple(n._blueprint(tuple(order[child] for child in n.children)) for n in order))

    def _blueprint(self, children: tuple[int, ...]) -> Blueprint:
        raise NotImplementedError

    def _in_order(self, order: dict[Node, int]) -> dict[Node, int]:
        if self not in order:
            for child in self.children:
                child._in_order(order)
            order[self] = len(order)
        return order


class Leaf(Node):
    """Independent normal distributions.

    Parameters
    ----------
    *columns : int
        The positions of its columns.
    standard : bool, default=False
        Whether they are fixed standard normals. Otherwise each mean and scale is learnt.

    Examples
    --------
    >>> Leaf(2, 0).scope
    (0, 2)
    """

    def __init__(self, *columns: int, standard: bool = False) -> None:
        valid = all(isinstance(column, Integral) and column >= 0 for column in columns)
        if not (columns and valid and len(set(columns)) == len(columns)):
            raise ValueError(f"a Leaf takes one or more different column positions, such as Leaf(0, 2); got {columns}")
        super().__init__((), columns=sorted(map(int, columns)), standard=standard)
        self.scope = tuple(self.settings["columns"])

    def _blueprint(self, children: tuple[int, ...]) -> Blueprint:
        return Blueprint("standard leaf" if self.settings["standard"] else "leaf", self.scope)


class Sum(Node):
    """A mixture with learnt weights.

    Parameters
    ----------
    *children : Node
        The components. They must all have the same scope.

    Examples
    --------
    >>> Sum(Leaf(0, 1), Leaf(0, 1)).scope
    (0, 1)
    """

    def __init__(self, *children: Node) -> None:
        super().__init__(children)
        if len(scopes := {child.scope for child in children}) > 1:
            raise ValueError(f"a Sum is not complete: its children have different scopes, {sorted(map(list, scopes))}")

    def _blueprint(self, children: tuple[int, ...]) -> Blueprint:
        return Blueprint("sum", self.scope, children)


class Product(Node):
    """A density whose parts are independent of each other.

    Parameters
    ----------
    *children : Node
        The parts. No two may share a column.

    Examples
    --------
    >>> Product(Leaf(0), Leaf(1, 2)).scope
    (0, 1, 2)
    """

    def __init__(self, *children: Node) -> None:
        super().__init__(children)
        uses = Counter(feature for child in children for feature in child.scope)
        if shared := sorted(feature for feature, count in uses.items() if count > 1):
            raise ValueError(f"a Product is not decomposable: its children share the columns {shared}")

    def _blueprint(self, children: tuple[int, ...]) -> Blueprint:
        return Blueprint("product", self.scope, children)


class Layers(Node):
    """Levels of mixtures of affine maps. `pyqad.SPTN` is this above a standard normal.

    Parameters
    ----------
    child : Node
        The node in which all paths end.
    ncomp : int
        The affine maps of each mixture.
    nlayers : int, default=1
        The number of levels.
    sharing : {"dense", "all", "none"}, default="dense"
        What the mixtures of one level share: their maps, their weights too, or nothing.
    firstdense : bool, default=False
        Whether one more affine map stands above the first level.

    Examples
    --------
    >>> Layers(Leaf(0, 1, standard=True), ncomp=4, nlayers=2).scope
    (0, 1)
    """

    def __init__(self, child: Node, ncomp: int, nlayers: int = 1, sharing: str = "dense", firstdense: bool = False):
        if not all(isinstance(n, Integral) and n >= 1 for n in (ncomp, nlayers)) or nlayers > MAX_DEPTH:
            raise ValueError(f"ncomp must be at least 1, and nlayers from 1 to {MAX_DEPTH}; got {ncomp} and {nlayers}")
        if sharing not in SHARING:
            raise ValueError(f"sharing must be one of {SHARING}; got {sharing!r}")
        super().__init__((child,), ncomp=int(ncomp), nlayers=int(nlayers), sharing=sharing, firstdense=bool(firstdense))

    def _blueprint(self, children: tuple[int, ...]) -> Blueprint:
        onto_normal = isinstance(self.children[0], Leaf) and self.children[0].settings["standard"]
        return Blueprint("layers", self.scope, children, Layout(**self.settings, onto_normal=onto_normal))


class Transform(Node):
    """The density p_child(f(x)) · abs(det ∂f/∂x), for a learnt bijection f.

    Parameters
    ----------
    flow : str
        The name of one of pyqad's flows, as listed in `FLOWS`, or "leaky_relu".
    child : Node
        The density of f(x).
    **hyperparameters
        Those of the flow's detector class that shape its network, such as `nflows` and `hdim`.

    Examples
    --------
    >>> Transform("maf", Leaf(0, 1), nflows=2).scope
    (0, 1)
    """

    def __init__(self, flow: str, child: Node, **hyperparameters: Any) -> None:
        if str(flow).lower() not in (*FLOWS, "leaky_relu"):
            raise ValueError(f"flow must be one of {(*FLOWS, 'leaky_relu')}; got {flow!r}")
        super().__init__((child,), flow=flow.lower(), **hyperparameters)
        self._blueprint(())  # to report bad hyperparameters here

    def _blueprint(self, children: tuple[int, ...]) -> Blueprint:
        hyperparameters = dict(self.settings)
        if (name := hyperparameters.pop("flow")) == "leaky_relu":
            return Blueprint("flow", self.scope, children, LeakyReLUArchitecture(**hyperparameters))
        flow = MODELS[name].load()(**hyperparameters)
        return Blueprint("flow", self.scope, children, flow._node_architecture(len(self.scope)))


def Affine(child: Node, activation: str = "identity") -> Node:
    """The transformation σ(U D Vᵀ x + b), with learnt rotations U and V, scales D and shift b.

    Parameters
    ----------
    child : Node
        The density of the transformed row.
    activation : {"identity", "leaky_relu"}, default="identity"
        The function σ. It must map onto all real numbers, or the density would lose mass.

    Examples
    --------
    >>> Affine(Leaf(0, 1)).scope
    (0, 1)
    """
    if activation not in ("identity", "leaky_relu"):
        raise ValueError(f"activation must map onto all of ℝ: 'identity' or 'leaky_relu'; got {activation!r}")
    return Layers(child if activation == "identity" else Transform(activation, child), ncomp=1)


def parse(description: str) -> Node:
    """Make a network again from its description.

    Parameters
    ----------
    description : str
        What `Node.describe` gave.

    Returns
    -------
    Node
        The root of the network.
    """
    built: list[Node] = []
    try:
        for kind, positions, settings in json.loads(description):
            children = [built[position] for position in positions]
            leading = {"Leaf": settings.pop("columns", []), "Transform": [settings.pop("flow", None)]}.get(kind, [])
            node_type = {each.__name__: each for each in Node.__subclasses__()}[kind]
            built.append(node_type(*leading, *children, **settings))
        return built[-1]
    except (LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"network is not the description of a network: {error!r}") from error
