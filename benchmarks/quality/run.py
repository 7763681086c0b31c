"""Run the studies behind docs/quality.md, update their summaries and that page, and print the headline table.

    python benchmarks/quality/run.py [--data DIR] [--loda DIR] [--out DIR] [experiment ...]

Finished runs are not done again.
"""

import argparse
from pathlib import Path

import pandas as pd
from experiments import EXPERIMENTS, LABELS, USUAL
from page import SUMMARIES, headline, markdown, read_summaries, write_page

import pyqad
from pyqad.analysis.labels import label_runs
from pyqad.evaluation.metrics import compute_metrics
from pyqad.studies.datasets import load_datasets


def summarise(runs, folder):
    """Give a column per method, for its configuration with the best validation AUC on each data set."""
    # Each number of labels that AutoDetector may use becomes a method of its own.
    budgets = {f"max_labels={count}": f", {text}" for count, text in LABELS.items()}
    runs = runs.assign(modelname=runs["modelname"] + runs["parameters"].map(lambda text: budgets.get(text, "")))
    chosen = []
    for _, own in runs.groupby("contamination"):
        best = pyqad.select(own)[["dataset", "method", "phash"]]
        chosen.append(best.merge(label_runs(own)[0].query("status == 'ok'")))
    chosen = pd.concat(chosen, ignore_index=True)
    arrays = list(map(pyqad.read_arrays(folder, chosen["run_id"]).get, chosen["run_id"]))
    measured = [compute_metrics(each["tst_scores"], each["tst_labels"]) for each in arrays]
    table = chosen[["contamination", "dataset", "method"]].join(pd.DataFrame(measured)[["auc", "ap"]])
    table = table.melt(["contamination", "dataset", "method"], var_name="measure")
    return table.pivot_table("value", ["measure", "contamination", "dataset"], "method")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", help=f"any of {', '.join(EXPERIMENTS)} (default: all but the last 3)")
    parser.add_argument("--data", help="a folder with OddBench, OvRBench and ADBench (default: they are downloaded)")
    parser.add_argument("--loda", help="a folder with the Loda sets (default: they are downloaded)")
    parser.add_argument("--out", type=Path, default="results/quality", help="where runs go (default: %(default)s)")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N (default: %(default)s)")
    parser.add_argument("--workers", type=int, help="the number of processes (default: one per core)")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler (default: run on this machine)")
    options = parser.parse_args()
    where = {name: getattr(options, name) for name in ("device", "workers", "scheduler")}

    def load(collection):
        return load_datasets([collection], options.loda if collection == "all" else options.data)

    for name in options.experiments or [each.__name__ for each in USUAL]:
        folder = options.out / name
        runs = pd.concat([pyqad.study(folder, **study, **where) for study in EXPERIMENTS[name](load)])
        print(f"{name}: {len(runs)} runs, of which {(runs['status'] != 'ok').sum()} failed")
        summarise(runs.drop_duplicates("run_id"), folder).round(4).to_csv(SUMMARIES / f"{name}.csv", float_format="%g")
    write_page()
    print(markdown(headline(read_summaries())))


if __name__ == "__main__":
    main()
