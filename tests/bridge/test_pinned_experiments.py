"""Julia drives Python from within the real, pinned GenerativeAD.jl."""

import sys
from pathlib import Path

import numpy as np
import pytest
from julias import PACKAGE, installation, run

import pyqad

LOAD_AGAIN = """
push!(LOAD_PATH, ARGS[1])
using StatsBase, BSON, PyQAD
saved = BSON.load(ARGS[2])
exit(predict(saved[:model], saved[:X]) == saved[:scores] ? 0 : 1)
"""


@pytest.fixture
def env():
    return installation("PYQAD_TEST_PINNED", "the pinned library")


def test_a_julia_session(env, tmp_path):
    julia = [env["PYQAD_JULIA"], "--startup-file=no", f"--project={env['PYQAD_GENERATIVEAD']}"]
    printed = run([*julia, Path(__file__).with_name("pinned_session.jl"), PACKAGE, tmp_path], env)
    assert printed.count("Fitted GP") == 3
    run([*julia, "-e", LOAD_AGAIN, PACKAGE, tmp_path / "model.bson"], env)

    runs = pyqad.read_results(tmp_path / "pyqad")
    assert runs.value_counts(["modelname", "status"]).to_dict() == {
        ("MAF", "ok"): 12,
        ("OCSVM", "ok"): 12,
        ("Distance", "ok"): 2,
        ("Unruly", "failed"): 1,
    }
    assert runs.query("status == 'ok'")["upstream_val_auc"].notna().all()


def test_a_wrapper_runs_as_run_parallel_calls_it(env, tmp_path):
    datadir = tmp_path / "it's $data"
    wrappers = ["wrappers", "--models", "sptn", "--intervals", "0.05:0.1", "--out", tmp_path]
    run([sys.executable, "-m", "pyqad", *wrappers, "--", "--datadir", datadir, "--fix", "max_iter=20"], env)
    run(["./pyqad-SPTN-0.05-0.1_run.sh", 2, "iris", "random"], env, cwd=tmp_path)

    runs = pyqad.read_results(datadir / "pyqad")
    assert runs[["modelname", "interval", "status"]].values.tolist() == [["SPTN", "0.05:0.1", "ok"]] * 2
    (saved,) = datadir.glob("experiments/tabular/pyqad-SPTN-0.05-0.1/iris/seed=1/model_*.h5")
    assert np.isfinite(pyqad.load(saved).anomaly_score(np.zeros((1, 4)))).all()
