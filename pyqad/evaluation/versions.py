"""Keeping the versions of a model, and of a data set, out of each other's results."""

import numpy as np
import pandas as pd

from pyqad.digests import digest
from pyqad.names import GENERATIVEAD


def named_set_digest(name: str) -> str:
    """The `data` of a set that GenerativeAD.jl loads by name. It says nothing about the rows."""
    return digest(GENERATIVEAD, name)


def is_imported(runs: pd.DataFrame) -> pd.Series:
    """Runs of GenerativeAD.jl's own scripts, which record neither their data nor their definition."""
    return _text(runs, "data").eq("") & _text(runs, "source").ne("")


def newest_runs(runs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The runs of the newest definition that each model has in this table, and sentences on what is left out.

    Imported runs stay: they are a method of their own, which no study replaces.
    """
    if "definition" not in runs:
        return runs, []
    imported = is_imported(runs).to_numpy()
    ages = runs["definition_age"].fillna(0).to_numpy() if "definition_age" in runs else np.zeros(len(runs))
    unrecorded = _text(runs, "definition").eq("").to_numpy()
    order = np.where(unrecorded, np.inf, ages)
    kept, notes = imported.copy(), []
    for model, rows in runs.groupby("modelname").indices.items():
        if not len(rows := rows[~imported[rows]]):
            continue
        is_newest = order[rows] == order[rows].min()
        newest, older = rows[is_newest], rows[~is_newest]
        kept[newest] = True
        if len(older):
            lacking = sorted(set(runs["dataset"].iloc[older]) - set(runs["dataset"].iloc[newest]))
            where = f" The newest has not been run on {', '.join(lacking)}." if lacking else ""
            notes.append(f"Left out: {len(older):,} run(s) of older definitions of {model}.{where}")
        if ages[newest].min() > 0:
            notes.append(f"These runs of {model} are of an older definition than the last study asked for.")
        if unrecorded[newest[0]] and _has_redefined_configurations(runs.iloc[newest]):
            notes.append(f"The runs of {model} mix definitions that were not recorded. Run its study again.")
    return (runs if kept.all() else runs[kept]), notes


def data_versions(runs: pd.DataFrame) -> pd.Series:
    """Each run's `data`, made equal for runs that may be compared.

    GenerativeAD.jl's sets are known by name only. They count as the same data as the one version of that name
    whose rows are known, and stand apart if there are several.
    """
    data = _text(runs, "data")
    versions = data.to_numpy(object, copy=True)
    for name, rows in runs.groupby("dataset").indices.items():
        own = versions[rows]
        by_name = (own == "") | (own == named_set_digest(str(name)))
        known = set(own[~by_name])
        versions[rows[by_name]] = known.pop() if len(known) == 1 else GENERATIVEAD
    return pd.Series(versions, runs.index)


def _has_redefined_configurations(runs: pd.DataFrame) -> bool:
    return "config" in runs and "phash" in runs and runs["phash"].nunique() > runs["config"].nunique()


def _text(runs: pd.DataFrame, column: str) -> pd.Series:
    """A column that a table from elsewhere may lack, or that a CSV file has turned from empty into NaN."""
    return runs[column].fillna("") if column in runs else pd.Series("", runs.index)
