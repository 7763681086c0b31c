"""The reference manual is complete, and what follows from the table of models is up to date."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from models import banana

import pyqad
from pyqad.catalogue import MODELS

ROOT = Path(__file__).parents[1]
DETECTORS = [*(entry.name for entry in MODELS.values()), "TableDetector"]


def entries(docstring, section):
    text = re.search(rf"^{section}\n-+\n(.*?)(?=\n\n\w+\n-+\n|\Z)", docstring, re.DOTALL | re.MULTILINE)[1]
    return dict(re.findall(r"^(\w+) : (.*\n    \S.*)", text, re.MULTILINE))


@pytest.mark.parametrize("name", DETECTORS)
def test_help_explains_every_parameter_with_its_default_and_only_real_attributes(name):
    kind = getattr(pyqad, name)
    docstring, parameters = inspect.getdoc(kind), inspect.signature(kind).parameters
    explained = entries(docstring, "Parameters")
    assert explained.keys() == parameters.keys()
    for key, text in explained.items():
        assert eval(text.splitlines()[0].split(", default=")[1]) == parameters[key].default
    fitted = kind(**{"max_iter": 2} if "max_iter" in parameters else {}).fit(banana(30))
    assert all(hasattr(fitted, each) for each in entries(docstring, "Attributes").keys() - {"feature_names_in_"})
    assert "\nExamples\n" in docstring
    assert name == "TableDetector" or "\nReferences\n" in docstring


@pytest.mark.parametrize("name", [name for name in pyqad.__all__ if name not in (*DETECTORS, "FitError", "Detector")])
def test_help_explains_every_parameter_of_the_other_public_names(name):
    public = getattr(pyqad, name)
    assert entries(inspect.getdoc(public), "Parameters").keys() == inspect.signature(public).parameters.keys()


def test_the_types_of_the_exports_and_julias_model_types_are_up_to_date():
    subprocess.run([sys.executable, ROOT / "scripts/sync", "--check"], check=True)


def test_the_manuals_stacked_model_learns_a_normal_density(tmp_path, monkeypatch):
    page = (ROOT / "docs/adding-a-model.md").read_text()
    (tmp_path / "stretch.py").write_text(re.search(r"## A stacked model.*?```python\n(.*?)```", page, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    from stretch import StretchFlow

    X = banana(1000)
    drawn = StretchFlow(max_iter=500, random_state=0).fit(X).sample(5000)
    assert (drawn.mean(0) - X.mean(0)) / X.std(0) == pytest.approx([0, 0], abs=0.15)
    assert drawn.std(0) == pytest.approx(X.std(0), rel=0.15)
