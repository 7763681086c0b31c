"""GenerativeAD.jl's tree of result files: where a run goes in it, what its file holds, and finding the files again."""

import json
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pyqad.bridge.generativead.sets import UpstreamSet
from pyqad.digests import exact_json
from pyqad.evaluation.metrics import METRIC_COLUMNS
from pyqad.evaluation.records import PARTS, TIME_COLUMNS, VERSION_COLUMNS, Identity, Record
from pyqad.evaluation.versions import named_set_digest, newest_runs
from pyqad.names import NATIVE_PREFIX
from pyqad.store.folder import read_results
from pyqad.store.pieces import PATTERN

IDENTITY_ENTRY = "pyqad"  # the entry of our result files that holds the run's `Identity` as JSON
STORE_IN_DATADIR = "pyqad"  # the experiment script's results folder, within upstream's data folder
MAKER_COLUMNS = ("definition", *VERSION_COLUMNS)  # only the files that pyqad has made have these entries
NOT_RESULTS = ("model", "eval_", "bayes_cache")  # how the names of upstream's other BSON files begin


def upstream_name(modelname: str, interval: str, scaling: str) -> str:
    """Return the model's name in upstream's tree. Upstream tells methods apart by this name alone."""
    words = [modelname] if modelname.startswith(NATIVE_PREFIX) else ["pyqad", modelname]
    words += interval.split(":") if interval else []
    return "-".join(words + (["upstream-scaling"] if scaling == "upstream" else []))


def path_segment(name: str) -> str:
    """Return a name in a form that is safe as one part of a path."""
    quoted = quote(name, safe="")
    return quoted if quoted.strip(".") else quoted.replace(".", "%2E")


def place_of(root: Path, identity: Identity) -> dict[str, Any]:
    """Return the folder of a run's result, and the values from which upstream's `savename` makes the file's name.

    `root` is a folder such as data/experiments. The file is named by the run's id, because `savename` would round
    some hyperparameters and drop others. The letter before the id keeps it from being read as a number.
    """
    dataset = _set_of(identity)
    kind = f"{dataset.kind}_contamination-{identity.contamination}" if identity.contamination else dataset.kind
    name = upstream_name(identity.modelname, identity.interval, identity.scaling)
    folder = root / kind / path_segment(name) / path_segment(dataset.source.removeprefix("MVTec-AD_"))
    if dataset.anomaly_class:
        folder /= f"ac={dataset.anomaly_class}"
    return {"folder": folder / f"seed={identity.seed}", "name": {"run": f"r{identity.run_id}"}}


def _set_of(identity: Identity) -> UpstreamSet:
    """A set of the user's own counts as a table, whatever its name."""
    is_upstreams = identity.data == named_set_digest(identity.dataset)
    return UpstreamSet.named(identity.dataset) if is_upstreams else UpstreamSet(identity.dataset)


def model_file(root: Path, identity: Identity) -> Path:
    """Return the path for a run's model, which lies beside its result under a name that upstream's scripts skip."""
    place = place_of(root, identity)
    return place["folder"] / f"model_run={place['name']['run']}.h5"


def describe_result(root: Path, identity: Identity, record: Record) -> dict[str, Any]:
    """Describe the result file of a successful run, for Julia's `save_result` to write."""
    row, arrays, dataset = record.row, record.arrays, _set_of(identity)
    return place_of(root, identity) | {
        # With our hash among them, upstream groups runs into the same configurations as we do.
        "parameters": json.loads(row["config"]) | {"pyqad": f"h{row['phash']}"},
        "parts": [(arrays[f"{part}_scores"], arrays[f"{part}_labels"]) for part in PARTS],
        "history": {name.removeprefix("history."): v for name, v in arrays.items() if name.startswith("history.")},
        "entries": {
            **{name: row[name] for name in ("seed", "contamination", "npars", "niter", *TIME_COLUMNS)},
            "dataset": dataset.source,
            **({"anomaly_class": dataset.anomaly_class} if dataset.anomaly_class else {}),
            **({"encoder_fit_t": row["fs_fit_t"], "encode_t": row["fs_eval_t"]} if row["fs_fit_t"] else {}),
            "modelname": upstream_name(identity.modelname, identity.interval, identity.scaling),
            **{name: row[name] for name in ("stop_reason", *MAKER_COLUMNS)},
            "model": None,
            IDENTITY_ENTRY: exact_json(asdict(identity)),
        },
    }


def add_upstream_figures(records: Sequence[Record], statistics: Sequence[Mapping[str, Any]]) -> None:
    """Add to each record the metrics that upstream has computed for it, in columns that begin with `upstream_`."""
    for record, figures in zip(records, statistics, strict=True):
        record.row |= {f"upstream_{name}": float(figures[name]) for name in METRIC_COLUMNS if name in figures}


def result_files(source: Path) -> list[Path]:
    """Return the result files in a folder, at any depth. If `source` is a file, return only that."""
    if source.is_file():
        return [source.absolute()]
    if not source.is_dir():
        raise FileNotFoundError(f"there is no file or folder at {source}")
    found = sorted(
        Path(folder, name)
        for folder, _, names in os.walk(source.absolute(), followlinks=True)
        for name in names
        if name.endswith(".bson") and not name.startswith(NOT_RESULTS)
    )
    if not found:
        raise ValueError(f"{source} holds no BSON result files of GenerativeAD.jl")
    return found


def newest_files(source: Path) -> list[Path]:
    """Return the result files without those that the nearest results folder knows to be of older definitions."""
    paths = result_files(source)
    nearby = (folder / name for folder in (source, *source.absolute().parents) for name in ("", STORE_IN_DATADIR))
    store = next((folder for folder in nearby if any(folder.glob(PATTERN))), None)
    if store is None:
        return paths
    runs = read_results(store)
    newest, notes = newest_runs(runs)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    older = {f"run=r{run_id}" for run_id in set(runs["run_id"]) - set(newest["run_id"])}
    return [path for path in paths if path.stem not in older]
