"""Reading a tree of GenerativeAD.jl's results into the store, without Julia."""

import hashlib
import json
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from bson.errors import BSONError
from numpy.typing import NDArray
from tqdm.auto import tqdm

from pyqad.bridge.generativead.result_tree import IDENTITY_ENTRY, MAKER_COLUMNS, result_files
from pyqad.bridge.importing.julia_bson import Document, Struct
from pyqad.bridge.locations import Location
from pyqad.digests import digest
from pyqad.errors import describe
from pyqad.evaluation.records import PARTS, Identity, Record, Scored, failed_record, scored_record
from pyqad.names import GENERATIVEAD, NATIVE_PREFIX
from pyqad.store.folder import Store
from pyqad.store.reading import patiently

BYTES_PER_PIECE = 16 << 20  # the runs read so far are stored whenever their files add up to this size
# Decoding a damaged file can raise any of these.
DAMAGE = (BSONError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
# The entries in which upstream's two-stage models and its ensembles keep the times of their first stage.
FIRST_STAGE_TIMES = {"fs_fit_t": ("encoder_fit_t", "ensemble_fit_t"), "fs_eval_t": ("encode_t", "ensemble_eval_t")}


@dataclass
class Imported:
    """What an import has done with the files that it found.

    Attributes
    ----------
    added, known, damaged : int
        The numbers of files whose runs were added, whose runs were there already, and that could not be understood.
    """

    added: int = 0
    known: int = 0
    damaged: int = 0


def import_results(source: Location, out: Location, *, progress: bool = False) -> Imported:
    """Add GenerativeAD.jl's results to a results folder. A damaged file gives a warning and is skipped.

    Parameters
    ----------
    source : str or path
        A BSON result file, or a folder that is searched for them at any depth.
    out : str or path
        The results folder. Runs that it already has are not added again.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    Imported
        How many files were added, known and damaged.
    """
    paths, counts = result_files(Path(source)), Imported()
    with Store(out) as store:
        known = set(store.intact_runs()["run_id"])
        waiting: list[Record] = []
        size = 0
        for path in tqdm(paths, unit="file", disable=not progress):
            try:
                content = patiently(Path.read_bytes, path)
            except OSError:  # the file may well be healthy, so it must not be skipped
                store.add(waiting)
                raise
            try:
                document = Document(content)
                identity, run_id = _identify(document, content, path)
                if run_id in known:
                    counts.known += 1
                    continue
                waiting.append(_record(document, identity, run_id=run_id, source=str(path)))
            except DAMAGE as error:
                warnings.warn(f"skipped {path}, which is damaged or no result: {describe(error):.200}", stacklevel=2)
                counts.damaged += 1
                continue
            known.add(run_id)
            counts.added += 1
            if (size := size + len(content)) >= BYTES_PER_PIECE:
                store.add(waiting)
                waiting, size = [], 0
        store.add(waiting)
    return counts


def _identify(document: Document, content: bytes, path: Path) -> tuple[Identity, str]:
    """Return the identity and the id of the run in a file."""
    if ours := document.get(IDENTITY_ENTRY):
        identity = Identity(**json.loads(ours))
        return identity, identity.run_id
    dataset = document.get("dataset") or f"MVTec-AD_{document['category']}"
    if (anomaly_class := document.get("anomaly_class", document.get("ac", -1))) != -1:
        dataset = f"{dataset} class {anomaly_class}"
    in_path = re.search(r"_contamination-(0\.\d+)/", path.as_posix())  # only the path of an older file tells
    identity = Identity(
        modelname=NATIVE_PREFIX + document["modelname"],
        dataset=str(dataset),
        seed=int(document["seed"]),
        interval="",
        config=dict(document["parameters"]),
        definition="",
        contamination=float(document.get("contamination", in_path[1] if in_path else 0)),
        host=GENERATIVEAD,
        scaling="upstream",
        data="",
        split="",
    )
    # The id covers the content, because upstream may run the same settings twice. It then renames the older file.
    return identity, digest(identity.run_id, hashlib.sha256(content).hexdigest())


def _record(document: Document, identity: Identity, **columns: Any) -> Record:
    columns |= {
        "fit_t": float(document.get("fit_t", np.nan)),
        "npars": _count(document.get("npars")),
        "niter": _count(document.get("niter", document.get("iters"))),
        **{name: str(document.get(name, "")) for name in ("stop_reason", *MAKER_COLUMNS)},
    }
    for column, (two_stage, ensemble) in FIRST_STAGE_TIMES.items():
        columns[column] = float(document.get(two_stage, document.get(ensemble, 0.0)))
    parts = {}
    for part in PARTS:
        scores, labels = (np.asarray(document[f"{part}_{kind}"], np.float64).ravel() for kind in ("scores", "labels"))
        if not np.isin(labels, (0, 1)).all():
            raise ValueError(f"{part}_labels holds values other than 0 and 1")
        if len(scores) != len(labels):  # this is how upstream's scripts record that scoring has failed
            reason = f"{part}_scores has {len(scores)} value(s) for {len(labels)} rows"
            return failed_record(identity, reason, **columns)
        parts[part] = Scored(scores, labels, float(document.get(f"{part}_eval_t", np.nan)))
    return scored_record(identity, parts, _histories(document), **columns)


def _count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and np.isfinite(value) else 0


def _histories(document: Document) -> dict[str, NDArray]:
    """Return each numeric series by its name. The steps of an `MVHistory` get that name with `_step` added."""
    series: dict[str, Any] = {}
    for history in (document.get(key) for key in document.keys() if key.startswith("history")):  # noqa: SIM118
        named = history.fields[0] if isinstance(history, Struct) and history.name == "MVHistory" else history
        for name, values in named.items() if isinstance(named, dict) else ():
            if isinstance(values, Struct) and values.name == "History":
                _, series[f"{name}_step"], values = values.fields
            series[name] = values
    return {name.replace("/", "."): np.ravel(values) for name, values in series.items() if _are_numbers(values)}


def _are_numbers(values: Any) -> bool:
    if isinstance(values, list):
        return all(isinstance(value, int | float) for value in values)
    return isinstance(values, np.ndarray)
