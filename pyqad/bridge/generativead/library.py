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

from pyqad.bridge.generativead.result_tree import newest_files, result_files
from pyqad.bridge.locations import Location, find_checkout
from pyqad.bridge.transport import JuliaError
from pyqad.bridge.transport.routes import choose_route
from pyqad.bridge.transport.wire import plain
from pyqad.data.datasets import Dataset
from pyqad.data.splits import Part, Split
from pyqad.evaluation.records import TIME_COLUMNS
from pyqad.names import SCALINGS

__all__ = ["GenerativeAD", "JuliaError", "connect"]


class GenerativeAD:
    """A Julia session in which GenerativeAD.jl is loaded.

    Julia starts with the first call that needs it, and compiling the library may then take minutes. So `connect`,
    which shares one session, is usually the better way to get one. Leaving a `with` block ends Julia.

    Parameters
    ----------
    checkout : str or path, default=None
        The folder of GenerativeAD.jl. The default is the environment variable PYQAD_GENERATIVEAD.
    julia : str or path, default=None
        Julia's executable. The default is the environment variable PYQAD_JULIA. Without that, it is the Julia of a
        juliacall that is already imported, then the one on PATH, and then juliacall's own.

    Attributes
    ----------
    checkout : Path
        The absolute path of the library's folder.
    contents : dict
        What the library offers in this session. Reading it starts Julia.

    Examples
    --------
    >>> from pyqad.bridge import GenerativeAD
    >>> with GenerativeAD("GenerativeAD.jl", julia="julia-1.6/bin/julia") as library:  # doctest: +SKIP
    ...     split = library.load_data("iris", seed=1)
    """

    def __init__(self, checkout: Location | None = None, julia: Location | None = None) -> None:
        self.checkout = find_checkout(checkout)
        self.route = choose_route(self.checkout, julia)
        self.dropped: deque[str] = deque()  # the tokens of Julia's objects to free with the next request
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
        """Call one of the functions in julia/src/upstream/operations.jl.

        Parameters
        ----------
        operation : str
            The function's name.
        **arguments
            Its keywords, which may hold numbers, text, paths, arrays, lists and dicts.

        Returns
        -------
        object
            What the function has returned. If it throws an exception, `JuliaError` is raised.
        """
        message = plain({"operation": operation, "arguments": arguments | {"checkout": self.checkout}})
        with self._lock:
            dropped = [self.dropped.popleft() for _ in range(len(self.dropped))]
            reply = self._transport.exchange(message | {"dropped": dropped})
        if "error" in reply:
            raise JuliaError(reply["error"])
        return reply["value"]

    @cached_property
    def contents(self) -> dict[str, Any]:
        """What the library offers in this session.

        `julia` is Julia's version, and `whole` tells whether all of the library could be loaded. `loda` and `others`
        list the names of its data sets, and `natives` those of its models.
        """
        return self.request("describe")

    def load_data(
        self, dataset: str | Dataset, seed: int = 1, contamination: float = 0.0, scaling: str = "train"
    ) -> Split:
        """Have the library split one of its own data sets, or one of yours.

        Parameters
        ----------
        dataset : str or Dataset
            The name of one of the library's sets, or your own rows.
        seed : int, default=1
            The seed of the split. It gives different splits on different versions of Julia.
        contamination : float, default=0.0
            The share of anomalies among the training rows.
        scaling : {"train", "upstream"}, default="train"
            "train" standardises the split by its training rows. "upstream" keeps the library's standardisation over
            all rows, which leaks the labels.

        Returns
        -------
        Split
            Its parts `train`, `validation` and `test` each have the rows `X`, of shape (n_rows, n_features), and the
            labels `y`, which are 1 for anomalies.
        """
        check_scaling(scaling)
        options = {"seed": seed, "contamination": contamination}
        if isinstance(dataset, str):
            return split_from(self.request("load_data", dataset=dataset, **options), scaling)
        rows = {"normal": dataset.normal, "anomalous": dataset.anomalous}
        return split_from(self.request("split_rows", **rows, normalise=scaling == "upstream", **options), scaling)

    def compute_stats(self, results: Location | Mapping[str, NDArray]) -> pd.DataFrame:
        """Compute metrics with the library's own `compute_stats`.

        Parameters
        ----------
        results : str, path or dict
            A BSON result file, a folder of them, or a dict with the vectors `val_scores`, `val_labels`, `tst_scores`
            and `tst_labels`.

        Returns
        -------
        DataFrame
            One row for each run. The library samples its curves, so the figures differ a little from pyqad's.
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
        """Rank the models in a folder of results with the library's own `rank_table`. This needs Julia 1.5 or 1.6.

        The library averages each configuration over its seeds, and then takes the best configuration of each model.
        Runs of a model's older definitions are left out.

        Parameters
        ----------
        results : str or path
            A folder of BSON result files.
        metric : str, default="tst_auc"
            The metric by which the models are ranked.
        criterion : str, default="val_auc"
            The metric by which each model's configuration is chosen.

        Returns
        -------
        DataFrame
            A column for each model, and a row for each data set, followed by summary rows such as `RANK`.
        """
        columns = self.request("rank_table", paths=newest_files(Path(results)), metric=metric, criterion=criterion)
        return pd.DataFrame(dict(columns)).set_index("dataset")


_SESSIONS: dict[str, GenerativeAD] = {}


def connect(checkout: Location | None = None, julia: Location | None = None) -> GenerativeAD:
    """Return the session with GenerativeAD.jl that this process shares, so that Julia compiles the library only once.

    All calls and studies with the same checkout and the same Julia get the same session, which ends when Python does.
    A line on the standard error says which checkout and which Julia it uses.

    Parameters
    ----------
    checkout : str or path, default=None
        The folder of GenerativeAD.jl. The default is the environment variable PYQAD_GENERATIVEAD.
    julia : str or path, default=None
        Julia's executable. The default is the environment variable PYQAD_JULIA. Without that, it is the Julia of a
        juliacall that is already imported, then the one on PATH, and then juliacall's own.

    Returns
    -------
    GenerativeAD
        The session. Julia itself starts with the first call that needs it.

    Examples
    --------
    >>> from pyqad.bridge import connect
    >>> connect().load_data("iris", seed=1).train.X.shape  # doctest: +SKIP
    (60, 4)
    """
    candidate = GenerativeAD(checkout, julia)
    session = _SESSIONS.setdefault(repr(candidate), candidate)
    if session is candidate:
        atexit.register(session.close)
    print(f"pyqad: {session!r}", file=sys.stderr)
    return session


def check_scaling(scaling: str) -> None:
    """Raise ValueError unless this is the name of a scaling."""
    if scaling not in SCALINGS:
        raise ValueError(f"scaling must be {' or '.join(map(repr, SCALINGS))}; got {scaling!r}")


def split_from(parts: Sequence[tuple[NDArray, NDArray]], scaling: str) -> Split:
    """Make a `Split` of upstream's three `(X, y)` pairs, in single precision like the rows that its models see."""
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
