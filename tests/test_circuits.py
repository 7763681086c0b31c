import numpy as np
import pytest
import torch
from models import banana, composed_network
from scipy import special, stats

import pyqad
from pyqad import loading, nodes
from pyqad.detectors import model_files
from pyqad.nodes import Affine, Layers, Leaf, Product, Sum, Transform

X = np.random.default_rng(0).normal(size=(300, 3)) @ [[1, 2, 0], [0, 1, 0], [1, 0, 3]] + [5, 0, -5]
QUICK = {"max_iter": 40, "random_state": 0}


@pytest.mark.parametrize(
    "detector",
    [
        pyqad.SPTN(ncomp=2, firstdense=True),
        pyqad.SPN(),
        pyqad.SPN(network=Affine(Product(Sum(Leaf(0, 2), Layers(Leaf(0, 2), 2)), Sum(Leaf(1), Leaf(1))))),
        pyqad.SPN(network=Product(Transform("maf", Leaf(0, 2), hdim=4), Affine(Leaf(1), "leaky_relu"))),
    ],
)
def test_a_marginal_is_the_integral_over_the_missing_column(detector):
    detector.set_params(**QUICK).fit(X)
    grid = np.sinh(np.linspace(-12, 12, 100_001))  # the density steps at each knot of the column's map
    for row in X[:2] + 0.01:
        line = np.column_stack([np.full_like(grid, row[0]), grid, np.full_like(grid, row[2])])
        integral = special.logsumexp(detector.score_samples(line), b=np.gradient(grid))
        marginals = detector.score_marginals([row, [row[0], np.nan, row[2]], [np.nan] * 3])
        np.testing.assert_allclose(marginals, [detector.score_samples([row])[0], integral, 0], atol=1e-3)


def test_a_marginal_through_a_flow_is_refused():
    detector = pyqad.SPN(network=Transform("realnvp", Leaf(0, 1, 2), hdim=4), **QUICK).fit(X)
    with pytest.raises(ValueError, match="not affine"):
        detector.score_marginals([[0, np.nan, 0]])


@pytest.mark.parametrize("sharing", nodes.SHARING)
def test_the_layered_network_equals_its_recursive_definition(sharing):
    circuit = pyqad.SPTN(ncomp=2, nlayers=3, sharing=sharing, dtype="float64", **QUICK).fit(X).scorer_.model
    levels = circuit.units[-1].levels.levels

    def rotation(module, parent, child):
        matrix = np.eye(3)
        for normal in [] if module is None else module.normals[0, parent, child].numpy():
            matrix = matrix @ (np.eye(3) - 2 * np.outer(normal, normal) / (normal @ normal))
        return matrix

    def log_density(x, depth=0, path=0):
        if depth == 3:
            return stats.norm.logpdf(x).sum(0)
        level, parent = levels[depth], path if sharing == "none" else 0
        weights = level.logits[0, {"none": path, "dense": path % 2, "all": 0}[sharing]].log_softmax(0)
        terms = []
        for child, weight in enumerate(weights.numpy()):
            scales = level.log_scales[0, parent, child].exp().numpy()
            matrix = rotation(level.left, parent, child) @ (scales * rotation(level.right, parent, child))
            below = log_density(matrix @ (x - level.centres[0, parent, child].numpy()), depth + 1, 2 * path + child)
            terms.append(weight + below + np.linalg.slogdet(matrix)[1])
        return special.logsumexp(terms, 0)

    for rows in (2, 20):  # level by level, and folded
        x = np.random.default_rng(1).normal(size=(3, rows))
        np.testing.assert_allclose(circuit(torch.from_numpy(x)[None])[0], log_density(x), atol=1e-9)


def test_a_shared_node_has_one_set_of_weights():
    def count(first, second):
        return pyqad.SPN(network=Sum(Product(first, Leaf(2)), Product(second, Leaf(2))), max_iter=1).fit(X).n_params_

    leaf = Leaf(0, 1)
    assert count(Leaf(0, 1), Leaf(0, 1)) - count(leaf, leaf) == 4


def test_a_composed_network_is_saved_whole():
    detector = pyqad.SPN(network=composed_network(), max_iter=3).fit(banana(50))
    loaded = loading.from_bytes(model_files.to_bytes(detector))
    np.testing.assert_array_equal(loaded.score_samples(banana(9)), detector.score_samples(banana(9)))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Sum(Leaf(0), Leaf(1)), "not complete"),
        (lambda: Product(Leaf(0, 1), Leaf(1)), "not decomposable"),
        (lambda: Sum(), "at least one child"),
        (lambda: Leaf(0, 0), "different column"),
        (lambda: Affine(Leaf(0), "tanh"), "onto all"),
        (lambda: Transform("os:system", Leaf(0)), "flow must be"),
        (lambda: Transform("maf", Leaf(0), hdim=0), "hdim"),
        (lambda: pyqad.SPN(network=Leaf(0, 1)).fit(X), "cover the columns 0 to 2"),
        (lambda: pyqad.SPN(network="[[1]]").fit(X), "description|unpack"),
    ],
)
def test_invalid_networks_are_named(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
