"""The stacked detectors as a user meets them."""

import pickle
import random
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from models import PLAIN, banana, make
from scipy import sparse, stats
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

import pyqad
from pyqad import loading
from pyqad.data.bundled import flower, flower_anomalies
from pyqad.detectors import model_files
from pyqad.spaces import draw_configurations
from pyqad.training.loop import Trainer

RNG = np.random.default_rng(0)
WIDE = RNG.normal(size=(60, 649))
AWKWARD_TABLES = {
    "one feature": WIDE[:, :1],
    "649 features": WIDE,
    "constant and duplicate columns": np.column_stack([WIDE[:, :2], WIDE[:, 0], np.full(60, 7.0), np.zeros(60)]),
    "all constant": np.ones((60, 3)),
    "fewer rows than a batch": WIDE[:3, :3],
    "one row more than a batch": RNG.normal(size=(129, 3)),
    "near 1e9": 1e9 + WIDE[:, :3],
    "huge and tiny": WIDE[:, :3] * [1e200, 1e-200, 1],
    "integers": RNG.integers(3, size=(60, 3)),
}


def auc(detector, normal, anomalous):
    labels = np.repeat([0, 1], [len(normal), len(anomalous)])
    return roc_auc_score(labels, detector.anomaly_score(np.vstack([normal, anomalous])))


@pytest.mark.parametrize("name", PLAIN)
def test_scikit_learns_estimator_checks(name):
    check_estimator(make(name, max_iter=10), on_skip=None)


@pytest.mark.parametrize("name", [*PLAIN, "maf-published"])
def test_awkward_tables_and_far_rows_give_finite_scores(name):
    for label, X in AWKWARD_TABLES.items():
        detector = make(name, max_iter=20, interval=(0.05, 0.5)).fit(X)
        far = np.array([[1e30], [-1e308]]) * np.ones(X.shape[1])
        scores = detector.score_samples(np.vstack([X, far]))
        assert np.isfinite(scores).all(), label
        if name not in ("pca", "svdd"):  # these two ignore some directions
            assert scores[-1] < scores[:-2].min(), label


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([[1, np.nan]] * 9, "NaN"),
        ([[1, np.inf]] * 9, "infinity"),
        (np.empty((0, 2)), "0 sample"),
        (np.ones(9), "2D"),
        (np.ones((9, 2, 2)), "dim 3"),
        (pd.DataFrame({"a": ["x"] * 9, "b": 1}), "'x'"),
    ],
)
def test_bad_tables_are_named(X, cause):
    fitted = make("maf", max_iter=1).fit(banana(20))
    for call in (make("maf").fit, fitted.score_samples, lambda X: make("maf").fit(banana(20), X_val=X)):
        with pytest.raises(ValueError, match=cause):
            call(X)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"interval": (0.2, 0.1)}, "interval"),
        ({"hdim": 0}, "hdim"),
        ({"act_loc": "rellu"}, "act_loc"),
        ({"device": "cuda:99"}, "cuda:99.* not available"),
        ({"device": "abacus"}, "device"),
    ],
)
def test_bad_hyperparameters_are_named(setting, cause):
    with pytest.raises(ValueError, match=cause):
        make("maf", **setting).fit(banana(20))


def test_a_failed_refit_leaves_no_old_model():
    detector = make("maf", max_iter=1).fit(banana(20))
    with pytest.raises(ValueError, match="3 features"):
        detector.score_samples(np.ones((2, 3)))
    with pytest.raises(ValueError, match="NaN"):
        detector.fit([[np.nan, 1]] * 5)
    with pytest.raises(NotFittedError):
        detector.predict(banana(2))


@pytest.mark.parametrize("name", ["maf", "realnvp", "sptn-all", "ffjord"])
def test_densities_are_in_the_units_of_the_data(name):
    truth = stats.multivariate_normal([1e6, 0], [[1e4, 0.5], [0.5, 1e-4]])
    X, new = truth.rvs(3000, random_state=0), truth.rvs(1000, random_state=1)
    detector = make(name, max_iter=200, lr=0.005).fit(X)
    assert detector.score_samples(new).mean() == pytest.approx(truth.logpdf(new).mean(), abs=0.05)
    np.testing.assert_array_equal(detector.anomaly_score(new), -detector.score_samples(new))


def test_an_overfitted_flow_still_flags_about_alpha_of_new_rows():
    tables = RNG.normal(size=(8, 500, 10))
    detectors = [make("maf", lr=0.01, max_iter=300, patience=None, random_state=seed) for seed in range(8)]
    new = RNG.normal(size=(2000, 10))
    pyqad.fit_many(detectors, tables)
    assert np.median(detectors[0].scorer_.score(tables[0])) > np.median(detectors[0].score_samples(new)) + 1
    assert np.mean([detector.predict(new) == -1 for detector in detectors]) == pytest.approx(0.05, abs=0.02)


def test_one_stray_cell_costs_little():
    wine = pyqad.load_dataset("sklearn-wine")
    normal = np.random.default_rng(0).permutation(wine.normal)
    tables = [normal[:80].copy() for _ in range(13)]
    for column, X in enumerate(tables):
        X[3 * column, column] = 9999
    detectors = pyqad.fit_many([pyqad.MAF(random_state=0) for _ in range(14)], [normal[:80], *tables])
    clean, *strayed = (auc(detector, normal[80:], wine.anomalous) for detector in detectors)
    assert min(strayed) > clean - 0.02


def test_seeds_decide_the_model_and_global_state_is_left_alone():
    def states():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))  # noqa: NPY002

    def scores(**seeds):
        return make("maf", max_iter=10, **seeds).fit(banana(50)).score_samples(banana(5)).tobytes()

    before = states()
    assert scores(random_state=1) == scores(random_state=1) != scores(random_state=2)
    assert scores(random_state=None, init_seed=1) == scores(random_state=None, init_seed=1)
    assert scores(random_state=1, init_seed=3) != scores(random_state=1, init_seed=4)
    assert scores(random_state=None) != scores(random_state=None)
    assert states() == before
    assert (torch.tensor(1e-30) * 1e-10).item() > 0  # denormals are not flushed afterwards


def test_early_stopping_restores_the_best_checkpoint():
    X, X_val = RNG.normal(size=(40, 8)), RNG.normal(size=(40, 8))
    settings = {"lr": 0.01, "schedule": "constant", "check_interval": 5}
    stopped = make("maf", patience=3, **settings).fit(X, X_val=X_val)
    best = stopped.history_["validation_loss_step"][stopped.history_["validation_loss"].argmin()]
    assert (stopped.stop_reason_, stopped.n_iter_) == ("patience", best + 15)
    exact = make("maf", max_iter=best, **settings).fit(X, X_val=X_val)
    np.testing.assert_array_equal(stopped.score_samples(X), exact.score_samples(X))


@pytest.mark.parametrize(("warmup", "check_interval", "steps"), [(20, 10, 20), (7, 25, 7), (23, 10, 23), (99, 99, 30)])
def test_a_warm_up_trains_on_all_rows_for_exactly_its_steps(warmup, check_interval, steps):
    settings = {"max_iter": 60, "patience": None, "check_interval": check_interval}
    plain, warmed = (
        make("maf", **settings, **each).fit(banana(200)).history_["training_loss"]
        for each in ({}, {"interval": (0, 0.1), "warmup": warmup})
    )
    np.testing.assert_array_equal(warmed[:steps], plain[:steps])
    assert (warmed[steps:] > plain[steps:]).all()


@pytest.mark.parametrize("name", ["maf-published", "ffjord"])
def test_one_members_warm_up_leaves_the_others_alone(name):
    def fitted(*warmups):
        settings = {"interval": (0, 0.3), "max_iter": 12, "check_interval": 4, "patience": 20, "dtype": "float64"}
        return pyqad.fit_many([make(name, warmup=each, **settings) for each in warmups], [banana(99)] * len(warmups))

    together, (alone,) = fitted(5, 1, 3), fitted(5)
    assert together[0].history_["validation_loss_step"].tolist() == [4, 8, 12]
    np.testing.assert_allclose(together[0].score_samples(banana(9, 1)), alone.score_samples(banana(9, 1)), atol=1e-7)


def test_a_time_limit_leaves_half_of_the_time_to_the_interval(monkeypatch):
    clock = [0.0]
    step = Trainer._step
    monkeypatch.setattr("pyqad.training.lanes.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(Trainer, "_step", lambda *a: clock.__setitem__(0, clock[0] + 1) or step(*a))

    def fitted(**settings):
        return make("maf", interval=(0, 0.1), schedule="constant", check_interval=100, **settings).fit(banana(200))

    limited, counted = fitted(max_train_time=39.5), fitted(max_iter=40, warmup=20)
    np.testing.assert_equal(limited.history_, counted.history_)
    assert (limited.stop_reason_, fitted(max_train_time=0.5).n_iter_) == ("time", 2)
    # It ends within its time here, but on a faster machine it would have warmed up for longer.
    monkeypatch.setattr(Trainer, "_step", lambda *a: clock.__setitem__(0, clock[0] + a[0].loss.keeps_all) or step(*a))
    assert fitted(max_train_time=20, max_iter=60).stop_reason_ == "time"


def test_a_soft_boundary_with_no_warm_up_applies_from_the_first_step():
    one_class, cold, warm = (
        make("svdd", max_iter=10, **each).fit(banana(200)).history_["training_loss"][0]
        for each in ({}, {"objective": "soft-boundary", "warmup": 0}, {"objective": "soft-boundary"})
    )
    assert one_class == warm < cold


def test_the_learning_rate_falls_in_a_straight_line():
    def weights(steps, schedule):
        fitted = make("sptn-all", max_iter=steps, schedule=schedule, dtype="float64").fit(banana(200))
        return torch.cat([each.flatten() for each in fitted.scorer_.model.parameters()])

    first = weights(1, "constant")
    np.testing.assert_allclose(weights(2, "linear") - first, (weights(2, "constant") - first) / 2, atol=1e-8)


def test_the_time_limit_stops_a_fit():
    detector = make("maf", patience=None, max_train_time=1e-9).fit(banana(50))
    assert (detector.stop_reason_, detector.n_iter_) == ("time", 1)


def test_batch_norm_scores_with_the_statistics_of_all_training_rows():
    X = banana(200)
    detector = make("maf", bn=True, nflows=1, interval=(0, 0.05), warmup=0, noise=0, max_iter=30).fit(X, X_val=X[:9])
    scaled = torch.from_numpy(detector.scorer_.scaler.transform(X)[0].T[None]).float()
    flow = detector.scorer_.model
    z, norm = flow.transform(scaled)[0], flow.steps[-1]
    np.testing.assert_allclose(z.mean(2, keepdim=True), norm.shift, atol=1e-4)
    np.testing.assert_allclose(z.std(2, keepdim=True, correction=0), norm.log_scale.exp(), atol=1e-3)


@pytest.mark.parametrize("name", ["maf", "realnvp", "sptn-dense", "ffjord"])
def test_a_member_that_diverges_fails_alone(name):
    X = banana(100)
    with pytest.warns(RuntimeWarning, match="detector 1 .* diverged"):
        good, bad = pyqad.fit_many([make(name, max_iter=30, lr=lr) for lr in (1e-3, 1e12)], [X, X])
    np.testing.assert_allclose(
        good.score_samples(X), make(name, max_iter=30, lr=1e-3).fit(X).score_samples(X), atol=1e-3
    )
    with pytest.raises(pyqad.FitError, match="diverged"):
        bad.score_samples(X)


def test_a_model_too_large_for_memory_is_refused_before_it_is_built():
    with pytest.raises(pyqad.FitError, match="not enough memory"):
        pyqad.FFJORD(size_hidden=2000, nhidden=4, nblocks=9).fit(WIDE)


def test_a_stack_that_runs_out_of_memory_is_halved(monkeypatch):
    from pyqad.training.loop import train

    def cramped(members, *others):
        if len(members) > 2:
            raise torch.OutOfMemoryError
        return train(members, *others)

    monkeypatch.setattr("pyqad.detectors.neural.train", cramped)
    detectors = pyqad.fit_many([make("maf", max_iter=2) for _ in range(5)], [banana(30)] * 5)
    assert [detector.n_iter_ for detector in detectors] == [2] * 5


def test_fit_many_checks_its_arguments():
    with pytest.raises(ValueError, match="one table per detector"):
        pyqad.fit_many([make("maf")], [banana(9)] * 2)
    with pytest.raises(ValueError, match="twice"):
        pyqad.fit_many([make("maf")] * 2, [banana(9)] * 2)


@pytest.mark.parametrize("kind", [pyqad.MAF, pyqad.RealNVP, pyqad.SPTN, pyqad.FFJORD, pyqad.DeepSVDD])
def test_every_value_of_the_published_space_trains(kind):
    configurations = draw_configurations(kind.published_space, 7, seed=0, first_as_listed=False)
    for name, values in kind.published_space.items():
        assert name == "init_seed" or {each[name] for each in configurations} == set(values)
    for each in configurations:
        short = each | {"max_iter": 2} | ({"ae_iters": 2} if "ae_iters" in each else {})
        assert np.isfinite(kind(**short, interval=(0.05, 0.1)).fit(banana(10)).score_samples(banana(3))).all()


def test_the_largest_published_sptn_trains():
    X = RNG.normal(size=(50, 13))
    detector = pyqad.SPTN(ncomp=16, nlayers=3, sharing="none", firstdense=True, max_iter=2).fit(X)
    assert np.isfinite(detector.score_samples(X)).all()


@pytest.mark.parametrize(
    ("detector", "target"), [(pyqad.SPTN(ncomp=9, nlayers=2), 0.935), (pyqad.FFJORD(hdim=20), 0.927)], ids=str
)
def test_the_flower(detector, target):
    rng = np.random.default_rng(0)
    detector.set_params(
        batchsize=1000, lr=0.01, max_iter=1000, warp=0, schedule="constant", patience=20, random_state=0
    )
    detector.fit(flower(100_000, rng), X_val=flower(1000, rng))
    assert target <= auc(detector, flower(10_000, rng), flower_anomalies(20_000, rng)) < 0.947


@pytest.mark.parametrize("power", [1, 0, -1])
def test_a_reference_makes_the_score_a_ratio_to_a_students_t(power):
    X = RNG.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 300)
    X = (X - X.mean(0)) / X.std(0)
    settings = {"max_iter": 5, "warp": 0, "reference_power": power}
    plain, ratio = (make("maf", reference=w, **settings).fit(X, X_val=X) for w in (0, 0.7))
    covariance = np.cov(X.T, bias=True) + 0.01 * np.eye(2)
    shape = np.linalg.matrix_power(covariance, power)
    reference = stats.multivariate_t(shape=shape * np.trace(np.linalg.solve(shape, covariance)) / 2, df=5)
    assert np.ptp(plain.score_samples(X) - 0.7 * reference.logpdf(X) - ratio.score_samples(X)) < 1e-4


def test_fits_that_differ_only_after_training_train_once_and_equal_their_fits_alone():
    X = banana(100)
    settings = [{}, {"reference": 2.0, "alpha": 0.2}, {"ordering": "random"}, {"random_state": 1}]
    together = pyqad.fit_many([make("maf", max_iter=5, **each) for each in settings], [X] * 4)
    assert [each.scorer_ is together[0].scorer_ for each in together] == [True, True, False, False]
    for detector, each in zip(together * 2, settings * 2, strict=True):
        alone = make("maf", max_iter=5, **each).fit(X)
        np.testing.assert_allclose(detector.decision_function(X), alone.decision_function(X), atol=1e-4)


@contextmanager
def float64_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@contextmanager
def rough_products():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    "mode",
    [
        torch.inference_mode,
        torch.no_grad,
        lambda: torch.autocast("cpu", torch.bfloat16),
        lambda: torch.device("meta"),
        float64_by_default,
        rough_products,
    ],
    ids=["inference_mode", "no_grad", "autocast", "default device", "default dtype", "rough products"],
)
@pytest.mark.parametrize("name", ["maf-published", "ffjord", "spn", "svdd-soft", "pca"])
def test_the_callers_torch_modes_change_nothing(name, mode):
    def results():
        detector = loading.from_bytes(model_files.to_bytes(make(name, max_iter=4).fit(banana(40))))
        extra = [detector.sample(3)] if hasattr(detector, "sample") else []
        marginals = [detector.score_marginals([[100, np.nan]])] if name == "spn" else []
        return (
            [detector.score_samples(banana(rows, 1)) for rows in (3, 50)],
            detector.p_values(banana(40)),
            extra,
            marginals,
        )

    with mode():
        inside = results()
    np.testing.assert_equal(inside, results())


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 101023792 bytes."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
    ids=["Python", "CPU", "cuBLAS"],
)
@pytest.mark.parametrize(
    "detector", [make("maf"), pyqad.AutoDetector(), pyqad.KNN(), pyqad.TableDetector("lof")], ids=str
)
def test_lack_of_memory_is_a_fit_error(detector, error, monkeypatch):
    monkeypatch.setattr("pyqad.scaling.Scaler.fit", Mock(side_effect=error))
    for call in (detector.fit, detector.predict):
        with pytest.raises(pyqad.FitError, match="not enough memory"):
            call(banana(30))


def test_fit_many_goes_through_the_fit_of_a_subclass():
    class Shifted(pyqad.KNN):
        def fit(self, X, y=None, *, X_val=None):
            return super().fit(X + 100, X_val=X_val)

    (together,) = pyqad.fit_many([Shifted()], [banana(30)])
    np.testing.assert_array_equal(
        together.p_values(banana(9, 1) + 100), Shifted().fit(banana(30)).p_values(banana(9, 1) + 100)
    )


@pytest.mark.parametrize("detector", [make("maf", max_iter=3), pyqad.KNN()], ids=["maf", "knn"])
def test_sparse_and_polars_tables_give_the_scores_of_an_array(detector):
    X, new = banana(50), banana(9, 1)
    expected = detector.fit(X).score_samples(new)
    for kind in (sparse.coo_array, lambda X: pl.DataFrame(X, schema=["a", "b"])):
        np.testing.assert_allclose(detector.fit(kind(X)).score_samples(kind(new)), expected, rtol=1e-6)
    with pytest.raises(ValueError, match="same order"):
        detector.score_samples(pl.DataFrame(new, schema=["b", "a"]))
    with pytest.raises(ValueError, match="the limit is"):
        detector.fit(sparse.eye_array(100_000))
