"""Choosing each method's configuration on validation rows, in GenerativeAD.jl's two ways."""

import warnings
from collections.abc import Sequence

import pandas as pd

from pyqad.evaluation.metrics import METRIC_COLUMNS
from pyqad.evaluation.records import TIME_COLUMNS
from pyqad.evaluation.versions import data_versions, is_imported, newest_runs, ranked_runs

KEYS = ["dataset", "method"]
CONFIGURATION = [*KEYS, "phash"]
MIN_SEEDS = 3


def select(
    runs: pd.DataFrame,
    criterion: str = "val_auc",
    selection: str = "mean_max",
    *,
    min_seeds: int | None = None,
) -> pd.DataFrame:
    """One row per data set and method, with the mean and spread of every metric of its chosen runs.

    "mean_max" averages each configuration over its seeds and takes the best. It ignores configurations with
    fewer than `min_seeds` successful seeds: by default 3, or all of the method's seeds if it has fewer.
    "max_mean" takes the best configuration for each seed and averages those.
    A method with nothing to choose from keeps its row, with NaN metrics. Only the newest definition of
    each model counts, and a warning tells of the runs that are left out.
    """
    return select_labelled(with_labels(runs), criterion, selection, min_seeds=min_seeds)


def select_labelled(
    runs: pd.DataFrame, criterion: str, selection: str, *, min_seeds: int | None = None
) -> pd.DataFrame:
    """`select`, for runs that have been through `with_labels`."""
    usable = eligible_runs(runs, criterion, selection, min_seeds)
    columns = [column for column in (*METRIC_COLUMNS, *TIME_COLUMNS) if column in runs]
    chosen = (_max_mean if selection == "max_mean" else _mean_max)(usable, criterion, columns)
    groups = runs.assign(failed=has_failed(runs)).groupby(KEYS)
    summary = groups[[column for column in ("modelname", "interval", "ranked") if column in runs]].first()
    summary = summary.assign(dsamples=groups["phash"].nunique(), failed=groups["failed"].sum())
    return summary.join(chosen).reset_index()


def eligible_runs(runs: pd.DataFrame, criterion: str, selection: str, min_seeds: int | None = None) -> pd.DataFrame:
    """The labelled runs that a selection may choose from."""
    if not criterion.startswith("val_") or criterion not in runs:
        raise ValueError(f"criterion must be a validation metric such as 'val_auc'; got {criterion!r}")
    if selection not in ("mean_max", "max_mean"):
        raise ValueError(f"selection must be 'mean_max' or 'max_mean'; got {selection!r}")
    usable = runs[~has_failed(runs) & runs[criterion].notna()]
    if selection == "max_mean":
        return usable
    tried = runs.groupby(KEYS)["seed"].transform("nunique")
    needed = min_seeds or tried[usable.index].clip(upper=MIN_SEEDS)
    return usable[usable.groupby(CONFIGURATION)["seed"].transform("nunique") >= needed]


def has_failed(runs: pd.DataFrame) -> pd.Series:
    return runs["status"] != "ok" if "status" in runs else pd.Series(False, runs.index)


def with_labels(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs that `newest_labelled` keeps."""
    return newest_labelled(runs)[0]


def newest_labelled(runs: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The runs of each model's newest definition, and sentences on the others, which are also given as warnings.

    The runs get a `method`. It and `dataset` are extended until runs that are not alike have different labels.
    """
    runs, notes = newest_runs(runs)
    runs = runs.reset_index(drop=True)
    method = runs["modelname"].astype(str)
    if "interval" in runs:
        method = (method + " " + runs["interval"].fillna("").astype(str)).str.rstrip()
    runs = runs.assign(method=method, plain_dataset=runs["dataset"], data_version=runs["dataset"])
    traits = runs.filter(["contamination", "host", "scaling", "definition", "data"])
    if "definition" in traits:
        traits = traits.assign(definition=traits["definition"].mask(is_imported(runs), "imported"))
    for label, name, values, within in (
        ("dataset", "data", data_versions(runs), ["dataset"]),
        ("dataset", "contamination", traits.get("contamination"), ["dataset"]),
        ("method", "host", traits.get("host"), ["method"]),
        ("method", "scaling", traits.get("scaling"), ["method"]),
        # Several are left only where nothing tells which is the newest, as in the joined tables of two folders.
        ("method", "definition", traits.get("definition"), list(runs.filter(["modelname", "host", "scaling"]))),
        ("dataset", "data", traits.get("data"), ["dataset", "method"]),
    ):
        if values is not None and values.nunique() > 1:
            differ = values.groupby([runs[column] for column in within]).transform("nunique") > 1
            if (mixed := differ.groupby(runs[label]).transform("any")).any():
                for column in (label, "data_version") if name == "data" else (label,):
                    runs[column] = runs[column].where(~mixed, runs[column] + f" [{name} " + values.astype(str) + "]")
    runs["ranked"], version_notes = ranked_runs(runs["plain_dataset"], runs.pop("data_version"), runs["method"])
    notes += version_notes
    for note in notes:
        warnings.warn(note, stacklevel=4)
    if names := differently_split(runs):
        warnings.warn(f"the methods were not run on the same splits of {', '.join(names)}", stacklevel=4)
    return runs, notes


def differently_split(runs: pd.DataFrame) -> list[str]:
    """The data sets on which one seed stands for more than one known split."""
    if "split" not in runs:
        return []
    splits = runs.loc[runs["split"] != "", ["dataset", "seed", "split"]].groupby(["dataset", "seed"])["split"].nunique()
    return splits[splits > 1].index.unique("dataset").tolist()


def best_rows(table: pd.DataFrame, by: list[str], criterion: str, count: int = 1) -> pd.DataFrame:
    """Each group's `count` best rows, the first of any tie."""
    return table.sort_values(criterion, ascending=False, kind="stable").groupby(by).head(count)


def _mean_max(runs: pd.DataFrame, criterion: str, columns: list[str]) -> pd.DataFrame:
    groups = runs.groupby(CONFIGURATION, sort=False)
    configurations = pd.concat(
        [
            groups.size().rename("psamples"),
            groups["parameters"].first(),
            aggregate(runs, CONFIGURATION, columns, "mean"),
            aggregate(runs, CONFIGURATION, columns, "std").add_suffix("_std"),
        ],
        axis=1,
    ).reset_index()
    best = _best(configurations, KEYS, criterion, columns)
    return best.assign(dsamples_valid=configurations.groupby(KEYS).size())


def _max_mean(runs: pd.DataFrame, criterion: str, columns: list[str]) -> pd.DataFrame:
    best = _best(runs, [*KEYS, "seed"], criterion, columns).reset_index()
    means = aggregate(best, KEYS, [*columns, *(f"{column}_top_10_std" for column in columns)], "mean")
    return means.join(aggregate(best, KEYS, columns, "std").add_suffix("_std"))


def _best(table: pd.DataFrame, by: list[str], criterion: str, columns: list[str]) -> pd.DataFrame:
    """Each group's best row, beside the spread of the group's ten best."""
    top = best_rows(table, by, criterion, 10)
    spread = aggregate(top, by, columns, "std").add_suffix("_top_10_std")
    return top.groupby(by).head(1).set_index(by).join(spread)


def aggregate(table: pd.DataFrame, by: list[str], columns: Sequence[str], how: str) -> pd.DataFrame:
    """A statistic of each group that is NaN if any of its values is."""
    groups = table.astype(dict.fromkeys(columns, float)).groupby(by, sort=False)[list(columns)]
    return groups.agg(how).where(groups.count().eq(groups.size(), axis=0)).copy()  # the copy defragments
