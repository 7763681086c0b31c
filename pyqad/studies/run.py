"""`pyqad.study`."""

import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from importlib.util import find_spec
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any

import pandas as pd

from pyqad.data.datasets import Dataset, load_datasets
from pyqad.intervals import Interval, as_interval
from pyqad.names import BUILTIN, GENERATIVEAD, HOSTS
from pyqad.protocol import Factory, Space
from pyqad.store.plans import requested_runs
from pyqad.studies import defaults
from pyqad.studies.hosts import BuiltinHost, Host, Workers
from pyqad.studies.ledger import Ledger, SearchRounds, own_models, request_digest
from pyqad.studies.limits import SAMPLINGS, check_count, check_run_options, memory_allowed
from pyqad.studies.models import resolve_models
from pyqad.studies.plan import Plan
from pyqad.studies.searches import random_search
from pyqad.studies.workers import LocalWorkers, worker_devices


def study(
    out: str | PathLike[str],
    *,
    datasets: str | Dataset | Iterable[str | Dataset] | None = None,
    data: str | PathLike[str] | None = None,
    label: str | None = None,
    models: str | Factory | Iterable[str | Factory] | Mapping[str, str | Factory] = defaults.MODELS,
    intervals: str | Iterable[Interval | str] = defaults.INTERVALS,
    samples: int = defaults.SAMPLES,
    seeds: int = defaults.SEEDS,
    contamination: float = 0.0,
    space: str | Mapping[str, Space] = "default",
    sampling: str = "random",
    time_limit: float | None = None,
    retry_failed: bool = False,
    workers: int | None = None,
    scheduler: Any = None,
    device: str = "auto",
    progress: bool = True,
    host: str = BUILTIN,
    checkout: str | PathLike[str] | None = None,
    julia: str | PathLike[str] | None = None,
    scaling: str = "train",
) -> pd.DataFrame:
    """Run data sets × models × intervals × configurations × seeds into the folder `out`; return those runs.

    Runs that the folder already has are not done again, unless their model's code has changed.
    Lists may be given as comma-separated text.

    Parameters
    ----------
    datasets : names, "all", table files, or `Dataset`s. By default all in `data`, or the bundled sets.
    data : a folder of sets in Loda's layout. Without it, Loda sets are downloaded once.
    label : the column of the table files that marks anomalies. Without it, they get artificial anomalies.
    models : names, "package.module:Class", callables that make detectors, or a dict that names them.
    intervals : for the models that take one.
    samples, seeds : configurations per data set and model, and splits per configuration.
    contamination : the share of anomalies among the training rows.
    space : "default", "published", or a dict of model names and their own spaces.
    sampling : "random", or "bayes" for Optuna's search on the mean validation AUC.
    time_limit : seconds per run, after which it is a failed run. A higher limit, or none, does such runs again.
    retry_failed : do the folder's failed runs again.
    workers : processes; by default one per core. With 1, everything runs in this process.
    scheduler : the address of a Dask scheduler, or a `Client`, whose workers do the runs. See docs/clusters.md.
    host : "generativead" takes GenerativeAD.jl's data and splits, offers its own models as "native-knn" and so
        on, and also saves each run in its format, under `out`/generativead. See docs/bridge.md.
    checkout, julia : that library's folder and the Julia to run it; by default PYQAD_GENERATIVEAD and PYQAD_JULIA.
    scaling : "upstream" keeps that library's scaling, which leaks the labels, for reproducing its papers.
    """
    check_count("samples", samples, defaults.MAX_SAMPLES)
    check_count("seeds", seeds, defaults.MAX_SEEDS)
    if workers is not None:
        check_count("workers", workers, defaults.MAX_WORKERS)
    check_run_options(contamination, time_limit)
    distinct_intervals = list(dict.fromkeys(map(as_interval, _listed("intervals", intervals))))
    wanted = models if isinstance(models, Mapping) and models else _listed("models", models)
    search = _find_search(sampling)
    builtin = host == BUILTIN
    with closing(_open_workers(scheduler, workers, builtin)) as pool:
        chosen_host = _open_host(host, pool, out, checkout, julia, scaling)
        folder = Path(out)
        early = own_models(wanted) if builtin else []
        if not folder.exists():
            pool.start_early(workers, early)
        named = None if datasets is None else _listed("datasets", datasets)
        if label is not None:
            named, data = load_datasets(named, data, label), None
        sources = chosen_host.datasets(named, data)
        options = [(each.name, each.digest) for each in sources], distinct_intervals, samples, seeds, contamination
        request = request_digest(wanted, space, options, sampling) if builtin else ""
        ledger = Ledger(folder, retry_failed, time_limit, memory_allowed() if scheduler is None else math.nan)
        if (run_ids := requested_runs(folder, request)) and ledger.has(run_ids):
            return ledger.results(run_ids)
        pool.start_early(workers, early)
        resolved = resolve_models(wanted, space, chosen_host.find_factory)
        if device == "auto" and (scheduler is not None or not any("device" in m.host_keywords for m in resolved)):
            device = "cpu"
        devices = worker_devices(workers, device)
        plan = Plan(
            host=chosen_host,
            intervals=distinct_intervals,
            models=resolved,
            datasets=sources,
            samples=samples,
            seeds=range(1, seeds + 1),
            contamination=float(contamination),
            time_limit=time_limit,
            device=devices[0],
        )
        run_ids = ledger.complete(plan, search, devices, request, progress)
    return ledger.results(run_ids)


def _find_search(sampling: str) -> SearchRounds:
    if sampling not in SAMPLINGS:
        raise ValueError(f"sampling must be {' or '.join(map(repr, SAMPLINGS))}; got {sampling!r}")
    if sampling == "random":
        return random_search
    _require("optuna", "Bayesian search", extra="optuna")
    from pyqad.studies.bayes import bayesian_search

    return bayesian_search


def _open_workers(scheduler: Any, workers: int | None, builtin: bool) -> Workers:
    if scheduler is None:
        return LocalWorkers()
    if workers is not None or not builtin:
        raise ValueError(f"a scheduler goes with neither workers nor --host {GENERATIVEAD}")
    _require("distributed", "a scheduler", extra="dask")
    from pyqad.studies.cluster import DaskWorkers

    return DaskWorkers(scheduler)


def _require(module: str, purpose: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ValueError(f"{purpose} needs the package {module}: pip install 'pyqad[{extra}]'")


def _open_host(
    name: str,
    workers: Workers,
    out: str | PathLike[str],
    checkout: str | PathLike[str] | None,
    julia: str | PathLike[str] | None,
    scaling: str,
) -> Host:
    if name not in HOSTS:
        raise ValueError(f"host must be {' or '.join(map(repr, HOSTS))}; got {name!r}")
    if name == BUILTIN:
        if checkout or julia or scaling != BuiltinHost.scaling:
            raise ValueError(f"checkout, julia and scaling are for --host {GENERATIVEAD}")
        return BuiltinHost(workers)
    from pyqad.bridge.host import GenerativeADHost
    from pyqad.bridge.library import check_scaling, connect

    check_scaling(scaling)
    return GenerativeADHost(connect(checkout, julia), scaling, out)


def _listed(name: str, value: Any) -> list[Any]:
    if isinstance(value, str) and not isfile(value):
        value = [item.strip() for item in value.split(",") if item.strip()]
    single = isinstance(value, str) or hasattr(value, "fit")  # scikit-learn's ensembles are iterable
    items = list(value) if isinstance(value, Iterable) and not single else [value]
    if not items:
        raise ValueError(f"{name} is empty")
    return items
