"""A study reuses a stored run while its model's revision stands, so a change of numbers needs a new revision."""

import json

import pytest
from revisions import FILE, are_as_recorded, record

import pyqad
from pyqad.catalogue import MODELS, REVISIONS

RECORD = "run `python tests/revisions.py` to record the new numbers"


def test_every_model_has_a_revision():
    assert REVISIONS.keys() == {*MODELS, "foreign", "protocol"}


@pytest.mark.parametrize("name", REVISIONS)
def test_numbers_change_only_with_the_revision(name):
    stored = json.loads(FILE.read_text()).get(name, {})
    assert stored.get("revision") == REVISIONS[name], f"{name} has a new revision: {RECORD}."
    assert are_as_recorded(name, stored["numbers"]), (
        f"The numbers of {name} have changed. If that is intended, raise its revision in pyqad/catalogue.py, "
        f"so that studies do its runs again, and {RECORD}. Tell users in the changelog."
    )


def test_changed_numbers_are_recorded_only_under_a_raised_revision(tmp_path):
    file = tmp_path / "revisions.json"
    file.write_text(json.dumps(wrong := {"knn": {"revision": 1, "numbers": [0.0]}}))
    assert record(file, {"knn": 1}) == ["knn"]
    assert json.loads(file.read_text()) == wrong
    assert record(file, {"knn": 2}) == []
    assert are_as_recorded("knn", json.loads(file.read_text())["knn"]["numbers"])


def test_a_raised_revision_redoes_the_runs_of_its_model_and_of_subclasses_alone(tmp_path, monkeypatch):
    class Mine(pyqad.KNN):
        pass

    def run_ids():
        options = {"datasets": "sklearn-iris", "samples": 1, "seeds": 1, "workers": 1, "progress": False}
        return pyqad.study(tmp_path, models=["knn", "lof", Mine], **options).set_index("modelname")["run_id"]

    before = run_ids()
    monkeypatch.setitem(REVISIONS, "knn", REVISIONS["knn"] + 1)
    assert (run_ids() == before).to_dict() == {"KNN": False, "LOF": True, "Mine": False}
    monkeypatch.setitem(REVISIONS, "protocol", REVISIONS["protocol"] + 1)
    assert not (run_ids() == before).any()
