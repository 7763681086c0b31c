"""The page on which a person reviews alarms. It is one file, and asks nothing of any server."""

import json
from collections import Counter
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyqad.tables.reasons import Reason, Wording
from pyqad.tables.schema import dates
from pyqad.tables.schema.values import as_text
from pyqad.tables.scoring import Scored, Scoring
from pyqad.tables.tally import BINS, Tally

MOST_ALARMS, MOST_CELLS = 20_000, 2_000_000  # a page keeps the worst alarms
LONGEST_CELL = 200
BARS, CATEGORY_BARS = 24, 5


def review_page(scoring: Scoring, batches: Iterable[Scored], tally: Tally) -> str:
    """Return the page for these scored rows, as HTML. `tally` must count them as they come."""
    alarms: list[dict[str, Any]] = []
    names, source, rows, is_timed = [], "", 0, False
    for batch in batches:
        cells, source = batch.cells, batch.cells.source
        if "alarm" not in batch.table.column_names:
            raise ValueError("this model gives no alarms, so there is nothing to review; write its scores as CSV")
        times = scoring.times(cells)
        is_timed = times is not None
        tally.add_times(rows + np.arange(len(cells), dtype=float) if times is None else times, batch.alarms)
        rows, names = rows + len(cells), scoring.shown_columns(cells)
        most = min(MOST_ALARMS, max(100, MOST_CELLS // len(names)))
        alarms = sorted(alarms + _alarms(scoring, batch, names), key=lambda each: (each["p"], -each["score"]))[:most]
    data = {
        "source": source,
        "summary": tally.summary(),
        "total": tally.alarms,
        "rate": tally.rate,
        "columns": names,
        "alarms": alarms,
        "timeline": _timeline(tally, is_timed),
        "moved": _moved(tally),
    }
    # With no "<" in it, the data cannot end its element, whatever the table holds.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return (files(__package__) / "review.html").read_text("utf-8").replace("/*DATA*/", text)


def _alarms(scoring: Scoring, batch: Scored, names: list[str]) -> list[dict[str, Any]]:
    found = np.flatnonzero(batch.alarms)
    cells, results = batch.cells.take(found), batch.table.take(found)
    columns = [as_text(cells.table[name]).fill_null("").to_pylist() for name in names]
    scores, p_values = (results[name].to_numpy() for name in ("anomaly_score", "p_value"))
    located = dict(zip(scoring.schema.sources, scoring.schema.locate(cells, scoring.keep), strict=False))
    positions = {name: index for index, name in enumerate(names)}
    alarms = []
    for index, row in enumerate(found.tolist()):
        reason = batch.reasons.get(row, Reason([]))
        blamed = (located.get(name) or scoring.schema.find(cells, name) for name in reason.names)
        alarms.append(
            {
                "row": str(cells.rows[index]),
                "score": float(f"{scores[index]:.5g}"),
                "p": float(f"{p_values[index]:.3g}"),
                "reason": reason.text or "",
                "blamed": [positions[name] for name in blamed if name in positions],
                "cells": [column[index][:LONGEST_CELL] for column in columns],
                "plot": _plot(scoring.wording, reason, batch.X[row]),
            }
        )
    return alarms


def _plot(wording: Wording, reason: Reason, row: NDArray) -> dict[str, Any] | None:
    """What is usual for the cell that a reason is about: bars, the one that the cell falls into, and labels."""
    if wording.usual is None or reason.text is None:
        return None
    column, value = reason.column, row[reason.column]
    cells = (reason.context or wording.usual.context(column)).cells
    if not len(cells):
        return None
    if wording.usual.categorical[column]:
        counts = Counter(dict(zip(*(each.tolist() for each in np.unique(cells, return_counts=True)), strict=True)))
        shown = list(dict.fromkeys([*(each for each, _ in counts.most_common(CATEGORY_BARS - 1)), value]))
        labels = [wording.text(column, each) if each >= 0 else "this value" for each in shown]
        return {"bars": [counts[each] for each in shown], "own": shown.index(value), "labels": labels}
    low, high = min(cells[0], value), max(cells[-1], value)
    # The axis is straight among the usual values and logarithmic far from them, so that both they and the cell show.
    middle, knee = cells[len(cells) // 2], max(cells[-1 - len(cells) // 10] - cells[len(cells) // 10], 0)
    knee = knee or high / 2 - low / 2 or 1.0
    with np.errstate(over="ignore"):
        places = np.arcsinh(np.clip((np.r_[cells, value] - middle) / knee, -1e300, 1e300))
    bins = ((places - places.min()) / (np.ptp(places) or 1) * (BARS - 1e-9)).astype(int)
    ends = [wording.text(column, each, 3) for each in (low, high)]
    return {"bars": np.bincount(bins[:-1], minlength=BARS).tolist(), "own": int(bins[-1]), "ends": ends}


def _timeline(tally: Tally, is_timed: bool) -> list[dict[str, Any]]:
    def label(start: float) -> str:
        if not is_timed:
            return f"row {start + 1:,.0f}"
        return str(np.datetime64(int(start), "s").astype(f"datetime64[{'D' if tally.period > dates.DAY else 's'}]"))

    return [
        {"period": index, "label": label(index * tally.period).replace("T", " "), "rows": rows, "alarms": alarms}
        for index, (rows, alarms) in sorted((index, counts.tolist()) for index, counts in tally.timeline.items())
    ]


def _moved(tally: Tally) -> list[dict[str, Any]]:
    if tally.baseline is None or tally.counts is None:
        return []
    return [
        {
            "title": tally.titles[j],
            "how": how,
            "before": tally.baseline.counts[j].tolist(),
            "now": tally.counts[j].tolist(),
        }
        for j, how in list(tally.moved().items())[: 5 * BINS]
    ]
