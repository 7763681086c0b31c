"""Deciding which versions of a model, and of a data set, an analysis may compare."""

import numpy as np
import pandas as pd

from pyqad.digests import digest
from pyqad.names import GENERATIVEAD


def named_set_digest(name: str) -> str:
    """Give the value of the column `data` for a set that GenerativeAD.jl loads by name.

    Unlike the digest of any other data set, it says nothing about the rows.
    """
    return digest(GENERATIVEAD, name)


def is_imported(runs: pd.DataFrame) -> pd.Series:
    """Tell which runs came from GenerativeAD.jl's own scripts, which record neither data nor definition."""
    return _text(runs, "data").eq("") & _text(runs, "source").ne("")


def newest_runs(runs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Keep only the runs of the newest definition that each model has in this table.

    Imported runs are kept too. They are a method of their own, which no study replaces.

    Parameters
    ----------
    runs : pandas.DataFrame
        One row per run.

    Returns
    -------
    runs : pandas.DataFrame
        The runs that are kept.
    notes : list of str
        Sentences that tell the user what is left out.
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
    """Name the version of its data set that each run used, so that runs with equal names may be compared.

    The name is usually the run's `data`. But the sets that GenerativeAD.jl loads are known by name only. Such a set
    counts as the same data as ours if we have exactly one version of it, and otherwise as a version of its own.

    Parameters
    ----------
    runs : pandas.DataFrame
        One row per run.

    Returns
    -------
    pandas.Series of str
        The version of each run.
    """
    data = _text(runs, "data")
    versions = data.to_numpy(object, copy=True)
    for name, rows in runs.groupby("dataset").indices.items():
        own = versions[rows]
        by_name = (own == "") | (own == named_set_digest(str(name)))
        known = set(own[~by_name])
        versions[rows[by_name]] = known.pop() if len(known) == 1 else GENERATIVEAD
    return pd.Series(versions, runs.index)


def ranked_runs(
    names: pd.Series, versions: pd.Series, methods: pd.Series, ages: pd.Series | int
) -> tuple[pd.Series, list[str]]:
    """Decide which runs enter means, ranks and tests, so that no data set counts twice.

    Of each data set the newest version counts or, if nothing tells which that is, the one that most methods ran on.
    No method may rank last merely because it ran on another version. So a method that ran only on other versions is
    not ranked, and a data set does not count at all if a method that is ranked ran only on another version of it.

    Parameters
    ----------
    names, versions, methods : pandas.Series
        For each run: the name of its data set, the label of that set's version, and the label of its method.
    ages : pandas.Series or int
        Each run's `data_age`, or 0 if that is not known.

    Returns
    -------
    ranked : pandas.Series of bool
        Whether each run counts.
    notes : list of str
        Sentences that tell the user what does not count.
    """
    runs = pd.DataFrame({"name": names, "version": versions, "method": methods, "age": ages})
    summary = {"age": ("age", "min"), "nunique": ("method", "nunique"), "size": ("method", "size")}
    sizes = runs.groupby(["name", "version"]).agg(**summary).reset_index()
    if sizes["name"].is_unique:
        return pd.Series(True, runs.index), []
    sizes = sizes.sort_values(["age", "nunique", "size", "version"], ascending=[True, False, False, True])
    ranked = versions == names.map(sizes.groupby("name")["version"].first())
    candidates, notes = set(methods[ranked]), []
    for name, own in sizes[sizes.duplicated("name", keep=False)].groupby("name"):
        is_own = names == name
        opening = f"The data set {name} has {len(own)} versions."
        if elsewhere := sorted(candidates & set(methods[is_own]) - set(methods[is_own & ranked])):
            ranked &= ~is_own
            notes.append(
                f"{opening} None enters means, ranks and tests, "
                f"because {', '.join(elsewhere)} did not run on the same version as the other methods."
            )
        else:
            if own["age"].iloc[0] < own["age"].iloc[1]:
                reason = "It is the newest."
            else:
                most, next_most = own["nunique"].iloc[:2]
                reason = "Most methods ran on it." if most > next_most else "It need not be the newest."
            notes.append(
                f"{opening} Only {own['version'].iloc[0]} enters means, ranks and tests. {reason} "
                "To rank another version, select its runs by the column `data`."
            )
    if unranked := sorted(set(methods) - set(methods[ranked])):
        notes.append(f"Not ranked, for lack of runs on a version that counts: {', '.join(unranked)}.")
    return ranked, notes


def _has_redefined_configurations(runs: pd.DataFrame) -> bool:
    return "config" in runs and "phash" in runs and runs["phash"].nunique() > runs["config"].nunique()


def _text(runs: pd.DataFrame, column: str) -> pd.Series:
    """Read a column of text that the table may lack, or in which a CSV file has turned empty text into NaN."""
    return runs[column].fillna("") if column in runs else pd.Series("", runs.index)
