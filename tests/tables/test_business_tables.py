"""Dates, roles, reasons and labels on tables of mixed columns."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, roc_auc_score

import pyqad
from pyqad import loading
from pyqad.detectors import model_files
from pyqad.tables.cells import Cells
from pyqad.tables.schema.columns import Schema

TOWNS = {"Lyon": "France", "Paris": "France", "Porto": "Portugal", "Graz": "Austria"}


def payments(rows, seed=0):
    rng = np.random.default_rng(seed)
    town, code = pd.Series(rng.choice(list(TOWNS), rows)), pd.Series(rng.choice(["K1", "K2", "K3"], rows))
    days, seconds = 100 * seed + rng.integers(0, 60, rows), rng.integers(8 * 3600, 18 * 3600, rows)
    start = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(86_400 * days + seconds), "s")
    net = (code.map({"K1": 50, "K2": 5, "K3": 600}) * rng.lognormal(0, 0.2, rows)).round(2)
    return pd.DataFrame(
        {
            "start": start,
            "end": start + pd.to_timedelta(rng.integers(300, 900, rows), "s"),
            "town": town,
            "country": town.map(TOWNS),
            "code": code,
            "goods": code.map({"K1": "Vehicle Fuel", "K2": "Stationery", "K3": "Furniture"}),
            "net": net,
            "gross": (1.2 * net).round(2),
        }
    )


NEW = payments(500, 1)
FUEL = NEW.query("code == 'K1' and town == 'Porto'").iloc[0].to_dict()


@pytest.fixture(scope="module")
def detector():
    return pyqad.TableDetector().fit(payments(1600))


@pytest.mark.parametrize(
    ("changes", "blamed", "reason"),
    [
        (
            {"net": 1_000_060, "gross": 1_200_072},
            "gross; net",
            r'(gross is 1,200,072|net is 1,000,060); for goods "Vehicle Fuel" it is usually \d\d to \d\d',
        ),
        ({"net": 500, "gross": 600}, "gross; net", r'gross is 600; for goods "Vehicle Fuel" it is usually 4\d to 8\d'),
        ({"country": "France"}, "country", 'country is France; for town "Porto" it is nearly always Portugal'),
        ({"town": "Oslo"}, "town", 'town is "Oslo", which the training table does not have'),
        ({"goods": "Furniture"}, "goods", 'goods is Furniture; for code "K1" it is nearly always Vehicle Fuel'),
        (
            {"end": FUEL["start"] - pd.Timedelta(minutes=10)},
            "end",
            r"end less start is -10 minutes; it is usually 5\.\d to 14\.\d minutes",
        ),
        (
            {"start": "2024-05-06 03:00", "end": "2024-05-06 03:10"},
            "start",
            "the hour of start is 3; that is so in none of 1,600 training rows",
        ),
    ],
)
def test_a_fault_raises_an_alarm_with_its_reason(detector, changes, blamed, reason):
    (row,) = detector.report(FUEL | changes, fpr=0.01).itertuples()
    assert row.alarm
    assert set(blamed.split("; ")) <= set(row.top_features.split("; "))
    assert not {"code", "goods"} <= set(row.top_features.split("; "))
    assert re.fullmatch(reason, row.reason), row.reason


def test_the_calendar_date_is_no_anomaly(detector):
    later = NEW.assign(**{name: NEW[name] + pd.Timedelta(weeks=520) for name in ("start", "end")})
    np.testing.assert_array_equal(detector.p_values(later), detector.p_values(NEW))
    assert detector.report(later, fpr=0.05)["alarm"].mean() < 0.08


def test_a_saved_model_gives_the_same_report_and_a_dictionary_is_a_row(detector):
    loaded, expected = loading.from_bytes(model_files.to_bytes(detector)), detector.report(NEW, explain="all")
    pd.testing.assert_frame_equal(loaded.report(NEW, explain="all"), expected)
    assert loaded.p_values(NEW.iloc[3].to_dict()) == pytest.approx(expected["p_value"][3])
    assert np.isfinite(loaded.anomaly_score(FUEL | {"net": None, "town": np.nan, "end": pd.NaT}))


@pytest.mark.parametrize(
    "written",
    ["%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S", "%d-%b-%y %H:%M:%S"],
)
def test_dates_give_the_same_features_however_they_are_written(written):
    table = payments(200)
    text = table.assign(**{name: table[name].dt.strftime(written) for name in ("start", "end")})
    start = table["start"].dt
    expected = np.column_stack([(table["end"] - table["start"]).dt.seconds, start.hour, start.day_of_week])
    for fitted, later in ((text, text), (table, text), (text, table)):
        np.testing.assert_array_equal(Schema.infer(Cells.of(fitted), {}).matrix(Cells.of(later))[:, -3:], expected)


def test_dates_that_are_absent_or_unclear_count_as_missing(detector):
    with pytest.warns(UserWarning, match="lacks the dates 'end'"):
        without = detector.p_values(NEW.drop(columns="end"))
    with pytest.warns(UserWarning, match="row 0, column 'end': '03/04/2024' is not a clear date"):
        np.testing.assert_array_equal(detector.p_values(NEW.assign(end="03/04/2024")), without)


def test_a_short_log_gives_no_hour_or_weekday():
    log = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=500, freq="min"), "x": np.arange(500) % 7 / 3})
    assert not Schema.infer(Cells.of(log), {}).derived


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("Postal Code", 10_000 + 37 * np.arange(200), "category"),
        ("zip", [f"AB{row} 1CD" for row in range(200)], "category"),
        ("Order ID", np.random.default_rng(0).permutation([f"CA-{row // 3}" for row in range(200)]), "identifier"),
        ("InvoiceNo", 5000 + np.arange(200) // 8, "identifier"),
        ("Customer ID", [f"C{row % 40}" for row in range(200)], "category"),
        ("orders", np.arange(200) % 40, "number"),
        ("cars", ["1", "2", "1", "3 to 4"] * 50, "category"),
        ("vehicles", ["1 vehicle"] * 198 + ["more than 8"] * 2, "category"),
        ("age", ["18-25", "26-35", "65+", "17"] * 50, "category"),
        ("change", ["-1", "2", "1e-3", "3-"] * 50, "number"),
    ],
)
def test_roles(name, cells, role):
    assert Schema.infer(Cells.of({name: cells, "x": np.arange(200) % 3 / 2}), {}).columns[0].role == role


@pytest.mark.parametrize("labels", [1, 10, 100])
def test_labels_do_as_well_as_boosting_and_hide_nothing_gross(labels):
    def claims(rows, seed):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({name: pd.Categorical(rng.choice(list("abcd"), rows)) for name in "pqrs"})
        table["cost"] = rng.lognormal(size=rows)
        odds = 2 * (table["p"] == "a") + 2 * (table["q"] == "b") + np.log(table["cost"])
        return table, (odds + rng.logistic(size=rows) > 4).to_numpy()

    (table, y), (new, truth) = claims(1500, 0), claims(3000, 1)
    kept = ~y | (y.cumsum() <= labels)
    detector = pyqad.TableDetector(pyqad.AutoDetector(max_iter=50)).fit(table[kept], y[kept])
    boosted = HistGradientBoostingClassifier(random_state=0).fit(table[kept], y[kept]).predict_proba(new)[:, 1]
    scores = detector.anomaly_score(new)
    assert roc_auc_score(truth, scores) > roc_auc_score(truth, boosted) - 0.05 * (labels == 1)
    assert detector.anomaly_score(new[:20].assign(cost=-1e6)).min() > np.quantile(scores, 0.999)
    np.testing.assert_array_equal(loading.from_bytes(model_files.to_bytes(detector)).anomaly_score(new), scores)


def test_a_table_too_wide_for_the_network_still_shows_a_fault_in_any_column():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 140))).add_prefix("x").assign(kind=rng.choice(["a", "b"], 300))
    detector = pyqad.TableDetector(pyqad.AutoDetector(max_iter=100)).fit(table[:250], X_val=table[250:])
    assert detector.explain(table[:5].assign(x139=5.5)).idxmax(axis=1).tolist() == ["x139"] * 5


def test_the_real_taxi_trips(tables_folder):
    folder = tables_folder / "taxis"
    new = pd.read_csv(folder / "new.csv")
    planted = new.pop("planted")
    report = pyqad.TableDetector().fit(pd.read_csv(folder / "train.csv")).report(new, fpr=0.01)
    assert report["alarm"][planted.isna()].mean() < 0.02
    for fault, column in (("wrong-borough", "pickup_borough"), ("ends-before-start", "dropoff")):
        rows = planted.isna() | (planted == fault)
        assert average_precision_score(planted[rows].notna(), report["anomaly_score"][rows]) > 0.5
        assert report["top_features"][planted == fault].str.startswith(column).mean() > 0.9
