"""GenerativeAD.jl, called from Python. julia/src/upstream/operations.jl is the other end."""

import atexit
import copy
import math
import re
import sys
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.bridge.generativead.layouts import Layout
from pyqad.bridge.generativead.result_tree import newest_files, result_files
from pyqad.bridge.generativead.sets import UpstreamSet
from pyqad.bridge.locations import Location, find_checkout
from pyqad.bridge.transport import JuliaError
from pyqad.bridge.transport.pipe import JuliaProcess
from pyqad.bridge.transport.routes import choose_route
from pyqad.bridge.transport.wire import plain
from pyqad.data.datasets import Dataset
from pyqad.data.splits import Part, Split
from pyqad.evaluation.records import TIME_COLUMNS
from pyqad.names import SCALINGS

__all__ = ["GenerativeAD", "JuliaError", "connect"]

SCRIPT_FOLDER = Path("scripts", "experiments_tabular")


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
        juliacall that is already imported, then the one on PATH, and then juliapkg's own.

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
        self.is_loaded = False  # whether a Julia has answered since this session was last ended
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
        self.is_loaded = False
        self._transport.close()

    def another(self) -> Self:
        """Return a second session with the same checkout and the same Julia."""
        other = copy.copy(self)
        other.is_loaded, other._transport, other._lock = False, self.route.open(), threading.Lock()
        return other

    @property
    def has_own_process(self) -> bool:
        """Whether Julia is a child process. Only then can it be killed, or be called from any thread."""
        return isinstance(self._transport, JuliaProcess)

    def kill(self) -> None:
        """End Julia's process at once, so that a request in another thread fails."""
        if isinstance(self._transport, JuliaProcess):
            self._transport.kill()

    def load(self) -> None:
        """Start Julia and load the library, unless that has been done."""
        self.request("load")

    def request(self, operation: str, *, timeout: float = math.inf, **arguments: Any) -> Any:
        """Call one of the functions in julia/src/upstream/operations.jl.

        Parameters
        ----------
        operation : str
            The function's name.
        timeout : float, default=inf
            The seconds after which a Julia in a process of its own is killed, and `TimeoutError` is raised.
        **arguments
            Its keywords, which may hold numbers, text, paths, arrays, lists and dicts.

        Returns
        -------
        object
            What the function has returned. If it throws an exception, `JuliaError` is raised.
        """
        message = plain({"operation": operation, "arguments": arguments | {"checkout": self.checkout}})
        with self._lock:
            transport = self._transport
            try:
                reply = (
                    transport.exchange(message, timeout)
                    if isinstance(transport, JuliaProcess)
                    else transport.exchange(message)
                )
            except BaseException:
                self.is_loaded = False
                raise
            self.is_loaded = True
        if "error" in reply:
            raise JuliaError(reply["error"])
        return reply["value"]

    @property
    def contents(self) -> dict[str, Any]:
        """What the library offers in this session.

        `julia` is Julia's version, and `whole` tells whether all of the library could be loaded. `loda` and `others`
        list the names of its data sets, and `natives` those of the scripts that this Julia can run. `scripts` tells
        that for every script.
        """
        found = self.request("describe", folder=self.checkout / SCRIPT_FOLDER)
        return found | {"natives": sorted((name for name, runs in found["scripts"].items() if runs), key=str.lower)}

    def load_data(
        self, dataset: str | Dataset, seed: int = 1, contamination: float = 0.0, scaling: str = "train"
    ) -> Split:
        """Have the library split one of its own data sets, or one of yours.

        Parameters
        ----------
        dataset : str or Dataset
            The name of one of the library's sets, such as "iris" or "MNIST class 2 leave-one-in", or your own rows.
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
            return split_from(self.request("load_data", **UpstreamSet.named(dataset).loading, **options), scaling)
        rows: dict[str, Any] = {"normal": dataset.normal, "anomalous": dataset.anomalous}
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
            One row for each run. The library samples its curves, so the figures differ a little from pyqad's. A
            file that it cannot measure, such as that of a failed run, is named in a warning and left out.
        """
        if not isinstance(results, Mapping):
            paths = result_files(Path(results))
            outcomes = self.request("statistics_of_files", paths=paths)
            _warn_of_failures(paths, outcomes)
            if not (rows := [outcome for outcome in outcomes if isinstance(outcome, dict)]):
                raise ValueError(f"{results} holds no run that the library can measure")
            return _table(rows)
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
        Runs of a model's older definitions are left out. So are failed runs, and configurations with fewer than three
        seeds, or ten runs on the classes of an image set. A warning names the files and the models concerned.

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
        paths = newest_files(Path(results))
        suffixes = [Layout.of(path).suffixes(path) for path in paths]
        ranked = self.request("rank_table", paths=paths, suffixes=suffixes, metric=metric, criterion=criterion)
        _warn_of_failures(paths, ranked["failures"])
        too_few = "; ".join(
            f"{model} on {dataset} has {most} of {needed}" for model, dataset, most, needed in sorted(ranked["too_few"])
        )
        if too_few:
            too_few = f"GenerativeAD.jl ranks only configurations with enough seeds, or classes of images: {too_few}"
        if not ranked["columns"]:
            raise ValueError(too_few or f"{results} holds no run that the library can measure")
        if too_few:
            warnings.warn(too_few, stacklevel=2)
        return pd.DataFrame(dict(ranked["columns"])).set_index("dataset")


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
        juliacall that is already imported, then the one on PATH, and then juliapkg's own.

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


def reason_of(error: JuliaError | str) -> str:
    """Return Julia's message without its backtrace, and without the source line that PyCall puts before its errors."""
    return re.sub(r"^PyError \(.*\) <class .*>\n", "", str(error).partition("\nStacktrace:")[0]).strip()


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


def _warn_of_failures(paths: Sequence[Path], outcomes: Sequence[Any]) -> None:
    """Name the files whose outcome is the text of an error."""
    failed = [f"{path}: {each:.200}" for path, each in zip(paths, outcomes, strict=True) if isinstance(each, str)]
    if failed:
        warnings.warn("\n  ".join([f"Left out {len(failed):,} failed or damaged run(s):", *failed]), stacklevel=3)


def _table(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    first = ["modelname", "dataset", "seed", "parameters", "phash"]
    return table[[*first, *sorted(set(table) - set(first))]]
