"""Which rows a label column calls anomalies."""

import numpy as np
from numpy.typing import NDArray

from pyqad.tables import values
from pyqad.tables.cells import Cells, listing, loose

YES, NO = {"1", "yes", "y", "t"}, {"0", "no", "n", "f"}
NORMAL = {"normal", "inlier", "nominal", "benign", "ok", "good", "valid", "legit", "legitimate", "genuine", "pass"}
ANOMALOUS = {"anomaly", "anomalous", "outlier", "abnormal", "fraud", "attack", "malignant", "fault", "bad", "fail"}


def read_labels(cells: Cells, label: str) -> tuple[str, NDArray]:
    """The column's name, and 1 for an anomaly, 0 for a normal row, NaN for no label.

    `label` is a column's name, or `name=value` with the values that mark anomalies, separated by commas.
    """
    given, _, marks = (label, "", "") if cells.find(label) else label.partition("=")
    name = cells.require(given)
    keys, rows = values.categories(cells.table[name])
    found = set(keys) - values.MISSING
    if marks:
        anomalous = set(map(values.category_key, marks.split(",")))
        if unknown := sorted(anomalous - set(keys)):
            raise ValueError(f"{cells.source}: {name!r} is never {listing(unknown)}; it holds {listing(sorted(found))}")
        return name, np.isin(keys, list(anomalous))[rows].astype(float)

    def marked(words: set[str]) -> NDArray:
        return np.array([np.nan if key in values.MISSING else key in words for key in keys], float)[rows]

    if found <= NORMAL | ANOMALOUS or (len(found) == 2 and len(found & NORMAL) == 1):
        return name, marked(found - NORMAL)
    if found == {"1", "-1"}:  # libraries disagree on the sign, but anomalies are the fewer
        readings = [marked({"1"}), marked({"-1"})]
    else:
        readings = [marked(NO if loose(name).removeprefix("is") in NORMAL else YES)] if found <= YES | NO else []
    for labels in readings:
        if (labels == 1).sum() < len(labels) / 2:
            return name, labels
    raise ValueError(
        f"{cells.source}: it is unclear which rows are anomalies, as {name!r} holds {listing(sorted(found))}; "
        f"give the label as {name}=VALUE"
    )
