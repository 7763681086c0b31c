"""Reading a tree of GenerativeAD.jl's results into the store, without Julia."""

import hashlib
import json
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from bson.errors import BSONError
from numpy.typing import NDArray
from tqdm.auto import tqdm

from pyqad.bridge.generativead.layouts import PLACE, Layout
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
OTHER_ENTRIES = {"df", "anomalous"}  # upstream's tables of statistics and its resized images have these
NAMING = ("modelname", "dataset", "interval", "scaling")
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
        stored = store.intact_runs().reindex(columns=["run_id", "source", "retries", *NAMING])
        stored["source"] = stored["source"].astype(object).fillna("")
        known = stored.set_index("run_id").to_dict("index")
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
                if OTHER_ENTRIES.intersection(document.keys()):
                    continue
                identity, run_id = _identify(document, content, path, known)
                earlier = known.get(run_id)
                if earlier and all(earlier[name] == getattr(identity, name) for name in NAMING):
                    counts.known += 1
                    continue
                # A record with more retries replaces one that was stored under the name of another experiment.
                retries = earlier["retries"] + 1 if earlier else 0
                waiting.append(_record(document, identity, run_id=run_id, source=str(path), retries=retries))
            except DAMAGE as error:
                warnings.warn(f"skipped {path}, which is damaged or no result: {describe(error):.200}", stacklevel=2)
                counts.damaged += 1
                continue
            known[run_id] = {name: waiting[-1].row[name] for name in ("source", "retries", *NAMING)}
            counts.added += 1
            if (size := size + len(content)) >= BYTES_PER_PIECE:
                store.add(waiting)
                waiting, size = [], 0
        store.add(waiting)
    return counts


def _identify(document: Document, content: bytes, path: Path, known: Mapping[Any, Any]) -> tuple[Identity, str]:
    """Return the identity and the id of the run in a file. `known` has the stored runs by their ids."""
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
    run_id, layout = digest(identity.run_id, hashlib.sha256(content).hexdigest()), Layout.of(path)
    if run_id in known and (first := Layout.of(Path(known[run_id]["source"]))) != layout:
        # Upstream copies some files into the folders of other experiments. A copy elsewhere tells nothing new.
        run_id, layout = (digest(run_id, *layout), layout) if PLACE.search(path.as_posix()) else (run_id, first)
    return layout.applied(identity, "ensemble_files" in document.keys()), run_id  # noqa: SIM118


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
