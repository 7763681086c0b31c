"""The checks of `pyqad doctor`. Each one either describes what it has found, or says how to mend what is missing."""

import platform
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from pyqad import __version__
from pyqad.bridge import locations
from pyqad.bridge.installation import Installation, required_packages
from pyqad.bridge.locations import Julia, Location
from pyqad.bridge.transport.crashes import without_frames
from pyqad.bridge.transport.routes import OLDEST_FOR_JULIACALL, Route, choose_route, find_julia

ROUND_TRIP = "push!(LOAD_PATH, ARGS[1]); import PyQAD; print(PyQAD.status().python)"
MISSING_PACKAGES = 'join(stdout, filter(name -> Base.find_package(name) === nothing, ARGS), ", ")'
NEWEST_FOR_PINNED = (1, 6)


class Finding(NamedTuple):
    """The outcome of one check.

    Attributes
    ----------
    subject : str
        What was checked.
    text : str
        What was found, or what is wrong and how to mend it.
    verdict : {"ok", "note", "PROBLEM"}
        A note is for what has not been checked or tested, and may or may not work.
    """

    subject: str
    text: str
    verdict: Literal["ok", "note", "PROBLEM"]


class Note(NamedTuple):
    """What a check returns if it has neither passed nor failed."""

    text: str


def examine(checkout: Location | None, julia: Location | None, *, load: bool) -> Iterator[Finding]:
    """Check everything that the bridge needs.

    Parameters
    ----------
    checkout, julia : str or path or None
        The folder of GenerativeAD.jl and Julia's executable, as for `connect`.
    load : bool
        Whether to load and use the library too, which may take minutes and may install Julia and its packages.

    Yields
    ------
    Finding
        The outcome of each check, as soon as it is known.
    """

    def route() -> Route:
        return choose_route(locations.find_checkout(checkout), julia)

    yield _check("pyqad", lambda: f"{__version__} on Python {platform.python_version()} at {sys.executable}")
    yield _check("torch", lambda: metadata.version("torch"))
    yield _check("PyQAD.jl", locations.julia_package)
    yield (found_julia := _check("Julia", lambda: _julia(julia)))
    yield (found_checkout := _check("checkout", lambda: _checkout(checkout)))
    if "PROBLEM" not in (found_julia.verdict, found_checkout.verdict):
        yield (transport := _check("transport", lambda: route().description))
        if transport.verdict != "PROBLEM":
            # The library comes first, since loading it installs the packages.
            yield _check("library", lambda: _library(checkout, julia) if load else Note("not tried; --load tries it"))
            yield _check("packages", lambda: _packages(route()))
    if found_julia.verdict != "PROBLEM":
        yield _check("Julia calls", lambda: _round_trip(find_julia(julia) or Installation(None).installed_julia()))


def _check(subject: str, check: Callable[[], object]) -> Finding:
    try:
        found = check()
    except (OSError, ValueError, ImportError, NotImplementedError) as error:
        return Finding(subject, without_frames(str(error)), "PROBLEM")
    return Finding(subject, found.text, "note") if isinstance(found, Note) else Finding(subject, str(found), "ok")


def _julia(julia: Location | None) -> Julia | Note:
    found = find_julia(julia) or Installation(None).installed_julia()
    if found is None:
        return Note("none is named or on PATH; with pyqad[julia] installed, juliapkg downloads one on first use")
    if NEWEST_FOR_PINNED < found.version[:2] < OLDEST_FOR_JULIACALL:
        return Note(f"{found} suits neither set-up: the pinned library needs 1.6, and a current Julia is 1.10 or later")
    return found


def _round_trip(julia: Julia | None) -> str | Note:
    """Have Julia start a Python with pyqad, and return the path of that Python."""
    if julia is None:
        return Note("not tried, since there is no Julia yet")
    try:
        return _run(julia, "-e", ROUND_TRIP, str(locations.julia_package()))
    except ChildProcessError as error:
        advice = f"This Python has pyqad: export PYQAD_PYTHON={shlex.quote(sys.executable)}"
        raise ChildProcessError(f"{error}\n{advice}") from None


def _checkout(checkout: Location | None) -> str | Note:
    folder = locations.find_checkout(checkout)
    try:
        commit = subprocess.run(["git", "-C", folder, "rev-parse", "HEAD"], capture_output=True, text=True).stdout
    except FileNotFoundError:
        commit = ""
    if commit.startswith(locations.COMMIT):
        return f"{folder}, at the tested commit {locations.COMMIT}"
    return Note(f"{folder}, at {commit[:7] or 'an unknown commit'}; the tested commit is {locations.COMMIT}")


def _packages(route: Route) -> str:
    """Check that Julia finds the packages that the library imports, without loading or installing any."""
    julia, project = route.julia, route.project
    if isinstance(project, Installation):
        if (julia := project.installed_julia()) is None:
            raise FileNotFoundError("not installed yet. To install them, run: pyqad doctor --load")
        project = project.project
    assert julia is not None
    if julia.version < OLDEST_FOR_JULIACALL:
        wanted, advice = _dependencies(project), "Pkg.instantiate()"
    else:
        wanted, advice = required_packages(), "Pkg.instantiate(), or add the packages of pyqad's juliapkg.json,"
    if missing := _run(julia, f"--project={project}", "-e", MISSING_PACKAGES, *wanted):
        raise FileNotFoundError(f"{project} lacks {missing}. Run {advice} in that project.")
    return f"installed in {project}"


def _dependencies(project: Path) -> list[str]:
    return list(tomllib.loads((project / "Project.toml").read_text()).get("deps", {}))


def _library(checkout: Location | None, julia: Location | None) -> str:
    """Load the library, and have it split a data set and compute metrics, as every study does."""
    from pyqad.bridge.generativead.library import GenerativeAD

    with GenerativeAD(checkout, julia) as library:
        found = library.contents
        rows, labels = library.load_data("iris").test
        scores = rows[:, 0]
        library.compute_stats({"val_scores": scores, "val_labels": labels, "tst_scores": scores, "tst_labels": labels})
    extent = "whole" if found["whole"] else "in part"
    return f"loads {extent} on Julia {found['julia']}; its models: {', '.join(sorted(found['natives']))}"


def _run(julia: Julia, *arguments: str) -> str:
    """Return what Julia prints when it is given these arguments."""
    command = [julia.executable, "--startup-file=no", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise ChildProcessError(done.stderr.strip() or f"{julia} ended with status {done.returncode}")
    return done.stdout
