"""Studies to disturb, and comparing their folders. Light, for child processes import it."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from study_models import Stacked

import pyqad
from pyqad.evaluation.records import TIME_COLUMNS
from pyqad.store import folder as store_module

ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:3]))}


def blobs(rows=60):
    rng = np.random.default_rng(0)
    return pyqad.Dataset("blobs", rng.normal(size=(rows, 2)), rng.normal((3, 0), size=(rows // 2, 2)))


def study(out, **options):
    defaults = {"datasets": blobs(), "models": [Stacked], "samples": 6, "seeds": 2, "workers": 1, "progress": False}
    return pyqad.study(out, **defaults | options)


def merging_study(out, **options):
    """For a process of its own. It spends much of its time writing and merging."""
    store_module.PIECES_BETWEEN_MERGES = 2
    study(out, **options)


def gated(gate):
    return {"space": {"Stacked": Stacked.search_space | {"gate": [str(gate)]}}}


def start_study(out, **options):
    """In a process of its own, and a process group too, as from a shell."""
    script = f"import study_tools; study_tools.study({str(out)!r}, **{options!r})"
    return subprocess.Popen([sys.executable, "-c", script], env=ENVIRONMENT, start_new_session=True)


def assert_same_results(one, other):
    tables = [pyqad.read_results(each).drop(columns=list(TIME_COLUMNS)) for each in (one, other)]
    assert len(tables[0])
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    np.testing.assert_equal(*(pyqad.read_arrays(each, tables[0]["run_id"]) for each in (one, other)))


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def waiting_at(gate, count):
    """The processes at the gate, once there are so many."""
    wait_until(lambda: len(list(gate.glob("waiting-*"))) >= count)
    return [psutil.Process(int(path.name.split("-")[1])) for path in gate.glob("waiting-*")]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
