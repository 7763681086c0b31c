"""False-alarm rates over many fits. Prints the table of docs/alarms.md.

python benchmarks/alarms.py [model ...]
"""

import argparse

import numpy as np
import pandas as pd
from measure import heading, row

import pyqad

LEVELS = np.array([0.05, 0.01])
SEEDS = {20: 20, 200: 10, 2000: 5, 20_000: 3}  # by the number of rows
NEW_ROWS = 4000


def smooth(rng, rows):
    """Six related measurements, one with a heavy tail."""
    a, b, c, d, e, f = rng.normal(size=(6, rows))
    return pd.DataFrame({"a": a, "b": a * a + b, "c": np.exp(1.5 * c), "d": a + c + 0.3 * d, "e": e, "f": 1e4 * f})


def ties(rng, rows):
    """Three small counts, so that most rows occur many times."""
    return pd.DataFrame(rng.poisson([0.3, 1, 3], (rows, 3)), columns=list("abc"))


def gaps(rng, rows):
    """The measurements and a category that is often new, with a tenth of all cells missing."""
    table = smooth(rng, rows).assign(kind=[f"kind {index}" for index in rng.zipf(2, rows)])
    return table.mask(rng.random(table.shape) < 0.1)


def repeats(rng, rows):
    """The measurements, with each row copied one to five times."""
    table = smooth(rng, rows)
    return table.loc[table.index.repeat(rng.integers(1, 6, rows))].sample(frac=1, random_state=rng)


TABLES = {
    "smooth": (smooth, smooth),
    "ties": (ties, ties),
    "gaps": (gaps, gaps),
    "repeats": (repeats, smooth),
}  # what draws the training table, and what the new rows
MODELS = {
    "default": lambda seed: pyqad.TableDetector(random_state=seed),
    "MAF": lambda seed: pyqad.MAF(random_state=seed),
    "KNN": lambda seed: pyqad.KNN(),
}


def rates(model, kind, rows):
    """Seeds × (new rows, own rows) × levels."""
    rngs = [np.random.default_rng([seed, rows]) for seed in range(SEEDS[rows])]
    training, new = TABLES[kind]
    tables = [training(rng, rows) for rng in rngs]
    detectors = pyqad.fit_many([MODELS[model](seed) for seed in range(len(rngs))], tables)
    return np.array(
        [
            [(detector.p_values(X)[:, None] <= LEVELS).mean(0) for X in (new(rng, NEW_ROWS), table[:NEW_ROWS])]
            for detector, table, rng in zip(detectors, tables, rngs, strict=True)
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(MODELS)}; by default all")
    models = parser.parse_args().models or MODELS
    columns = [f"{rows} at {level:.0%}" for rows in ("new", "own") for level in LEVELS]
    heading("False alarms, in percent, with the standard error over seeds", "model", "table", "rows", *columns)
    for model in models:
        for kind in TABLES if model == "default" else [kind for kind in TABLES if kind != "gaps"]:
            for rows in SEEDS:
                shares = 100 * rates(model, kind, rows).reshape(SEEDS[rows], -1)
                errors = shares.std(0, ddof=1) / np.sqrt(len(shares))
                row(model, kind, f"{rows:,}", *map("{:.1f} ± {:.1f}".format, shares.mean(0), errors, strict=True))


if __name__ == "__main__":
    main()
