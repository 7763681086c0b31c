"""Run the studies behind docs/quality.md, and update summary.csv and that page.

    python benchmarks/quality/run.py [--data DIR] [--out DIR] [--device D] [--scheduler ADDRESS] [experiment ...]

Finished runs are not done again.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from experiments import EXPERIMENTS, LABELS, UNUSED_SETS
from page import SUMMARY, write_page

import pyqad
from pyqad.analysis.labels import label_runs
from pyqad.analysis.selection import KEYS
from pyqad.evaluation.metrics import compute_metrics
from pyqad.studies.datasets import load_datasets


def summarise(runs, folder):
    """Give one row per contamination, data set and method, for the configuration with the best validation AUC."""
    # Each number of labels that AutoDetector may use becomes a method of its own.
    budgets = {f"max_labels={count}": f", {text}" for count, text in LABELS.items()}
    runs = runs.assign(modelname=runs["modelname"] + runs["parameters"].map(lambda text: budgets.get(text, "")))
    chosen = []
    for _, own in runs.groupby("contamination"):
        best = pyqad.select(own)[[*KEYS, "phash", "dsamples", "failed"]]
        chosen.append(best.merge(label_runs(own)[0].query("status == 'ok'")))
    chosen = pd.concat(chosen, ignore_index=True)
    arrays = list(map(pyqad.read_arrays(folder, chosen["run_id"]).get, chosen["run_id"]))
    # Contamination takes anomalies from the end of the test rows, so every rate is measured on the shortest list.
    shared = pd.Series([len(each["tst_labels"]) for each in arrays]).groupby(chosen["dataset"]).transform("min")
    measured = pd.DataFrame(list(map(_measures, arrays, shared)))
    keys = chosen[["contamination", *KEYS]]
    table = keys.join(measured).assign(configurations=chosen["dsamples"], failed=chosen["failed"])
    return table.groupby(list(keys)).mean().reset_index()


def _measures(arrays, test_rows):
    test = compute_metrics(arrays["tst_scores"][:test_rows], arrays["tst_labels"][:test_rows])
    planted = arrays["tr_labels"]
    own = compute_metrics(arrays["tr_scores"], planted)["auc"] if planted.any() else np.nan
    return {"auc": test["auc"], "tpr_5": test["tpr_5"], "training_auc": own, "realised": planted.mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", help=f"any of {', '.join(EXPERIMENTS)} (default: all but full)")
    parser.add_argument("--data", help="a folder with the Loda sets (default: they are downloaded)")
    parser.add_argument("--out", type=Path, default="results/quality", help="where runs go (default: %(default)s)")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: %(default)s)")
    parser.add_argument("--workers", type=int, help="the number of processes (default: one per core)")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler (default: run on this machine)")
    options = parser.parse_args()
    sets = [each for each in load_datasets(["all"], options.data) if each.name not in UNUSED_SETS]
    where = {name: getattr(options, name) for name in ("device", "workers", "scheduler")}
    for name in options.experiments or [each for each in EXPERIMENTS if each != "full"]:
        folder = options.out / name
        runs = pd.concat([pyqad.study(folder, **study, **where) for study in EXPERIMENTS[name](sets)])
        table = summarise(runs.drop_duplicates("run_id"), folder)
        table.insert(0, "experiment", name)
        others = [pd.read_csv(SUMMARY).query("experiment != @name")] if SUMMARY.exists() else []
        table = pd.concat([*others, table]).sort_values("experiment", kind="stable")
        table.round(4).to_csv(SUMMARY, index=False, float_format="%g")
    write_page()


if __name__ == "__main__":
    main()
