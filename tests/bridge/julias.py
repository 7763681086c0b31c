"""Finding the Julias and the installations of GenerativeAD.jl that the bridge is tested against."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "julia"
USER_MODELS = PACKAGE / "test"
PATIENCE = 900  # seconds; only so that a hang ends
TINY = {name: {"max_iter": [20]} for name in ("MAF", "RealNVP", "SPTN", "FFJORD")}


def find_julias():
    listed = [path for path in os.environ.get("PYQAD_TEST_JULIAS", "").split(os.pathsep) if path]
    bundled = sorted(map(str, ROOT.glob(".tools/julia-*/bin/julia")))
    return listed or bundled or list(filter(None, [shutil.which("julia")]))


def require(julia):
    if julia is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("needs Julia: set PYQAD_TEST_JULIAS, or put julia on PATH")
    return julia


def installation(variable, what):
    """The environment after sourcing the shell file that `variable` names."""
    if not os.environ.get(variable):
        pytest.skip(f"needs {what}: set {variable} (docs/julia-setup.md)")
    command = ["bash", "-c", 'set -a; . "$0" >&2; env -0', os.environ[variable]]
    listed = subprocess.run(command, env=environment(), check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(entry.split("=", 1) for entry in listed.split("\0") if entry)


def environment():
    paths = [str(USER_MODELS), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYQAD_PYTHON": sys.executable, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}


def julia_command(julia, *arguments):
    """Unoptimised: optimising would take most of these short runs."""
    return [julia, "--startup-file=no", "-O0", f"--project={PACKAGE}", *map(str, arguments)]


def run(command, env=None, status=0, **options):
    """All that the command printed."""
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": PATIENCE}
    done = subprocess.run(list(map(str, command)), env=env or environment(), **options)
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE / 5
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True
