"""The record of one run. Every host yields the same one."""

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

PARTS = ("tr", "val", "tst")
TIME_COLUMNS = ("fit_t", "tr_eval_t", "tst_eval_t", "val_eval_t")
LIMIT_COLUMNS = ("time_limit", "memory_limit")  # the limit that a run failed on, in seconds or bytes; else NaN
VERSION_COLUMNS = ("pyqad_version", "torch_version")
MAX_ERROR_LENGTH = 500


@dataclass(frozen=True, kw_only=True)
class Identity:
    """All that decides a run."""

    modelname: str
    dataset: str
    seed: int
    interval: str  # "l:r", or "" for a model that has none
    config: Mapping[str, Any]  # the hyperparameters that the search chose
    definition: str  # a digest of the model's code; empty where that is not known
    contamination: float
    host: str
    scaling: str
    data: str  # digests of the data set and of its split
    split: str

    @cached_property
    def run_id(self) -> str:
        return digest(self._values())

    def _values(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"config": dict(self.config)}

    def row(self) -> dict[str, Any]:
        return self._values() | {
            "run_id": self.run_id,
            "phash": digest(dict(self.config), self.definition),
            "parameters": "_".join(f"{name}={_as_text(value)}" for name, value in sorted(self.config.items())),
            "config": exact_json(dict(self.config)),
        }


class Scored(NamedTuple):
    scores: NDArray
    labels: NDArray
    seconds: float


@dataclass
class Record:
    row: dict[str, Any]  # numbers and text
    arrays: dict[str, NDArray] = field(default_factory=dict)  # vectors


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
    return dict(zip(VERSION_COLUMNS, (__version__, version("torch")), strict=True))


def precedence(row: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """Of several records of one run, the greatest counts: a success, else the latest retry. Also for whole columns."""
    return row["status"] == "ok", row["retries"], np.nan_to_num(row["fit_t"])


def failed_record(identity: Identity, reason: str, **columns: Any) -> Record:
    failure = {"status": "failed", "error": reason[:MAX_ERROR_LENGTH]}
    return Record(identity.row() | OUTCOME_DEFAULTS | installed_versions() | columns | failure)


def scored_record(
    identity: Identity, parts: Mapping[str, Scored], history: Mapping[str, NDArray], **columns: Any
) -> Record:
    """The record of a run that gave scores for `PARTS`. If any is NaN, the run has failed, and they are kept."""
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
            if name != "tr":
                metrics |= {f"{name}_{metric}": value for metric, value in compute_metrics(scores, labels).items()}
    except ValueError as error:
        return Record(failed_record(identity, describe(error), **columns).row, arrays)
    return Record(identity.row() | OUTCOME_DEFAULTS | installed_versions() | columns | metrics, arrays)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json(value)
