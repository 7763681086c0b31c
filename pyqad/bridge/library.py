"""GenerativeAD.jl, called from Python. julia/src/upstream/operations.jl is the other end."""

import atexit
import sys
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.bridge.child import JuliaError
from pyqad.bridge.filing import newest_files, result_files
from pyqad.bridge.locations import Location, find_checkout
from pyqad.bridge.transports import choose_route
from pyqad.bridge.wire import plain
from pyqad.data.datasets import Dataset
from pyqad.data.splits import Part, Split
from pyqad.evaluation.records import TIME_COLUMNS
from pyqad.names import SCALINGS

__all__ = ["GenerativeAD", "JuliaError", "connect"]


class GenerativeAD:
    """A Julia session with the library in `checkout`, by default PYQAD_GENERATIVEAD.

    `julia` is an executable, by default PYQAD_JULIA or the one on PATH. Julia starts with the first call.
    """

    def __init__(self, checkout: Location | None = None, julia: Location | None = None) -> None:
        self.checkout = find_checkout(checkout)
        self.route = choose_route(self.checkout, julia)
        self.dropped: deque[str] = deque()  # tokens of the Julia objects to free with the next request
        self._transport = self.route.open()
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"GenerativeAD.jl at {self.checkout}, through {self.route.description}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End Julia. The next call starts it again."""
        self._transport.close()

    def request(self, operation: str, **arguments: Any) -> Any:
        message = plain({"operation": operation, "arguments": arguments | {"checkout": self.checkout}})
        with self._lock:
            dropped = [self.dropped.popleft() for _ in range(len(self.dropped))]
            reply = self._transport.exchange(message | {"dropped": dropped})
        if "error" in reply:
            raise JuliaError(reply["error"])
        return reply["value"]

    @cached_property
    def contents(self) -> dict[str, Any]:
        """`julia`: its version; `whole`: whether all of the library loaded; `loda`, `others`, `natives`: names."""
        return self.request("describe")

    def load_data(
        self, dataset: str | Dataset, seed: int = 1, contamination: float = 0.0, scaling: str = "train"
    ) -> Split:
        """Upstream's split of one of its sets, or of your own, as rows × features.

        `scaling="upstream"` keeps its standardisation over all rows, which leaks the labels.
        """
        check_scaling(scaling)
        options = {"seed": seed, "contamination": contamination}
        if isinstance(dataset, str):
            return split_from(self.request("load_data", dataset=dataset, **options), scaling)
        rows = {"normal": dataset.normal, "anomalous": dataset.anomalous}
        return split_from(self.request("split_rows", **rows, normalise=scaling == "upstream", **options), scaling)

    def compute_stats(self, results: Location | Mapping[str, NDArray]) -> pd.DataFrame:
        """Upstream's statistics, a row for each run.

        `results` is a BSON result file, a folder of them, or a dict with `val_scores`, `val_labels`, `tst_scores`
        and `tst_labels`.
        """
        if not isinstance(results, Mapping):
            return _table(self.request("statistics_of_files", paths=result_files(Path(results))))
        arrays: dict[str, NDArray] = {}
        for part in ("val", "tst"):
            scores, labels = (np.asarray(results[f"{part}_{kind}"], np.float64) for kind in ("scores", "labels"))
            if scores.ndim != 1 or scores.shape != labels.shape:
                raise ValueError(f"{part}: there must be one score per label; got {scores.shape} and {labels.shape}")
            arrays |= {f"{part}_scores": scores, f"{part}_labels": labels}
        unknown = {"modelname": "", "dataset": "", "seed": 0} | dict.fromkeys(TIME_COLUMNS, np.nan)
        return _table([self.request("statistics_of_scores", entries=arrays | unknown)]).filter(
            regex="^(val|tst)_(?!eval_t)"
        )

    def rank_table(self, results: Location, metric: str = "tst_auc", criterion: str = "val_auc") -> pd.DataFrame:
        """Upstream's `rank_table` of its mean-then-max aggregation of a folder of BSON results."""
        columns = self.request("rank_table", paths=newest_files(Path(results)), metric=metric, criterion=criterion)
        return pd.DataFrame(dict(columns)).set_index("dataset")


_SESSIONS: dict[str, GenerativeAD] = {}


def connect(checkout: Location | None = None, julia: Location | None = None) -> GenerativeAD:
    """The session that all calls with this checkout and Julia share, so that Julia compiles once. Prints which."""
    candidate = GenerativeAD(checkout, julia)
    session = _SESSIONS.setdefault(repr(candidate), candidate)
    if session is candidate:
        atexit.register(session.close)
    print(f"pyqad: {session!r}", file=sys.stderr)
    return session


def check_scaling(scaling: str) -> None:
    if scaling not in SCALINGS:
        raise ValueError(f"scaling must be {' or '.join(map(repr, SCALINGS))}; got {scaling!r}")


def split_from(parts: Sequence[tuple[NDArray, NDArray]], scaling: str) -> Split:
    """Upstream's `(X, y)` pairs, in its single precision, so that its models and ours see the same numbers."""
    split = Split(*(Part(X, y.astype(np.int8)) for X, y in parts))
    if not all(len(part.X) for part in split.parts):
        raise ValueError("the data set has too few rows for a training, a validation and a test part")
    if scaling == "train":
        split = split.standardised()
    return Split(*(Part(np.asarray(X, np.float32), y) for X, y in split.parts))


def _table(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    first = ["modelname", "dataset", "seed", "parameters", "phash"]
    return table[[*first, *sorted(set(table) - set(first))]]
