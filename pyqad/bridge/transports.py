"""Choosing how Python reaches Julia."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Protocol

from pyqad.bridge.child import Child
from pyqad.bridge.in_process import InProcess
from pyqad.bridge.locations import Julia, Location, chosen_julia, julia_on_path, julia_package
from pyqad.bridge.wire import Message

OLDEST_JULIA = (1, 5)
OLDEST_FOR_JULIACALL = (1, 10)
SERVE = "push!(LOAD_PATH, ARGS[1]); import PyQAD; PyQAD.serve(PyQAD.handle_library_request)"
CAN_LOAD_CURL = '!Sys.islinux() || Libc.Libdl.dlopen("libcurl.so.4"; throw_error=false) !== nothing'
BOTH_WAYS = (
    "For the whole pinned library, give a Julia 1.6 as --julia or PYQAD_JULIA. "
    "For a current Julia, run: pip install 'pyqad[julia]'"
)


class Transport(Protocol):
    def exchange(self, message: Message) -> Message: ...

    def close(self) -> None: ...


class Route(NamedTuple):
    description: str
    open: Callable[[], Transport]


def choose_route(checkout: Path, julia: Location | None) -> Route:
    """The pipe for a Julia that is too old for juliacall, else juliacall. Nothing is started yet."""
    if os.name != "posix":
        raise NotImplementedError("the Julia bridge needs Linux or macOS; on Windows, use WSL")
    chosen, loaded = chosen_julia(julia), sys.modules.get("juliacall")
    found = chosen or (None if loaded else julia_on_path())
    if found and found.version < OLDEST_JULIA:
        raise OSError(f"{found} is too old. {BOTH_WAYS}")
    if found and found.version < OLDEST_FOR_JULIACALL:
        command = [found.executable, "--startup-file=no", f"--project={checkout}", "-e", SERVE, str(julia_package())]
        return Route(f"a pipe to {found}", partial(Child, command, {}))
    settings = _juliacall_settings(chosen)
    if loaded and (chosen is None or _same_file(chosen.executable, loaded.CONFIG.get("exepath"))):
        # The library's packages load Julia's libcurl, which fails once Python has loaded an older OpenSSL.
        if loaded.Main.seval(CAN_LOAD_CURL):
            return Route("juliacall, in this process", InProcess)
        settings = _settings_of(loaded)
    if not loaded and find_spec("juliacall") is None:
        problem = f"{found} needs juliacall, which is not installed" if found else "Julia is not on PATH"
        raise FileNotFoundError(f"{problem}. {BOTH_WAYS}")
    # Imported after torch, pandas or ssl, juliacall can take the whole process down.
    command = [sys.executable, "-P", "-m", "pyqad.bridge.juliacall_child"]
    return Route("juliacall, in a process of its own", partial(Child, command, settings))


def _juliacall_settings(julia: Julia | None) -> dict[str, str]:
    if julia is None:
        return {}
    # With a project of the user's own, juliacall bypasses juliapkg.
    variable = "PYTHON_JULIACALL_EXE" if "PYTHON_JULIACALL_PROJECT" in os.environ else "PYTHON_JULIAPKG_EXE"
    return {variable: julia.executable}


def _settings_of(juliacall: ModuleType) -> dict[str, str]:
    executable, project = juliacall.CONFIG.get("exepath"), juliacall.CONFIG.get("project")
    return {"PYTHON_JULIACALL_EXE": executable, "PYTHON_JULIACALL_PROJECT": project} if executable and project else {}


def _same_file(first: str, second: str | None) -> bool:
    return second is not None and os.path.realpath(first) == os.path.realpath(second)
