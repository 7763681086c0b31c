"""Julia drives Python over the pipe."""

import signal
import subprocess
import tomllib

import numpy as np
import psutil
import pytest
from julias import PACKAGE, environment, find_julias, have_ended, julia_command, require, run, wait_until

import pyqad
from pyqad.catalogue import MODELS
from pyqad.registry import find_factory, takes


@pytest.fixture(params=find_julias() or [None])
def julia(request):
    return require(request.param)


def test_the_package_passes_its_own_tests(julia):
    assert "chatter from C" in run(julia_command(julia, PACKAGE / "test/runtests.jl"))


def test_both_halves_have_one_version():
    assert tomllib.loads((PACKAGE / "Project.toml").read_text())["version"] == pyqad.__version__


EVERY_MODEL = """
using PyQAD
cd(ARGS[1])
X = reshape(reinterpret(Float64, read("rows")), 3, :)
for (name, model) in Dict({models})
    PyQAD.save("$name.h5", PyQAD.fit!(model, X).model)
    write(name, PyQAD.predict(PyQAD.load("$name.h5"), X))
end
"""


def test_every_registered_model_has_a_julia_type_that_runs(tmp_path):
    """A new model must join DETECTORS in julia/src/models.jl."""
    X = np.random.default_rng(0).normal(size=(40, 3))
    X.tofile(tmp_path / "rows")
    models, expected = [], {}
    for factory in map(find_factory, MODELS):
        keywords = {key: value for key, value in {"max_iter": 2, "random_state": 1}.items() if takes(factory, key)}
        name, written = factory.__name__, ", ".join(f"{key}={value}" for key, value in keywords.items())
        models.append(f'"{name}" => PyQAD.{name}(; {written})')
        expected[name] = factory(**keywords).fit(X).anomaly_score(X)
    julia = require(next(iter(find_julias()), None))
    run(julia_command(julia, "-e", EVERY_MODEL.format(models=", ".join(models)), tmp_path))
    for name, scores in expected.items():
        np.testing.assert_allclose(np.fromfile(tmp_path / name), scores, rtol=1e-5, err_msg=name)


FITS = """
using PyQAD
cd(ARGS[1])
matrix(T, name) = T.(reshape(reinterpret(Float64, read(name)), 6, :))
for T in (Float32, Float64)
    train, validation, square = matrix.(T, ("train", "validation", "square"))
    data = ((train, zeros(6)), (validation, [zeros(10); ones(10)]))
    model = PyQAD.MAF(; idim=6, interval=(0.05f0, 1), hdim=8, max_iter=5, random_state=1)
    info = PyQAD.fit!(model, data; lr=1f-2)
    @assert info.niter == length(info.history[:training_loss]) == 5 && info.npars > 0
    write("$T.scores", PyQAD.predict(info.model, square))
    PyQAD.save("$T.h5", model)
    write("$T.loaded", PyQAD.predict(PyQAD.load("$T.h5"), square))
end
train, square = matrix.(Float64, ("validation", "square"))
stack = [PyQAD.SPTN(; max_iter=5, random_state=seed) for seed in 1:2]
PyQAD.fit!(stack, [train, train])
write("stack.scores", PyQAD.predict(stack[2], square))
"""


def test_fit_and_predict_equal_the_direct_call(julia, tmp_path):
    rng = np.random.default_rng(0)
    tables = {"train": rng.normal(size=(6, 6)), "validation": rng.normal(size=(20, 6)), "square": rng.random((6, 6))}
    for name, table in tables.items():
        table.tofile(tmp_path / name)
    run(julia_command(julia, "-e", FITS, tmp_path))

    for name in ("Float32", "Float64"):
        train, validation, square = (table.astype(name.lower()) for table in tables.values())
        direct = pyqad.MAF(interval=(0.05, 1), hdim=8, max_iter=5, random_state=1, lr=1e-2)
        expected = direct.fit(train, X_val=validation[:10]).anomaly_score(square)
        np.testing.assert_array_equal(np.fromfile(tmp_path / f"{name}.scores"), expected)
        np.testing.assert_array_equal(np.fromfile(tmp_path / f"{name}.loaded"), expected)
        np.testing.assert_array_equal(pyqad.load(tmp_path / f"{name}.h5").anomaly_score(square), expected)
    stack = pyqad.fit_many([pyqad.SPTN(max_iter=5, random_state=seed) for seed in (1, 2)], [tables["validation"]] * 2)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "stack.scores"), stack[1].anomaly_score(tables["square"]))


HANG = """PyQAD.fit!(PyQAD.Model("user_models:Unruly"; act="hang", marker=ARGS[1]), ones(2, 2))"""
AS_IN_THE_REPL = f"""
ccall(:jl_exit_on_sigint, Cvoid, (Cint,), 0)
try {HANG} catch error; error isa InterruptException || rethrow() end
exit(PyQAD.status().pid == parse(Int, read(ARGS[1], String)) ? 1 : 42)
"""


@pytest.mark.parametrize(
    ("code", "stop", "status"),
    [(HANG, signal.SIGINT, None), (HANG, signal.SIGKILL, -9), (AS_IN_THE_REPL, signal.SIGINT, 42)],
    ids=["ctrl-c", "killed", "ctrl-c in the REPL"],
)
def test_stopping_julia_leaves_no_process(julia, tmp_path, code, stop, status):
    marker = tmp_path / "fitting"
    command = julia_command(julia, "-e", f"using PyQAD; {code}", marker)
    with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: marker.exists() or process.poll() is not None)
            children = psutil.Process(process.pid).children(recursive=True)
            assert int(marker.read_text()) in [child.pid for child in children]
            process.send_signal(stop)
            wait_until(lambda: process.poll() is not None and have_ended(children))
        finally:
            process.kill()
    assert status in (None, process.returncode)
