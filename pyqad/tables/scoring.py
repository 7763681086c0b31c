"""Turning a stream of rows into a stream of scores, p-values, alarms and their reasons."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from tempfile import TemporaryFile
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pyqad.detectors.base import OutlierDetector
from pyqad.detectors.calibration import MAX_RENEWING_ROWS
from pyqad.progress import progress
from pyqad.tables.cells import Cells, Chunks, positional_names, tidy
from pyqad.tables.reasons import Reason, Wording
from pyqad.tables.schema import roles
from pyqad.tables.schema.columns import Schema
from pyqad.tables.schema.dates import COUNTED
from pyqad.tables.schema.notation import Column
from pyqad.tables.tally import Tally

RESULTS = ("anomaly_score", "p_value", "alarm", "top_features", "reason")
EXPLAINED = ("alarms", "all", "none")


class Scored(NamedTuple):
    """One chunk of a table with its results."""

    cells: Cells
    X: NDArray  # as the detector takes it
    table: pa.Table  # the columns that are passed through, and then those of `RESULTS`
    alarms: NDArray
    reasons: dict[int, Reason]  # by the position of the row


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
    by : str or None
        A categorical column, within each of whose groups the rate is kept. None takes that of the fit, if it had one.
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
    by: str | None = None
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

    @cached_property
    def wording(self) -> Wording:
        return Wording(self.schema, self.order, getattr(self.detector, "usual_", None))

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
        return (batch.table for batch in self.batches(chunks))

    def batches(self, chunks: Chunks, tally: Tally | None = None) -> Iterator[Scored]:
        """As `results`, with all that is known of each chunk. The rows are counted in `tally`."""
        with progress("scoring", "rows") as advance:
            for batch in self._batches(chunks):
                if tally is not None:
                    tally.judged = "alarm" in batch.table.column_names
                    tally.add(batch.X, batch.alarms)
                advance(len(batch.X))
                yield batch

    def tally(self) -> Tally:
        """Return an empty tally. It does not watch the hour and the weekday, of which a batch often has only some."""
        levels, features = self.schema.levels[self.order], len(self.schema.features)
        titles = {j: self.wording.title(j) for j in range(len(levels)) if self.order[j] < features or not levels[j]}
        rate = None if self.fdr else self.fpr or self.detector._checked_alpha()
        return Tally(getattr(self.detector, "baseline_", None), titles, rate)

    def times(self, cells: Cells) -> NDArray | None:
        """Return each row's time in seconds, if the table has the dates that ordered the fit, or any other dates."""
        for name in (getattr(self.detector, "time_", ""), *self.schema.date_formats):
            if name in self.schema.date_formats:
                times = self.schema.moments(cells, [name])[name].local
                if self.schema.date_formats[name] != COUNTED or not np.isnan(times).all():
                    return times if self.schema.find(cells, name) else None
        return None

    def shown_columns(self, cells: Cells) -> list[str]:
        """Return the columns that are passed through, and then the features. An ignored column stays out."""
        return list(
            dict.fromkeys([*(cells.names[j] for j in self._kept(cells)), *self.schema.locate(cells, self.keep)])
        )

    def recalibrate(self, chunks: Chunks) -> int:
        """Renew the detector's thresholds from a table's rows, or from its last ones, and return their number."""
        X = np.empty((0, len(self.order)))
        for _, rows in self._matrices(chunks):
            X = np.concatenate([X, rows])[-MAX_RENEWING_ROWS:]
        self.detector._renew(X)
        return len(X)

    def _batches(self, chunks: Chunks) -> Iterator[Scored]:
        level = self._level()
        if self.fdr is None:
            for cells, X in self._matrices(chunks):
                yield self._result(cells, X, self._scores(X), level)
            return
        candidates, rows = [], 0  # only a p-value up to the rate can raise an alarm, so no other is kept
        with TemporaryFile() as spool, progress("ranking", "rows") as advance:
            for _, X in self._matrices(chunks):
                spool.write((scores := self._scores(X)).tobytes())
                p_values = self.detector._p_values(X, self._fenced(X, scores), self.by)
                candidates.append(p_values[p_values <= self.fdr])
                rows += len(X)
                advance(len(X))
            level = discovery_level(np.concatenate(candidates), rows, self.fdr)
            spool.seek(0)
            for cells, X in self._matrices(chunks):
                yield self._result(cells, X, np.frombuffer(spool.read(8 * len(X))), level)

    def _level(self) -> float | None:
        """Return the level of the alarms, or None if there can be none.

        If the model cannot give alarms, that is an error only where a rate was asked for. Otherwise it gives scores.
        """
        rate = self.fpr or self.fdr
        try:
            calibration = self.detector._calibration()
        except ValueError as error:
            if rate or self.by:
                raise
            warnings.warn(f"only scores are given: {error}", stacklevel=2)
            return None
        level, rows = rate or self.detector._checked_alpha(), len(calibration.scores) + calibration.gross
        if level * (rows + 1) < 1:
            warnings.warn(
                f"the model was calibrated on {rows:,} rows, so at the level {level:g} only rows far beyond all of "
                "those can raise an alarm. Fit on more rows to find milder anomalies at this level",
                stacklevel=2,
            )
        return level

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

    def _result(self, cells: Cells, X: NDArray, scores: NDArray, level: float | None) -> Scored:
        fenced, alarms, reasons = self._fenced(X, scores), np.zeros(len(X), bool), {}
        results: list[Any] = [-(scores if self.plain else fenced)]
        if level is not None:
            p_values = self.detector._p_values(X, fenced, self.by)
            results += [p_values, alarms := p_values <= level]
            if self.explain != "none":
                reasons = self._reasons(cells, X, np.flatnonzero(alarms | (self.explain == "all")))
                texts = np.full((2, len(X)), None, object)
                for row, reason in reasons.items():
                    texts[:, row] = "; ".join(reason.names) or None, reason.text
                results += [pa.array(each, pa.string()) for each in texts]
        kept = self._kept(cells)
        names = [f"input_{cells.names[j]}" if cells.names[j] in RESULTS else cells.names[j] for j in kept]
        table = pa.table([*map(cells.table.column, kept), *results], names=[*names, *RESULTS[: len(results)]])
        return Scored(cells, X, table, alarms, reasons)

    def _kept(self, cells: Cells) -> list[int]:
        """Return the positions of the columns that are passed through."""
        everything = list(self.keep) == ["all"] and not cells.find("all")
        identifiers = set(map(cells.find, self.schema.names(roles.PASSED_THROUGH)))
        names = identifiers.difference(self.schema.locate(cells, self.keep))
        names.update(cells.names if everything else map(cells.require, self.keep))
        return [j for j, name in enumerate(cells.names) if name in names]

    def _reasons(self, cells: Cells, X: NDArray, wanted: NDArray) -> dict[int, Reason]:
        if not len(wanted):
            return {}
        blame, located = self.detector._explain_rows(X[wanted]), self.schema.locate(cells, self.keep)

        def written(index: int, feature: int) -> str:
            return str(cells.table[located[feature]][wanted[index]].as_py())

        reasons = self.wording.reasons(X[wanted], blame, self.top, written, getattr(self.detector, "_expected", None))
        return dict(zip(wanted.tolist(), reasons, strict=True))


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
