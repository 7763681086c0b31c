"""The record of one run, which has the same form whether a study made it or it was imported.

docs/results.md explains its columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyqad import __version__
from pyqad.digests import digest, exact_json
from pyqad.errors import describe
from pyqad.evaluation.metrics import METRIC_COLUMNS, compute_metrics

PARTS = ("tr", "val", "tst")  # GenerativeAD.jl's names for the training, validation and test rows
TIME_COLUMNS = ("fit_t", "tr_eval_t", "tst_eval_t", "val_eval_t")
# A run that failed on a limit has that limit in one of these columns, in seconds or bytes. Otherwise they are NaN.
LIMIT_COLUMNS: tuple[str, ...] = ("time_limit", "memory_limit")
VERSION_COLUMNS: tuple[str, ...] = ("pyqad_version", "torch_version")
MAX_ERROR_LENGTH = 500


@dataclass(frozen=True, kw_only=True)
class Identity:
    """All that decides the result of a run. Two runs with the same identity are the same run.

    Attributes
    ----------
    modelname, dataset : str
        The names of the model and of the data set.
    seed : int
        The seed of the split and of the fit.
    interval : str
        The quantile interval as "l:r", or "" for a model that takes none.
    config : dict
        The hyperparameters that the search has chosen.
    definition : str
        A hash of the model's code, or "" where that is not known.
    contamination : float
        The share of anomalies among the training rows.
    host, scaling : str
        Who made the split, and how it was scaled.
    data, split : str
        Hashes of the data set and of its split.
    """

    modelname: str
    dataset: str
    seed: int
    interval: str
    config: Mapping[str, Any]
    definition: str
    contamination: float
    host: str
    scaling: str
    data: str
    split: str

    @cached_property
    def run_id(self) -> str:
        """A hash of all the other attributes."""
        return digest(self._values())

    def _values(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"config": dict(self.config)}

    def row(self) -> dict[str, Any]:
        """Return the columns of the run's record that follow from its identity."""
        return self._values() | {
            "run_id": self.run_id,
            "phash": digest(dict(self.config), self.definition),
            "parameters": "_".join(f"{name}={_as_text(value)}" for name, value in sorted(self.config.items())),
            "config": exact_json(dict(self.config)),
        }


class Scored(NamedTuple):
    """What a detector has said about one part of a split.

    Attributes
    ----------
    scores : ndarray of shape (n_rows,)
        The anomaly scores; higher is more anomalous.
    labels : ndarray of shape (n_rows,)
        The true labels, which are 1 for anomalies.
    seconds : float
        The time that scoring took.
    """

    scores: NDArray
    labels: NDArray
    seconds: float


@dataclass
class Record:
    """All that is stored of one run.

    Attributes
    ----------
    row : dict
        The run's row in the table of results. Its values are numbers and text.
    arrays : dict of ndarray
        Its scores, labels and training history, each as a vector.
    """

    row: dict[str, Any]
    arrays: dict[str, NDArray] = field(default_factory=dict)


OUTCOME_DEFAULTS = {
    "status": "ok",
    "error": "",
    "retries": 0,
    "stop_reason": "",
    "npars": 0,
    "niter": 0,
    **dict.fromkeys(TIME_COLUMNS, np.nan),
    "fs_fit_t": 0.0,
    "fs_eval_t": 0.0,
    **dict.fromkeys(METRIC_COLUMNS, np.nan),
    **dict.fromkeys(LIMIT_COLUMNS, np.nan),
}
COLUMNS = (
    *("modelname", "dataset", "seed", "interval", "parameters"),
    *OUTCOME_DEFAULTS,
    *("contamination", "host", "scaling", "config", "phash", "data", "split", "run_id", "definition"),
    *VERSION_COLUMNS,
)


@cache
def installed_versions() -> dict[str, str]:
    """Return the versions of pyqad and torch as columns of a record, without importing torch."""
    return dict(zip(VERSION_COLUMNS, (__version__, version("torch")), strict=True))


def precedence(row: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """Return the key by which several records of one run are compared. The record with the greatest key counts.

    A success beats a failure, and a later retry beats an earlier one. `row` may also be a whole table.
    """
    return row["status"] == "ok", row["retries"], np.nan_to_num(row["fit_t"])


def failed_record(identity: Identity, reason: str, **columns: Any) -> Record:
    """Make the record of a run that has failed for the given reason. Keywords set further columns."""
    failure = {"status": "failed", "error": reason[:MAX_ERROR_LENGTH]}
    return Record(identity.row() | OUTCOME_DEFAULTS | installed_versions() | columns | failure)


def scored_record(
    identity: Identity, parts: Mapping[str, Scored], history: Mapping[str, NDArray], **columns: Any
) -> Record:
    """Make the record of a run that has given scores, and compute its metrics.

    Parameters
    ----------
    identity : Identity
        The run.
    parts : dict of Scored
        The scores for each of `PARTS`.
    history : dict of ndarray
        The curves of its training, by name.
    **columns
        Further columns of the record, such as `fit_t`.

    Returns
    -------
    Record
        The record. If any score is NaN, it is that of a failed run, but it still holds the scores.
    """
    arrays = {f"history.{name}": values for name, values in history.items()}
    for name, part in parts.items():
        arrays[f"{name}_scores"] = np.asarray(part.scores, dtype=np.float64)
        arrays[f"{name}_labels"] = np.asarray(part.labels).astype(np.int8)
        columns[f"{name}_eval_t"] = part.seconds
    metrics: dict[str, float] = {}
    try:
        for name, (scores, labels, _) in parts.items():
            if missing := np.isnan(scores).sum():
                raise ValueError(f"{missing} of the {len(scores)} {name}_scores are NaN")
            if name == "tst" or (name == "val" and np.any(labels)):  # a one-class split validates on no anomalies
                metrics |= {f"{name}_{metric}": value for metric, value in compute_metrics(scores, labels).items()}
    except ValueError as error:
        return Record(failed_record(identity, describe(error), **columns).row, arrays)
    return Record(identity.row() | OUTCOME_DEFAULTS | installed_versions() | columns | metrics, arrays)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json(value)
