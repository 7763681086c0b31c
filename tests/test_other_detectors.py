"""Deep SVDD, the reconstruction detectors, the baselines and foreign detectors, against references."""

from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn import decomposition, ensemble, neighbors, svm
from sklearn.preprocessing import scale

import pyqad
from pyqad.registry import find_factory

RNG = np.random.default_rng(0)
X = scale(RNG.uniform(size=(300, 4)) @ RNG.normal(size=(4, 4)))
NEW = RNG.normal(size=(50, 4))


@pytest.mark.parametrize("ae_iters", [0, 100])
def test_deep_svdd_trains_without_collapsing(ae_iters):
    untrained, detector = (
        pyqad.DeepSVDD(ae_iters=ae_iters, max_iter=steps, random_state=0).fit(X, X_val=X) for steps in (1, 500)
    )
    assert not any("bias" in name for name, _ in detector.scorer_.model.named_parameters())
    assert detector.scorer_.model.centre.abs().min() >= 0.1
    np.testing.assert_array_equal(detector.scorer_.model.centre, untrained.scorer_.model.centre)
    assert detector.anomaly_score(X).mean() < untrained.anomaly_score(X).mean() / 5
    assert np.median(detector.anomaly_score(3 * NEW)) > 10 * np.median(detector.anomaly_score(X)) > 0


def test_pretraining_moves_the_encoder():
    plain, pretrained = (pyqad.DeepSVDD(ae_iters=n, max_iter=1, random_state=0).fit(X) for n in (0, 100))
    assert not torch.allclose(plain.scorer_.model.centre, pretrained.scorer_.model.centre, atol=0.01)


@pytest.mark.parametrize("nu", [0.1, 0.5])
def test_the_soft_boundary_leaves_nu_outside_and_minimises_its_objective(nu):
    detector = pyqad.DeepSVDD(objective="soft-boundary", nu=nu, max_iter=400, patience=None, noise=0, lr=1e-4)
    squares = detector.set_params(random_state=0).fit(X, X_val=X).anomaly_score(X)
    assert np.mean(squares > detector.radius_**2) == pytest.approx(nu, abs=0.01)
    objective = detector.radius_**2 + np.maximum(0, squares - detector.radius_**2).mean() / nu
    assert detector.history_["training_loss"][-20:].mean() == pytest.approx(objective, rel=0.1)


def test_pca_equals_scikit_learns():
    reference = decomposition.PCA(2).fit(X)
    expected = ((NEW - reference.inverse_transform(reference.transform(NEW))) ** 2).sum(1)
    np.testing.assert_allclose(pyqad.PCA(n_components=2).fit(X, X_val=X).anomaly_score(NEW), expected, atol=1e-4)


def test_a_trimmed_pca_ignores_contamination():
    line = RNG.normal(size=(400, 1)) * [1, 1, 1] + 0.05 * RNG.normal(size=(400, 3))
    table = np.vstack([line, RNG.normal(size=(20, 3)) * 0.2 + [3, -2, 2]])
    plain, trimmed = (
        pyqad.PCA(n_components=1, interval=interval, random_state=0).fit(table, X_val=line).anomaly_score(line).mean()
        for interval in ((0, 1), (0.1, 1))
    )
    assert trimmed < plain / 3


def test_an_autoencoder_learns_a_curve():
    t = RNG.uniform(-2, 2, 500)
    detector = pyqad.Autoencoder(zdim=1, max_iter=600, lr=0.005, random_state=0).fit(np.column_stack([t, t * t]))
    on_curve, off_curve = detector.anomaly_score([[1, 1], [0, 3]])
    assert on_curve < 0.02 < 0.5 < off_curve


@pytest.mark.parametrize("k", [1, 7, 999])
def test_knn_follows_its_definitions(k):
    distances = cdist(NEW, X)
    nearest = distances.argsort(1)[:, :k]
    expected = {
        "kappa": np.sort(distances)[:, :k][:, -1],
        "gamma": np.sort(distances)[:, :k].mean(1),
        "delta": np.linalg.norm(NEW - X[nearest].mean(1), axis=1),
    }
    for distance, scores in expected.items():
        np.testing.assert_allclose(pyqad.KNN(k=k, distance=distance).fit(X).anomaly_score(NEW), scores)


def test_one_search_serves_every_k(monkeypatch):
    searches = []
    search = neighbors.NearestNeighbors.kneighbors
    monkeypatch.setattr(neighbors.NearestNeighbors, "kneighbors", lambda *a: searches.append(a) or search(*a))
    together = [each.anomaly_score(NEW) for each in pyqad.fit_many([pyqad.KNN(k=k) for k in (1, 9, 4)], [X] * 3)]
    assert len(searches) == 1
    np.testing.assert_allclose(together, [pyqad.KNN(k=k).fit(X).anomaly_score(NEW) for k in (1, 9, 4)])


def test_lof_equals_scikit_learns():
    for detector in pyqad.fit_many([pyqad.LOF(n_neighbors=k) for k in (1, 20)], [X] * 2):
        reference = neighbors.LocalOutlierFactor(detector.n_neighbors, novelty=True).fit(X)
        np.testing.assert_allclose(detector.score_samples(NEW), reference.score_samples(NEW))


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_ocsvm_equals_scikit_learns(kernel):
    detector = pyqad.OCSVM(kernel=kernel, gamma=0.3, nu=0.2).fit(X)
    reference = svm.OneClassSVM(kernel=kernel, gamma=0.3, nu=0.2).fit(detector.scaler_.standardise(X))
    np.testing.assert_allclose(detector.score_samples(NEW), reference.score_samples(NEW), atol=1e-8)


def test_iforest_equals_scikit_learns():
    detector = pyqad.IForest(n_estimators=20, random_state=0).fit(X)
    reference = ensemble.IsolationForest(n_estimators=20, random_state=detector.seed_).fit(X)
    np.testing.assert_allclose(detector.score_samples(NEW), reference.score_samples(NEW))


@pytest.mark.parametrize(
    "name",
    [
        *("hbos", "loda", "abod", "ecod", "pyod.models.knn:KNN"),
        *("sklearn.neighbors:LocalOutlierFactor", "sklearn.covariance:EllipticEnvelope"),
        *("sklearn.mixture:GaussianMixture", "sklearn.svm:OneClassSVM"),
    ],
)
def test_foreign_detectors_score_anomalies_higher(name):
    scores = find_factory(name)().fit(X).anomaly_score(np.vstack([X[:100] + 0.01, 4 * np.sign(NEW)]))
    assert np.median(scores[100:]) > np.quantile(scores[:100], 0.75)


@pytest.mark.parametrize("name", ["pyod.models.ecod:ECOD", "pyod.models.copod:COPOD"])
def test_ecod_and_copod_score_each_row_as_pyod_scores_it_alone(name):
    table, rows = np.column_stack([X, X[:, 0].round()]), np.column_stack([3 * NEW, NEW[:, 0].round()])
    reference = resolve_name(name)().fit(table)
    alone = [reference.decision_function(row[None])[0] for row in rows]
    np.testing.assert_allclose(find_factory(name)().fit(table).anomaly_score(rows), alone)


@pytest.mark.parametrize("name", ["ecod", "hbos", "pyod.models.cof:COF"])
def test_a_foreign_score_does_not_depend_on_the_other_rows(name):
    detector, odd = find_factory(name)().fit(X[:80]), 4 + 0.1 * NEW[:30]
    np.testing.assert_allclose(detector.anomaly_score(odd)[:2], [detector.anomaly_score([row])[0] for row in odd[:2]])


def test_rows_that_recur_by_nature_count_as_neighbours_each_time():
    table, rows = RNG.integers(4, size=(200, 2)).astype(float), RNG.uniform(0, 3, (30, 2))
    detector = pyqad.KNN(k=20).fit(table)
    distances = cdist(*map(detector.scaler_.standardise, (rows, table)))
    np.testing.assert_allclose(detector.anomaly_score(rows), np.sort(distances)[:, :20].mean(1))
    assert pyqad.LOF(n_neighbors=3).fit(table).anomaly_score(rows).max() < 2
