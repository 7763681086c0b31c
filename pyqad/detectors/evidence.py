"""What `AutoDetector` weighs about a row, and how labelled anomalies change the weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr

from pyqad.detectors.broad import Envelope
from pyqad.detectors.flows import MAF
from pyqad.detectors.locality import Neighbourhoods, cell_misses
from pyqad.detectors.model_files import State, nest, nest_fields, unnest
from pyqad.detectors.neighbours import Placement
from pyqad.detectors.rarity import GridCounts, SizeCounts, ValueCounts, pooled_squares
from pyqad.scaling import SAMPLE_ROWS, thin, whitening
from pyqad.warping import WarpedScaler

MAX_ROWS, MAX_CELLS = 200_000, 10_000_000  # of the training rows that are kept
TYPICAL_ROWS = 1000
RANK_SHARE = 0.45  # in the placement of a ragged table
LEAST_SPREAD = 0.05
MIN_ANOMALIES_FOR_A_DENSITY = 5
PRIOR_STRENGTH = 1.5  # the usual weights count as much as this many labelled anomalies

# Each term is measured in standard deviations from its median on the training rows. It has one weight below that
# median and one above, so that a row cannot make up for one clear oddity by being very ordinary in other ways.
# The first pair is for ragged tables and the second for smooth ones; see `smoothness_of`. docs/models.md explains the
# terms, and docs/quality.md how the weights were chosen.
WEIGHTS = {
    "isolation": (0.0, 0.0, 1.4, 1.6),
    "local outlier factor": (0.0, 0.1, 0.0, 1.4),
    "off the patch": (0.0, 0.6, 0.0, 0.1),
    "off the patch, partly relative": (0.2, 0.6, 0.0, 0.2),
    "off the patch, relative": (0.3, 0.9, 0.0, 0.4),
    "unlike any neighbour": (0.0, 0.0, 0.5, 1.3),
    "a cell off the patch": (0.0, 0.4, 0.0, 1.4),
    "a cell unlike any neighbour's": (0.0, 1.3, 0.0, 1.2),
    "a cell beyond all neighbours'": (0.2, 0.2, 0.0, 0.1),
    "outside the envelope": (1.4, 1.5, 0.1, 0.0),
    "at the rim": (0.0, 0.0, 1.3, 1.1),
    "one rare value": (0.0, 1.4, 0.0, 0.0),
    "many rare values": (0.0, 0.5, 0.3, 0.0),
    "a rare pair": (0.0, 1.1, 0.0, 0.0),
    "a rare triple": (0.0, 1.4, 0.0, 0.0),
    "thin places": (0.0, 0.8, 1.1, 0.0),
    "wide places": (0.0, 0.2, 0.0, 0.7),
    "low values": (0.0, 1.9, 0.0, 1.2),
    "flow, mostly on ranks": (0.0, 0.9, 0.0, 0.0),
    "flow": (0.0, 0.5, 0.0, 0.0),
}
FLOW_JACOBIANS = np.array([0.3, 1.0])


def smoothness_of(scaled: NDArray, ranked: NDArray) -> float:
    """From 0 for a few skewed or lumpy columns, as in accounts, to 1 for many bell-shaped ones, as from sensors."""
    varying = (scaled.std(0) > 1e-9) & (ranked.std(0) > 1e-9)
    if not varying.any():
        return 0.0
    scaled, ranked = ((each - each.mean(0))[:, varying] / each.std(0)[varying] for each in (scaled, ranked))
    bend = 1 - np.mean(scaled * ranked)
    return float(expit(1.5 * np.log(varying.sum() / 12) - 2 * np.log((bend + 0.01) / 0.06)))


@dataclass(frozen=True)
class Standards:
    """What is ordinary on the training rows."""

    rim: NDArray  # measures the distance from the centre along the directions in which the data is wide
    least_difference: NDArray  # from a neighbour; it keeps the logarithm finite
    thinness: NDArray  # each column's mean of `_thinness`
    flow: NDArray  # (2, 2): the middle and the spread of the flow's scores
    middles: NDArray  # of the terms
    spreads: NDArray
    weights: NDArray  # (2, terms): below and above the middle
    smoothness: NDArray


@dataclass(frozen=True)
class Evidence:
    """Maps rows to terms that are higher for more anomalous ones. A training row is left out of its own terms."""

    flow: MAF
    scaler: WarpedScaler
    rows: NDArray  # the training rows, scaled but not warped
    placement: Placement
    normal: Neighbourhoods
    envelope: Envelope
    values: ValueCounts
    pairs: GridCounts
    triples: GridCounts
    misses: SizeCounts
    standards: Standards
    anomalous: Neighbourhoods | None = None

    @classmethod
    def fit(cls, flow: MAF, train: NDArray) -> Self:
        train = thin(train, min(MAX_ROWS, max(TYPICAL_ROWS, MAX_CELLS // train.shape[1])))
        scaler, typical = WarpedScaler.fit(train), thin(train, TYPICAL_ROWS)
        scaled, ranked, log_slopes = scaler.views(train)
        smoothness = smoothness_of(thin(scaled, SAMPLE_ROWS), thin(ranked, SAMPLE_ROWS))
        placement = Placement.fit(scaled, ranked, RANK_SHARE * (1 - smoothness))
        placed = placement.place(scaled, ranked)
        normal, shares = Neighbourhoods.fit(placed), ndtr(ranked)
        local = normal.describe(thin(placed, TYPICAL_ROWS))
        differences, misses = cell_misses(thin(scaled, TYPICAL_ROWS), scaled.astype(np.float32), local)
        low, middle, high = np.quantile(_flow_scores(flow, typical), [0.25, 0.5, 0.75], axis=0)
        ragged, smooth = np.array(list(WEIGHTS.values())).T.reshape(2, 2, -1)
        weights = ragged + smoothness * (smooth - ragged)
        standards = Standards(
            rim=whitening(thin(scaled, SAMPLE_ROWS), -0.5),
            least_difference=np.asarray(0.05 * np.median(differences) + 1e-4),
            thinness=_thinness(thin(ranked, SAMPLE_ROWS), thin(log_slopes, SAMPLE_ROWS)).mean(0),
            flow=np.array([middle, 2 * (high - low + 0.01)]),
            middles=np.zeros(len(WEIGHTS)),
            spreads=np.ones(len(WEIGHTS)),
            weights=weights / weights[1].sum(),
            smoothness=np.asarray(smoothness),
        )
        counts = ValueCounts.fit(scaled, scaler), GridCounts.fit(shares, 2, 48), GridCounts.fit(shares, 3, 10)
        parts = placement, normal, Envelope.fit(placed), *counts, SizeCounts.fit(misses)
        draft = cls(flow, scaler, scaled, *parts, standards)
        terms = draft.terms(typical)[:, 1:]
        standards = replace(standards, middles=np.median(terms, 0), spreads=terms.std(0) + LEAST_SPREAD)
        return replace(draft, standards=standards)

    def with_anomalies(self, X: NDArray) -> Self:
        if len(X) < MIN_ANOMALIES_FOR_A_DENSITY:
            return replace(self, anomalous=None)
        return replace(self, anomalous=Neighbourhoods.fit(self.placement.place(*self.scaler.views(X)[:2])))

    def terms(self, X: NDArray) -> NDArray:
        """Rows × terms: the score without labels, the terms of `WEIGHTS`, and the closeness to any known anomalies."""
        standards = self.standards
        scaled, ranked, log_slopes = self.scaler.views(X)
        placed = self.placement.place(scaled, ranked)
        own, near, ring, patch, sparsity, *_ = local = self.normal.describe(placed)
        differences, misses = cell_misses(scaled, self._single_rows, local)
        shares = ndtr(ranked)
        rim = np.log1p(10 * np.square(scaled @ standards.rim).mean(1)) / 2
        terms = np.column_stack(
            [
                0.7 * near + 0.3 * ring - 0.5 * sparsity + 0.3 * standards.smoothness * rim,
                near - sparsity,
                patch,
                patch - 0.5 * sparsity,
                patch - sparsity,
                np.log(differences + standards.least_difference),
                *self.misses.terms(misses),
                self.envelope.log_variance(placed),
                rim,
                *self.values.terms(scaled, own),
                self.pairs.term(shares, own),
                self.triples.term(shares, own),
                pooled_squares(_thinness(ranked, log_slopes) - standards.thinness),
                -log_slopes.mean(1),
                -np.log(shares + 1e-3).mean(1),
                np.arcsinh((_flow_scores(self.flow, X) - standards.flow[0]) / standards.flow[1]),
            ]
        )
        terms = (terms - standards.middles) / standards.spreads
        score = np.minimum(terms, 0) @ standards.weights[0] + np.maximum(terms, 0) @ standards.weights[1]
        closeness = [] if self.anomalous is None else [-each for each in self.anomalous.describe(placed)[1:4]]
        return np.column_stack([score, terms, *closeness])

    def get_state(self) -> State:
        state = nest("flow", self.flow.get_model_state())
        for name in PARTS:
            state |= {} if (part := getattr(self, name)) is None else nest_fields(name, part)
        del state["normal/rows"]  # they follow from the scaled rows
        return state | {"rows": self.rows}

    @classmethod
    def from_state(cls, state: State, flow: MAF, features: int) -> Self:
        """`flow` is not fitted yet, and has the right parameters."""
        flow.set_model_state(unnest("flow", state), features)
        rows, scaler = state["rows"], WarpedScaler(**unnest("scaler", state))
        state = state | {"normal/rows": Placement(**unnest("placement", state)).place(rows, scaler.warp(rows)[0])}
        parts = {name: kind(**fields) for name, kind in PARTS.items() if (fields := unnest(name, state))}
        return cls(flow, rows=rows, **parts)

    @cached_property
    def _single_rows(self) -> NDArray:
        return self.rows.astype(np.float32, order="C")


PARTS: dict[str, type] = {
    "scaler": WarpedScaler,
    "placement": Placement,
    "normal": Neighbourhoods,
    "envelope": Envelope,
    "values": ValueCounts,
    "pairs": GridCounts,
    "triples": GridCounts,
    "misses": SizeCounts,
    "standards": Standards,
    "anomalous": Neighbourhoods,
}


def _thinness(ranked: NDArray, log_slopes: NDArray) -> NDArray:
    """The negative log-density of each cell in its own column, up to a constant."""
    return np.minimum(ranked * ranked, 36) / 2 - log_slopes


def _flow_scores(flow: MAF, X: NDArray) -> NDArray:
    scores, log_determinant = flow.scorer_.score_parts(X)
    return -scores[:, None] - log_determinant[:, None] * FLOW_JACOBIANS


def spread_of(values: NDArray) -> float:
    """The interquartile range, kept away from 0."""
    low, high = np.quantile(values, [0.25, 0.75])
    return max(float(high - low), 0.01)


def labelled_weights(normal: NDArray, anomalous: NDArray, free: int, trust: NDArray) -> NDArray:
    """Logistic regression on terms, with balanced classes. Only the first `free` terms may get a negative weight.

    The first term is the score without labels. The prior gives the leading terms the weights `trust`, and others none.
    """
    from scipy.optimize import minimize  # slow to import, and scoring does not need it

    terms = np.concatenate([normal, anomalous])
    scale = np.maximum(np.r_[normal[:, 0].std(), terms[:, 1:].std(0)], 1e-3)
    design = np.column_stack([np.ones(len(terms)), (terms - normal.mean(0)) / scale])
    prior = np.pad(trust, (1, len(scale) - len(trust)))
    strength = np.pad(np.full(len(scale), PRIOR_STRENGTH), (1, 0))
    counts = [len(normal), len(anomalous)]
    signs, shares = np.repeat([-1, 1], counts), np.repeat([len(anomalous) / len(normal), 1.0], counts)

    def objective(weights: NDArray) -> tuple[float, NDArray]:
        margins, pull = signs * (design @ weights), strength * (weights - prior)
        loss = shares @ np.logaddexp(0, -margins) + pull @ (weights - prior) / 2
        return loss, pull - design.T @ (shares * signs * expit(-margins))

    bounds = [(None if index <= free else 0, None) for index in range(len(prior))]
    return minimize(objective, prior, jac=True, method="L-BFGS-B", bounds=bounds).x[1:] / scale
