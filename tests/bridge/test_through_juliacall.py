"""The real library on a current Julia, through juliacall and PythonCall.jl."""

import sys

import nbformat
import pytest
from julias import PACKAGE, PATIENCE, TINY, installation, run
from nbclient import NotebookClient

import pyqad


@pytest.fixture
def env():
    return installation("PYQAD_TEST_JULIACALL", "juliacall with the library's packages")


def test_a_notebook_that_imported_torch_first(env, tmp_path):
    cells = [
        "import torch, pandas, ssl, sys, pyqad, pyqad.bridge",
        f"""pyqad.study(
            "out", host="generativead", datasets="wine", models=[*{list(TINY)}, "native-knn"], space={TINY},
            samples=1, seeds=3, workers=1, progress=False)""",
        "assert 'juliacall' not in sys.modules; print(len(pyqad.bridge.connect().compute_stats('out')))",
        "pyqad.bridge.connect().load_data('no such set')",
        "pyqad.study('out', host='generativead', models='native-MAF')",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=PATIENCE, allow_errors=True).execute(cwd=str(tmp_path), env=env)
    _, study, stats, unknown, native = (str(cell.outputs) for cell in notebook.cells)
    assert "through juliacall, in a process of its own" in study, study
    assert "'27\\n'" in stats, study + stats
    assert "JuliaError" in unknown
    assert "basics.jl" in unknown
    assert "needs the whole pinned library" in native

    runs = pyqad.read_results(tmp_path / "out")
    assert runs["status"].tolist() == ["ok"] * 27
    assert set(runs["modelname"]) == {*TINY, "native-knn"}
    assert (runs["upstream_tst_auc"] - runs["tst_auc"]).abs().max() < 0.06  # upstream samples its curves


IN_PROCESS = """
import sys
from juliacall import Main
Main.seval("import LibCURL_jll")  # before Python loads its own OpenSSL
import numpy as np
import pyqad
from pyqad.bridge import connect

runs = pyqad.study(sys.argv[1], host="generativead", datasets="iris", models="knn,native-knn", seeds=1, workers=1)
assert runs["status"].tolist() == ["ok"] * len(runs) and runs["upstream_val_auc"].notna().all()
assert "in this process" in repr(connect())

X = np.arange(6.0).reshape(2, 3)
look = Main.seval('PyQAD.server_in_process((_, a, _) -> (Int(pointer(a["X"])), size(a["X"]), global Y = ones(4, 5)))')
address, size, Y = look({"operation": "", "arguments": {"X": X}, "dropped": []})["value"]
assert (address, size) == (X.ctypes.data, (3, 2))
assert (Y.ctypes.data, Y.shape) == (Main.seval("Int(pointer(Y))"), (5, 4))
"""


def test_a_loaded_juliacall_is_used_and_copies_no_array(env, tmp_path):
    run([sys.executable, "-c", IN_PROCESS, tmp_path], env)


def test_the_library_loads_after_juliacall_and_then_pythons_openssl(env):
    code = "import juliacall, ssl, pyqad.bridge; assert len(pyqad.bridge.connect().load_data('iris').train.X) == 60"
    run([sys.executable, "-c", code], env)


def test_julia_calls_python_in_process(env):
    del env["PYQAD_PYTHON"]
    code = """
import sys
from juliacall import Main
Main.seval("folder -> push!(LOAD_PATH, folder)")(sys.argv[1])
Main.include(sys.argv[1] + "/test/runtests.jl")
assert Main.seval("PyQAD.status().transport == :in_process")
"""
    run([sys.executable, "-c", code, PACKAGE], env)


def test_the_experiment_script_on_a_current_julia(env, tmp_path):
    julia = [env["PYTHON_JULIACALL_EXE"], f"--project={env['PYTHON_JULIACALL_PROJECT']}"]
    run([*julia, PACKAGE / "scripts/experiment.jl", 2, "iris", "--model", "knn", "--datadir", tmp_path], env)
    assert pyqad.read_results(tmp_path / "pyqad")["upstream_tst_auc"].notna().tolist() == [True, True]
    assert len(list(tmp_path.glob("experiments/tabular/pyqad-KNN/iris/seed=*/run=*.bson"))) == 2
