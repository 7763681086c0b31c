"""Detectors by name. Nothing is imported until it is asked for."""

import inspect
from functools import cache
from pkgutil import resolve_name
from typing import Any

from pyqad.protocol import Factory

MODELS = {
    "autodetector": "pyqad:AutoDetector",
    "maf": "pyqad:MAF",
    "realnvp": "pyqad:RealNVP",
    "sptn": "pyqad:SPTN",
    "ffjord": "pyqad:FFJORD",
    "planarflow": "pyqad:PlanarFlow",
    "radialflow": "pyqad:RadialFlow",
    "spn": "pyqad:SPN",
    "deepsvdd": "pyqad:DeepSVDD",
    "autoencoder": "pyqad:Autoencoder",
    "pca": "pyqad:PCA",
    "knn": "pyqad:KNN",
    "ocsvm": "pyqad:OCSVM",
    "lof": "pyqad:LOF",
    "iforest": "pyqad:IForest",
}
# Raise a revision whenever its numbers change: studies then do its runs again, and analyses leave out the old ones.
# tests/test_revisions.py fails until you do, and says how to record the new numbers.
REVISIONS = {
    "autodetector": 1,
    "maf": 1,
    "realnvp": 1,
    "sptn": 1,
    "ffjord": 1,
    "planarflow": 1,
    "radialflow": 1,
    "spn": 1,
    "deepsvdd": 1,
    "autoencoder": 1,
    "pca": 1,
    "knn": 1,
    "ocsvm": 1,
    "lof": 1,
    "iforest": 1,
    "foreign": 1,  # the adapter around the detectors of scikit-learn and PyOD
    "protocol": 1,  # what decides the runs of every model: a study's splits, its scaling and the metrics
}
PYOD_MODELS = {name.lower(): f"pyod.models.{name.lower()}:{name}" for name in ("HBOS", "LODA", "ABOD", "ECOD")}
ALIASES = {
    "auto": "autodetector",
    "if": "iforest",
    "real_nvp": "realnvp",
    "ae": "autoencoder",
    "planar": "planarflow",
    "radial": "radialflow",
}


def find_factory(name: str) -> Factory:
    """A registered model, in any letter case, or any `package.module:callable`."""
    known = MODELS | PYOD_MODELS
    path = name if ":" in name else known.get(ALIASES.get(name.lower(), name.lower()))
    if path is None:
        raise ValueError(f"unknown model {name!r}; choose from {', '.join(known)}, or give package.module:Class")
    try:
        return as_factory(resolve_name(path))
    except (ImportError, AttributeError) as error:
        advice = "Install pyod." if path.startswith("pyod.") else "Is it installed, or its folder on PYTHONPATH?"
        raise ValueError(f"cannot load the model {name!r}: {error}. {advice}") from error


@cache
def as_factory(candidate: Any) -> Factory:
    """The callable itself, or an adapter if it is a detector class of scikit-learn or PyOD."""
    scores = hasattr(candidate, "score_samples") or hasattr(candidate, "decision_function")
    if isinstance(candidate, type) and scores and not hasattr(candidate, "anomaly_score"):
        return resolve_name("pyqad.detectors.foreign:ForeignFactory")(candidate)
    return candidate


def registered_name(candidate: Any) -> str | None:
    """The name in `MODELS` of one of pyqad's own detector classes. A subclass of a user's has none."""
    name = getattr(candidate, "__name__", "").lower()
    return name if name in MODELS and isinstance(candidate, type) and candidate is find_factory(name) else None


def takes(factory: Factory, keyword: str) -> bool:
    """Whether the factory names this keyword. Hosts pass `interval`, `random_state` and `device` only then."""
    return keyword in inspect.signature(factory).parameters
