"""Detectors by name. Nothing is imported until it is asked for."""

import inspect
from functools import cache
from pkgutil import resolve_name
from typing import Any

from pyqad.catalogue import ALIASES, MODELS
from pyqad.protocol import Factory

PYOD_MODELS = {name.lower(): f"pyod.models.{name.lower()}:{name}" for name in ("HBOS", "LODA", "ABOD", "ECOD", "LUNAR")}


def find_factory(name: str) -> Factory:
    """A registered model, in any letter case, or any `package.module:callable`."""
    known = {key: f"{entry.module}:{entry.name}" for key, entry in MODELS.items()} | PYOD_MODELS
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
        from pyqad.detectors.foreign import ForeignFactory  # scikit-learn is slow to import

        return ForeignFactory(candidate)
    return candidate


def registered_name(candidate: Any) -> str | None:
    """The name in `MODELS` of one of pyqad's own detector classes. A subclass of a user's has none."""
    name = getattr(candidate, "__name__", "").lower()
    return name if name in MODELS and isinstance(candidate, type) and candidate is find_factory(name) else None


def takes(factory: Factory, keyword: str) -> bool:
    """Whether the factory names this keyword. Hosts pass `interval`, `random_state` and `device` only then."""
    return keyword in inspect.signature(factory).parameters
