"""Having juliapkg install the library's packages for a current Julia, and starting Julia with them.

They get a project of their own. juliacall's project would also have to hold PythonCall.jl and an OpenSSL no newer than
Python's, which is impossible for Julia 1.12 and a Python on OpenSSL 3.0. A Julia behind a pipe needs neither.

juliapkg reads its settings once for each process, so it is used only by this module run as a program.
"""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pyqad.bridge.locations import Julia, chosen_julia

REQUIREMENTS = Path(__file__).resolve().parents[1] / "juliapkg.json"
PROGRAM = (sys.executable, "-P", "-m", "pyqad.bridge.installation")
ONLY_LOOK = "--only-look"


class Installation(NamedTuple):
    """A Julia project that juliapkg fills on first use.

    Attributes
    ----------
    julia : Julia or None
        The Julia that it is for. With None, juliapkg downloads one.
    """

    julia: Julia | None

    @property
    def project(self) -> Path:
        """The project's folder. Each Julia and each copy of pyqad has its own, so that none disturbs another."""
        if given := os.environ.get("PYTHON_JULIAPKG_PROJECT"):
            return Path(given).expanduser().absolute()
        # It lies in the depot that holds its packages, so that it is filled again if that depot is changed or removed.
        depot = os.environ.get("JULIA_DEPOT_PATH", "").split(os.pathsep)[0] or "~/.julia"
        # New requirements get a new project, since juliapkg keeps the old manifest, and Julia fails if that conflicts.
        digest = hashlib.sha256(os.fsencode(f"{REQUIREMENTS} {self.julia}") + REQUIREMENTS.read_bytes()).hexdigest()[:8]
        return Path(depot).expanduser().absolute() / "environments" / f"pyqad-{digest}"

    @property
    def settings(self) -> dict[str, str]:
        """The environment variables for `PROGRAM`, which installs what is missing and then becomes Julia."""
        executable = {"PYTHON_JULIAPKG_EXE": self.julia.executable} if self.julia else {}
        return {"PYTHON_JULIAPKG_PROJECT": str(self.project)} | executable

    def installed_julia(self) -> Julia | None:
        """Return the project's Julia, or None if juliapkg has not filled the project. This installs nothing."""
        if not self.project.is_dir():
            return None
        done = subprocess.run([*PROGRAM, ONLY_LOOK], env=os.environ | self.settings, capture_output=True, text=True)
        if done.returncode:
            raise ChildProcessError(done.stderr.strip())
        return chosen_julia(done.stdout) if done.stdout else None


def required_packages() -> list[str]:
    """Return the names of the packages that the library needs on a current Julia."""
    return list(json.loads(REQUIREMENTS.read_text())["packages"])


def main(arguments: Sequence[str]) -> None:
    """Install what is missing, and replace this process by Julia with these arguments."""
    try:
        import juliapkg
    except (ImportError, ValueError) as error:  # it checks its environment variables as it is imported
        sys.exit(f"ERROR: juliapkg cannot start: {error}")

    # juliapkg gathers the requirements of every package on the path, juliacall's among them.
    sys.path[:] = [*(entry for entry in sys.path if not _has_requirements(Path(entry))), str(REQUIREMENTS.parent)]
    if list(arguments) == [ONLY_LOOK]:
        print(juliapkg.executable() if juliapkg.resolve(dry_run=True) else "", end="")
        return
    try:
        executable, project = juliapkg.executable(), juliapkg.project()
    except subprocess.CalledProcessError:  # Julia has printed the cause
        sys.exit("juliapkg could not install the library's Julia packages. The first use needs the internet.")
    except Exception as error:  # juliapkg raises no narrower kind
        sys.exit(f"ERROR: juliapkg could not set up Julia: {error}\nGive an installed Julia as --julia or PYQAD_JULIA.")
    if not any(Path(project).glob("*Manifest*.toml")):
        sys.exit(f"ERROR: no packages are installed in {project}. Run once without PYTHON_JULIAPKG_OFFLINE.")
    sys.stdout.flush()
    os.execv(executable, [executable, f"--project={project}", *arguments])


def _has_requirements(folder: Path) -> bool:
    return (folder / REQUIREMENTS.name).is_file() or any(folder.glob(f"*/{REQUIREMENTS.name}"))


if __name__ == "__main__":
    main(sys.argv[1:])
