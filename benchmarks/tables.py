"""How the default model does on real business tables. Prints the figures of docs/tables.md and docs/alarms.md.

python benchmarks/tables.py DIR [--skab DIR]

DIR holds the folders cards, taxis and pump, each with a train.csv and a new.csv. In the latter, the column `planted`
names the fault that was planted in a row. The folder of --skab is the one named data in waico/SKAB.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from measure import heading, row
from sklearn.metrics import average_precision_score

import pyqad

CULPRITS = {  # The name of a column that was changed begins with one of these.
    "million": ("ORIGINAL GROSS AMT", "BILLING GROSS AMT"),
    "fuel-times-ten": ("ORIGINAL GROSS AMT", "BILLING GROSS AMT"),
    "cash-with-tip": ("tip", "payment"),
    "wrong-borough": ("pickup_borough",),
    "ends-before-start": ("dropoff;", "pickup;"),
}
SEEDS = range(5)
SKAB_TRAINING_ROWS = 400  # as in its own protocol


def business_tables(folder):
    rates = {}
    heading("Planted faults", "table", "fault", "average precision", "right column first")
    for name in ("cards", "taxis", "pump"):
        new = pd.read_csv(folder / name / "new.csv")
        planted = new.pop("planted") if "planted" in new else pd.Series(None, new.index, object)
        known = pd.read_csv(folder / name / "train.csv")
        reports = [pyqad.TableDetector(random_state=seed).fit(known).report(new, explain="all") for seed in SEEDS]
        real = pd.concat([report["p_value"][planted.isna()] for report in reports])
        rates[name] = [(real <= level).mean() for level in (0.01, 0.05)]
        for fault in planted.dropna().unique():
            rows = planted.isna() | (planted == fault)
            found = [average_precision_score(planted[rows].notna(), each["anomaly_score"][rows]) for each in reports]
            blamed = pd.concat([report["top_features"][planted == fault] + ";" for report in reports])
            precision = f"{np.mean(found):.2f} ({min(found):.2f} to {max(found):.2f})"
            row(name, fault, precision, f"{blamed.str.startswith(CULPRITS[fault]).mean():.0%}")
    heading("Alarms on the real rows of the next period", "table", "at 1%", "at 5%")
    for name, shares in rates.items():
        row(name, *map("{:.1%}".format, shares))


def valves(folder):
    shares = []
    for file in sorted(folder.glob("valve*/*.csv")):
        log = pd.read_csv(file, sep=";").drop(columns="changepoint")
        faulty = log.pop("anomaly").to_numpy(bool)[SKAB_TRAINING_ROWS:]
        alarms = pyqad.TableDetector().fit(log[:SKAB_TRAINING_ROWS]).p_values(log[SKAB_TRAINING_ROWS:]) <= 0.01
        shares.append([alarms[faulty].mean(), alarms[: faulty.argmax()].mean()])
    heading("Alarms at 1% in SKAB's valve runs", "runs", "faulty rows", "rows before the fault")
    row(len(shares), *map("{:.1%}".format, np.nanmean(shares, 0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--skab", type=Path, metavar="DIR")
    options = parser.parse_args()
    business_tables(options.folder)
    if options.skab:
        valves(options.skab)
