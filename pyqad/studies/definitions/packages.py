"""Telling whose code a module is: pyqad's, an installed package's, or the user's own.

The version of an installed package describes its code. The user's own code has to be looked into.
"""

import json
import sys
from functools import cache
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

STANDARD_LIBRARY = Path(json.__file__).resolve().parents[1]


def top_level(module: str | None) -> str:
    """Return the first part of a dotted module name."""
    return (module or "").partition(".")[0]


def is_pyqad(module: str | None) -> bool:
    """Tell whether the module is part of pyqad."""
    return top_level(module) == "pyqad"


def is_users(module: str | None) -> bool:
    """Tell whether the module belongs neither to pyqad, nor to Python, nor to an installed package."""
    return not is_pyqad(module) and release_of(module) is None


def release_of(module: str | None) -> str | None:
    """Return the version of the package that a module is part of, without importing anything.

    It is "python" for the standard library, and None for the user's own code.
    """
    name = top_level(module)
    if name in ("", "__main__"):
        return None
    loaded = sys.modules.get(name)
    spec = getattr(loaded, "__spec__", None) if loaded else find_spec(name)
    if spec is None:
        return None
    if spec.origin in ("built-in", "frozen"):
        return "python"
    place = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return _release_at(place) if place else None


@cache
def _release_at(place: str) -> str | None:
    path = Path(place)
    if STANDARD_LIBRARY in (folder := path.parent.resolve(), folder.parent) and folder.name != "site-packages":
        return "python"
    owners = [each for each in _owners(path.parent).get(path.name, ()) if not _is_from_local_folder(each)]
    # Builds of one release, such as PyTorch's +cpu and +cu130, are the same code.
    return " ".join(sorted(each.version.partition("+")[0] + _commit(each) for each in owners)) or None


@cache
def _owners(folder: Path) -> dict[str, list[Distribution]]:
    """Return the distributions that installed each entry of a folder. An editable install has no such entry."""
    owners: dict[str, list[Distribution]] = {}
    for each in distributions(path=[str(folder)]):
        entries = {line.partition(",")[0].partition("/")[0] for line in (each.read_text("RECORD") or "").splitlines()}
        if not entries and folder.name in ("site-packages", "dist-packages"):  # Debian and conda may keep no record
            entries = {*(each.read_text("top_level.txt") or "").split(), each.metadata["Name"]}
        for entry in entries:
            owners.setdefault(entry, []).append(each)
    return owners


def _origin(distribution: Distribution) -> dict:
    return json.loads(distribution.read_text("direct_url.json") or "{}")


def _commit(distribution: Distribution) -> str:
    return _origin(distribution).get("vcs_info", {}).get("commit_id", "")


def _is_from_local_folder(distribution: Distribution) -> bool:
    """Recognise `pip install .`, after which the code can change while the version stays the same."""
    origin = _origin(distribution)
    return "dir_info" in origin and Path(url2pathname(urlparse(origin["url"]).path)).is_dir()
