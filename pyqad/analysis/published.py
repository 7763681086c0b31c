"""The figures of V. Bílek's thesis (CTU Prague, 2021), beside ours."""

from importlib.resources import files

import pandas as pd

from pyqad.analysis.results import Results
from pyqad.analysis.selection import KEYS
from pyqad.intervals import LIKELIHOOD, interval_text
from pyqad.names import NATIVE_PREFIX

METRICS = ("tst_auc", "tst_tpr_5")


def read_published() -> pd.DataFrame:
    with (files(__package__) / "published.csv").open(encoding="utf-8") as stream:
        return pd.read_csv(stream, comment="#")


def beside_published(results: Results) -> pd.DataFrame:
    """`ours` and `published` by data set and method, for the Loda sets, known by name, at contamination 0."""
    if results.metric not in METRICS:
        raise ValueError(f"the thesis gives {' and '.join(METRICS)}; got {results.metric!r}")
    published = read_published().rename(columns={"dataset": "plain_dataset", results.metric: "published"})
    runs = results.runs[results.runs["contamination"] == 0].drop_duplicates(KEYS)
    model = runs["modelname"].str.lower()
    is_native = model.str.startswith(NATIVE_PREFIX)  # GenerativeAD.jl's own models maximise the likelihood
    pairs = runs[[*KEYS, "plain_dataset"]].assign(
        model=model.str.removeprefix(NATIVE_PREFIX).str.replace("_", ""),
        interval=runs["interval"].mask(is_native, interval_text(LIKELIHOOD)),
    )
    table = pairs.merge(published.dropna(subset="published")).merge(results.chosen[[*KEYS, results.metric]], on=KEYS)
    return table.rename(columns={results.metric: "ours"}).set_index(KEYS).sort_index()[["ours", "published"]]
