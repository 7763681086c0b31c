import doctest

import numpy as np
import pandas as pd
import pytest
from shops import FEATURES, sales
from sklearn.base import clone

import pyqad
from pyqad import loading
from pyqad.detectors import model_files
from pyqad.tables import detector as detector_module
from pyqad.tables.cells import Cells
from pyqad.tables.schema.labels import read_labels

NEW = sales(400, seed=1)


def quick(**options):
    return pyqad.TableDetector(pyqad.AutoDetector(max_iter=150), **options)


@pytest.fixture(scope="module")
def detector():
    return pyqad.TableDetector(pyqad.AutoDetector(max_iter=400), allow_empty=True).fit(sales(2500))


def alarms(detector, X, level=0.05):
    return (detector.p_values(X) <= level).mean()


def test_the_docstring_runs():
    assert doctest.testmod(detector_module) == (0, 5)


def test_new_identifiers_and_later_dates_raise_no_alarms(detector):
    assert list(detector.feature_names_in_) == [*FEATURES, "day"]
    assert (detector.roles_["order"], detector.roles_["day"]) == ("identifier", "date")
    assert 0.01 < alarms(detector, NEW) < 0.09


def test_columns_are_matched_by_name(detector):
    shuffled = NEW[["day", *FEATURES[::-1]]].rename(columns=lambda name: f" {name.upper()}").assign(extra="x")
    np.testing.assert_array_equal(detector.anomaly_score(shuffled), detector.anomaly_score(NEW))
    with pytest.raises(ValueError, match="lacks the columns 'price'"):
        detector.anomaly_score(NEW.rename(columns={"price": "cost"}))


def test_names_that_differ_only_in_case_are_two_columns():
    table = pd.DataFrame(np.random.default_rng(0).normal([0, 50], size=(50, 2)), columns=["t", "T"])
    detector = pyqad.TableDetector("knn").fit(table)
    np.testing.assert_array_equal(detector.anomaly_score(table[["T", "t"]]), detector.anomaly_score(table))
    with pytest.raises(ValueError, match="lacks the columns 'T'"):
        detector.anomaly_score(table[["t"]])


@pytest.mark.parametrize("column", FEATURES)
def test_a_missing_cell_fakes_no_anomaly(detector, column):
    assert alarms(detector, NEW.assign(**{column: None})) <= alarms(detector, NEW) + 0.015


def test_a_missing_cell_hides_no_anomaly_and_is_not_blamed(detector):
    odd = NEW[:100].assign(weight=NEW["weight"] + 4, price=np.nan, volts=np.nan)
    assert alarms(detector, odd) > 0.95
    assert not detector.explain(odd)[["price", "volts"]].to_numpy().any()
    assert np.isfinite(detector.anomaly_score(pd.DataFrame([dict.fromkeys([*FEATURES, "day"])]))).all()


def test_a_fit_on_rows_that_all_have_gaps_still_learns_relations():
    table = sales(2500)[FEATURES].astype(object)
    gaps = np.random.default_rng(0).integers(len(FEATURES), size=(len(table), 1)) == np.arange(len(FEATURES))
    detector = quick().fit(table.mask(gaps))
    assert alarms(detector, NEW) < 0.1 < 0.9 < alarms(detector, NEW.assign(weight=NEW["weight"] + 3))


def test_a_price_is_judged_by_its_shop(detector):
    assert alarms(detector, NEW[NEW["shop"] == "north"].assign(shop="south")) > 0.9


@pytest.mark.parametrize("inner", [pyqad.AutoDetector(max_iter=50), pyqad.IForest(n_estimators=10), pyqad.PCA()])
def test_an_unseen_category_or_a_changed_constant_is_unusual_to_any_detector(inner):
    detector = pyqad.TableDetector(inner).fit(sales(300).assign(rate=0.001))
    for column, value in (("shop", "west"), ("rate", 0.002)):
        odd = NEW[:50].assign(rate=0.001).assign(**{column: value})
        assert alarms(detector, odd, 0.02) == 1
        assert (detector.explain(odd).idxmax(axis=1) == column).mean() > 0.9


def test_where_new_categories_are_common_they_do_not_drown_anomalies():
    def with_customers(table):
        return table.assign(customer=[f"c{i}" for i in np.random.default_rng(len(table)).zipf(1.3, len(table))])

    detector, new = quick(allow_empty=True).fit(with_customers(sales(2500))), with_customers(NEW)
    assert detector.roles_["customer"] == "category"
    assert alarms(detector, new) < 0.09
    assert alarms(detector, new.assign(weight=new["weight"] + 4), 0.02) > 0.9
    known = detector.anomaly_score(new.assign(customer=None))
    assert np.median(detector.anomaly_score(new.assign(customer="never seen")) - known) < 0.5


def test_the_training_tables_own_outliers_rank_first():
    table = sales(300)
    table.loc[0, "shop"], table.loc[1, "price"], table.loc[2, "weight"], table.loc[3, "volts"] = "nroth", 1e9, 15, 900
    report = pyqad.TableDetector().fit(table).report(table).nlargest(4, "anomaly_score").sort_index()
    assert report["top_features"].str.split("; ").str[0].to_dict() == {0: "shop", 1: "price", 2: "weight", 3: "volts"}


def test_a_rows_score_does_not_depend_on_its_company(detector):
    table = NEW[:60].astype(object).mask(np.random.default_rng(0).random((60, NEW.shape[1])) < 0.15)
    alone = np.concatenate([detector.anomaly_score(table[row : row + 1]) for row in range(60)])
    np.testing.assert_allclose(alone, detector.anomaly_score(table), rtol=1e-4, atol=1e-4)


def test_a_fit_is_repeatable_in_any_order_of_columns_and_survives_saving():
    table = sales(120).assign(**{"höhe/m": 0.5})
    first = quick(missing=["-999"], allow_empty=True).fit(table)
    loaded = loading.from_bytes(model_files.to_bytes(clone(first).fit(table.iloc[:, ::-1])))
    odd = table[:40].assign(size=-999, shop=["west", "north"] * 20)
    pd.testing.assert_frame_equal(loaded.report(odd), first.report(odd), check_exact=True)
    np.testing.assert_array_equal(first.anomaly_score(odd), first.anomaly_score(odd.assign(size=np.nan)))


def test_labelled_anomalies_are_not_trained_on_and_guide_the_choice():
    normal, odd = sales(300), sales(80, seed=2).assign(items=0, paid=False)
    table = pd.concat([normal.assign(state="fine"), odd[:40].assign(state="broken")])
    without, labelled = (pyqad.TableDetector("knn", **o) for o in ({}, {"label": "state=broken"}))
    np.testing.assert_array_equal(labelled.fit(table).anomaly_score(NEW), without.fit(normal).anomaly_score(NEW))
    guided, unguided = quick(label="state=broken").fit(table), quick().fit(normal)
    assert alarms(guided, odd[40:]) > alarms(unguided, odd[40:]) + 0.2


def test_a_forgotten_label_is_no_feature():
    with pytest.warns(UserWarning, match="'Label' looks like a label"):
        detector = pyqad.TableDetector("knn").fit(sales(50).assign(Label=[0, 1] * 25))
    assert list(detector.feature_names_in_) == FEATURES


@pytest.mark.parametrize(
    ("label", "cells"),
    [
        ("a", [0, 0.0, 1]),
        ("a", ["No", "no ", "YES"]),
        ("a", [False, False, True]),
        ("a", [1, 1, -1]),
        ("a", [-1, -1, 1]),
        ("a", ["normal", "Normal", "dos"]),
        ("is_normal", [1, 1, 0]),
        ("a=M,X", ["B", None, "m"]),
    ],
)
def test_labels_as_people_write_them(label, cells):
    name = label.split("=")[0]
    table = pd.DataFrame({name: [*cells, cells[0], cells[0], "X"] if "X" in label else cells})
    assert read_labels(Cells.of(table), label)[1][:3].tolist() == [0, 0, 1]


@pytest.mark.parametrize("cells", [[1, 1, 0], [0, 1, 2], ["B", "B", "M"]])
def test_unclear_labels_are_not_guessed(cells):
    with pytest.raises(ValueError, match="a=VALUE"):
        read_labels(Cells.of(pd.DataFrame({"a": cells})), "a")


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (sales(9), {}, "9 normal rows"),
        (sales(50)[["order", "day"]], {}, "no column to learn from"),
        (sales(50), {"ignore": "colour"}, "no column 'colour'"),
        (sales(50), {"ignore": "size", "numeric": "SIZE"}, "two roles"),
    ],
)
def test_a_fit_that_cannot_be_made_says_why(table, options, cause):
    with pytest.raises(ValueError, match=cause):
        pyqad.TableDetector("knn", **options).fit(table)


def saved_and_loaded(detector):
    return loading.from_bytes(model_files.to_bytes(detector))


def test_changing_the_inner_detector_after_the_fit_changes_nothing():
    table, inner = sales(200), pyqad.KNN(k=1)
    expected = pyqad.TableDetector(pyqad.KNN(k=1)).fit(table).p_values(NEW)
    first, second = (pyqad.TableDetector(inner).fit(table) for _ in range(2))
    second.set_params(detector__k=50)
    np.testing.assert_array_equal(first.p_values(NEW), expected)
    loaded = saved_and_loaded(second)
    np.testing.assert_array_equal(loaded.p_values(NEW), expected)
    np.testing.assert_array_equal(saved_and_loaded(loaded.set_params(detector__k=9)).p_values(NEW), expected)
    assert second.fit(table).pipeline_.detector.k == 50


@pytest.mark.parametrize("kind", [list, set])
def test_a_list_of_names_counts_as_it_was_at_the_fit(kind):
    missing, odd = kind(["-999"]), NEW[:3].assign(size=[-999, 0, 1])
    detector = pyqad.TableDetector("knn", missing=missing).fit(sales(50))
    expected = saved_and_loaded(detector).anomaly_score(odd)
    missing.clear()
    np.testing.assert_array_equal(detector.anomaly_score(odd), expected)
    with pytest.raises(ValueError, match="missing was changed after the fit"):
        saved_and_loaded(detector)


@pytest.mark.parametrize(
    ("label", "training", "validation"),
    [
        ("state", (0, 1), (0, 1)),
        ("state", (1, -1), (1, -1)),
        ("state", (0, 0), ("no", "yes")),
        ("state=broken", ("fine", "broken"), ("new", "Broken")),
        (None, (False, True), (0, 1)),
    ],
)
@pytest.mark.parametrize("anomalies", [0, 20, 70])
def test_anomalies_among_the_validation_rows_do_not_calibrate(label, training, validation, anomalies):
    table = sales(100).assign(state=[training[0]] * 95 + [training[1]] * 5)
    normal, odd = sales(50, seed=2).assign(state=validation[0]), NEW[:anomalies].assign(volts=170, state=validation[1])
    detector, y = pyqad.TableDetector("knn", label=label), None if label else table["state"]
    expected = detector.fit(table, y, X_val=normal.drop(columns="state")).p_values(NEW)
    np.testing.assert_array_equal(detector.fit(table, y, X_val=pd.concat([odd, normal])).p_values(NEW), expected)
    assert len(detector.anomalies_) == anomalies + 5 * (training[0] != training[1])
