"""Choosing how Python reaches Julia.

Julia normally runs as a child process behind a pipe, where it cannot clash with the libraries that Python has loaded.
An old Julia gets the checkout's pinned packages, and a current one those that juliapkg installs. Only a Julia that the
user has already loaded, by importing juliacall, is called within this process.
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from pyqad.bridge.installation import PROGRAM, Installation
from pyqad.bridge.locations import Julia, Location, chosen_julia, julia_for_juliacall, julia_on_path, julia_package
from pyqad.bridge.transport import Transport
from pyqad.bridge.transport.in_process import InProcess
from pyqad.bridge.transport.pipe import JuliaProcess

OLDEST_JULIA = (1, 5)
OLDEST_FOR_JULIACALL = (1, 10)
SERVE = "push!(LOAD_PATH, ARGS[1]); import PyQAD; PyQAD.serve(PyQAD.handle_library_request)"
CAN_LOAD_CURL = '!Sys.islinux() || Libc.Libdl.dlopen("libcurl.so.4"; throw_error=false) !== nothing'
BOTH_WAYS = (
    "For the whole pinned library, give a Julia 1.6 as --julia or PYQAD_JULIA. "
    "For a current Julia, run: pip install 'pyqad[julia]'"
)


class Route(NamedTuple):
    """A way to reach Julia.

    Attributes
    ----------
    description : str
        The way in words, for the user.
    open : callable
        Makes the transport.
    julia : Julia or None
        The Julia, unless it is left to juliapkg.
    project : Path or Installation
        The project with the library's packages: a folder that the user fills, or one that juliapkg does.
    """

    description: str
    open: Callable[[], Transport]
    julia: Julia | None
    project: Path | Installation


def choose_route(checkout: Path, julia: Location | None) -> Route:
    """Decide how to reach the given Julia, or the default one, with this checkout. Nothing is started yet."""
    if os.name != "posix":
        raise NotImplementedError("the Julia bridge needs Linux or macOS; on Windows, use WSL")
    found = find_julia(julia)
    if found and found.version < OLDEST_FOR_JULIACALL:
        return _pipe(found, checkout)
    juliacall = sys.modules.get("juliacall")
    if found and juliacall and os.path.samefile(found.executable, _executable_of(juliacall)):
        project = Path(juliacall.Main.seval("dirname(Base.active_project())"))
        # The library's packages load Julia's libcurl, which fails once Python has loaded an older OpenSSL.
        if juliacall.Main.seval(CAN_LOAD_CURL):
            return Route("juliacall, in this process", InProcess, found, project)
        return _pipe(found, project)
    if found and (own_project := os.environ.get("PYTHON_JULIACALL_PROJECT")):
        return _pipe(found, Path(own_project).absolute())
    if find_spec("juliapkg") is None:
        problem = f"{found} needs juliapkg, which is not installed" if found else "Julia is not on PATH"
        raise FileNotFoundError(f"{problem}. {BOTH_WAYS}")
    installation = Installation(found)
    transport = partial(JuliaProcess, _serving(PROGRAM), installation.settings)
    return Route(f"a pipe to {found or 'the Julia that juliapkg installs'}", transport, found, installation)


def find_julia(julia: Location | None) -> Julia | None:
    """Return the given Julia or the default one, after checking its version. None leaves the choice to juliapkg."""
    found = chosen_julia(julia)
    if found is None and (juliacall := sys.modules.get("juliacall")):
        found = chosen_julia(_executable_of(juliacall))
    if found is None:
        found = julia_on_path()
        if found is None or found.version >= OLDEST_FOR_JULIACALL:
            found = julia_for_juliacall() or found
    if found and found.version < OLDEST_JULIA:
        raise OSError(f"{found} is too old. {BOTH_WAYS}")
    return found


def _executable_of(juliacall: ModuleType) -> str:
    """Return the Julia that is in this process. juliacall's settings do not name one if Julia has started Python."""
    return juliacall.CONFIG.get("exepath") or juliacall.Main.seval('joinpath(Sys.BINDIR, "julia")')


def _pipe(julia: Julia, project: Path) -> Route:
    command = _serving([julia.executable, f"--project={project}"])
    return Route(f"a pipe to {julia}", partial(JuliaProcess, command, {}), julia, project)


def _serving(start: Sequence[str]) -> list[str]:
    return [*start, "--startup-file=no", "-e", SERVE, str(julia_package())]
