import io
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from invented import AWKWARD, LABELS, runs_of, write_store
from scipy import stats
from sklearn.metrics import roc_auc_score

from pyqad import analysis

NORMAL = np.random.default_rng(0).normal(size=(20_000, 2))


class Distance:
    def anomaly_score(self, X):
        return np.linalg.norm(X, axis=1)


class Gaussian:
    sample = stats.multivariate_normal([0, 0]).rvs

    def anomaly_score(self, X):
        return -stats.multivariate_normal([0, 0]).logpdf(X)


def texts_of(figure):
    image = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(image, format="svg")
    return [node.text or "" for node in ElementTree.fromstring(image.getvalue()).iterfind(".//{*}text")]


def area(line):
    return np.trapezoid(line.get_ydata(), line.get_xdata())


def test_the_area_under_a_drawn_curve_is_the_auc():
    scores = np.random.default_rng(0).normal(LABELS).round(1)
    assert area(analysis.plot_roc({"a": scores}, LABELS).axes[0].lines[0]) == pytest.approx(
        roc_auc_score(LABELS, scores)
    )


def test_a_studys_curves_match_its_table_and_name_failures(tmp_path):
    write_store(tmp_path, ["x"], {"good": 2, "poor": 0.5, "broken": 1}, fails=lambda *run: "broken" in run)
    results = analysis.Results(tmp_path)
    figure = analysis.plot_study_roc(results, "x")
    areas = [area(line) for line in figure.axes[0].lines[:2]]
    assert areas == pytest.approx(results.values.loc["x", ["good", "poor"]].tolist(), abs=0.004)
    assert "broken (failed)" in texts_of(figure)
    with pytest.raises(ValueError, match="choose from x"):
        analysis.plot_study_roc(results, "y")


@pytest.mark.parametrize("detector", [Gaussian(), Distance()])
def test_level_sets_of_a_gaussian_are_its_circles(detector):
    _, *contours = analysis.plot_density(detector, NORMAL, levels=[0.05, 0.5]).axes[0].collections
    for level, contour in zip([0.05, 0.5], contours, strict=True):
        radii = np.linalg.norm(contour.get_paths()[0].vertices, axis=1)
        np.testing.assert_allclose(radii, stats.chi(2).isf(level), rtol=0.02)


def test_a_density_map_integrates_to_one_and_has_x_across():
    shifted = SimpleNamespace(sample=None, anomaly_score=lambda X: Gaussian().anomaly_score(X - [2, 0]))
    figure = analysis.plot_density(shifted, NORMAL, extent=(-7, 7, -7, 7), resolution=141)
    density = figure.axes[0].collections[0].get_array()
    assert density.sum() * 0.1**2 == pytest.approx(1, abs=1e-3)
    assert np.unravel_index(density.argmax(), density.shape) == (70, 90)


def test_a_map_needs_two_features():
    with pytest.raises(ValueError, match=r"two features; X has shape \(5, 3\)"):
        analysis.plot_density(Gaussian(), np.ones((5, 3)))


def test_training_curves_follow_the_history_and_survive_a_spike():
    losses = np.append(np.linspace(3, 1, 49), 1e6)
    history = {"training_loss": losses, "validation_loss": [2.0, 1.5], "validation_loss_step": [10, 40]}
    (ax,) = analysis.plot_training({"a": SimpleNamespace(history_=history)}).axes
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), losses)
    assert ax.lines[1].get_xydata().tolist() == [[10, 2.0], [40, 1.5]]
    assert 3 < ax.get_ylim()[1] < 10
    with pytest.raises(ValueError, match="knn has no training_loss"):
        analysis.plot_training({"knn": Distance()})


def test_bars_join_only_methods_that_do_not_differ():
    values = {"a": [0.9, 0.8] * 10, "b": [0.8, 0.9] * 10, "c": [0.1] * 20}
    (ax,) = analysis.plot_critical_difference(analysis.Results(runs_of(values))).axes
    assert [list(line.get_xdata()) for line in ax.lines if line.get_linewidth() == 2] == [[1.5, 1.5]]


def test_names_stay_text_in_every_figure(tmp_path):
    methods = {f"{name} {interval}": 1 for name in AWKWARD for interval in ("0:1", "0:0.5")}
    results = analysis.Results(write_store(tmp_path, ["x", "y"], methods, seeds=1))
    table = pd.DataFrame(NORMAL[:50], columns=AWKWARD[3:5])
    for figure in (
        analysis.plot_critical_difference(results),
        analysis.plot_intervals(results),
        analysis.plot_capacity(results),
        analysis.plot_study_roc(results, "x"),
        analysis.plot_study_training(results, "x"),
        analysis.plot_density(dict.fromkeys(AWKWARD, Gaussian()), table, resolution=10),
    ):
        text = "\n".join(texts_of(figure))
        assert [name for name in AWKWARD if name not in text] == []
