"""Choosing how Python reaches Julia.

GenerativeAD.jl's pinned packages need Julia 1.5 or 1.6, and juliacall needs 1.10 or later. So an old Julia is started
as a child and reached through a pipe, and a current one is reached through juliacall.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from pyqad.bridge.locations import Julia, Location, chosen_julia, julia_on_path, julia_package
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
    """

    description: str
    open: Callable[[], Transport]


def choose_route(checkout: Path, julia: Location | None) -> Route:
    """Decide how to reach the given Julia, or the default one, with this checkout. Nothing is started yet."""
    if os.name != "posix":
        raise NotImplementedError("the Julia bridge needs Linux or macOS; on Windows, use WSL")
    chosen, loaded = chosen_julia(julia), sys.modules.get("juliacall")
    found = chosen or (None if loaded else julia_on_path())
    if found and found.version < OLDEST_JULIA:
        raise OSError(f"{found} is too old. {BOTH_WAYS}")
    if found and found.version < OLDEST_FOR_JULIACALL:
        command = [found.executable, "--startup-file=no", f"--project={checkout}", "-e", SERVE, str(julia_package())]
        return Route(f"a pipe to {found}", partial(JuliaProcess, command, {}))
    settings = _juliacall_settings(chosen)
    if loaded and (chosen is None or _same_file(chosen.executable, loaded.CONFIG.get("exepath"))):
        # The library's packages load Julia's libcurl, which fails once Python has loaded an older OpenSSL.
        if loaded.Main.seval(CAN_LOAD_CURL):
            return Route("juliacall, in this process", InProcess)
        settings = _settings_of(loaded)
    if not loaded and find_spec("juliacall") is None:
        problem = f"{found} needs juliacall, which is not installed" if found else "Julia is not on PATH"
        raise FileNotFoundError(f"{problem}. {BOTH_WAYS}")
    # juliacall can crash a process that has already imported torch, pandas or ssl, so it gets a process of its own.
    command = [sys.executable, "-P", "-m", "pyqad.bridge.transport.in_process"]
    return Route("juliacall, in a process of its own", partial(JuliaProcess, command, settings))


def _juliacall_settings(julia: Julia | None) -> dict[str, str]:
    """Return the environment variables that make juliacall use this Julia."""
    if julia is None:
        return {}
    # With a project of the user's own, juliacall bypasses juliapkg.
    variable = "PYTHON_JULIACALL_EXE" if "PYTHON_JULIACALL_PROJECT" in os.environ else "PYTHON_JULIAPKG_EXE"
    return {variable: julia.executable}


def _settings_of(juliacall: ModuleType) -> dict[str, str]:
    """Return the environment variables that give another process the same Julia and project as this one has."""
    executable, project = juliacall.CONFIG.get("exepath"), juliacall.CONFIG.get("project")
    return {"PYTHON_JULIACALL_EXE": executable, "PYTHON_JULIACALL_PROJECT": project} if executable and project else {}


def _same_file(first: str, second: str | None) -> bool:
    return second is not None and os.path.realpath(first) == os.path.realpath(second)
