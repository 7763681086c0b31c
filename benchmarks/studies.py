"""The sections of speed.py that are about whole studies and about size."""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
import torch
from joblib import cpu_count
from measure import Problem, heading, ratio, row, timed
from peers import Peer, Zuko

import pyqad
from pyqad.data.splits import split_dataset
from pyqad.detectors.neural import student_log_density
from pyqad.evaluation.metrics import compute_metrics
from pyqad.evaluation.records import PARTS, Identity, Record, Scored, scored_record
from pyqad.intervals import as_interval, kept_ranks
from pyqad.scaling import whitening
from pyqad.store.folder import Store
from pyqad.warping import WarpedScaler

COMMAND = [sys.executable, "-m", "pyqad"]


def zuko_run(dataset, seed, interval, config, device):
    """Do one run as a plain loop over zuko, and return its validation AUC and test AUC.

    It uses our configuration, map of the columns, warm-up and reference measure.
    """
    torch.set_num_threads(1)
    train, validation, test = split_dataset(pyqad.load_dataset(dataset), seed).standardised().parts
    ours = pyqad.MAF(**json.loads(config))
    assert ours.patience is None
    build = partial(Zuko, "MAF", ours.nflows, ours.hdim, ours.nlayers)
    scaler = WarpedScaler.fit(train.X, ours.warp)
    rows, noise = scaler.for_training(train.X, np.random.default_rng(seed)), ours._recipe(*train.X.shape).noise
    peer = Peer(build, rows, lr=ours.lr, batchsize=ours.batchsize, seed=seed, device=device)
    ranks = kept_ranks(as_interval(interval), ours.batchsize)
    peer.train(ours.max_iter // 2, noise=noise)
    peer.train(ours.max_iter // 2, lambda scores: -scores.sort().values[ranks.start : ranks.stop].mean(), noise)

    def anomaly_score(X):
        X, log_determinant = scaler.transform(X)
        reference = ours.reference * student_log_density(X @ whitening(rows, ours.reference_power))
        return reference - ours.jacobian * log_determinant - np.nan_to_num(peer.score_samples(X), nan=-1e30)

    return [compute_metrics(anomaly_score(X), y)["auc"] for X, y in (validation, test)]


def study(device, members):
    with tempfile.TemporaryDirectory() as folder:
        command = [*COMMAND, "study", "--out", folder, "--models", "maf", "--device", device]
        ours, _ = timed(partial(subprocess.run, command, check=True, capture_output=True))
        runs = pyqad.read_results(folder)  # Its two configurations share no training.
    jobs = [runs[column] for column in ("dataset", "seed", "interval", "config")]
    with ProcessPoolExecutor(cpu_count(), multiprocessing.get_context("spawn")) as pool:
        theirs, aucs = timed(lambda: list(pool.map(partial(zuko_run, device=device), *jobs)))
    peer_runs = runs.assign(**dict(zip(("val_auc", "tst_auc"), np.transpose(aucs), strict=True)))
    heading(f"A whole study on {cpu_count()} cores", "runs", "s", "zuko loop s", "speed", "mean test AUC", "peer's")
    row(len(runs), ours, theirs, ratio(theirs, ours), *(pyqad.select(r)["tst_auc"].mean() for r in (runs, peer_runs)))


def scale(device, members):
    heading("Size", "work", "s")
    for features, rows in ((30, 100_000), (30, 1_000_000), (649, 10_000)):
        X = Problem.make(features, rows).train
        seconds, detector = timed(partial(pyqad.MAF(max_iter=2000, random_state=0, device=device).fit, X))
        row(f"MAF fit on {rows:,} × {features}, {detector.n_iter_} steps", seconds)
        row("… scoring those rows", timed(partial(detector.score_samples, X))[0])
    fit = pyqad.AutoDetector(random_state=0, device=device).fit
    row("AutoDetector fit on 10,000 × 30", timed(partial(fit, Problem.make(30, 10_000).train))[0])
    with tempfile.TemporaryDirectory() as folder:
        default = [*COMMAND, "study", "--out", folder, "--device", device]
        for call in ("the default `pyqad study`, on all cores", "… called again"):
            row(call, timed(partial(subprocess.run, default, check=True, capture_output=True))[0])
    with tempfile.TemporaryDirectory() as folder:
        _fill(folder, 100_000)
        row("`read_results` of 100,000 runs", timed(partial(pyqad.read_results, folder), 2)[0])
    row("`pyqad --help`", timed(partial(subprocess.run, [*COMMAND, "--help"], capture_output=True), 3)[0])


def files(device, members):
    heading("`pyqad score` on a CSV of 8 numbers, explaining its alarms", "model", "rows", "s", "peak MB")
    problem = Problem.make(8, 110_000)
    with tempfile.TemporaryDirectory() as folder:
        train, new, model = (Path(folder, name) for name in ("train.csv", "new.csv", "model.h5"))
        np.savetxt(train, problem.train[:10_000], "%.4f", ",")
        np.savetxt(new, problem.train[10_000:], "%.4f", ",")
        lines = new.read_bytes().splitlines(keepends=True)
        for name, rows in (("auto", 10), ("auto", 100_000), ("maf", 100_000), ("maf", 3_000_000)):
            new.write_bytes(b"".join(islice(cycle(lines), rows)))
            model.unlink(missing_ok=True)
            subprocess.run([*COMMAND, "fit", train, "-o", model, "--model", name], check=True, capture_output=True)
            score = [*COMMAND, "score", model, new, "--device", device]
            row(name, f"{rows:,}", *timed(partial(_peak_megabytes, score), 5 if rows == 10 else 1))


def _peak_megabytes(command):
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0
    return peak // 2**20


def _fill(folder, count):
    """Write `count` made-up runs of a usual size into a results folder."""
    texts = dict.fromkeys(
        ["modelname", "dataset", "interval", "definition", "host", "scaling", "data", "split"], "x" * 12
    )
    config = {name: values[0] for name, values in pyqad.MAF.published_space.items()}
    identity = Identity(seed=0, config=config, contamination=0.0, **texts)
    scored = Scored(np.random.default_rng(0).normal(size=200), np.arange(200) % 2, 0.0)
    template = scored_record(identity, dict.fromkeys(PARTS, scored), {})
    with Store(folder) as store:
        for first in range(0, count, 1000):
            rows = (replace(identity, seed=seed).row() for seed in range(first, first + 1000))
            store.add([Record(template.row | each, template.arrays) for each in rows])
