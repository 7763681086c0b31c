"""Finding Julia, PyQAD.jl and the checkout of GenerativeAD.jl."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

REPOSITORY = "https://github.com/aicenter/GenerativeAD.jl"
COMMIT = "fb7ba28"  # the commit of GenerativeAD.jl against which the bridge is tested

Location = str | os.PathLike[str]


class Julia(NamedTuple):
    """An installed Julia.

    Attributes
    ----------
    executable : str
        The absolute path of its program.
    version : tuple of int
        Its version, such as (1, 6, 7).
    """

    executable: str
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"Julia {'.'.join(map(str, self.version))} at {self.executable}"


def julia_package() -> Path:
    """Return the folder of PyQAD.jl, which lies inside an installed pyqad, or beside the package in a clone."""
    installed = Path(__file__).parents[1] / "julia"
    return installed if installed.is_dir() else Path(__file__).parents[2] / "julia"


def find_checkout(checkout: Location | None) -> Path:
    """Return the given folder of GenerativeAD.jl, or that in PYQAD_GENERATIVEAD, after checking that it is one."""
    given = checkout or os.environ.get("PYQAD_GENERATIVEAD")
    advice = f"Clone {REPOSITORY} at commit {COMMIT}, and give its folder as --checkout or PYQAD_GENERATIVEAD."
    if not given:
        raise FileNotFoundError(f"no checkout of GenerativeAD.jl is given. {advice}")
    folder = Path(given).expanduser().resolve()
    if not (folder / "src" / "GenerativeAD.jl").is_file():
        raise FileNotFoundError(f"{folder} is no checkout of GenerativeAD.jl: it has no src/GenerativeAD.jl. {advice}")
    return folder


def chosen_julia(julia: Location | None) -> Julia | None:
    """Return the given Julia, or that in PYQAD_JULIA, or None if the user has named none."""
    given = julia or os.environ.get("PYQAD_JULIA")
    return _named(given, ". Give its executable as --julia or PYQAD_JULIA.") if given else None


def julia_on_path() -> Julia | None:
    """Return the Julia on PATH, if there is one."""
    executable = shutil.which("julia")
    return None if executable is None else _described(executable)


def julia_for_juliacall() -> Julia | None:
    """Return the Julia that the settings of juliacall or juliapkg name, if they name one."""
    for variable in ("PYTHON_JULIACALL_EXE", "PYTHON_JULIAPKG_EXE"):
        if named := os.environ.get(variable):
            return _named(named, f", which {variable} names. Correct or unset that.")
    return None


def _named(julia: Location, advice: str) -> Julia:
    if (executable := shutil.which(Path(julia).expanduser())) is None:
        raise FileNotFoundError(f"there is no Julia at {julia}{advice}")
    return _described(executable)


def _described(executable: str) -> Julia:
    printed = subprocess.run([executable, "--version"], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if (version := re.search(r"julia version (\d+)\.(\d+)\.(\d+)", printed.stdout)) is None:
        raise OSError(f"{executable} is no working Julia: --version gave {printed.stdout + printed.stderr!r:.200}")
    return Julia(os.path.abspath(executable), tuple(map(int, version.groups())))
