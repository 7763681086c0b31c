"""The real library on a current Julia, in one process with Python through juliacall and PythonCall.jl."""

import sys

import pytest
from julias import PACKAGE, installation, run


@pytest.fixture
def env():
    return installation("PYQAD_TEST_JULIACALL", "juliacall with the library's packages")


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
look = Main.seval('PyQAD.server_in_process((_, a) -> (Int(pointer(a["X"])), size(a["X"]), global Y = ones(4, 5)))')
address, size, Y = look({"operation": "", "arguments": {"X": X}})["value"]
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
