"""Fit the table `WEIGHTS` of pyqad/detectors/evidence.py again, and print it.

    python benchmarks/quality/weights.py --data DIR --loda DIR

Only the sets for which `is_for_tuning` holds are read. The weights minimise a smooth count of the pairs in which a
normal row outscores an anomaly. None is negative, so more of any evidence never makes a row more normal.
"""

import argparse
from typing import NamedTuple

import numpy as np
from experiments import MAX_ROWS, UNUSED_SETS, is_for_tuning
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

import pyqad
from pyqad.data.splits import OneClassSet, Split, split_dataset
from pyqad.detectors.evidence import WEIGHTS
from pyqad.studies.datasets import load_datasets

FIRST_SEED = 7  # no measured study uses it, or a higher one
PAIRS = 2000  # of each split
SHRINKAGE = 7e-5
SHARES = [0.3, 0.2, 0.05, 0.45]  # of the loss: OddBench, OddBench contaminated, OvRBench and Loda


class Pairs(NamedTuple):
    """By how much each term is higher for an anomaly than for a normal row, for each of the four weights."""

    differences: NDArray  # (pairs, 4 * terms)

    @classmethod
    def of(cls, split: Split) -> Pairs:
        split, rng = split.standardised(), np.random.default_rng(0)
        evidence = pyqad.AutoDetector(random_state=0).fit(split.train.X, X_val=split.train.X[:1]).evidence_
        terms, smoothness = evidence.terms(split.test.X)[:, 1:], evidence.standards.smoothness
        sides = np.minimum(terms, 0), np.maximum(terms, 0)
        design = np.hstack([share * side for share in (1 - smoothness, smoothness) for side in sides])
        normal, anomalous = (design[rng.choice(np.flatnonzero(split.test.y == label), PAIRS)] for label in (0, 1))
        return cls((anomalous - normal).astype(np.float32))


def fitted_weights(groups: list[list[Pairs]], shares: list[float]) -> NDArray:
    """Return terms × 4 weights. Each group of splits makes up its share of the loss."""
    differences = np.concatenate([each.differences for group in groups for each in group])
    sizes = [len(group) * PAIRS for group in groups]
    importance = np.repeat(np.divide(shares, sizes), sizes).astype(np.float32)

    def loss(weights: NDArray) -> tuple[float, NDArray]:
        wrong = expit(-differences @ weights.astype(np.float32))
        slope = (importance * wrong * (1 - wrong)) @ differences
        return np.dot(importance, wrong) + SHRINKAGE * weights @ weights, 2 * SHRINKAGE * weights - slope

    start = np.full(differences.shape[1], 0.3)
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(start)).x.reshape(4, -1).T


def tuning_pairs(data: str | None, loda: str | None) -> list[list[Pairs]]:
    odd, ovr = (
        [OneClassSet.of(each, MAX_ROWS) for each in load_datasets([name], data) if is_for_tuning(each.name)]
        for name in ("oddbench-development", "ovrbench")
    )
    small = [each for each in load_datasets(["all"], loda) if each.name not in UNUSED_SETS]
    groups = [(odd, 0.0, 1), (odd, 0.05, 1), (ovr, 0.0, 1), (small, 0.0, 5)]  # Loda has few sets, and small tests
    return [
        Parallel(-1)(
            delayed(Pairs.of)(split_dataset(each, FIRST_SEED + seed, rate)) for seed in range(seeds) for each in sets
        )
        for sets, rate, seeds in groups
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", help="a folder with OddBench and OvRBench (default: they are downloaded)")
    parser.add_argument("--loda", help="a folder with the Loda sets (default: they are downloaded)")
    options = parser.parse_args()
    table = fitted_weights(tuning_pairs(options.data, options.loda), SHARES)
    for name, row in zip(WEIGHTS, table.round(1).tolist(), strict=True):
        print(f'    "{name}": {tuple(row)},')
