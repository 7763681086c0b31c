"""Density-based anomaly detection on tables, with quantile-interval losses."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `pyqad --help` and reading results never wait for torch.
_HOMES = {
    "AutoDetector": "detectors.auto",
    "MAF": "detectors.maf",
    "RealNVP": "detectors.realnvp",
    "SPTN": "detectors.sptn",
    "FFJORD": "detectors.ffjord",
    "PlanarFlow": "detectors.planar",
    "RadialFlow": "detectors.planar",
    "SPN": "detectors.sptn",
    "DeepSVDD": "detectors.svdd",
    "Autoencoder": "detectors.reconstruction",
    "PCA": "detectors.reconstruction",
    "KNN": "detectors.neighbours",
    "LOF": "detectors.neighbours",
    "OCSVM": "detectors.baselines",
    "IForest": "detectors.baselines",
    "TableDetector": "tables.detector",
    "Detector": "protocol",
    "fit_many": "protocol",
    "FitError": "errors",
    "Dataset": "data.datasets",
    "load_dataset": "data.datasets",
    "uniform_anomalies": "data.datasets",
    "study": "studies.run",
    "read_results": "store.folder",
    "read_arrays": "store.folder",
    "select": "evaluation.selection",
    "load": "detectors.files",
    "rank_table": "evaluation.ranks",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("analysis", "nodes"):
        return import_module(f"pyqad.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'pyqad' has no attribute {name!r}")
    return getattr(import_module(f"pyqad.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
