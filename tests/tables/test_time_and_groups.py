"""Alarms over time and within groups, the summary of a batch, and renewing the thresholds."""

import numpy as np
import pandas as pd
import pytest

import pyqad
from pyqad.cli import main
from pyqad.tables import periods


def sensors(rows, seed=0):
    """A log whose temperature rises steadily."""
    rng, minutes = np.random.default_rng(seed), np.arange(rows)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["flow", "current"])
    at = pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, "s")
    return table.assign(at=at, heat=20 + 10 * minutes / rows + rng.normal(0, 0.2, rows))


def rate(detector, X, level=0.02):
    return (detector.p_values(X) <= level).mean()


@pytest.mark.parametrize("most_cross_fitted", [20_000, 1000], ids=["cross-fitted", "held out"])
def test_a_wandering_column_raises_no_alarms_and_hides_no_fault(most_cross_fitted, monkeypatch):
    monkeypatch.setattr(periods, "MOST_CROSS_FITTED_ROWS", most_cross_fitted)
    known, new = sensors(4000)[:2000], sensors(4000)[2000:]
    timed, shuffled = (pyqad.TableDetector("knn", time=time).fit(known) for time in (None, "none"))
    assert (timed.time_, shuffled.time_) == ("at", "")
    assert rate(timed, new) < 0.05 < 0.5 < rate(shuffled, new)
    assert min(rate(timed, new.assign(flow=6)), rate(timed, new.assign(heat=200))) > 0.95


def test_the_real_pump(tables_folder):
    known, new = (pd.read_csv(tables_folder / "pump" / f"{name}.csv") for name in ("train", "new"))
    report = pyqad.TableDetector().fit(known).report(new, fpr=0.01)
    assert report["alarm"].mean() < 0.02
    assert "moved in Thermocouple (higher), Temperature (lower)" in report.attrs["summary"]


def test_any_numbers_can_be_the_time_but_a_birthday_is_not_guessed_to_be():
    log = sensors(300).assign(at=np.arange(300) ** 1.5).sample(frac=1, random_state=0)
    detector = pyqad.TableDetector("knn", time="at").fit(log)
    assert (detector.roles_["at"], detector.wander_.any(0).tolist()) == ("date", [False, False, True])
    born = pd.Timestamp("1950-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 20_000, 300), "D")
    assert pyqad.TableDetector("knn").fit(log.assign(at=born)).time_ == ""
    for cells, cause in ((["a", "b", "c"] * 100, "neither dates nor numbers"), (1, "at least three parts")):
        with pytest.raises(ValueError, match=cause):
            pyqad.TableDetector("knn", time="at").fit(log.assign(at=cells))


def test_a_group_keeps_the_rate_on_new_machines():
    def machines(seed):
        rng = np.random.default_rng(seed)
        rows = np.repeat(rng.normal(size=(100, 3)), 15, 0) + rng.normal(0, 0.05, (1500, 3))
        return pd.DataFrame(rows, columns=list("abc")).assign(machine=100 * seed + np.arange(1500) // 15)

    grouped = pyqad.TableDetector("knn", group="machine").fit(machines(0))
    plain = pyqad.TableDetector("knn", ignore="machine").fit(machines(0))
    assert rate(grouped, machines(1), 0.05) < 0.1 < 0.5 < rate(plain, machines(1), 0.05)


def boroughs(rows, seed):
    rng = np.random.default_rng(seed)
    borough = rng.choice(["centre", "edge", "isle"], rows, p=[0.8, 0.198, 0.002])
    return pd.DataFrame({"borough": borough, "fare": rng.normal(20, np.where(borough == "centre", 1, 5))})


def test_by_keeps_the_rate_within_each_group(tmp_path):
    known, new = boroughs(1900, 0), boroughs(6000, 1)
    detector = pyqad.TableDetector("knn").fit(known)
    overall, within = (detector.report(new, by=by)["alarm"].groupby(new["borough"]).mean() for by in (None, "Borough"))
    assert overall["edge"] > 0.1
    assert within[["centre", "edge"]].tolist() == pytest.approx([0.05, 0.05], abs=0.03)
    pyqad.TableDetector("knn", by="borough").fit(known).save(tmp_path / "model.h5")
    loaded = pyqad.load(tmp_path / "model.h5")
    np.testing.assert_array_equal(loaded.p_values(new), detector.report(new, by="borough")["p_value"])
    np.testing.assert_array_equal(loaded.decision_function(new) < 0, loaded.predict(new) == -1)
    with pytest.raises(ValueError, match=r"'fare'.*not among the model's categories \('borough'\)"):
        detector.report(new, by="fare")


def test_the_summary_counts_the_alarms_and_names_only_what_has_moved():
    detector, new = pyqad.TableDetector("knn").fit(boroughs(500, 0)), boroughs(1000, 1)
    report = detector.report(new, fpr=0.05)
    expected = (
        f"Scored 1,000 rows, {report['alarm'].sum()} alarms; about 50 were expected of normal rows, at a rate of 5%."
    )
    assert report.attrs["summary"] == expected
    for changes, named in [
        ({"fare": new["fare"] - 3}, "fare (lower)"),
        ({"fare": new["fare"].mask(new.index < 600)}, "fare (more gaps)"),
        ({"borough": "edge"}, "borough (another mix)"),
    ]:
        assert f"has moved in {named}." in detector.report(new.assign(**changes)).attrs["summary"]


@pytest.mark.parametrize("model", ["knn", "auto"])
def test_recalibrating_restores_the_rate_and_leaves_the_model_alone(model, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for name, seed, factor in (("known", 0, 1), ("recent", 1, 1.15), ("new", 2, 1.15)):
        boroughs(1000, seed).eval(f"fare = fare * {factor}").to_csv(f"{name}.csv", index=False)
    recent, new = pd.read_csv("recent.csv"), pd.read_csv("new.csv")
    assert main(["fit", "known.csv", "-o", "model.h5", "--model", model]) == 0
    before = pyqad.load("model.h5")
    assert main(["recalibrate", "model.h5", "recent.csv"]) == 0
    after = pyqad.load("model.h5")
    assert 0.02 < rate(after, new, 0.05) < 0.08 < 0.2 < rate(before, new, 0.05)
    assert np.median(after.anomaly_score(new) - before.anomaly_score(new)) == 0
    np.testing.assert_allclose(before.recalibrate(recent).p_values(new), after.p_values(new))
    assert main(["score", "model.h5", "new.csv", "-o", "scores.csv", "--by", "borough"]) == 0
    assert "moved" not in capfd.readouterr().err
    with pytest.raises(ValueError, match="at least 20 different rows"):
        after.recalibrate(recent[:5])


def test_a_plain_detector_can_be_recalibrated():
    known, recent, new = np.random.default_rng(0).normal(size=(3, 1000, 2)) * [[[1]], [[2]], [[2]]]
    assert rate(pyqad.KNN().fit(known).recalibrate(recent), new, 0.05) == pytest.approx(0.05, abs=0.025)
