"""Where a run goes in GenerativeAD.jl's tree of results, and what its file says."""

import json
import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pyqad.digests import exact_json
from pyqad.evaluation.metrics import METRIC_COLUMNS
from pyqad.evaluation.records import PARTS, TIME_COLUMNS, VERSION_COLUMNS, Identity, Record
from pyqad.evaluation.versions import newest_runs
from pyqad.names import NATIVE_PREFIX
from pyqad.store.folder import read_results
from pyqad.store.pieces import PATTERN

IDENTITY_ENTRY = "pyqad"
STORE_IN_DATADIR = "pyqad"
MAKER_COLUMNS = ("definition", *VERSION_COLUMNS)  # the files of other makers lack these entries
NOT_RESULTS = ("model", "eval_", "bayes_cache")  # how the names of upstream's other BSON files begin


def filed_name(modelname: str, interval: str, scaling: str) -> str:
    """The model's name in upstream's tree. Its statistics tell methods apart by nothing else."""
    words = [modelname] if modelname.startswith(NATIVE_PREFIX) else ["pyqad", modelname]
    words += interval.split(":") if interval else []
    return "-".join(words + (["upstream-scaling"] if scaling == "upstream" else []))


def dataset_folder(root: Path, identity: Identity) -> Path:
    """`root` is a folder such as data/experiments."""
    tabular = f"tabular_contamination-{identity.contamination}" if identity.contamination else "tabular"
    name = filed_name(identity.modelname, identity.interval, identity.scaling)
    return root / tabular / path_segment(name) / path_segment(identity.dataset)


def path_segment(name: str) -> str:
    quoted = quote(name, safe="")
    return quoted if quoted.strip(".") else quoted.replace(".", "%2E")


def place_of(root: Path, identity: Identity) -> dict[str, Any]:
    """The folder, and what `savename` makes the file's name from.

    Hyperparameters would not do: it rounds some and drops others. The letter keeps the id from passing for a number.
    """
    return {"folder": dataset_folder(root, identity) / f"seed={identity.seed}", "name": {"run": f"r{identity.run_id}"}}


def model_file(root: Path, identity: Identity) -> Path:
    """Beside the result, under a name that upstream's scripts skip."""
    place = place_of(root, identity)
    return place["folder"] / f"model_run={place['name']['run']}.h5"


def filing_of(root: Path, identity: Identity, record: Record) -> dict[str, Any]:
    """All that `file_result` in Julia needs to save a successful run."""
    row, arrays = record.row, record.arrays
    return place_of(root, identity) | {
        # With our hash among them, upstream groups runs into the same configurations as we do.
        "parameters": json.loads(row["config"]) | {"pyqad": f"h{row['phash']}"},
        "parts": [(arrays[f"{part}_scores"], arrays[f"{part}_labels"]) for part in PARTS],
        "history": {name.removeprefix("history."): v for name, v in arrays.items() if name.startswith("history.")},
        "entries": {
            **{name: row[name] for name in ("dataset", "seed", "contamination", "npars", "niter", *TIME_COLUMNS)},
            "modelname": filed_name(identity.modelname, identity.interval, identity.scaling),
            **{name: row[name] for name in ("stop_reason", *MAKER_COLUMNS)},
            "model": None,
            IDENTITY_ENTRY: exact_json(asdict(identity)),
        },
    }


def add_upstream_figures(record: Record, statistics: Mapping[str, Any]) -> None:
    record.row |= {f"upstream_{name}": float(statistics[name]) for name in METRIC_COLUMNS if name in statistics}


def result_files(source: Path) -> list[Path]:
    """The result files in a folder, at any depth; or the one file."""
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
    """`result_files`, without the runs that the nearest store knows to be of a model's older definitions."""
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
