"""Whose code a module is: pyqad's, an installed package's, which its version describes, or the user's own."""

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
    return (module or "").partition(".")[0]


def is_pyqad(module: str | None) -> bool:
    return top_level(module) == "pyqad"


def is_users(module: str | None) -> bool:
    return not is_pyqad(module) and release_of(module) is None


def release_of(module: str | None) -> str | None:
    """The version of the installed package that this module is part of, or None. It imports nothing."""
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
    """The distributions that installed each entry of a folder. Those installed as editable list no such entry."""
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
    """After `pip install .` the code changes while the version stays."""
    origin = _origin(distribution)
    return "dir_info" in origin and Path(url2pathname(urlparse(origin["url"]).path)).is_dir()
