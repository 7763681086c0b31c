"""A network that gives the distribution of every cell of a row, given the row's other cells, in one pass.

A number arrives scaled, and a category as `STEP` times its place in the order of frequency, where 0 stands for all
that are too rare to learn. `MISSING` marks a missing cell of either kind.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pyqad.associations import associations, twin_groups
from pyqad.models.base import Architecture, Footprint, Model
from pyqad.models.layers import uniform

MISSING = -1000.0
STEP = 32  # between two places, so that the noise of training never turns one into another
MOST_READ = 8191  # of a column's categories; the rest count as one
CLASSES = (4, 8, 16, 32, 64, 128)  # a column predicts so many, so that columns of like size share one product
COMPONENTS = 4
HINGES = (-6.0, -1.5, -0.75, 0.0, 0.75, 1.5)
LEAST_SCALE = 0.01


def classes_of(levels: int) -> int:
    return next((count for count in CLASSES if count > levels), CLASSES[-1])


class PerColumn(nn.Module):
    """A linear layer for each column, on (members, columns, rows, inputs)."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight[None]), nn.Parameter(bias[None, :, None])

    def forward(self, x: Tensor) -> Tensor:
        y = torch.baddbmm(self.bias.flatten(0, 1), x.flatten(0, 1), self.weight.flatten(0, 1))
        return y.unflatten(0, x.shape[:2])

    def transposed(self, x: Tensor) -> Tensor:
        """With the rows last, which suits few outputs."""
        y = torch.baddbmm(self.bias.flatten(0, 1).mT, self.weight.flatten(0, 1).mT, x.flatten(0, 1).mT)
        return y.unflatten(0, x.shape[:2])


class Conditionals(Model):
    """Its score is the pseudo-likelihood: the sum of each cell's log-probability given the others.

    Each cell is embedded, and each column has its own weighted sum of the other columns' embeddings. A missing cell
    adds nothing to those sums, and training hides cells at random, so the network learns the marginals too. The
    numbers come first, and then the categories in the order of their `classes_of`.
    """

    needs_probe = True
    leaders: Tensor  # each column's first twin, or itself
    starts: Tensor
    hinges: Tensor
    least_scales: Tensor
    follows_others: Tensor

    def __init__(self, x: Tensor, levels: list[int], hdim: int, rng: np.random.Generator) -> None:
        super().__init__()
        features, self.numbers = len(levels), levels.count(0)
        cells = np.where(x.T.numpy() == MISSING, np.nan, x.T.numpy())
        categorical = np.array(levels) > 0
        cells[:, categorical] /= STEP
        strengths = associations(np.where(categorical & (cells == 0), np.nan, cells), categorical)
        groups, position = twin_groups(strengths, categorical), np.arange(features)
        # A column does not see its later twins. Or two that are wrong alike would vouch for each other.
        seen = torch.from_numpy((groups != groups[:, None]) | (position < position[:, None]))
        self.register_buffer("leaders", torch.from_numpy((groups == groups[:, None]).argmax(1)).float()[None])
        gates = torch.from_numpy(strengths.T + 0.05) * seen
        self.gates = nn.Parameter((gates / gates.norm(dim=1, keepdim=True).clamp(min=0.5))[None])
        self.register_buffer("gates_mask", seen[None], persistent=False)
        self.shifts = nn.Parameter(uniform(rng, 0.5, 1, features, 1, hdim))
        self.hidden = PerColumn(uniform(rng, (3 / hdim) ** 0.5, features, hdim, hdim), torch.zeros(features, hdim))
        if self.numbers:
            self._build_numbers(cells[:, : self.numbers], seen[: self.numbers, : self.numbers], hdim, rng)
        sizes = [min(count, MOST_READ) + 1 for count in levels[self.numbers :]]
        self.register_buffer("starts", torch.tensor(np.cumsum([0, *sizes])[:-1]).float()[None, :, None])
        self.embeddings = nn.Parameter(uniform(rng, 0.1, 1, sum(sizes), hdim)) if sizes else None
        self.heads = nn.ModuleList()
        for classes, group in groupby(range(self.numbers, features), lambda j: classes_of(levels[j])):
            known = [cells[cells[:, j] >= 0, j].astype(int) for j in group]
            counts = np.array([np.bincount(each * (each < classes), minlength=classes) for each in known])
            bias = torch.from_numpy(np.log(counts + 0.1)).float()
            self.heads.append(PerColumn(torch.zeros(len(known), hdim, classes), bias))

    def _build_numbers(self, cells: np.ndarray, seen: Tensor, hdim: int, rng: np.random.Generator) -> None:
        """The first component starts at the commonest value, such as the zero of an amount that is seldom paid."""
        bias, least = torch.zeros(self.numbers, 3, COMPONENTS), torch.full((1, self.numbers, 1, 1), LEAST_SCALE)
        for j, column in enumerate(cells.T):
            column = np.nan_to_num(column) if np.isnan(column).all() else column[~np.isnan(column)]
            values, counts = np.unique(column, return_counts=True)
            lumpy = counts.max() > 0.1 * len(column)
            others = column[column != values[counts.argmax()]] if len(values) > 1 else column
            middles = np.quantile(others, np.linspace(0.15, 0.85, COMPONENTS - 1))
            bias[j, 1] = torch.tensor([values[counts.argmax()] if lumpy else middles.mean(), *middles])
            bias[j, 2] = torch.tensor([-4.0 if lumpy else -0.5] + [-1.0] * (COMPONENTS - 1))
            # A component that is much narrower than the steps of a count would take the next step for impossible.
            least[0, j] += 0.15 * float(np.median(np.diff(values))) if len(values) > 1 else 0
        self.reader = PerColumn(uniform(rng, 0.3, self.numbers, len(HINGES), hdim), torch.zeros(self.numbers, hdim))
        self.mixtures = PerColumn(torch.zeros(self.numbers, hdim, 3 * COMPONENTS), bias.flatten(1))
        self.slopes = nn.Parameter(torch.zeros(1, self.numbers, self.numbers))
        self.register_buffer("slopes_mask", seen[None], persistent=False)
        self.register_buffer("least_scales", least)
        self.register_buffer("hinges", torch.tensor(HINGES).view(1, 1, 1, -1))
        self.register_buffer("follows_others", torch.arange(COMPONENTS).clamp(max=1.0).view(1, 1, -1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.log_probabilities(x).sum(1)

    def estimate(self, x: Tensor, probe: Tensor) -> Tensor:
        return self.log_probabilities(x, probe).sum(1)

    def log_probabilities(self, x: Tensor, probe: Tensor | None = None) -> Tensor:
        """For each cell, and 0 for a missing one. `probe` hides an eighth of the cells from the others."""
        (x, known), logs = self._read(x), []
        shown = known if probe is None else known * (probe + probe.roll(1, 1) + probe.roll(2, 1) < 3)
        hidden = self._hidden(x, shown)
        if self.numbers:
            logs.append(self._log_density(x, *self._mixture(x, shown, hidden)))
        logs += [table.gather(3, index)[..., 0] for table, index in self._tables(x, hidden)]
        return torch.cat(logs, 1) * known

    def surprises(self, x: Tensor) -> Tensor:
        """For each cell, −log of the chance of a value that is at most as likely. It is 0 for a missing cell."""
        (x, known), logs = self._read(x), []
        hidden = self._hidden(x, known)
        if self.numbers:
            weights, middles, scales = self._mixture(x, known, hidden)
            # A logistic has the mass 2 · scale · density in the two tails in which it is below a small density.
            tails = self._log_density(x, weights, middles, scales)[:, :, None] + (4 * scales).log()
            logs.append(torch.minimum(weights, tails).logsumexp(2))
        for table, index in self._tables(x, hidden):
            chances = table.clamp_(min=-60).exp_()
            logs.append(torch.minimum(chances, chances.gather(3, index)).sum(3).log())
        return -torch.cat(logs, 1) * known

    def likeliest(self, x: Tensor) -> Tensor:
        """For each cell, the value that the others suggest."""
        (x, known), values = self._read(x), []
        hidden = self._hidden(x, known)
        if self.numbers:
            weights, middles, _ = self._mixture(x, known, hidden)
            values.append(middles.gather(2, weights.argmax(2, keepdim=True))[:, :, 0])
        return torch.cat(values + [table.argmax(3).to(x.dtype) for table, _ in self._tables(x, hidden)], 1)

    def _read(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers and the categories' places, with 0 for a missing cell; and 1 for each cell that is known."""
        known = (x > 0.9 * MISSING).to(x.dtype)
        return torch.cat([x[:, : self.numbers], (x[:, self.numbers :] / STEP).round()], 1) * known, known

    def _hidden(self, x: Tensor, shown: Tensor) -> Sequence[Tensor]:
        """(members, columns, rows, hdim): what the other cells say about the numbers, and about each head's cells."""
        parts = []
        if self.numbers:
            hinged = torch.maximum(x[:, : self.numbers, :, None].clamp(max=6), self.hinges) - self.hinges.clamp(min=0)
            parts.append(self.reader(hinged))
        if self.embeddings is not None:
            members, size, hdim = self.embeddings.shape
            offsets = size * torch.arange(members, device=x.device)[:, None, None]
            index = (x[:, self.numbers :] + self.starts).long() + offsets
            parts.append(self.embeddings.reshape(-1, hdim).index_select(0, index.flatten()).view(*index.shape, hdim))
        embedded = torch.cat(parts, 1) * shown[..., None]
        mixed = torch.bmm(self.gates, embedded.flatten(2)).view_as(embedded) + self.shifts
        # The gradient of a slice, or of a view that is changed in place, would take a copy of the whole.
        groups = [self.numbers, *(head.get_parameter("weight").shape[1] for head in self.heads)]
        return self.hidden(mixed.relu()).relu().add(mixed).split_with_sizes(groups, 1)

    def _mixture(self, x: Tensor, shown: Tensor, hidden: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """(members, numbers, components, rows): the log-weights, middles and scales of logistic distributions."""
        logits, middles, log_scales = self.mixtures.transposed(hidden[0]).chunk(3, 2)
        linear = torch.bmm(self.slopes, (x * shown)[:, : self.numbers].clamp(-6, 6))
        middles = torch.addcmul(middles, linear[:, :, None], self.follows_others)
        return logits.log_softmax(2), middles, F.hardtanh(log_scales, -8, 1).exp() + self.least_scales

    def _log_density(self, x: Tensor, weights: Tensor, middles: Tensor, scales: Tensor) -> Tensor:
        distances = ((x[:, : self.numbers, None] - middles) / scales).abs()
        logs = weights - distances + (distances.sigmoid().square() / scales).log()
        top = logs.detach().amax(2, keepdim=True)
        return (logs - top).clamp(min=-60).exp().sum(2).log() + top[:, :, 0]

    def _tables(self, x: Tensor, hidden: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """For each group of categorical columns: the log-probabilities of its classes, and its cells' classes."""
        start = self.numbers
        for head, own in zip(self.heads, hidden[1:], strict=True):
            columns = slice(start, start := start + own.shape[1])
            table, index = head(own).log_softmax(3), x[:, columns, :, None].long()
            yield table, index * (index < table.shape[3])


@dataclass(frozen=True)
class ConditionalsArchitecture(Architecture):
    levels: tuple[int, ...]  # ascending; 0 for a number
    hdim: int

    def build(self, x: Tensor, rng: np.random.Generator) -> Conditionals:
        return Conditionals(x, list(self.levels), self.hdim, rng)

    def footprint(self, features: int) -> Footprint:
        outputs = sum(classes_of(count) if count else 3 * COMPONENTS for count in self.levels)
        products = self.hdim * (features * (features + self.hdim) + outputs)
        read = sum(min(count, MOST_READ) for count in self.levels)
        weights = self.hdim * (features * self.hdim + outputs + read) + 2 * features**2
        return Footprint(weights, 8 * features * self.hdim + 4 * outputs, products)
