"""One calibration stands behind the p-values and alarms of every detector."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import banana
from rates import LEVELS, assert_at_most
from sklearn.utils.estimator_checks import check_estimator

import pyqad
from pyqad import loading
from pyqad.bridge import endpoint
from pyqad.detectors import model_files
from pyqad.detectors.calibration import Calibration
from pyqad.detectors.fences import Fences
from pyqad.detectors.partition import HoldOut
from pyqad.detectors.repeats import Repeats
from pyqad.registry import find_factory
from pyqad.training.loop import train

DETECTORS = {
    "maf": lambda seed=0: pyqad.MAF(nflows=2, hdim=8, lr=1e-2, max_iter=30, random_state=seed),
    "auto": lambda seed=0: pyqad.AutoDetector(max_iter=10, random_state=seed),
    "svdd": lambda seed=0: pyqad.DeepSVDD(hdim=8, zdim=4, max_iter=30, random_state=seed),
    "pca": lambda seed=0: pyqad.PCA(random_state=seed),
    "knn": lambda seed=0: pyqad.KNN(k=1),
    "lof": lambda seed=0: pyqad.LOF(n_neighbors=3),
    "ocsvm": lambda seed=0: pyqad.OCSVM(gamma=3),
    "iforest": lambda seed=0: pyqad.IForest(n_estimators=10, random_state=seed),
    "ecod": lambda seed=0: find_factory("ecod")(),
    "table": lambda seed=0: pyqad.TableDetector("knn", random_state=seed),
}
each_detector = pytest.mark.parametrize("name", DETECTORS)


def normal(rows, seed=0, columns=3):
    return np.random.default_rng(seed).normal(size=(rows, columns))


def counts(rows, seed):
    return np.random.default_rng(seed).poisson([0.5, 1, 3], (rows, 3)).astype(float)


def mostly_idle(rows, seed):
    """A machine that is switched off in four rows of ten."""
    return (normal(rows, seed) + 5) * (np.random.default_rng([seed, 1]).random((rows, 1)) > 0.4)


def copied(X):
    rng = np.random.default_rng(0)
    return rng.permutation(np.repeat(X, rng.integers(1, 30, len(X)), 0))


def rates(name, tables, draw):
    detectors = pyqad.fit_many([DETECTORS[name](seed) for seed in range(len(tables))], tables)
    return [(each.p_values(draw(500, 100 + seed))[:, None] <= LEVELS).mean(0) for seed, each in enumerate(detectors)]


@pytest.mark.parametrize("rows", [100, 2000], ids=["cross-fitted", "held-out"])
@pytest.mark.parametrize("name", ["maf", "auto", "svdd", "ocsvm", "ecod"])
def test_false_positives_stay_within_the_level(name, rows):
    assert_at_most(rates(name, [banana(rows, seed) for seed in range(16)], banana), LEVELS)


@pytest.mark.parametrize("name", ["pca", "lof"])
@pytest.mark.parametrize("rows", [12, 20, 40])
def test_small_tables_keep_every_level(name, rows):
    shares = rates(name, [normal(rows, seed) for seed in range(40)], normal)
    assert np.all(np.mean(shares, 0) <= LEVELS + 3 * np.std(shares, 0) / np.sqrt(len(shares)))
    assert np.mean(shares, 0)[-1] > 0.1


@pytest.mark.parametrize("name", ["knn", "lof", "auto"])
@pytest.mark.parametrize("draw", [counts, mostly_idle, normal], ids=["ties", "one frequent row", "copies"])
def test_repeated_rows_keep_the_level(name, draw):
    tables = [draw(200, seed) for seed in range(12)]
    assert_at_most(rates(name, list(map(copied, tables)) if draw is normal else tables, draw), LEVELS)


@pytest.mark.parametrize("name", ["knn", "lof"])
def test_copies_do_not_change_the_neighbours(name):
    X, new = normal(100), normal(50, 1)
    once, often = (DETECTORS[name]().fit(rows) for rows in (X, np.tile(X, (25, 1))))
    np.testing.assert_allclose(often.score_samples(new), once.score_samples(new), rtol=0.05)
    np.testing.assert_allclose(often.p_values(new), once.p_values(new), atol=0.05)


@each_detector
def test_a_frequent_row_is_normal_and_hides_no_anomaly(name):
    detector = DETECTORS[name]().fit(mostly_idle(300, 0))
    assert detector.predict([[0, 0, 0], [5, 25, 5]]).tolist() == [1, -1]


def test_rows_that_tie_raise_no_more_alarms_alone_or_together():
    X = np.random.default_rng(0).integers(2, size=(3000, 2)).astype(float)
    detector = DETECTORS["maf"]().fit(X)
    assert detector.p_values(X).min() > 0.2
    np.testing.assert_array_equal(detector.p_values(X[:9]), detector.p_values(X)[:9])


def test_rounding_errors_raise_no_alarms():
    def exact(seed):
        return normal(100, seed, 2) @ [[1, 0, 1, 1], [0, 1, 1, -1]]

    assert all((pyqad.PCA(random_state=seed).fit(exact(seed)).predict(exact(99)) == 1).all() for seed in range(8))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(rows=st.integers(2, 3000), most=st.integers(1, 8), seed=st.integers(0, 99))
def test_copies_stay_on_one_side_of_a_hold_out(rows, most, seed):
    rng = np.random.default_rng(seed)
    source = rng.permutation(np.repeat(np.arange(rows), rng.integers(1, most + 1, rows)))
    repeats = Repeats.of(normal(rows)[source])
    parts = [
        set(source[part]) - set(source[repeats.frequent[repeats.group]]) for part in HoldOut.draw(repeats, 0.2, rng)
    ]
    assert rows < 30 or (sum(map(len, parts)) == len(set.union(*parts)) == rows and len(parts[0]) == round(0.8 * rows))
    np.testing.assert_array_equal(source[repeats.first][repeats.group], source)


@each_detector
def test_predict_is_the_p_value_at_most_alpha_which_does_not_depend_on_it(name):
    X = banana(60)
    rows = np.vstack([X, banana(200, 1), X[:20] * 1.1, X[:5] * 1e3])
    detector = DETECTORS[name]().fit(X)
    p_values = detector.p_values(rows)
    for alpha in (1e-9, 1e-3, 1 / 61, 3 / 61, 0.05, 0.5, 0.999):
        detector.set_params(alpha=alpha)
        np.testing.assert_array_equal(detector.predict(rows) == -1, p_values <= alpha)
        np.testing.assert_array_equal(detector.decision_function(rows) < 0, p_values <= alpha)
    np.testing.assert_array_equal(DETECTORS[name]().set_params(alpha=1e-6).fit(X).p_values(rows), p_values)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    values=st.lists(st.integers(-50, 50), min_size=2, max_size=60, unique=False),
    exponent=st.integers(-30, 30),
    alpha=st.floats(1e-6, 0.99),
    own=st.booleans(),
)
def test_p_values_are_ranks_at_any_scale_of_the_scores(values, exponent, alpha, own):
    values, new = np.sort(values), np.arange(-500, 60) + 0.5
    calibration = Calibration(values * 10.0**exponent, own=own)
    p_values, ranks = calibration.p_values(new * 10.0**exponent), (values <= new[:, None]).sum(1)
    np.testing.assert_allclose(p_values[ranks > 0], (1 + ranks[ranks > 0]) / (1 + len(values)))
    assert (np.diff(p_values) >= 0).all() and 0 < p_values[0] <= 1 / (1 + len(values))
    np.testing.assert_array_equal(new * 10.0**exponent < calibration.threshold(alpha), p_values <= alpha)


@pytest.mark.parametrize("draw", [np.random.Generator.normal, np.random.Generator.standard_cauchy])
@pytest.mark.parametrize("rows", [20, 200])
def test_the_tail_is_conservative(draw, rows):
    rng = np.random.default_rng(0)
    fits = (Calibration(np.sort(draw(rng, size=rows))) for _ in range(400))
    p_values = np.concatenate([each.p_values(draw(rng, size=2000)) for each in fits])
    for level in np.array([0.5, 0.1, 0.01]) / rows:
        assert (p_values <= level).mean() <= level


@each_detector
def test_a_far_row_alarms_at_any_level(name):
    detector = DETECTORS[name]().set_params(alpha=1e-6).fit(normal(30))
    assert (detector.predict(1e9 * np.vstack([np.eye(3), -np.eye(3)])) == -1).all()
    assert (detector.predict(normal(500, 1)) == 1).all()


@pytest.mark.parametrize("rows", [400, 2400])
@pytest.mark.parametrize(
    "detector",
    [
        pyqad.MAF(hdim=32, nflows=2, lr=1e-2, patience=None, max_iter=400, random_state=0),
        pyqad.OCSVM(gamma=0.3, nu=0.01),
        pyqad.KNN(k=1),
        pyqad.TableDetector(pyqad.KNN(k=1)),
    ],
    ids=["maf", "ocsvm", "knn", "table"],
)
def test_a_tables_own_rows_are_judged_like_new_ones(detector, rows):
    X, odd = normal(rows, columns=12), 2.2 * normal(rows // 20, 1, 12).reshape(2, -1, 12)
    own = new = 0
    for inside, outside in (odd, odd[::-1]):
        detector.fit(np.vstack([X, inside]))
        own, new = own + (detector.predict(inside) == -1).sum(), new + (detector.predict(outside) == -1).sum()
        assert 0.01 < (detector.predict(X) == -1).mean() < 0.06
    assert own >= 0.8 * new > 0.3 * odd[..., 0].size


def test_an_own_row_is_known_in_any_order_and_after_a_rounding_error():
    X = 1e6 + normal(100)
    detector = pyqad.KNN(k=1).fit(X)
    scores = detector.anomaly_score(X)
    assert scores.min() > 0.01
    np.testing.assert_array_equal(detector.anomaly_score(np.asfortranarray(X[::-1])), scores[::-1])
    small = normal(100)
    detector.fit(small)
    np.testing.assert_array_equal(detector.anomaly_score(np.nextafter(small, 9)), detector.anomaly_score(small))


def test_an_own_row_is_known_after_a_trip_through_float32_or_its_text():
    X = np.column_stack([normal(100), np.full(100, 0.1)])
    single = X.astype(np.float32)
    for fitted, scored in ((X, single), (single, single.astype(str).astype(float))):
        detector = pyqad.KNN(k=1).fit(fitted)
        np.testing.assert_array_equal(detector.anomaly_score(scored), detector.anomaly_score(fitted))


@pytest.mark.parametrize("name", ["knn", "ocsvm", "auto"])
def test_a_stuck_sensor_alarms_at_its_share_of_the_table(name):
    X = normal(1000)
    X[:12] = [8, -8, 8]
    assert DETECTORS[name]().fit(X).p_values(X[:1]) == pytest.approx(0.012, abs=0.005)


@pytest.mark.parametrize(("rows", "gross"), [(200, 9), (1000, 45)])
def test_many_gross_rows_in_the_table_all_alarm_but_a_common_code_does_not(rows, gross):
    X = normal(rows)
    X[:gross, 0] = np.linspace(1e6, 2e6, gross)
    assert DETECTORS["pca"]().fit(X).p_values(X[:gross]).max() < 1e-4
    X[:gross, 0] = -999
    assert (DETECTORS["knn"]().fit(X).p_values(X) <= 0.01).mean() <= 0.011


def test_with_validation_rows_the_scores_are_the_models_own_and_the_alarms_still_fair():
    X = normal(200)
    detector = pyqad.KNN(k=1).fit(X, X_val=normal(50, 1))
    assert detector.anomaly_score(X).max() < 1e-6
    assert (detector.predict(X) == -1).mean() == pytest.approx(0.05, abs=0.02)


def test_a_change_to_the_callers_table_after_the_fit_changes_nothing():
    for options in ({}, {"X_val": normal(30, 1)}):
        for name in ("knn", "maf"):
            X = normal(80)
            detector = DETECTORS[name]().fit(X, **options)
            X[:] = 0
            untouched = DETECTORS[name]().fit(normal(80), **options)
            np.testing.assert_array_equal(detector.p_values(normal(50, 2)), untouched.p_values(normal(50, 2)))


@each_detector
def test_nothing_depends_on_a_columns_unit(name):
    def table(rows, seed):
        return np.column_stack([normal(rows, seed, 2), np.full(rows, 5.0), np.zeros(rows)])

    X, new = table(100, 0), table(60, 1)
    new[:10, 2], new[10:20, 3] = 10, 1
    fits = [
        (DETECTORS[name]().fit(X * units), new * units) for units in ([1, 1, 1, 1], [2**20, 2**-30, 2**-20, 2**-40])
    ]
    np.testing.assert_allclose(*(detector.p_values(rows) for detector, rows in fits), rtol=1e-3)
    assert np.ptp(np.subtract(*(detector.score_samples(rows) for detector, rows in fits))) < 1e-2
    assert (fits[1][0].predict(fits[1][1])[:20] == -1).all()


@each_detector
@pytest.mark.parametrize("sign", [1, -1])
def test_a_value_on_the_impossible_side_of_a_heavy_tail_is_caught(name, sign):
    def table(rows, seed):
        X = normal(rows, seed)
        return np.column_stack([X[:, :2], sign * np.exp(4 + 1.5 * X[:, 2])])

    X, new = table(500, 0), table(50, 1)
    X[0, 2], new[:, 2] = -sign * 30, -sign * np.geomspace(1, 300, 50)  # one such error in the table hides no other
    detector = DETECTORS[name]().set_params(alpha=0.01).fit(X)
    assert (detector.predict(np.vstack([X[:1], new])) == -1).all()
    assert (np.asarray(detector.explain(new)).argmax(1) == 2).all()


def test_fences_stand_back_where_many_normal_rows_would_cross_them():
    def rare_flags(rows, seed):
        return (np.random.default_rng(seed).random((rows, 100)) < 0.002).astype(float)

    assert not Fences.fit(rare_flags(1000, 0)).reach(rare_flags(1000, 1)).any()


def test_calibration_rows_serve_nothing_else():
    X, X_val = banana(2000), banana(400, seed=1)
    first = DETECTORS["maf"]().fit(X, X_val=X_val)
    calibrating = np.isclose(first.score_samples(X_val)[:, None], first._calibration().scores, 0, 1e-6).any(1)
    second = DETECTORS["maf"]().fit(X, X_val=np.where(calibrating[:, None], X_val + 50, X_val))
    assert calibrating.sum() == 200
    np.testing.assert_equal(second.history_, first.history_)
    np.testing.assert_array_equal(second.score_samples(X), first.score_samples(X))


def test_too_few_rows_give_scores_but_no_alarms(tmp_path):
    pyqad.KNN().fit(normal(3)).save(tmp_path / "model.h5")
    detector = pyqad.load(tmp_path / "model.h5")
    assert np.isfinite(detector.anomaly_score(normal(5))).all()
    with pytest.raises(ValueError, match="too few different rows"):
        detector.predict(normal(5))


@pytest.mark.parametrize("model", ["MAF", "AutoDetector"])
def test_a_host_pays_for_no_calibration_until_it_saves(model, monkeypatch, tmp_path):
    trained = []
    monkeypatch.setattr("pyqad.detectors.neural.train", lambda *a: trained.extend(a[0]) or train(*a))
    X, X_val, parameters = normal(100), normal(30, 1), {"max_iter": 5, "random_state": 0}
    direct = getattr(pyqad, model)(**parameters).fit(X, X_val=X_val)
    one_fit = len(trained)
    (fitted,) = endpoint.fit([{"model": model, "parameters": parameters, "X": X, "X_val": X_val, "anomalies": None}])
    restored = endpoint.restore(model, parameters, np.frombuffer(fitted["state"], np.uint8))
    for token in (fitted["token"], restored):
        np.testing.assert_array_equal(endpoint.score(token, X), direct.anomaly_score(X))
    assert len(trained) == 2 * one_fit
    endpoint.save(restored, str(tmp_path / "model.h5"))
    saved = pyqad.load(tmp_path / "model.h5")
    np.testing.assert_array_equal(saved.p_values(X), direct.p_values(X))
    assert not any("/rows/" in name for name in saved.get_state())


@pytest.mark.parametrize("name", [name for name in DETECTORS if name != "ecod"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copied_or_pickled_detector_saves_the_same_model(name, duplicate):
    X = normal(40)
    detector, rows = DETECTORS[name]().fit(X), np.vstack([X, 3 * normal(20, 1)])
    loaded = loading.from_bytes(model_files.to_bytes(duplicate(detector)))
    for method in ("score_samples", "p_values", "decision_function", "explain"):
        np.testing.assert_array_equal(getattr(loaded, method)(rows), getattr(detector, method)(rows))


@pytest.mark.parametrize("name", ["knn", "lof", "ocsvm", "iforest"])
def test_the_baselines_pass_scikit_learns_checks(name):
    check_estimator(DETECTORS[name]() if name == "iforest" else find_factory(name)(), on_skip=None)
