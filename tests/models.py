"""Small settings of every stacked model, which between them use every branch."""

import numpy as np

import pyqad
from pyqad.catalogue import MODELS
from pyqad.detectors.neural import DensityDetector, NeuralDetector
from pyqad.nodes import Affine, Layers, Leaf, Product, Sum, Transform


def composed_network():
    shared = Sum(Leaf(0), Affine(Leaf(0), "leaky_relu"))
    return Sum(
        Product(shared, Leaf(1)),
        Product(Transform("radialflow", Leaf(1), nflows=2), shared),
        Transform("maf", Layers(Product(Leaf(0), Leaf(1)), ncomp=2), nflows=1, hdim=4, bn=True),
        Transform("ffjord", Leaf(0, 1, standard=True), hdim=4, nhidden=0),
    )


FLOWS = {
    "maf": (pyqad.MAF, {"nflows": 3, "hdim": 16}),
    "maf-published": (
        pyqad.MAF,
        {"nflows": 2, "hdim": 8, "nlayers": 3, "act_scl": "tanh", "bn": True, "ordering": "random", "init_I": False},
    ),
    "realnvp": (pyqad.RealNVP, {"nflows": 3, "hdim": 16, "tanhscaling": False}),
    "realnvp-published": (pyqad.RealNVP, {"nflows": 2, "hdim": 8, "act_scl": "tanh", "bn": True, "tanhscaling": True}),
    "nsf": (pyqad.NSF, {"hdim": 8, "bins": 4}),
    "ffjord": (pyqad.FFJORD, {"hdim": 12}),
    "ffjord-shallow": (pyqad.FFJORD, {"size_hidden": 5, "nhidden": 0, "nblocks": 2, "activation": "softplus"}),
    "ffjord-deep": (pyqad.FFJORD, {"hdim": 8, "nhidden": 2, "activation": "elu"}),
    "planar": (pyqad.PlanarFlow, {"nflows": 4}),
    "radial": (pyqad.RadialFlow, {"nflows": 4}),
}
DENSITIES = FLOWS | {
    "sptn-dense": (pyqad.SPTN, {"ncomp": 3, "nlayers": 3, "sharing": "dense"}),
    "sptn-all": (pyqad.SPTN, {"ncomp": 3, "sharing": "all", "firstdense": True}),
    "sptn-none": (pyqad.SPTN, {"ncomp": 2, "nlayers": 3, "sharing": "none"}),
    "spn": (pyqad.SPN, {"ncomp": 4}),
    "spn-composed": (pyqad.SPN, {"network": composed_network()}),
}
STACKED = DENSITIES | {
    "svdd": (pyqad.DeepSVDD, {"hdim": 8, "zdim": 4}),
    "svdd-soft": (pyqad.DeepSVDD, {"hdim": 8, "zdim": 4, "objective": "soft-boundary", "ae_iters": 5}),
    "autoencoder": (pyqad.Autoencoder, {"hdim": 8}),
    "pca": (pyqad.PCA, {}),
    "cellnet": (pyqad.CellNet, {"hdim": 8, "noise": 0.02}),  # without noise, a row that is drawn twice ties
}
# One setting of each class, for any number of features.
PLAIN = [
    "maf",
    "realnvp",
    "nsf",
    "ffjord",
    "planar",
    "radial",
    "sptn-all",
    "spn",
    "svdd",
    "autoencoder",
    "pca",
    "cellnet",
]

# A stacked model with no settings above is held to the laws of its kind with its defaults.
for name, entry in MODELS.items():
    kind = entry.load()
    if issubclass(kind, NeuralDetector) and all(kind is not listed for listed, _ in STACKED.values()):
        PLAIN.append(name)
        for table, belongs in ((FLOWS, entry.is_flow), (DENSITIES, issubclass(kind, DensityDetector)), (STACKED, True)):
            table.update({name: (kind, {})} if belongs else {})


def make(name, **overrides):
    kind, settings = STACKED[name]
    return kind(**{"random_state": 0, "device": "cpu"} | settings | overrides)


def banana(rows, seed=0):
    """Two curved, unequally scaled features far from the origin."""
    a, b = np.random.default_rng(seed).normal(size=(2, rows))
    return np.column_stack([3 * a + 100, 0.1 * (b + 0.6 * a * a)])
