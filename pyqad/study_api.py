"""`pyqad.study`: it checks its options, chooses the host and the workers, and hands over to `pyqad.studies`.

It lies above both `pyqad.studies` and `pyqad.bridge`, because either of them can supply the host.
"""

import inspect
import math
from collections.abc import Iterable, Mapping, Sized
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from numbers import Integral
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any, cast

import pandas as pd

from pyqad.data.datasets import Dataset
from pyqad.data.splits import OneClassSet
from pyqad.intervals import Interval, as_interval
from pyqad.names import BUILTIN, GENERATIVEAD, HOSTS, ONE_CLASS, ONE_CLASS_ROWS, SPLITS, THREE_WAY
from pyqad.protocol import Factory, Space
from pyqad.store.folder import Store
from pyqad.studies import limits
from pyqad.studies.datasets import load_datasets
from pyqad.studies.hosts import BuiltinHost, Host, WorkerPool
from pyqad.studies.limits import SAMPLINGS, check_count, check_run_options, memory_allowed
from pyqad.studies.plan import Plan
from pyqad.studies.search import SearchMethod, bayesian_search, random_search
from pyqad.studies.study import Ledger, run_study
from pyqad.studies.tasks import ModelSpec, resolve_models
from pyqad.studies.workers.local import LocalWorkers, worker_devices

NO_SEARCH = "the one-class split has no validation anomalies on which to choose a configuration"


def study(
    out: str | PathLike[str],
    *,
    datasets: str | Dataset | Iterable[str | Dataset] | None = None,
    data: str | PathLike[str] | None = None,
    label: str | None = None,
    models: str | Factory | Iterable[str | Factory] | Mapping[str, str | Factory] = limits.DEFAULT_MODELS,
    intervals: str | Iterable[Interval | str] = limits.DEFAULT_INTERVALS,
    samples: int = limits.DEFAULT_SAMPLES,
    seeds: int = limits.DEFAULT_SEEDS,
    contamination: float = 0.0,
    split: str = THREE_WAY,
    max_rows: int | None = None,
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
    """Compare models on data sets, and store every run in a results folder.

    A run is one fit of one model, with one configuration and one interval, on one split of a data set. A study does
    all combinations of these. Runs that the folder already has are not done again unless their model's code or their
    data has changed, so the same call resumes a study that was interrupted. A run that fails is stored with its
    reason and does not stop the others.

    Wherever a parameter takes a list of names, it also takes one text with commas between them.

    Parameters
    ----------
    out : str or path
        The results folder. It is created if need be, and several studies may share it.
    datasets : str, Dataset or list of them, default=None
        Names of data sets, paths of table files, or `Dataset` objects. "all" means every set in `data`, or every Loda
        set if there is no such folder. None means every set in `data`, or the bundled sets if there is no such folder.
        "oddbench", "ovrbench" and "adbench" mean all the sets of these collections.
    data : str or path, default=None
        A folder of data sets: in Loda's layout, or as the .npz files of a collection. Without it, a public set is
        downloaded when it is first needed.
    label : str, default=None
        The column of the table files that marks their anomalies. Without it, they get artificial anomalies.
    models : str, callable, list or dict, default="auto,maf,realnvp,sptn,ffjord,knn,ocsvm,lof,iforest"
        The models to compare. Each is a name, a "package.module:Class", or a callable that makes a detector. The keys
        of a dict are the names that the models get in the results.
    intervals : str or list, default="0:1,0.05:0.1"
        The quantile intervals of the training loss, each as "l:r" or as a pair. They apply to the models that take an
        interval. "0:1" is ordinary maximum likelihood.
    samples : int, default=2
        The number of configurations to try for each model on each data set.
    seeds : int, default=5
        The number of random splits into training, validation and test rows on which every configuration is run.
    contamination : float, default=0.0
        The share of anomalies among the training rows.
    split : {"three-way", "one-class"}, default="three-way"
        "three-way" splits the normal rows 60/20/20, and gives half of the anomalies to the validation rows, on which
        configurations are chosen. "one-class" is the split of the OddBench and ADBench papers. It trains on half of the
        normal rows and tests on all other rows, so each model runs once, with its defaults.
    max_rows : int, default=None
        The most training rows of a one-class split, which is 100,000 by default. Its test has at most a third as many
        normal rows, and a sixth as many anomalies.
    space : {"default", "published"} or dict, default="default"
        The search spaces from which configurations are drawn. The default ones suit a laptop, and the published ones
        are those of the thesis and of GenerativeAD.jl. A dict such as ``{"MAF": {"hdim": [32, 256]}}`` gives the named
        models a space of your own, and leaves the others their default one.
    sampling : {"random", "bayes"}, default="random"
        How configurations are chosen. "bayes" lets Optuna propose them from the mean validation AUC so far. It needs
        ``pyqad[optuna]`` and more than 8 samples.
    time_limit : float, default=None
        The seconds that one run may take before it counts as failed. A later study with a higher limit, or with
        none, does such runs again.
    retry_failed : bool, default=False
        Whether to do all the failed runs of this study again.
    workers : int, default=None
        The number of processes. The default is one for each core, as far as memory allows. Up to four share each GPU.
        With 1, the runs are done in this process, unless a time limit has to be enforced from outside.
    scheduler : str or distributed.Client, default=None
        The address of a Dask scheduler, or a client of one. The cluster's workers then do the runs.
    device : str, default="auto"
        Where to train: "cpu", "cuda" for all GPUs, or "cuda:N" for one. "auto" gives the GPUs the work on which they
        pay, if there are any, and means the CPU on a cluster.
    progress : bool, default=True
        Whether to show a progress bar.
    host : {"builtin", "generativead"}, default="builtin"
        Who loads and splits the data. "generativead" uses GenerativeAD.jl, offers that library's own models under
        names such as "native-knn", and also saves each run in its format, in the subfolder `generativead` of `out`.
    checkout : str or path, default=None
        For that host, the folder of GenerativeAD.jl. The default is the environment variable PYQAD_GENERATIVEAD.
    julia : str or path, default=None
        For that host, Julia's executable. The default is the environment variable PYQAD_JULIA, or the one on PATH.
    scaling : {"train", "upstream"}, default="train"
        "train" standardises each split by its training rows. "upstream" keeps GenerativeAD.jl's scaling over all
        rows, which leaks the labels. It needs that host, and is meant for reproducing that library's papers.

    Returns
    -------
    DataFrame
        One row for each run of this study, failed ones included, with the same columns as `read_results` gives.

    See Also
    --------
    read_results : Read all runs of a results folder.
    select, rank_table : Choose each model's best configuration, and compare the models.

    Examples
    --------
    >>> import pyqad
    >>> runs = pyqad.study("example", datasets="sklearn-wine", models="knn,lof", seeds=3, workers=1, progress=False)
    >>> runs.groupby("modelname").size().to_dict()
    {'KNN': 6, 'LOF': 6}
    """
    check_count("samples", samples, limits.MAX_SAMPLES)
    check_count("seeds", seeds, limits.MAX_SEEDS)
    if workers is not None:
        check_count("workers", workers, limits.MAX_WORKERS)
    check_run_options(contamination, time_limit)
    _check_split(split, max_rows, host, space, sampling)
    distinct_intervals = list(dict.fromkeys(map(as_interval, _listed("intervals", intervals))))
    wanted = models if isinstance(models, Mapping) and models else _listed("models", models)
    search = _find_search(sampling)
    with (
        closing(_open_workers(scheduler, workers, host)) as pool,
        _open_host(host, pool, out, checkout, julia, scaling) as chosen_host,
    ):
        named = None if datasets is None else _listed("datasets", datasets)
        if label is not None:
            named, data = load_datasets(named, data, label), None
        loaded = chosen_host.datasets(named, data)
        if split == ONE_CLASS:
            loaded = [OneClassSet.of(cast(Dataset, each), int(max_rows or ONE_CLASS_ROWS)) for each in loaded]
        folder = Path(out)
        stored = Store(folder).intact_runs() if folder.exists() else None
        ledger = Ledger(folder, stored, time_limit, memory_allowed() if scheduler is None else math.nan, retry_failed)
        resolved = resolve_models(wanted, space, chosen_host.find_factory)
        if split == ONE_CLASS:
            resolved = [_untuned(model, space) for model in resolved]
        if device == "auto" and (scheduler is not None or not any("device" in m.host_keywords for m in resolved)):
            device = "cpu"
        devices = worker_devices(workers, device)
        plan = Plan(
            host=chosen_host,
            intervals=distinct_intervals,
            models=resolved,
            datasets=loaded,
            samples=samples,
            seeds=range(1, seeds + 1),
            contamination=float(contamination),
            time_limit=time_limit,
            device="auto" if device == "auto" and devices[0] != "cpu" else devices[0],
        )
        return run_study(plan, search, ledger, devices, progress)


def _check_split(split: str, max_rows: int | None, host: str, space: Any, sampling: str) -> None:
    if split not in SPLITS:
        raise ValueError(f"split must be {' or '.join(map(repr, SPLITS))}; got {split!r}")
    if split != ONE_CLASS:
        if max_rows is not None:
            raise ValueError(f"max_rows is for --split {ONE_CLASS}")
        return
    if host != BUILTIN:
        raise ValueError(f"--host {host} makes its own splits, so it does not go with --split {ONE_CLASS}")
    if space == "published" or sampling != "random":
        raise ValueError(f"{NO_SEARCH}, so it goes with neither --space published nor --sampling bayes")
    if max_rows is not None and not (isinstance(max_rows, Integral) and int(max_rows) >= limits.MIN_ROWS):
        raise ValueError(f"max_rows must be a whole number of at least {limits.MIN_ROWS}; got {max_rows!r}")


def _untuned(model: ModelSpec, space: str | Mapping[str, Space]) -> ModelSpec:
    """The model with one configuration: that of the user's own space, or else its defaults."""
    if not isinstance(space, str) and model.name.lower() in map(str.lower, space):
        if several := [name for name, values in model.space.items() if isinstance(values, Sized) and len(values) > 1]:
            raise ValueError(f"{NO_SEARCH}; give {several[0]!r} of {model.name} a list of one value")
        return model
    # A keyword that has no default takes the first value of the model's space.
    keywords = inspect.signature(model.factory).parameters
    needed = [name for name in model.space if name not in keywords or keywords[name].default is inspect.Parameter.empty]
    return replace(model, space={name: model.space[name][:1] for name in needed})


def _find_search(sampling: str) -> SearchMethod:
    if sampling not in SAMPLINGS:
        raise ValueError(f"sampling must be {' or '.join(map(repr, SAMPLINGS))}; got {sampling!r}")
    if sampling == "random":
        return random_search
    _require("optuna", "Bayesian search", extra="optuna")
    return bayesian_search


def _open_workers(scheduler: Any, workers: int | None, host: str) -> WorkerPool:
    if scheduler is None:
        return LocalWorkers()
    if workers is not None or host != BUILTIN:
        raise ValueError(f"a scheduler goes with neither workers nor --host {GENERATIVEAD}")
    _require("distributed", "a scheduler", extra="dask")
    from pyqad.studies.workers.cluster import DaskWorkers

    return DaskWorkers(scheduler)


def _require(module: str, purpose: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ValueError(f"{purpose} needs the package {module}: pip install 'pyqad[{extra}]'")


def _open_host(
    name: str,
    workers: WorkerPool,
    out: str | PathLike[str],
    checkout: str | PathLike[str] | None,
    julia: str | PathLike[str] | None,
    scaling: str,
) -> AbstractContextManager[Host]:
    if name not in HOSTS:
        raise ValueError(f"host must be {' or '.join(map(repr, HOSTS))}; got {name!r}")
    if name == BUILTIN:
        if checkout or julia or scaling != BuiltinHost.scaling:
            raise ValueError(f"checkout, julia and scaling are for --host {GENERATIVEAD}")
        return nullcontext(BuiltinHost(workers))
    from pyqad.bridge.generativead.host import GenerativeADHost
    from pyqad.bridge.generativead.library import check_scaling, connect

    check_scaling(scaling)
    return closing(GenerativeADHost(connect(checkout, julia), scaling, out))


def _listed(name: str, value: Any) -> list[Any]:
    """Return an option as a list, whether it is a list, one item, or a text with commas that is not a file's name."""
    if isinstance(value, str) and not isfile(value):
        value = [item.strip() for item in value.split(",") if item.strip()]
    single = isinstance(value, str) or hasattr(value, "fit")  # scikit-learn's ensembles are iterable
    items = list(value) if isinstance(value, Iterable) and not single else [value]
    if not items:
        raise ValueError(f"{name} is empty")
    return items
