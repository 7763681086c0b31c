"""What `AutoDetector` weighs about a row, and how labelled anomalies change the weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.neighbors import NearestNeighbors

from pyqad.detectors.flows import MAF
from pyqad.scaling import SAMPLE_ROWS, Scaler, thin, whitening

MAX_ROWS = 10_000
METRIC_ROWS = 2000
NEIGHBOURS = 32
LOCAL_NEIGHBOURS = 10
METRIC_RIDGE = 0.5
SAME_ROW = 1e-10  # a squared distance per feature; far above rounding, far below any real difference


def neighbour_metric(scaled: NDArray) -> NDArray:
    """A matrix that stretches the directions in which neighbours agree: a small step along those leaves the data."""
    rows = thin(scaled, METRIC_ROWS)
    indices = NearestNeighbors(n_neighbors=min(5, len(rows) - 1), algorithm="brute").fit(rows).kneighbors()[1]
    return whitening((rows[indices] - rows[:, None]).reshape(-1, rows.shape[1]), ridge=METRIC_RIDGE)


@dataclass(frozen=True)
class NeighbourDensity:
    """Log-distances to the nearest rows. Each is a negative log-density per dimension, up to a constant."""

    rows: NDArray  # the training rows, already multiplied by the metric
    floor: NDArray  # is added to squared distances, so that a repeated row has a finite logarithm
    sparsity: NDArray  # each row's own mean log-distance

    @classmethod
    def fit(cls, rows: NDArray) -> Self:
        rows = thin(rows, MAX_ROWS)
        squares = cls(rows, np.zeros(()), np.empty(0)).neighbours(rows)[0][:, :LOCAL_NEIGHBOURS]
        apart = squares[squares > SAME_ROW * rows.shape[1]]
        floor = np.asarray(0.01 * (np.median(apart) if len(apart) else 1.0))
        return cls(rows, floor, np.log(squares + floor).mean(1) / 2)

    def __getstate__(self) -> dict[str, NDArray]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def terms(self, X: NDArray) -> NDArray:
        """Rows × 3: the log-distance to the very nearest rows, to a wide ring of them, and among those rows."""
        squares, indices = self.neighbours(X)
        logs = np.log(squares + self.floor) / 2
        weights = np.arange(1, squares.shape[1] + 1) ** -1.5
        local = self.sparsity[indices[:, :LOCAL_NEIGHBOURS]].mean(1)
        return np.column_stack([logs @ (weights / weights.sum()), logs.mean(1), local])

    def neighbours(self, X: NDArray) -> tuple[NDArray, NDArray]:
        """Squared distances and indices. One exact match is skipped, so a row is never its own neighbour."""
        distances, indices = self._index.kneighbors(X)
        if len(self.rows) == 1:
            return distances**2, indices
        picks = np.arange(distances.shape[1] - 1) + (distances[:, :1] ** 2 < SAME_ROW * X.shape[1])
        return np.take_along_axis(distances, picks, 1) ** 2, np.take_along_axis(indices, picks, 1)

    @cached_property
    def _index(self) -> NearestNeighbors:
        algorithm = "kd_tree" if self.rows.shape[1] <= 6 else "brute"
        return NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(self.rows)), algorithm=algorithm).fit(self.rows)


RIM_POWERS = (-0.5, 0.0, 1.0)  # three ways to measure the distance from the centre; see `whitening`
# The weights of the six distance terms: to the nearest training rows, to a wider ring of them, among those rows, and
# from the centre under each of RIM_POWERS. A row scores high when it is far from its nearest training rows, higher
# still where those lie close together, and high when it is far out along the directions in which the data is wide.
DISTANCE_WEIGHTS = np.array([0.7, 0.3, -0.5, 0.3, 0.0, 0.0])
FLOW_WEIGHT = 0.7  # of the flows against the distances, once both have the same spread on normal rows
MIN_ANOMALIES_FOR_A_DENSITY = 5
PRIOR_STRENGTH = 1.5  # the usual weights count as much as this many labelled anomalies


@dataclass(frozen=True)
class Evidence:
    """Maps rows to terms, each a negative log-density on a scale where far rows grow as their log-distance."""

    flows: Sequence[MAF]
    flow_scale: NDArray  # the middle and the spread of the flows' score
    scaler: Scaler
    metric: NDArray
    rims: NDArray  # (rims, features, features)
    normal: NeighbourDensity
    anomalous: NeighbourDensity | None = None

    @classmethod
    def fit(cls, flows: Sequence[MAF], train: NDArray, typical: NDArray) -> Self:
        scaler = flows[0].scorer_.scaler
        scaled = scaler.standardise_for_distances(scaler.tame(thin(train, SAMPLE_ROWS)))
        metric = neighbour_metric(scaled)
        rims = np.stack([whitening(scaled, power) for power in RIM_POWERS])
        scores = _flow_scores(flows, typical)
        flow_scale = np.array([np.median(scores), 2 * spread_of(scores)])
        return cls(flows, flow_scale, scaler, metric, rims, NeighbourDensity.fit(scaled @ metric))

    def with_anomalies(self, X: NDArray) -> Self:
        if len(X) < MIN_ANOMALIES_FOR_A_DENSITY:
            return replace(self, anomalous=None)
        return replace(self, anomalous=NeighbourDensity.fit(self.scaler.standardise_for_distances(X) @ self.metric))

    def terms(self, X: NDArray) -> NDArray:
        """Rows × terms: the distances, the flows' score and, with labels, the closeness to known anomalies."""
        scaled = self.scaler.standardise_for_distances(X)
        placed = scaled @ self.metric
        rims = [np.log1p(10 * np.square(scaled @ rim).mean(1)) / 2 for rim in self.rims]
        middle, spread = self.flow_scale
        flows = np.arcsinh((_flow_scores(self.flows, X) - middle) / spread)
        closeness = [] if self.anomalous is None else [-self.anomalous.terms(placed)[:, :2]]
        return np.column_stack([self.normal.terms(placed), *rims, flows, *closeness])


def spread_of(values: NDArray) -> float:
    """The interquartile range, kept away from 0."""
    low, high = np.quantile(values, [0.25, 0.75])
    return max(float(high - low), 0.01)


def unlabelled_weights(typical_terms: NDArray) -> NDArray:
    """The weights of the terms when no anomaly is known, given the terms of some normal rows."""
    return np.append(DISTANCE_WEIGHTS, FLOW_WEIGHT * spread_of(typical_terms[:, :-1] @ DISTANCE_WEIGHTS))


def labelled_weights(normal: NDArray, anomalous: NDArray, unlabelled: NDArray) -> NDArray:
    """Logistic regression on the terms, with balanced classes and a prior at the unlabelled weights."""
    terms = np.concatenate([normal, anomalous])
    scale = np.maximum(terms.std(0), 1e-3)
    terms = (terms - normal.mean(0)) / scale
    usual = np.pad(unlabelled, (0, len(scale) - len(unlabelled))) * scale
    usual /= max((terms[: len(normal)] @ usual).std(), 1e-3)
    design = np.column_stack([np.ones(len(terms)), terms @ usual, terms])
    prior = np.pad([0.0, 1.0], (0, len(scale)))
    strength = np.pad(np.full(len(scale) + 1, PRIOR_STRENGTH), (1, 0))
    counts = [len(normal), len(anomalous)]
    signs, shares = np.repeat([-1, 1], counts), np.repeat([len(anomalous) / len(normal), 1.0], counts)

    def objective(weights: NDArray) -> tuple[float, NDArray]:
        margins, pull = signs * (design @ weights), strength * (weights - prior)
        loss = shares @ np.logaddexp(0, -margins) + pull @ (weights - prior) / 2
        return loss, pull - design.T @ (shares * signs * expit(-margins))

    # Being near a known anomaly never makes a row more normal.
    bounds = [(None if index < 2 + len(unlabelled) else 0, None) for index in range(len(prior))]
    weights = minimize(objective, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
    return (weights[2:] + weights[1] * usual) / scale


def _flow_scores(flows: Sequence[MAF], X: NDArray) -> NDArray:
    return -np.mean([flow.scorer_.score(X) for flow in flows], 0)
