"""From a stream of rows to a stream of scores, p-values, alarms and their reasons."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyqad.detectors.outlier import OutlierDetector, conformal_p_values
from pyqad.tables import roles
from pyqad.tables.cells import Cells, Chunks, positions, tidy
from pyqad.tables.notation import Column
from pyqad.tables.schema import Schema

RESULTS = ("anomaly_score", "p_value", "alarm", "top_features")
EXPLAINED = ("alarms", "all", "none")
MINOR = 0.1  # of a row's largest gain; a feature below it is not named


@dataclass(frozen=True)
class Scoring:
    detector: Any
    schema: Schema
    score_rows: Callable[[NDArray], NDArray]  # higher is more normal
    explain_rows: Callable[[NDArray], NDArray]
    fpr: float | None = None
    fdr: float | None = None
    explain: str = "alarms"
    top: int = 3
    keep: Sequence[str] = ()  # columns to pass through beside the identifiers; "all" for every one
    decimal: str | None = None
    allow_empty: bool = False
    takes_gaps: bool = True

    def __post_init__(self) -> None:
        if self.fpr is not None and self.fdr is not None:
            raise ValueError("choose a false-positive rate or a false-discovery rate, not both")
        for name, rate in (("fpr", self.fpr), ("fdr", self.fdr)):
            if rate is not None and not 0 < rate < 1:
                raise ValueError(f"{name} must lie between 0 and 1, such as 0.01 for 1%; got {rate:g}")
        if self.explain not in EXPLAINED or self.top < 1:
            raise ValueError(f"explain must be one of {', '.join(EXPLAINED)}, and top at least 1")

    @classmethod
    def of_plain(cls, detector: Any) -> Self:
        """For a detector that was fitted on numbers alone."""
        names = getattr(detector, "feature_names_in_", None)
        columns = positions(detector.n_features_in_) if names is None else map(tidy, names)

        def on_rows(method: str) -> Callable[[NDArray], NDArray]:
            return lambda X: getattr(detector, method)(X if names is None else pd.DataFrame(X, columns=names))

        schema = Schema([Column(name, roles.NUMBER) for name in columns])
        return cls(detector, schema, on_rows("score_samples"), on_rows("explain"), takes_gaps=False)

    def with_options(self, missing: Iterable[str] = (), allow_empty: bool = False, **options: Any) -> Self:
        """`missing` and `allow_empty` add to what the fit was given."""
        schema = replace(self.schema, missing=[*self.schema.missing, *missing])
        return replace(self, schema=schema, allow_empty=allow_empty or self.allow_empty, **options)

    def results(self, chunks: Chunks) -> Iterator[pa.Table]:
        """A table for each chunk, row for row. A false-discovery rate reads the chunks twice."""
        calibration, level = self._calibration()
        if self.fdr is None:
            for cells, X in self._matrices(chunks):
                yield self._result(cells, X, self._scores(X), calibration, level)
            return
        assert calibration is not None
        counts = np.zeros(len(calibration) + 1, int)  # of each possible p-value
        with TemporaryFile() as spool:
            for _, X in self._matrices(chunks):
                spool.write((scores := self._scores(X)).tobytes())
                ranks = np.rint(conformal_p_values(calibration, scores) * len(counts)).astype(int)
                counts += np.bincount(ranks - 1, minlength=len(counts))
            level = discovery_level(counts, self.fdr)
            spool.seek(0)
            for cells, X in self._matrices(chunks):
                yield self._result(cells, X, np.frombuffer(spool.read(8 * len(X))), calibration, level)

    def _calibration(self) -> tuple[NDArray | None, float]:
        """A rate that was asked for must be met. Without one, a model that cannot give alarms still gives scores."""
        rate = self.fpr or self.fdr
        try:
            if not isinstance(self.detector, OutlierDetector):
                raise ValueError(f"a plain {type(self.detector).__name__} has no p-values; use `pyqad fit` to get them")
            level = rate or self.detector.alpha
            return self.detector.calibration_scores(level), level
        except ValueError as error:
            if rate:
                raise
            warnings.warn(f"only scores are given: {error}", stacklevel=2)
            return None, 0.0

    def _matrices(self, chunks: Chunks) -> Iterator[tuple[Cells, NDArray]]:
        for cells, X in self.schema.matrices(chunks, self.decimal, self.allow_empty, self.keep):
            if not self.takes_gaps and np.isnan(X).any():
                row, feature = np.argwhere(np.isnan(X))[0]
                place = cells.place(row, self.schema.locate(cells, self.keep)[feature])
                raise ValueError(f"{place} is missing; only a model from `pyqad fit` or TableDetector can score it")
            yield cells, X

    def _scores(self, X: NDArray) -> NDArray:
        return np.asarray(self.score_rows(X), np.float64) if len(X) else np.empty(0)

    def _result(self, cells: Cells, X: NDArray, scores: NDArray, calibration: NDArray | None, level: float) -> pa.Table:
        results: list[Any] = [-scores]
        if calibration is not None:
            p_values = conformal_p_values(calibration, scores)
            results += [p_values, p_values <= level]
            if self.explain != "none":
                results.append(self._reasons(X, results[-1] | (self.explain == "all")))
        kept = self._kept(cells)
        names = [f"input_{cells.names[j]}" if cells.names[j] in RESULTS else cells.names[j] for j in kept]
        return pa.table([*map(cells.table.column, kept), *results], names=[*names, *RESULTS[: len(results)]])

    def _kept(self, cells: Cells) -> list[int]:
        everything = list(self.keep) == ["all"] and not cells.find("all")
        identifiers = set(map(cells.find, self.schema.names(roles.PASSED_THROUGH)))
        names = identifiers.difference(self.schema.locate(cells, self.keep))
        names.update(cells.names if everything else map(cells.require, self.keep))
        return [j for j, name in enumerate(cells.names) if name in names]

    def _reasons(self, X: NDArray, wanted: NDArray) -> pa.Array:
        if not wanted.any():
            return pa.nulls(len(X), pa.string())
        gains = self.explain_rows(X[wanted])
        order = np.argsort(-gains, axis=1, kind="stable")[:, : self.top]
        largest = np.take_along_axis(gains, order, 1)
        named = largest > MINOR * largest[:, :1]
        counts = np.zeros(len(X), np.int32)
        counts[wanted] = named.sum(1)
        names = pa.array(self.schema.names(roles.FEATURES)).take(order[named])
        joined = pc.binary_join(pa.ListArray.from_arrays(np.r_[0, counts.cumsum()], names), "; ")
        return pc.if_else(counts > 0, joined, None)


def discovery_level(counts: NDArray, rate: float) -> float:
    """The largest p-value that Benjamini and Hochberg's procedure flags; `counts[i]` rows have (i + 1) / len(counts).

    It holds the false-discovery rate for conformal p-values, although they share calibration rows (Bates et al., 2023).
    """
    p_values = np.arange(1, len(counts) + 1) / len(counts)
    return float(p_values[(counts > 0) & (p_values * counts.sum() <= rate * counts.cumsum())].max(initial=0))
