"""Gaussian mixtures in closed form. Every affine circuit is one, and that gives its marginals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyqad.models.base import normal_log_density

MAX_FLOATS = 200_000_000


class Gaussians(NamedTuple):
    log_weights: Tensor  # (components,)
    means: Tensor  # (components, features, 1)
    factors: Tensor  # (components, features, features); the covariance is F Fᵀ

    @staticmethod
    def mixed(parts: Sequence[Gaussians], log_shares: Tensor) -> Gaussians:
        _require_room(sum(len(part.means) for part in parts), parts[0].means.shape[1])
        weighted = [part._replace(log_weights=part.log_weights + s) for part, s in zip(parts, log_shares, strict=True)]
        return Gaussians(*(torch.cat(field) for field in zip(*weighted, strict=True)))

    @staticmethod
    def independent(parts: Sequence[Gaussians], places: Sequence[list[int]]) -> Gaussians:
        """The product of mixtures over the disjoint features `places`."""
        counts, features = [len(part.means) for part in parts], sum(map(len, places))
        total = math.prod(counts)
        _require_room(total, features)
        zeros = parts[0].means.new_zeros
        log_weights, means, factors = zeros(total), zeros(total, features, 1), zeros(total, features, features)
        for part, own, picks in zip(parts, places, torch.unravel_index(torch.arange(total), counts), strict=True):
            log_weights += part.log_weights[picks]
            means[:, own] = part.means[picks]
            factors[:, torch.tensor(own)[:, None], torch.tensor(own)] = part.factors[picks]
        return Gaussians(log_weights, means, factors)

    def pulled_back(self, log_shares: Tensor, matrices: Tensor, offsets: Tensor) -> Gaussians:
        """The distribution of x, if A x + b follows this mixture for a map drawn by `log_shares`."""
        _require_room(len(matrices) * len(self.means), matrices.shape[1])
        inverses = matrices.inverse()[:, None]
        return Gaussians(
            (log_shares[:, None] + self.log_weights).flatten(),
            (inverses @ (self.means - offsets[:, None])).flatten(0, 1),
            (inverses @ self.factors).flatten(0, 1),
        )

    def marginal(self, x: Tensor, seen: list[int]) -> Tensor:
        """The log-density, (1, rows), of the features `seen`, given as (1, seen, rows)."""
        # QR gives the covariance's root without squaring its condition number.
        roots = torch.linalg.qr(self.factors[:, seen].mT, mode="r").R.mT
        log_weights = (self.log_weights - roots.diagonal(0, 1, 2).abs().log().sum(1))[:, None]
        scores = [
            normal_log_density(
                torch.linalg.solve_triangular(roots, part - self.means[:, seen], upper=False), log_weights
            )
            for part in x.split(max(1, MAX_FLOATS // 10 // self.means.numel()), 2)
        ]
        return torch.cat([each.logsumexp(0) for each in scores])[None]


def _require_room(components: int, features: int) -> None:
    if components * features**2 > MAX_FLOATS:
        raise ValueError(f"this marginal needs {components:,} Gaussians in {features} dimensions, which is too many")
