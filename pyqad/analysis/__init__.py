"""Tables, significance tests, figures and the report, from records alone. See docs/analysis.md."""

from importlib import import_module
from typing import Any

# Imported on first use, so that printing a table never waits for matplotlib.
_HOMES = {
    "Results": "results",
    "format_table": "tables",
    "format_ranks": "standings",
    "friedman": "significance",
    "compare_intervals": "paired",
    "rank_by_capacity": "capacity",
    "overfitting_table": "overfitting",
    "beside_published": "published",
    "plot_roc": "figures.roc",
    "plot_study_roc": "figures.roc",
    "plot_training": "figures.training",
    "plot_study_training": "figures.training",
    "plot_density": "figures.density",
    "plot_critical_difference": "figures.comparisons",
    "plot_intervals": "figures.comparisons",
    "plot_capacity": "figures.comparisons",
    "write_report": "report.page",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if home := _HOMES.get(name):
        return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
