"""AutoDetector, with and without labels."""

import numpy as np
import pandas as pd
import pytest
from models import banana
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_estimator
from test_detectors import AWKWARD_TABLES, auc

import pyqad
from pyqad.detectors.broad import RIDGE, Envelope
from pyqad.detectors.locality import NEIGHBOURS, Neighbourhoods
from pyqad.detectors.neighbours import Search


def quick(**settings):
    return pyqad.AutoDetector(**{"max_iter": 30, "random_state": 0} | settings)


def blob(rows, centre=0.0, spread=1.0, seed=0):
    return centre + spread * np.random.default_rng(seed).normal(size=(rows, 4))


def test_scikit_learns_estimator_checks():
    check_estimator(quick(max_iter=2), on_skip=None)


@pytest.mark.parametrize("label", AWKWARD_TABLES)
def test_awkward_tables_and_far_rows_give_finite_scores(label):
    X = AWKWARD_TABLES[label]
    far = np.array([[1e30], [-1e308]]) * np.ones(X.shape[1])
    detector = quick(max_iter=5).fit(X)
    for _ in range(2):
        scores = detector.score_samples(np.vstack([X, far]))
        assert np.isfinite(scores).all()
        assert scores[-1] < scores[:-2].min()
        detector.learn_anomalies(np.tile(X[:2], (3, 1)))


def test_a_training_rows_neighbours_are_those_of_leaving_it_out():
    X = blob(60)
    local = Neighbourhoods.fit(X).describe(np.vstack([X[:1], X[:1] + 1e-3]))
    assert local.own.tolist() == [True, False]
    assert local.neighbours[0].tolist() == cdist(X[:1], X)[0].argsort()[1 : NEIGHBOURS + 1].tolist()
    assert local.neighbours[1, 0] == 0


@pytest.mark.parametrize(("rows", "least_found"), [(2000, 0.999), (20_000, 0.97)])
def test_the_search_finds_the_nearest_rows_in_any_company(rows, least_found):
    X, queries = blob(rows), blob(200, seed=1)
    search = Search(X)
    found = search.neighbours(queries, 5)
    assert (found == cdist(queries, X).argsort()[:, :5]).mean() >= least_found
    np.testing.assert_array_equal(search.neighbours(np.vstack([queries[:3], 1e9 * queries]), 5)[:3], found[:3])


def test_the_envelope_is_a_gaussian_processes_variance():
    envelope, new = Envelope.fit(blob(100)), blob(20, spread=2, seed=1)
    landmarks = envelope.landmarks * envelope.width

    def log_variance(seen, rows):
        process = GaussianProcessRegressor(kernels.RBF(envelope.width / np.sqrt(2)), alpha=RIDGE, optimizer=None)
        return np.log(process.fit(seen, np.zeros(len(seen))).predict(rows, return_std=True)[1] ** 2 + 1e-3)

    np.testing.assert_allclose(envelope.log_variance(new), log_variance(landmarks, new), atol=1e-6)
    np.testing.assert_allclose(envelope.log_variance(landmarks[:1]), log_variance(landmarks[1:], landmarks[:1]), 1e-6)


def test_an_unseen_code_among_skewed_amounts_is_found():
    def accounts(rows, seed):
        rng = np.random.default_rng(seed)
        return np.column_stack([rng.choice([10, 20, 30, 500], rows), rng.lognormal(0, 2, (rows, 3))])

    X, normal, miscoded = accounts(1000, 0), accounts(200, 1), accounts(50, 2)
    miscoded[:, 0] = 21
    assert auc(pyqad.KNN().fit(X), normal, miscoded) < 0.7 < 0.9 < auc(quick().fit(X), normal, miscoded)


def test_a_cluster_of_anomalies_in_the_training_rows_does_not_hide_its_like():
    X = np.vstack([blob(950), blob(50, 4, 0.5, seed=1)])
    normal, anomalous = blob(200, seed=2), blob(50, 4, 0.5, seed=3)
    assert auc(pyqad.KNN().fit(X), normal, anomalous) < 0.7 < 0.9 < auc(quick().fit(X), normal, anomalous)


def test_it_ranks_the_outliers_of_its_own_table():
    X = banana(1000)
    X[:20, 1] = 0.1 * (0.6 * ((X[:20, 0] - 100) / 3) ** 2 + np.resize([5, -5], 20))
    assert roc_auc_score(np.arange(1000) < 20, quick(max_iter=200).fit(X).anomaly_score(X)) > 0.97


def test_scores_do_not_depend_on_units_or_on_the_other_rows():
    X, new = blob(300), blob(50, seed=1)
    scores = quick().fit(X).score_samples(new)
    units = np.array([1e6, 1, 1e-6, 7])
    np.testing.assert_allclose(quick().fit(X * units + 3).score_samples(new * units + 3), scores, atol=1e-2)
    np.testing.assert_allclose(quick().fit(X).score_samples(new[:3]), scores[:3], atol=1e-5)


def test_labels_reveal_anomalies_in_the_middle_and_hide_none_far_out():
    X, normal = blob(600), blob(300, seed=1)
    known, hidden = blob(10, 0.3, 0.1, seed=2), blob(100, 0.3, 0.1, seed=3)
    assert auc(quick().fit(X), normal, hidden) < 0.5
    detector = quick().fit(X, X_val=known, y_val=np.ones(10))
    assert auc(detector, normal, hidden) > 0.95
    assert (detector.predict(blob(50, -15, seed=4)) == -1).all()
    assert (detector.predict(normal) == -1).mean() < 0.12
    assert (detector.p_values(normal) <= 0.05).mean() < 0.1


def test_labels_may_come_with_the_fit_or_after_it():
    frame = pd.DataFrame(np.vstack([blob(300), blob(8, 2, seed=1)]), columns=list("abcd"))
    labels = np.arange(108) >= 100
    together = quick().fit(frame[:200], X_val=frame[200:], y_val=labels)
    after = quick().fit(frame[:200], X_val=frame[200:300]).learn_anomalies(frame[:9]).learn_anomalies(frame[300:])
    np.testing.assert_array_equal(together.score_samples(frame), after.score_samples(frame))


@pytest.mark.parametrize(
    ("X_val", "y_val", "cause"),
    [(None, [1], "no X_val"), (blob(3), [0, 1], "one label per row"), (blob(2), [1, -1], "got -1")],
)
def test_bad_labels_are_named(X_val, y_val, cause):
    with pytest.raises(ValueError, match=cause):
        quick().fit(blob(20), X_val=X_val, y_val=y_val)


@pytest.mark.parametrize("labelled", [0, 2, 9])
def test_a_saved_model_scores_the_same(tmp_path, labelled):
    detector, new = quick(max_iter=5).fit(blob(100)), blob(40, spread=2, seed=1)
    if labelled:
        detector.learn_anomalies(blob(labelled, 2))
    detector.save(tmp_path / "model.h5")
    loaded = pyqad.load(tmp_path / "model.h5")
    for method in ("score_samples", "predict", "p_values", "explain"):
        np.testing.assert_allclose(getattr(loaded, method)(new), getattr(detector, method)(new), 1e-12)
    with pytest.raises(ValueError, match="fit again"):
        loaded.learn_anomalies(new)


def test_a_study_gives_labels_only_on_request(tmp_path):
    dataset = pyqad.Dataset("middle", blob(400), blob(60, 0.3, 0.1, seed=1))
    space = {"AutoDetector": {"max_labels": [0, 10], "max_iter": [10]}}
    runs = pyqad.study(tmp_path, datasets=dataset, models="auto", space=space, seeds=1, workers=1, progress=False)
    without, with_labels = runs.sort_values("parameters")["tst_auc"]
    assert without < 0.5 < 0.95 < with_labels


def test_detectors_that_differ_only_in_labels_share_a_fit_and_nothing_else():
    X, new = blob(200), blob(20, 2, seed=1)
    plain, guided = pyqad.fit_many([quick(), quick(max_labels=10)], [X, X])
    assert plain.flow_ is guided.flow_
    guided.learn_anomalies(new[:10])
    np.testing.assert_array_equal(plain.score_samples(new), quick().fit(X).score_samples(new))
    np.testing.assert_array_equal(
        guided.score_samples(new), quick().fit(X).learn_anomalies(new[:10]).score_samples(new)
    )
