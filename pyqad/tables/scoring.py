"""Turning a stream of rows into a stream of scores, p-values, alarms and their reasons."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyqad.detectors.base import OutlierDetector
from pyqad.detectors.calibration import Calibration
from pyqad.tables.cells import Cells, Chunks, positional_names, tidy
from pyqad.tables.schema import roles
from pyqad.tables.schema.columns import Schema
from pyqad.tables.schema.notation import Column

RESULTS = ("anomaly_score", "p_value", "alarm", "top_features")
EXPLAINED = ("alarms", "all", "none")
MINOR = 0.1  # a feature is not named if it matters less than this share of the row's most important one


@dataclass(frozen=True)
class Scoring:
    """A fitted detector with the options of `pyqad score` or `TableDetector.report`.

    Attributes
    ----------
    detector : OutlierDetector
        The fitted detector.
    schema : Schema
        The columns that it was fitted on.
    order : ndarray
        The indices of the schema's features, in the order in which the detector takes them.
    fpr, fdr : float or None
        The false-positive rate or the false-discovery rate of the alarms. Without either, the detector's `alpha` is the
        false-positive rate.
    explain : {"alarms", "all", "none"}
        The rows for which the most unusual features are named.
    top : int
        The most features to name for a row.
    keep : sequence of str
        The columns to pass through beside the identifiers, or ["all"].
    decimal : str or None
        The decimal mark, if the user has stated it.
    allow_empty : bool
        Whether a wholly empty feature, or a formula with no stored value, counts as missing and not as an error.
    plain : bool
        Whether the detector is not a `TableDetector`. It then takes no missing cells, and a value beyond a column's
        fence changes its p-value but not its score.
    """

    detector: OutlierDetector
    schema: Schema
    order: NDArray
    fpr: float | None = None
    fdr: float | None = None
    explain: str = "alarms"
    top: int = 3
    keep: Sequence[str] = ()
    decimal: str | None = None
    allow_empty: bool = False
    plain: bool = False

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
        """Make the scoring of a detector that is not a `TableDetector`, and so was fitted on numbers alone."""
        names = getattr(detector, "feature_names_in_", None)
        columns = positional_names(detector.n_features_in_) if names is None else map(tidy, names)
        schema = Schema([Column(name, roles.NUMBER) for name in columns])
        return cls(detector, schema, np.arange(detector.n_features_in_), plain=True)

    def with_options(self, missing: Iterable[str] = (), allow_empty: bool = False, **options: Any) -> Self:
        """Return a copy with other attributes. `missing` and `allow_empty` add to what the fit was given."""
        schema = replace(self.schema, missing=[*self.schema.missing, *missing])
        return replace(self, schema=schema, allow_empty=allow_empty or self.allow_empty, **options)

    def results(self, chunks: Chunks) -> Iterator[pa.Table]:
        """Score a table, one chunk of rows at a time.

        Parameters
        ----------
        chunks : callable
            Reads the table from its start. A false-discovery rate depends on all rows, so it reads the table twice.

        Yields
        ------
        pyarrow.Table
            For each row of the chunk, the columns that are passed through and then those of `RESULTS`.
        """
        calibration, level = self._calibration()
        if self.fdr is None:
            for cells, X in self._matrices(chunks):
                yield self._result(cells, X, self._scores(X), calibration, level)
            return
        assert calibration is not None
        candidates, rows = [], 0  # only a p-value up to the rate can raise an alarm, so no other is kept
        with TemporaryFile() as spool:
            for _, X in self._matrices(chunks):
                spool.write((scores := self._scores(X)).tobytes())
                p_values = calibration.p_values(self._fenced(X, scores))
                candidates.append(p_values[p_values <= self.fdr])
                rows += len(X)
            level = discovery_level(np.concatenate(candidates), rows, self.fdr)
            spool.seek(0)
            for cells, X in self._matrices(chunks):
                yield self._result(cells, X, np.frombuffer(spool.read(8 * len(X))), calibration, level)

    def _calibration(self) -> tuple[Calibration | None, float]:
        """Return the calibration and the level of the alarms.

        If the model cannot give alarms, that is an error only where a rate was asked for. Otherwise it gives scores.
        """
        rate = self.fpr or self.fdr
        try:
            calibration = self.detector._calibration()
        except ValueError as error:
            if rate:
                raise
            warnings.warn(f"only scores are given: {error}", stacklevel=2)
            return None, 0.0
        level, rows = rate or self.detector._checked_alpha(), len(calibration.scores) + calibration.gross
        if level * (rows + 1) < 1:
            warnings.warn(
                f"the model was calibrated on {rows:,} rows, so at the level {level:g} only rows far beyond all of "
                "those can raise an alarm. Fit on more rows to find milder anomalies at this level",
                stacklevel=2,
            )
        return calibration, level

    def _matrices(self, chunks: Chunks) -> Iterator[tuple[Cells, NDArray]]:
        for cells, X in self.schema.matrices(chunks, self.decimal, self.allow_empty, self.keep):
            if self.plain and np.isnan(X).any():
                row, feature = np.argwhere(np.isnan(X))[0]
                place = cells.place(row, self.schema.locate(cells, self.keep)[feature])
                raise ValueError(f"{place} is missing; only a model from `pyqad fit` or TableDetector can score it")
            yield cells, X[:, self.order]

    def _scores(self, X: NDArray) -> NDArray:
        return self.detector.calibrator_.held_out_scores(self.detector, X) if len(X) else np.empty(0)

    def _fenced(self, X: NDArray, scores: NDArray) -> NDArray:
        return self.detector.calibrator_.fenced(self.detector, X, scores)

    def _result(
        self, cells: Cells, X: NDArray, scores: NDArray, calibration: Calibration | None, level: float
    ) -> pa.Table:
        fenced = self._fenced(X, scores)
        results: list[Any] = [-(scores if self.plain else fenced)]
        if calibration is not None:
            p_values = calibration.p_values(fenced)
            results += [p_values, p_values <= level]
            if self.explain != "none":
                results.append(self._reasons(X, results[-1] | (self.explain == "all")))
        kept = self._kept(cells)
        names = [f"input_{cells.names[j]}" if cells.names[j] in RESULTS else cells.names[j] for j in kept]
        return pa.table([*map(cells.table.column, kept), *results], names=[*names, *RESULTS[: len(results)]])

    def _kept(self, cells: Cells) -> list[int]:
        """Return the positions of the columns that are passed through."""
        everything = list(self.keep) == ["all"] and not cells.find("all")
        identifiers = set(map(cells.find, self.schema.names(roles.PASSED_THROUGH)))
        names = identifiers.difference(self.schema.locate(cells, self.keep))
        names.update(cells.names if everything else map(cells.require, self.keep))
        return [j for j, name in enumerate(cells.names) if name in names]

    def _reasons(self, X: NDArray, wanted: NDArray) -> pa.Array:
        """Name the most unusual features of each `wanted` row. The other rows get null."""
        if not wanted.any():
            return pa.nulls(len(X), pa.string())
        gains = self.detector._explain_rows(X[wanted])[:, self.order.argsort()]
        order = np.argsort(-gains, axis=1, kind="stable")[:, : self.top]
        largest = np.take_along_axis(gains, order, 1)
        named = largest > MINOR * largest[:, :1]
        counts = np.zeros(len(X), np.int32)
        counts[wanted] = named.sum(1)
        names = pa.array(self.schema.names(roles.FEATURES)).take(order[named])
        joined = pc.binary_join(pa.ListArray.from_arrays(np.r_[0, counts.cumsum()], names), "; ")
        return pc.if_else(counts > 0, joined, None)


def discovery_level(p_values: NDArray, rows: int, rate: float) -> float:
    """Find the largest p-value that the procedure of Benjamini and Hochberg flags.

    The procedure holds the false-discovery rate for conformal p-values, although they share their calibration rows
    (Bates et al., 2023).

    Parameters
    ----------
    p_values : ndarray
        The p-values. Those above `rate` may be left out.
    rows : int
        The number of rows, with those that were left out.
    rate : float
        The false-discovery rate.

    Returns
    -------
    float
        The p-value, or -1 if none is flagged.

    Examples
    --------
    >>> discovery_level(np.array([0.001, 0.015, 0.09]), rows=10, rate=0.1)
    0.015
    """
    ordered = np.sort(p_values)
    return float(ordered[ordered * rows <= rate * np.arange(1, len(ordered) + 1)].max(initial=-1))
