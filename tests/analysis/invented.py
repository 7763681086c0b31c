"""Studies with known outcomes, made without training."""

from itertools import product

import numpy as np
import pandas as pd

from pyqad.evaluation.records import PARTS, Identity, Scored, failed_record, scored_record
from pyqad.store.folder import Store

AWKWARD = ["<b>&", "a_b%$x$", "=cmd()", "a|b", r"$\frac{$", "[1] *x* #~^", "_under", "RANK"]
LABELS = np.repeat([0, 1], [60, 20])


def run(dataset, method, value, *, seed=1, config="a", **columns):
    """One row of a table of runs. A `value` of None is a failure."""
    modelname, _, interval = method.partition(" ")
    metric = np.nan if value is None else value
    return {
        "dataset": dataset,
        "modelname": modelname,
        "interval": interval,
        "seed": seed,
        "phash": config,
        "parameters": config,
        "status": "failed" if value is None else "ok",
        "val_auc": metric,
        "tst_auc": metric,
        "contamination": 0.0,
        **columns,
    }


def runs_of(values):
    """Runs for a dict of methods and their values by data set. None fails, and NaN is never run."""
    return pd.DataFrame(
        run(f"set{index:02}", method, value)
        for method, column in values.items()
        for index, value in enumerate(column)
        if value is None or not np.isnan(value)
    )


def write_store(
    folder, datasets, methods, *, configs=2, seeds=2, version="", fails=lambda dataset, method, seed: False
):
    """`methods` gives how far each one's anomaly scores lie above its normal ones. Those with an interval train."""
    rng = np.random.default_rng(0)
    records = []
    for dataset, (method, shift), config, seed in product(datasets, methods.items(), range(configs), range(seeds)):
        modelname, interval = method.rsplit(" ", 1) if ":" in method else (method, "")
        identity = Identity(
            modelname=modelname,
            dataset=dataset,
            seed=seed,
            interval=interval,
            definition="",
            config={"width": config},
            contamination=0.0,
            host="builtin",
            scaling="train",
            data=dataset + version,
            split=f"{dataset}{seed}",
        )
        if fails(dataset, method, seed):
            records.append(failed_record(identity, "FitError: <script>diverged</script>"))
            continue
        parts = {part: Scored(rng.normal(shift * LABELS), LABELS, 0.0) for part in PARTS}
        history = {"training_loss": 1 / np.arange(1, 31)} if interval else {}
        records.append(scored_record(identity, parts, history, npars=10 * (config + 1) * bool(interval), fit_t=0.1))
    Store(folder).add(records)
    return folder
