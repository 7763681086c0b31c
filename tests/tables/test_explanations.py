import numpy as np
import pytest

import pyqad
from pyqad.detectors import explanations

STEPS = {"max_iter": 200, "random_state": 0}
DETECTORS = {
    "auto": lambda: pyqad.AutoDetector(**STEPS),
    "maf": lambda: pyqad.MAF(lr=3e-3, **STEPS),
    "realnvp": lambda: pyqad.RealNVP(lr=3e-3, **STEPS),
    "sptn": lambda: pyqad.SPTN(ncomp=2, **STEPS),
    "ffjord": lambda: pyqad.FFJORD(hdim=16, lr=1e-2, **STEPS),
    "planar": lambda: pyqad.PlanarFlow(nflows=4, lr=1e-2, **STEPS),
    "radial": lambda: pyqad.RadialFlow(nflows=4, lr=1e-2, **STEPS),
}


def correlated():
    rng = np.random.default_rng(0)
    return (rng.normal(size=(700, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.3, (700, 6))) * 10.0 ** np.arange(6)


def share_blamed(detector, X, deviations):
    """Of held-out rows with one column shifted, the share in which it ranks first."""
    rng = np.random.default_rng(1)
    shifted, train = np.split(rng.permutation(X)[:1000], [min(100, len(X) // 4)])
    spread, rows = train.std(0), np.arange(len(shifted))
    columns = rng.choice(np.flatnonzero(spread), len(rows))
    shifted[rows, columns] += rng.choice([-deviations, deviations], len(rows)) * spread[columns]
    gains = detector.fit(train).explain(shifted)
    assert gains.shape == shifted.shape
    return (gains.argmax(1) == columns).mean()


@pytest.mark.parametrize("name", DETECTORS)
def test_a_shifted_column_ranks_first_among_correlated_ones(name):
    assert share_blamed(DETECTORS[name](), correlated(), 4) >= 0.9


@pytest.mark.parametrize("dataset", ["abalone", "pima-indians", "statlog-vehicle", "yeast"])
@pytest.mark.parametrize("name", ["auto", "maf", "realnvp"])
def test_a_shifted_column_ranks_first_in_real_data(name, dataset, loda_folder):
    assert share_blamed(DETECTORS[name](), pyqad.load_dataset(dataset, loda_folder).normal, 5) >= 0.9


def test_gains_equal_a_gaussians_closed_form(monkeypatch):
    """Freeing one cell gains half its squared residual, given the others, over the conditional variance."""
    monkeypatch.setattr(explanations, "CHUNK_CELLS", 200)
    X = correlated()
    centred, precision = X - X.mean(0), np.linalg.inv(np.cov(X.T))
    gains = explanations.Explainer.fit(X).explain(
        lambda rows: -np.einsum("ij,jk,ik->i", rows - X.mean(0), precision, rows - X.mean(0)) / 2, X[:50]
    )
    np.testing.assert_allclose(gains, (centred[:50] @ precision) ** 2 / precision.diagonal() / 2, atol=0.01, rtol=0.15)
