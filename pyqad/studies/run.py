"""`pyqad.study`."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from os import PathLike
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from pyqad.data.datasets import Dataset
from pyqad.intervals import Interval, as_interval
from pyqad.protocol import Factory, Space
from pyqad.store.folder import Store, read_results
from pyqad.studies import defaults
from pyqad.studies.hosts import BuiltinHost, Host
from pyqad.studies.limits import check_count, check_run_options
from pyqad.studies.models import resolve_models
from pyqad.studies.plan import Plan, without
from pyqad.studies.workers import worker_devices


def study(
    out: str | PathLike[str],
    *,
    datasets: str | Dataset | Iterable[str | Dataset] | None = None,
    data: str | PathLike[str] | None = None,
    models: str | Factory | Iterable[str | Factory] | Mapping[str, str | Factory] = defaults.MODELS,
    intervals: str | Iterable[Interval | str] = defaults.INTERVALS,
    samples: int = defaults.SAMPLES,
    seeds: int = defaults.SEEDS,
    contamination: float = 0.0,
    space: str | Mapping[str, Space] = "default",
    time_limit: float | None = None,
    retry_failed: bool = False,
    workers: int | None = None,
    device: str = "auto",
    progress: bool = True,
    host: str = defaults.BUILTIN,
    checkout: str | PathLike[str] | None = None,
    julia: str | PathLike[str] | None = None,
    scaling: str = "train",
) -> pd.DataFrame:
    """Run data sets × models × intervals × configurations × seeds into the folder `out`; return those runs.

    Runs that the folder already has are not done again. Lists may be given as comma-separated text.

    Parameters
    ----------
    datasets : names, "all", or `Dataset`s. By default all in `data`, or the bundled sets.
    data : a folder of sets in Loda's layout. Without it, Loda sets are downloaded once.
    models : names, "package.module:Class", callables that make detectors, or a dict that names them.
    intervals : for the models that take one.
    samples, seeds : configurations per data set and model, and splits per configuration.
    contamination : the share of anomalies among the training rows.
    space : "default", "published", or a dict of model names and their own spaces.
    time_limit : seconds of training per run, after which it is a failed run.
    retry_failed : do the folder's failed runs again.
    workers : processes; by default one per core. With 1, everything runs in this process.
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
    devices = worker_devices(workers, device)
    distinct_intervals = list(dict.fromkeys(map(as_interval, _listed("intervals", intervals))))
    wanted = models if isinstance(models, Mapping) else _listed("models", models)
    chosen_host = _open_host(host, out, checkout, julia, scaling)
    tasks = Plan(
        host=chosen_host,
        intervals=distinct_intervals,
        models=resolve_models(wanted, space, chosen_host.find_factory),
        datasets=chosen_host.datasets(None if datasets is None else _listed("datasets", datasets), data),
        samples=samples,
        seeds=range(1, seeds + 1),
        contamination=float(contamination),
        time_limit=time_limit,
        device=devices[0],
    ).tasks()
    planned = {run.identity.run_id for task in tasks for run in task.runs}
    with Store(out) as store:
        stored = store.intact_runs()
        remaining = without(tasks, set(stored["run_id"][stored["status"].eq("ok") | (not retry_failed)]))
        done = len(planned) - sum(len(task.runs) for task in remaining)
        with (
            tqdm(total=len(planned), initial=done, unit="run", disable=not progress) as bar,
            closing(chosen_host.run(remaining, devices)) as finished,
        ):
            for records in finished:
                store.add(records)
                bar.update(len(records))
    runs = read_results(out)
    return runs[runs["run_id"].isin(planned)].reset_index(drop=True)


def _open_host(
    name: str,
    out: str | PathLike[str],
    checkout: str | PathLike[str] | None,
    julia: str | PathLike[str] | None,
    scaling: str,
) -> Host:
    if name not in defaults.HOSTS:
        raise ValueError(f"host must be {' or '.join(map(repr, defaults.HOSTS))}; got {name!r}")
    if name == defaults.BUILTIN:
        if checkout or julia or scaling != BuiltinHost.scaling:
            raise ValueError(f"checkout, julia and scaling are for --host {defaults.GENERATIVEAD}")
        return BuiltinHost()
    from pyqad.bridge.host import GenerativeADHost
    from pyqad.bridge.library import check_scaling, connect

    check_scaling(scaling)
    return GenerativeADHost(connect(checkout, julia), scaling, out)


def _listed(name: str, value: Any) -> list[Any]:
    if isinstance(value, str):
        value = [item.strip() for item in value.split(",") if item.strip()]
    items = list(value) if isinstance(value, Iterable) else [value]
    if not items:
        raise ValueError(f"{name} is empty")
    return items
