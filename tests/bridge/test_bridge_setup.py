"""What the bridge decides, writes and says before any Julia runs."""

import json
import os
import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from julias import PACKAGE, ROOT, find_julias, require

import pyqad
from pyqad.bridge import endpoint
from pyqad.bridge.generativead.experiment import Grid
from pyqad.bridge.generativead.result_tree import path_segment, upstream_name
from pyqad.bridge.transport import routes
from pyqad.cli import main
from pyqad.cli._julia_server import open_experiment


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for variable in ("PYQAD_JULIA", "PYQAD_GENERATIVEAD", "PYTHON_JULIACALL_EXE", "PYTHON_JULIACALL_PROJECT"):
        monkeypatch.delenv(variable, raising=False)
    folder = tmp_path / "a $(checkout) of it's own"
    (folder / "src").mkdir(parents=True)
    (folder / "src/GenerativeAD.jl").touch()
    return folder


def pretend_julia(folder, version):
    """Says its version, and otherwise its arguments."""
    path = folder / "julia"
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo julia version {version} || printf "%s\\n" "$@"\n')
    path.chmod(0o700)
    return path


def test_the_project_follows_julias_version(checkout, tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "find_spec", lambda name: True)

    def project(version):
        return routes.choose_route(checkout, pretend_julia(tmp_path, version)).project

    assert project("1.6.7") == project("1.9.4") == checkout
    assert project("1.10.4").project != project("1.12.5").project
    monkeypatch.setenv("PYTHON_JULIACALL_PROJECT", str(tmp_path))
    assert (project("1.6.7"), project("1.12.5")) == (checkout, tmp_path)


def test_what_is_missing_is_named_with_a_remedy(checkout, tmp_path, monkeypatch):
    monkeypatch.setattr(routes, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", str(checkout))
    for options, message in [
        ({}, "no checkout.*PYQAD_GENERATIVEAD"),
        ({"checkout": tmp_path}, "is no checkout.*Clone"),
        ({"checkout": checkout}, "Julia is not on PATH.*--julia"),
        ({"checkout": checkout, "julia": tmp_path / "nothing"}, "no Julia at.*--julia"),
        ({"checkout": checkout, "julia": sys.executable}, "no working Julia"),
        ({"checkout": checkout, "julia": pretend_julia(tmp_path, "1.11.0")}, r"pip install 'pyqad\[julia\]'"),
    ]:
        with pytest.raises(OSError, match=message):
            pyqad.study(tmp_path / "out", host="generativead", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": "native-knn"}, "needs --host generativead"),
        ({"scaling": "upstream"}, "for --host generativead"),
        ({"host": "julia"}, "host must be"),
        ({"host": "generativead", "scaling": "none"}, "scaling must be"),
    ],
)
def test_options_that_do_not_suit_the_host(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        pyqad.study(tmp_path, **options)


def test_wrappers_keep_text_as_text(checkout, tmp_path):
    julia, odd = pretend_julia(tmp_path, "1.6.7"), "a b'; touch $(echo harm)\n`x`"
    command = ["wrappers", "--checkout", str(checkout), "--julia", str(julia), "--models", "sptn,knn"]
    assert main([*command, "--intervals", "0:1,0.050:0.1", "--", "--datadir", odd]) == 0
    folder = checkout / "scripts/experiments_tabular"
    names = ["pyqad-KNN_run.sh", "pyqad-SPTN-0-1_run.sh", "pyqad-SPTN-0.05-0.1_run.sh"]
    assert sorted(path.name for path in folder.iterdir()) == names
    given = subprocess.run([folder / names[2], "5", "iris"], capture_output=True, text=True, cwd=tmp_path).stdout
    expected = [f"--project={checkout}", PACKAGE / "scripts/experiment.jl", 5, "iris", "--model=sptn"]
    assert given == "".join(f"{each}\n" for each in [*expected, "--interval=0.05:0.1", "--datadir", odd])

    (folder / names[0]).write_text("someone's own")
    assert main(command) == 1
    assert (folder / names[0]).read_text() == "someone's own"


@pytest.mark.parametrize(("option", "message"), [("--interval=0:1", "no interval"), ("--time-limit=5", "time limit")])
def test_the_script_refuses_options_that_the_model_would_ignore(checkout, capsys, option, message):
    assert open_experiment(["--model=knn", option], str(checkout)) == 2
    assert message in capsys.readouterr().err


def test_doctor(checkout, capsys, monkeypatch):
    julia = require(next(iter(find_julias()), None))
    monkeypatch.setenv("PYQAD_PYTHON", sys.executable)
    (checkout / "Project.toml").write_text('[deps]\nBSON = "fbb218c0-5317-5bc6-957e-2ee96dd4b1f0"\n')
    monkeypatch.setenv("JULIA_DEPOT_PATH", f"{checkout / 'depot'}{os.pathsep}")
    assert main(["doctor", "--julia", julia, "--checkout", str(checkout)]) == 1
    printed = capsys.readouterr().out
    assert re.search("PROBLEM (packages|transport)", printed)
    assert "note    checkout" in printed
    assert f"ok      Julia calls  {sys.executable}" in printed
    assert str(PACKAGE) in printed

    monkeypatch.setenv("PYQAD_PYTHON", str(checkout / "python"))
    assert main(["doctor", "--julia", julia]) == 1
    printed = capsys.readouterr().out
    assert f"export PYQAD_PYTHON={sys.executable}" in printed
    assert "PROBLEM checkout" in printed


def test_names_in_upstreams_tree():
    methods = [("MAF", "0:1", "train"), ("MAF", "0.05:0.1", "train"), ("MAF", "0:1", "upstream")]
    names = {upstream_name(*method) for method in [*methods, ("native-MAF", "", "train")]}
    assert names == {"pyqad-MAF-0-1", "pyqad-MAF-0.05-0.1", "pyqad-MAF-0-1-upstream-scaling", "native-MAF"}
    assert [path_segment(name) for name in ("..", "a/b", "a%2Fb")] == ["%2E%2E", "a%2Fb", "a%252Fb"]


def test_a_grid_point_is_one_configuration():
    grid = Grid({"hdim": [64, 16, 32], "act": ["relu", None], "lr": [0.1], "init_seed": range(10**8)})
    assert grid.dimensions() == {"position_hdim": (3, True), "position_act": (2, False)}
    point = {"position_hdim": 2, "position_act": 1}
    config = grid.draw(point)
    assert config.items() >= {"hdim": 64, "act": None, "lr": 0.1}.items()
    assert grid.point(config) == point
    assert len({grid.draw(point)["init_seed"] for _ in range(3)}) > 1


def test_both_environments_for_a_current_julia_agree():
    project = tomllib.loads((ROOT / "Project.toml").read_text())
    packages = json.loads((ROOT / "pyqad/juliapkg.json").read_text())["packages"]
    assert project["deps"].pop("PyQAD") == tomllib.loads((PACKAGE / "Project.toml").read_text())["uuid"]
    assert packages == {
        name: {"uuid": uuid} | (project["sources"].get(name) or {"version": project["compat"][name]})
        for name, uuid in project["deps"].items()
    }


def test_the_keywords_of_upstreams_scripts_are_translated():
    X = np.random.default_rng(0).normal(size=(40, 3))

    def scores(model, **parameters):
        job = {"model": model, "parameters": parameters | {"init_seed": 1}, "X": X, "X_val": X, "anomalies": None}
        (fitted,) = endpoint.fit([job])
        return endpoint.OBJECTS.pop(fitted["token"]).anomaly_score(X).tolist()

    theirs = {"lr_svdd": 0.01, "batch_size": 8, "iters": 3, "ae_iters": 3, "check_every": 1, "ae_check_every": 1}
    ours = scores("DeepSVDD", lr=0.01, batchsize=8, max_iter=3, ae_iters=3, check_interval=1)
    assert scores("DeepSVDD", **theirs, lr_ae=0.01) == ours != scores("DeepSVDD", **theirs, lr_ae=0.001)
    assert scores("SPTN", activation="identity", unitary="butterfly", max_iter=2) == scores("SPTN", max_iter=2)
    with pytest.raises(ValueError, match="no choice of activation"):
        endpoint.check("SPTN", {"activation": "tanh"})
    with pytest.raises(TypeError, match="only one"):
        endpoint.check("MAF", {"batch_size": 8, "batchsize": 8})
