"""Makes an environment with the lowest version of each dependency that pyproject.toml allows.

Usage: python scripts/install_lowest.py FOLDER. The environment borrows this Python's PyTorch, since any other
release is a download of several gigabytes.
"""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


def lowest_requirements() -> list[str]:
    """List the dependencies and the extras, each at its lower bound.

    The tools of the tests need no bound. Those of development and of the documentation site are left out.
    """
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    groups = {"dependencies": project["dependencies"], **project["optional-dependencies"], "dev": [], "docs": []}
    lowest = []
    for group, requirement in ((group, Requirement(line)) for group, lines in groups.items() for line in lines):
        bounds = [each.version for each in requirement.specifier if each.operator in (">=", "~=", "==")]
        if not bounds and group != "test":
            sys.exit(f"pyproject.toml gives {requirement.name} no lowest version; add one with >=")
        if bounds and requirement.name != "torch":
            requirement.specifier &= f"=={bounds[0]}"
        if requirement.name != project["name"]:
            lowest.append(str(requirement))
    return lowest


def install(folder: Path) -> None:
    venv.create(folder, clear=True, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    torch = distribution("torch")
    for name in {file.parts[0] for file in torch.files or ()} - {"..", "__pycache__"}:
        (packages / name).symlink_to(str(torch.locate_file(name)))
    (packages / "pyqad.pth").write_text(str(ROOT))
    pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin" / "python")]
    subprocess.run([*pip, "install", "--quiet", "--no-compile", *lowest_requirements()], check=True)


if __name__ == "__main__":
    install(Path(sys.argv[1]).resolve())
