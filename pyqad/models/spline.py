"""The neural spline flow (Durkan et al., 2019): autoregressive steps of monotone rational-quadratic splines."""

from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyqad.models.affine import Autoregressive, Chain, feature_orders, masked_network
from pyqad.models.base import Architecture, Footprint
from pyqad.models.layers import count_weights

BOUND = 5.0  # a spline covers (−BOUND, BOUND), and is the identity outside
MAX_LOGIT = 4.0  # keeps a bin from vanishing, and a slope from reaching zero


class Spline(Autoregressive):
    """Bends each feature by a spline whose knots and slopes a masked network computes from the features before it."""

    def __init__(self, network: nn.Module, bins: int) -> None:
        super().__init__()
        self.network, self.bins = network, bins

    def forward(self, x: Tensor, log_determinant: Tensor) -> tuple[Tensor, Tensor]:
        inside = F.hardtanh(x, -BOUND, BOUND)
        left, width, bottom, height, first, last = self._bin(x, inside, axis=0)
        slope, share = height / width, (inside - left) / width
        square, hump = share * share, share * (1 - share)
        divisor = torch.addcmul(slope, first + last - 2 * slope, hump)
        z = torch.addcmul(bottom, height, torch.addcmul(slope * square, first, hump) / divisor)
        blend = last * square + 2 * slope * hump + first * (1 - share - hump)
        ratio = slope / divisor
        return z + (x - inside), log_determinant + (ratio * ratio * blend).log().sum(1)

    def undo(self, z: Tensor, given: Tensor) -> Tensor:
        inside = z.clamp(-BOUND, BOUND)
        left, width, bottom, height, first, last = self._bin(given, inside, axis=1)
        slope, risen = height / width, (inside - bottom) / height
        # The share of the bin's width solves a·share² + b·share = c. This form of the root does not cancel.
        b, c = first - risen * (first + last - 2 * slope), slope * risen
        share = 2 * c / (b + (b * b + 4 * (slope - b) * c).clamp(min=0).sqrt())
        return left + width * share + (z - inside)

    def _bin(self, given: Tensor, points: Tensor, axis: int) -> tuple[Tensor, ...]:
        """The bin that holds each point, on the axis of inputs (0) or outputs (1).

        Returns its left end, its width, its bottom, its height, and the spline's slopes at its two ends.
        """
        members, features, rows = given.shape
        logits = F.hardtanh(self.network(given), -MAX_LOGIT, MAX_LOGIT).view(members, -1, features, rows)
        sizes, slopes = logits.exp2().split_with_sizes([2 * self.bins, self.bins - 1], 1)
        # One product sums the sizes up to each knot, several times faster than `cumsum` does along a middle axis.
        sums = given.new_ones(self.bins + 1, self.bins).tril(-1).expand(2 * members, -1, -1)
        edges = torch.bmm(sums, sizes.reshape(2 * members, self.bins, -1)).view(members, 2, -1, features, rows)
        scale = 2 * BOUND / edges[:, :, -1:]
        passed = edges.detach()[:, axis, 1:-1] * scale.detach()[:, axis] <= (points.detach() + BOUND)[:, None]
        index = passed.sum(1, keepdim=True)
        index = torch.cat([index, index + 1], 1)
        start, end = (edges.gather(2, index[:, None].expand(-1, 2, -1, -1, -1)) * scale).unbind(2)
        (left, bottom), (width, height) = (start - BOUND).unbind(1), (end - start).unbind(1)
        ones = torch.ones_like(given)[:, None]
        return left, width, bottom, height, *torch.cat([ones, slopes, ones], 1).gather(1, index).unbind(1)


@dataclass(frozen=True)
class NSFArchitecture(Architecture):
    nflows: int
    hdim: int
    nlayers: int
    bins: int
    activation: str
    ordering: str = field(compare=False)

    def build(self, x: Tensor, rng: np.random.Generator) -> Chain:
        sizes = self._sizes(len(x))
        return Chain(
            [
                Spline(masked_network(sizes, order, self.activation, rng, last_zero=True), self.bins)
                for order in feature_orders(len(x), self.nflows, self.ordering, rng)
            ]
        )

    def footprint(self, features: int) -> Footprint:
        sizes = self._sizes(features)
        weights = self.nflows * count_weights(sizes)
        return Footprint(weights, self.nflows * (sum(sizes) + 4 * sizes[-1] + 30 * features), weights)

    def _sizes(self, features: int) -> list[int]:
        return [features, *[self.hdim] * (self.nlayers - 1), (3 * self.bins - 1) * features]
