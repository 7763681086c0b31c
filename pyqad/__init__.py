"""Density-based anomaly detection on tables, with quantile-interval losses."""

from importlib import import_module
from typing import Any

from pyqad.catalogue import ENTRIES

__version__ = "0.2.0"

# The module of each public name. It is imported on first use, so that `pyqad --help` and reading results never wait
# for torch. `scripts/sync` writes the same names into __init__.pyi, for editors and type checkers.
_HOMES = {
    **{entry.name: entry.module for entry in ENTRIES},
    "TableDetector": "pyqad.tables.detector",
    "Detector": "pyqad.protocol",
    "fit_many": "pyqad.protocol",
    "FitError": "pyqad.errors",
    "load": "pyqad.loading",
    "Dataset": "pyqad.data.datasets",
    "load_dataset": "pyqad.studies.datasets",
    "uniform_anomalies": "pyqad.data.datasets",
    "make_ensembles": "pyqad.store.ensembles",
    "study": "pyqad.study_api",
    "read_results": "pyqad.store.folder",
    "read_arrays": "pyqad.store.folder",
    "select": "pyqad.analysis.selection",
    "rank_table": "pyqad.analysis.ranks",
}
_SUBMODULES = ("analysis", "nodes")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"pyqad.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'pyqad' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
