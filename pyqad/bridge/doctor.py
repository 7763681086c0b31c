"""The checks of `pyqad doctor`. Each one either describes what it has found, or says how to mend what is missing."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from typing import NamedTuple

from pyqad import __version__
from pyqad.bridge import locations
from pyqad.bridge.locations import Julia, Location
from pyqad.bridge.transport.routes import BOTH_WAYS, choose_route

ROUND_TRIP = "push!(LOAD_PATH, ARGS[1]); import PyQAD; print(PyQAD.status().python)"


class Finding(NamedTuple):
    """The outcome of one check.

    Attributes
    ----------
    subject : str
        What was checked.
    text : str
        What was found, or what is wrong and how to mend it.
    ok : bool
        Whether the check has passed.
    """

    subject: str
    text: str
    ok: bool


def examine(checkout: Location | None, julia: Location | None, *, load: bool) -> Iterator[Finding]:
    """Check everything that the bridge needs.

    Parameters
    ----------
    checkout, julia : str or path or None
        The folder of GenerativeAD.jl and Julia's executable, as for `connect`.
    load : bool
        Whether to load the library too, which may take minutes and may install Julia packages.

    Yields
    ------
    Finding
        The outcome of each check, as soon as it is known.
    """
    checks: dict[str, Callable[[], object]] = {
        "pyqad": lambda: f"{__version__} on Python {platform.python_version()} at {sys.executable}",
        "torch": lambda: metadata.version("torch"),
        "juliacall": _juliacall,
        "PyQAD.jl": locations.julia_package,
        "Julia": lambda: _julia(julia),
        "Julia calls": lambda: _round_trip(_julia(julia)),
        "checkout": lambda: _checkout(checkout),
        "transport": lambda: choose_route(locations.find_checkout(checkout), julia).description,
    }
    if load:
        checks["library"] = lambda: _library(checkout, julia)
    for subject, check in checks.items():
        try:
            yield Finding(subject, str(check()), True)
        except (OSError, ImportError, NotImplementedError) as error:
            yield Finding(subject, str(error), False)


def _juliacall() -> str:
    try:
        return metadata.version("juliacall")
    except metadata.PackageNotFoundError:
        return "not installed; only Julia 1.10 and later need it: pip install 'pyqad[julia]'"


def _julia(julia: Location | None) -> Julia:
    found = locations.chosen_julia(julia or os.environ.get("PYQAD_JULIA") or os.environ.get("PYTHON_JULIACALL_EXE"))
    if (found := found or locations.julia_on_path()) is None:
        raise FileNotFoundError(f"Julia is not on PATH. {BOTH_WAYS}")
    return found


def _round_trip(julia: Julia) -> str:
    """Have Julia start a Python with pyqad, and return the path of that Python."""
    command = [julia.executable, "--startup-file=no", "-e", ROUND_TRIP, str(locations.julia_package())]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        reason = done.stderr.partition("Stacktrace:")[0].strip()
        raise ChildProcessError(f"{reason}\nThis Python has pyqad: export PYQAD_PYTHON={sys.executable}")
    return done.stdout


def _checkout(checkout: Location | None) -> str:
    folder = locations.find_checkout(checkout)
    try:
        commit = subprocess.run(["git", "-C", folder, "rev-parse", "HEAD"], capture_output=True, text=True).stdout
    except FileNotFoundError:
        commit = ""
    if commit.startswith(locations.COMMIT):
        return f"{folder}, at the tested commit {locations.COMMIT}"
    return f"{folder}, at {commit[:7] or 'an unknown commit'}; the tested commit is {locations.COMMIT}"


def _library(checkout: Location | None, julia: Location | None) -> str:
    from pyqad.bridge.generativead.library import GenerativeAD

    with GenerativeAD(checkout, julia) as library:
        found = library.contents
    extent = "whole" if found["whole"] else "in part"
    return f"loads {extent} on Julia {found['julia']}; its models: {', '.join(sorted(found['natives']))}"
