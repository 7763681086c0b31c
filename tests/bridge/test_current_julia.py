"""The real library on a current Julia, installed by juliapkg and reached through the pipe."""

import sys

import nbformat
import pytest
from julias import PACKAGE, PATIENCE, TINY, installation, run
from nbclient import NotebookClient

import pyqad


@pytest.fixture
def env():
    return installation("PYQAD_TEST_CURRENT", "a current Julia and juliapkg")


def test_the_first_install(env, tmp_path):
    env["PYTHON_JULIAPKG_PROJECT"] = str(tmp_path / "a new project")
    doctor = [sys.executable, "-m", "pyqad", "doctor"]
    assert "PROBLEM packages     not installed yet" in run(doctor, env, status=1)
    assert "ok      library      loads in part" in run([*doctor, "--load"], env)
    assert f"ok      packages     installed in {tmp_path}" in run(doctor, env)


def test_a_notebook_that_imported_torch_first(env, tmp_path):
    cells = [
        "import torch, pandas, ssl, sys, pyqad, pyqad.bridge",
        f"""pyqad.study(
            "out", host="generativead", datasets="wine", models=[*{list(TINY)}, "native-knn"], space={TINY},
            intervals="0:1", samples=1, seeds=3, workers=1, progress=False)""",
        "assert 'juliacall' not in sys.modules; print(len(pyqad.bridge.connect().compute_stats('out')))",
        "pyqad.bridge.connect().load_data('no such set')",
        "pyqad.study('out', host='generativead', models='native-MAF')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=PATIENCE, allow_errors=True).execute(cwd=str(tmp_path), env=env)
    _, study, stats, unknown, native = (str(cell.outputs) for cell in notebook.cells)
    assert "through a pipe to Julia 1.1" in study, study
    runs = pyqad.read_results(tmp_path / "out")
    assert runs["status"].tolist() == ["ok"] * 21  # on each seed, four densities and the three scores of kNN
    assert "'21\\n'" in stats, stats
    assert "JuliaError" in unknown
    assert "is no Loda set" in unknown
    assert "needs the whole pinned library" in native
    assert set(runs["modelname"]) == {*TINY, "native-knn"}
    assert (runs["upstream_tst_auc"] - runs["tst_auc"]).abs().max() < 0.06  # upstream samples its curves


def test_the_experiment_script_on_a_current_julia(env, tmp_path):
    report = run([sys.executable, "-m", "pyqad", "doctor", "--load"], env)
    project = report.partition("installed in ")[2].splitlines()[0]
    julia = [env["PYQAD_JULIA"], f"--project={project}"]
    run([*julia, PACKAGE / "scripts/experiment.jl", 2, "iris", "--model", "knn", "--datadir", tmp_path], env)
    assert pyqad.read_results(tmp_path / "pyqad")["upstream_tst_auc"].notna().tolist() == [True, True]
    assert len(list(tmp_path.glob("experiments/tabular/pyqad-KNN/iris/seed=*/run=*.bson"))) == 2
