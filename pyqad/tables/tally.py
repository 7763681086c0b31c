"""What a whole batch of scored rows shows: how many alarms came, when, and which columns have moved."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pyqad.scaling import SAMPLE_ROWS, thin

BINS = 10
MOVED = 0.2  # the share of a column's cells that must have changed bins, beyond what chance explains
FEWEST_ROWS = 30
MOST_PERIODS = 120
MOST_NAMED = 8


@dataclass(frozen=True)
class Baseline:
    """How the cells of each column were spread over bins. A missing cell has the last bin.

    Attributes
    ----------
    marks : ndarray of shape (features, BINS - 1)
        In ascending order: the edges of a number's bins, or the commonest categories. The others share a bin.
    categorical : ndarray of bool
        Which columns hold categories.
    counts : ndarray of shape (features, BINS + 1)
        The cells in each bin.
    """

    marks: NDArray
    categorical: NDArray
    counts: NDArray

    @classmethod
    def fit(cls, X: NDArray, categorical: NDArray) -> Self:
        X, marks = thin(X, SAMPLE_ROWS), np.full((X.shape[1], BINS - 1), np.inf)
        for j, column in enumerate(X.T):
            if len(column := column[~np.isnan(column)]):
                if categorical[j]:
                    found, counts = np.unique(column, return_counts=True)
                    chosen = np.sort(found[np.argsort(-counts, kind="stable")[: BINS - 1]])
                else:
                    # A frequent value gets a bin to itself, so that a change in either direction shows.
                    chosen = np.quantile(column, np.arange(1, BINS) / BINS, method="lower")
                    chosen = np.where(np.r_[False, np.diff(chosen) == 0], np.nextafter(chosen, np.inf), chosen)
                marks[j, : len(chosen)] = chosen
        return cls(marks, categorical, cls(marks, categorical, np.empty(0)).count(X))

    def count(self, X: NDArray) -> NDArray:
        bins = np.empty(X.shape[::-1], np.intp)
        for j, (column, marks) in enumerate(zip(X.T, self.marks, strict=True)):
            bins[j] = marks.searchsorted(column, "left" if self.categorical[j] else "right")
            if self.categorical[j]:
                bins[j, marks[bins[j].clip(max=BINS - 2)] != column] = BINS - 1
        bins[np.isnan(X.T)] = BINS
        bins += (BINS + 1) * np.arange(len(bins))[:, None]
        return np.bincount(bins.ravel(), minlength=len(bins) * (BINS + 1)).reshape(len(bins), -1)


class Tally:
    """Takes in one chunk of scored rows after another, in memory that does not grow with them.

    Attributes
    ----------
    rows, alarms : int
        How many there have been.
    rate : float or None
        The false-positive rate that was asked for.
    period : float
        The length of the periods of `timeline`, in seconds, or in rows for a table with no time.
    timeline : dict of int to ndarray
        The rows and the alarms of each period.
    """

    def __init__(self, baseline: Baseline | None, titles: dict[int, str], rate: float | None) -> None:
        """Only the columns in `titles` are watched."""
        self.baseline, self.titles, self.rate = baseline, titles, rate
        self.judged = True  # the model can raise alarms
        self.rows = self.alarms = 0
        self.period, self.timeline = 1.0, dict[int, NDArray]()
        self.counts = None if baseline is None else np.zeros_like(baseline.counts)

    def add(self, X: NDArray, alarms: NDArray) -> None:
        self.rows, self.alarms = self.rows + len(X), self.alarms + int(alarms.sum())
        if self.baseline is not None:
            self.counts += self.baseline.count(X)

    def add_times(self, times: NDArray, alarms: NDArray) -> None:
        """Periods double in length whenever there would be too many."""
        times, alarms = times[np.isfinite(times)], alarms[np.isfinite(times)]
        while len({*self.timeline, *np.unique(times // self.period)[: MOST_PERIODS + 1].tolist()}) > MOST_PERIODS:
            earlier, self.timeline, self.period = self.timeline, {}, 2 * self.period
            for index, counts in earlier.items():
                self.timeline[index // 2] = self.timeline.get(index // 2, 0) + counts
        periods, which = np.unique(times // self.period, return_inverse=True)
        for index, counts in zip(periods, np.c_[np.bincount(which), np.bincount(which, alarms)], strict=True):
            self.timeline[int(index)] = self.timeline.get(int(index), 0) + counts

    def moved(self) -> dict[int, str]:
        """Say how each column has moved, if it has, beginning with the one that has moved most."""
        if self.baseline is None or self.counts is None or self.rows < FEWEST_ROWS:
            return {}
        known = self.baseline.counts[0].sum()
        changes = self.counts / self.rows - self.baseline.counts / known
        distances = np.abs(changes).sum(1) / 2 - 2 * np.sqrt(1 / self.rows + 1 / known)
        moved = {}
        for j in (
            j for j in np.argsort(-distances, kind="stable").tolist() if distances[j] > MOVED and j in self.titles
        ):
            above = -changes[j, :BINS].cumsum()[:-1]  # how much more of the batch lies above each edge
            if abs(changes[j, BINS]) > distances[j] / 2:
                moved[j] = "more gaps" if changes[j, BINS] > 0 else "fewer gaps"
            elif self.baseline.categorical[j] or min(above.max(), -above.min()) > MOVED / 2:
                moved[j] = "another mix"
            else:
                moved[j] = "higher" if above.max() > -above.min() else "lower"
        return moved

    def summary(self) -> list[str]:
        """Return the sentences with which `pyqad score` ends."""
        lines = [f"Scored {self.rows:,} rows" + (f", {self.alarms:,} alarms" if self.judged else "")]
        if self.judged and self.rate is not None:
            expected = f"{self.rate * self.rows:,.{0 if self.rate * self.rows >= 10 else 1}f}"
            lines[0] += f"; about {expected} were expected of normal rows, at a rate of {100 * self.rate:g}%."
        if moved := self.moved():
            named = ", ".join(f"{self.titles[j]} ({how})" for j, how in list(moved.items())[:MOST_NAMED])
            more = f" and {len(moved) - MOST_NAMED} more" if len(moved) > MOST_NAMED else ""
            lines.append(
                f"The batch as a whole has moved in {named}{more}. If that is the new normal, run pyqad recalibrate, "
                "or fit again."
            )
        return lines
