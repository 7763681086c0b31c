"""Detectors by name. Nothing is imported until it is asked for."""

import inspect
from pkgutil import resolve_name

from pyqad.protocol import Factory

MODELS = {
    "maf": "pyqad:MAF",
    "realnvp": "pyqad:RealNVP",
    "sptn": "pyqad:SPTN",
    "ffjord": "pyqad:FFJORD",
    "knn": "pyqad:KNN",
    "ocsvm": "pyqad:OCSVM",
    "lof": "pyqad:LOF",
    "iforest": "pyqad:IForest",
}
UPSTREAM_NAMES = {"if": "iforest", "real_nvp": "realnvp"}


def find_factory(name: str) -> Factory:
    """A registered model, in any letter case, or any `package.module:callable`."""
    if ":" not in name:
        key = UPSTREAM_NAMES.get(name.lower(), name.lower())
        if key not in MODELS:
            raise ValueError(f"unknown model {name!r}; choose from {', '.join(MODELS)}, or give package.module:Class")
        return resolve_name(MODELS[key])
    try:
        return resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"cannot load the model {name!r}: {error}. Is its folder on PYTHONPATH?") from error


def takes(factory: Factory, keyword: str) -> bool:
    """Whether the factory names this keyword. Hosts pass `interval`, `random_state` and `device` only then."""
    return keyword in inspect.signature(factory).parameters
