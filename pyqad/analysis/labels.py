"""Labelling runs with a method and a data set, so that only runs that are alike are ever pooled.

A method is a model with an interval, such as "MAF 0:1". Where runs with one label differ in something else that
matters, the label grows to say so: "MAF 0:1 [host generativead]", or "wine [contamination 0.05]".
"""

import warnings

import pandas as pd

from pyqad.evaluation.versions import data_versions, is_imported, newest_runs, ranked_runs


def label_runs(runs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Keep the runs of each model's newest definition, and label them.

    Parameters
    ----------
    runs : pandas.DataFrame
        One row per run.

    Returns
    -------
    runs : pandas.DataFrame
        The runs that are kept, with the labels in `method` and `dataset`. The column `plain_dataset` has the data
        set's own name, and `ranked` tells whether the run enters means, ranks and tests.
    notes : list of str
        Sentences on the runs that are left out or not ranked. Each is also given as a warning.
    """
    runs, notes = newest_runs(runs)
    runs = runs.reset_index(drop=True)
    method = runs["modelname"].astype(str)
    if "interval" in runs:
        method = (method + " " + runs["interval"].fillna("").astype(str)).str.rstrip()
    runs = _with_distinct_labels(runs.assign(method=method, plain_dataset=runs["dataset"]))
    versions, ages = runs.pop("data_version"), runs.get("data_age", 0)
    runs["ranked"], version_notes = ranked_runs(runs["plain_dataset"], versions, runs["method"], ages)
    notes += version_notes
    for note in notes:
        warnings.warn(note, stacklevel=3)
    if "scaling" in runs and {"train", "upstream"} <= set(runs["scaling"]):
        leaking = ", ".join(sorted(set(runs.loc[runs["scaling"] == "upstream", "method"])))
        warnings.warn(
            f"this comparison is not fair: {leaking} ran on GenerativeAD.jl's scaling, which leaks the labels, and the "
            "other methods did not. To compare them, run those with --host generativead --scaling upstream",
            stacklevel=3,
        )
    if names := differently_split(runs):
        warnings.warn(f"the methods were not run on the same splits of {', '.join(names)}", stacklevel=3)
    return runs, notes


def differently_split(runs: pd.DataFrame) -> list[str]:
    """Name the data sets on which one seed stands for more than one known split."""
    if "split" not in runs:
        return []
    splits = runs.loc[runs["split"] != "", ["dataset", "seed", "split"]].groupby(["dataset", "seed"])["split"].nunique()
    return splits[splits > 1].index.unique("dataset").tolist()


def _with_distinct_labels(runs: pd.DataFrame) -> pd.DataFrame:
    """Extend the labels, and add `data_version`: the data set's label with only the additions for its version."""
    runs = runs.assign(data_version=runs["dataset"])
    traits = runs.filter(["contamination", "host", "scaling", "definition", "data"])
    if "definition" in traits:
        traits = traits.assign(definition=traits["definition"].mask(is_imported(runs), "imported"))
    # In each step, a label gains a trait's name and value if that value varies among runs that agree in `within`.
    for label, trait, values, within in (
        ("dataset", "data", data_versions(runs), ["dataset"]),
        ("dataset", "contamination", traits.get("contamination"), ["dataset"]),
        ("method", "host", traits.get("host"), ["method"]),
        ("method", "scaling", traits.get("scaling"), ["method"]),
        # Several definitions are left only if nothing tells which is the newest, as in the tables of two folders.
        ("method", "definition", traits.get("definition"), list(runs.filter(["modelname", "host", "scaling"]))),
        ("dataset", "data", traits.get("data"), ["dataset", "method"]),
    ):
        if values is not None and values.nunique() > 1:
            differ = values.groupby([runs[column] for column in within]).transform("nunique") > 1
            if (mixed := differ.groupby(runs[label]).transform("any")).any():
                for column in (label, "data_version") if trait == "data" else (label,):
                    runs[column] = runs[column].where(~mixed, runs[column] + f" [{trait} " + values.astype(str) + "]")
    return runs
