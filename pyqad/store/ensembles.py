"""Ensembles of a method's best runs, made from their stored scores as GenerativeAD.jl's script `ensemble` does."""

from collections.abc import Callable, Iterator
from itertools import product
from os import PathLike

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.digests import digest
from pyqad.evaluation.records import PARTS, TIME_COLUMNS, Identity, Record, Scored, scored_record
from pyqad.evaluation.versions import newest_runs
from pyqad.names import ENSEMBLE_SUFFIX
from pyqad.store.folder import Store, read_arrays, read_results

CRITERIA, SIZES = ("val_auc", "val_tpr_5", "val_pat_10"), (2, 5, 10)
METHODS: dict[str, Callable[..., NDArray]] = {"max": np.max, "mean": np.mean}
SHARED = ["modelname", "dataset", "seed", "interval", "contamination", "host", "scaling", "data", "split"]


def make_ensembles(folder: str | PathLike[str]) -> pd.DataFrame:
    """Combine the best runs of each method on each split, and store the ensembles as runs of "MODEL-ensemble".

    An ensemble takes the best 2, 5 or 10 runs by a validation metric, or all if there are fewer, and gives each row
    the maximum or the mean of their scores. These choices are its configurations. Nothing is trained, and a second
    call makes only the ensembles whose members have changed.

    Parameters
    ----------
    folder : str or path
        The results folder of a study or an import.

    Returns
    -------
    DataFrame
        One row for each ensemble in the folder, with the same columns as `read_results` gives.

    Examples
    --------
    >>> import pyqad
    >>> _ = pyqad.study("wine", datasets="sklearn-wine", models="knn", samples=3, seeds=1, workers=1, progress=False)
    >>> pyqad.make_ensembles("wine")["modelname"].unique().tolist()
    ['KNN-ensemble']
    """
    stored = read_results(folder).set_index("run_id", drop=False)
    runs = newest_runs(stored[~stored["modelname"].str.endswith(ENSEMBLE_SUFFIX)])[0]
    runs = runs[(runs["status"] == "ok") & runs["val_auc"].notna()]
    runs = runs[runs.groupby(SHARED)["seed"].transform("size") > 1]
    if runs.empty:
        raise ValueError(f"{folder} has no method with two runs on one split and validation anomalies to rank them by")
    with Store(folder) as store:
        for _, of_a_set in runs.groupby("dataset"):
            groups = [group for _, group in of_a_set.groupby(SHARED)]
            arrays = read_arrays(folder, {run for group in groups for ids in _ranked(group).values() for run in ids})
            store.add([record for group in groups for record in _ensembles(group, arrays, stored)])
    runs = read_results(folder)
    return runs[runs["modelname"].str.endswith(ENSEMBLE_SUFFIX)].reset_index(drop=True)


def _ranked(group: pd.DataFrame) -> dict[str, list[str]]:
    """The ids of the best runs by each criterion that the split has enough rows for."""
    usable = (criterion for criterion in CRITERIA if group[criterion].notna().all())
    return {name: list(group.sort_values(name, ascending=False, kind="stable").index[: max(SIZES)]) for name in usable}


def _ensembles(group: pd.DataFrame, arrays: dict[str, dict[str, NDArray]], stored: pd.DataFrame) -> Iterator[Record]:
    shared = group[SHARED].iloc[:1].to_dict("records")[0]
    shared["modelname"] += ENSEMBLE_SUFFIX
    # A lookup in a frame would take longer than all the rest of an ensemble.
    costs = dict(zip(group.index, group[["npars", *TIME_COLUMNS]].fillna(0).to_numpy(float), strict=True))
    for (criterion, ranked), size, method in product(_ranked(group).items(), SIZES, METHODS):
        config = {"criterion": criterion, "size": size, "method": method}
        identity, members = Identity(config=config, definition="", **shared), ranked[:size]
        is_stored = identity.run_id in stored.index
        if is_stored and stored.at[identity.run_id, "members"] == digest(members):
            continue
        parts = {}
        for part in PARTS:
            labels = [arrays[run][f"{part}_labels"] for run in members]
            if not all(np.array_equal(each, labels[0]) for each in labels):
                raise ValueError(f"the runs of {identity.modelname} on {identity.dataset} are of different splits")
            scores = METHODS[method]([arrays[run][f"{part}_scores"] for run in members], 0)
            parts[part] = Scored(scores, labels[0], 0.0)
        weights, fit_t, *eval_t = np.sum([costs[run] for run in members], 0)
        yield scored_record(
            identity,
            parts,
            {},
            fit_t=0.0,
            fs_fit_t=fit_t,
            fs_eval_t=sum(eval_t),
            npars=int(weights),
            members=digest(members),
            retries=int(stored.at[identity.run_id, "retries"]) + 1 if is_stored else 0,  # it replaces the earlier one
        )
