import numpy as np
import pytest
from study_models import Peaked
from study_tools import assert_same_results, blobs, study

import pyqad
from pyqad.store.folder import Store, read_status
from pyqad.studies.workers import local

pytest.importorskip("optuna")
BAYES = {"models": [Peaked], "sampling": "bayes", "seeds": 1}


def test_it_finds_better_configurations_than_random_search(tmp_path):
    options = BAYES | {"samples": 40, "datasets": [pyqad.Dataset(str(n), *rows(n)) for n in (200, 210, 220)]}
    bayes, random = (study(tmp_path / how, **options | {"sampling": how}) for how in ("bayes", "random"))
    assert bayes.groupby("dataset")["config"].nunique().tolist() == [40] * 3
    assert bayes["run_id"].isin(random["run_id"]).sum() >= 3 * 8
    tenth_best = [runs.groupby("dataset")["val_auc"].agg(lambda x: x.nlargest(10).min()) for runs in (bayes, random)]
    assert (tenth_best[0] > tenth_best[1]).all()


def rows(count):
    return blobs(count).normal, blobs(count).anomalous


def test_test_metrics_steer_nothing(tmp_path, monkeypatch):
    honest, execute = study(tmp_path / "honest", samples=16, **BAYES), local.execute

    def lying(*arguments):
        records = execute(*arguments)
        for record in records:
            record.row |= {name: -value for name, value in record.row.items() if name.startswith("tst_")}
        return records

    monkeypatch.setattr(local, "execute", lying)
    lied_to = study(tmp_path / "lied to", samples=16, **BAYES)
    assert lied_to["tst_auc"].max() < 0
    assert lied_to["config"].tolist() == honest["config"].tolist()


def test_it_resumes_from_the_store_alone_with_any_workers(tmp_path, monkeypatch):
    options, add = {"sampling": "bayes", "samples": 14, "seeds": 1}, Store.add
    study(tmp_path / "undisturbed", workers=2, **options)

    def interrupting(store, records):
        add(store, records)
        raise KeyboardInterrupt

    monkeypatch.setattr(Store, "add", interrupting)
    done = 0
    while done < 28:
        with pytest.raises(KeyboardInterrupt):
            study(tmp_path / "out", **options)
        counts = read_status(tmp_path / "out").counts.sum()
        assert done < counts["done"] == 28 - counts["left"]
        done = counts["done"]
    assert_same_results(tmp_path / "out", tmp_path / "undisturbed")


def test_more_samples_extend_a_search_until_the_space_is_spent(tmp_path):
    space = {"Peaked": {"x": [5, 50, 70, 50], "y": np.array([20, 0]), "kind": [True, 1, (2, 3)]}}
    few, all_of_them = (study(tmp_path, samples=count, space=space, **BAYES) for count in (14, 1000))
    assert few["run_id"].isin(all_of_them["run_id"]).all()
    assert all_of_them["config"].nunique() == len(pyqad.read_results(tmp_path)) == 18
    assert read_status(tmp_path).counts.sum().to_dict() == {"done": 12, "failed": 6, "left": 0}
