"""Sum-product-transform networks of any shape. `pyqad.nodes` composes and checks them.

A circuit is a flat list of units, children first, that name their children by position. So a unit with
several parents has one set of weights, and is evaluated once for each frame that reaches it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pyqad.models.base import Architecture, Density, Flow, Footprint, normal_log_density
from pyqad.models.gaussians import Gaussians
from pyqad.models.layers import some_rows, uniform
from pyqad.models.sptn import Layout, Levels

Scope = tuple[int, ...]  # features, ascending


class Blueprint(NamedTuple):
    kind: Literal["leaf", "standard leaf", "sum", "product", "layers", "flow"]
    scope: Scope
    children: tuple[int, ...] = ()
    part: Layout | Architecture | None = None


@dataclass
class Frame:
    """Rows in the coordinates that the transformations above a unit have given them."""

    units: Sequence[Unit]
    x: Tensor
    scope: Scope
    purpose: Literal["score", "validate", "calibrate"] = "score"
    missing: frozenset[int] = frozenset()
    unsettled: list[Tensor] = field(default_factory=list)
    scores: dict[int, Tensor] = field(default_factory=dict)

    def score(self, index: int) -> Tensor:
        if index not in self.scores:
            unit = self.units[index]
            hidden = self.missing.intersection(unit.scope)
            self.scores[index] = unit.marginal(self) if hidden else unit(self)
        return self.scores[index]

    def columns(self, scope: Scope) -> Tensor:
        return self.x if scope == self.scope else torch.stack([self.x[:, self.scope.index(f)] for f in scope], 1)

    def below(self, z: Tensor, scope: Scope) -> Frame:
        return Frame(self.units, z, scope, self.purpose, unsettled=self.unsettled)


class Unit(nn.Module, ABC):
    """`forward(frame)` is the log-density of the unit's scope, as (members, rows)."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.scope, self.inputs = blueprint.scope, blueprint.children

    def marginal(self, frame: Frame) -> Tensor:
        """`forward` with the frame's missing features integrated out, for one member."""
        seen = tuple(feature for feature in self.scope if feature not in frame.missing)
        if not seen:
            return torch.zeros_like(frame.x[:, 0])
        return self.gaussians(frame.units).marginal(frame.columns(seen), [self.scope.index(f) for f in seen])

    @abstractmethod
    def gaussians(self, units: Sequence[Unit]) -> Gaussians:
        """One member as a Gaussian mixture."""

    @abstractmethod
    def sample(self, units: Sequence[Unit], noise: Tensor, rng: np.random.Generator) -> Tensor:
        """One member's draws from standard normal noise, both (scope, rows)."""


class LeafUnit(Unit):
    def __init__(self, blueprint: Blueprint, x: Tensor, rng: np.random.Generator) -> None:
        super().__init__(blueprint)
        shape = (1, len(self.scope), 1)
        self.mean: Tensor
        self.log_scale: Tensor
        if blueprint.kind == "standard leaf":
            self.register_buffer("mean", torch.zeros(shape))
            self.register_buffer("log_scale", torch.zeros(shape))
        else:
            self.mean = nn.Parameter(some_rows(x, 1, rng)[..., None] + uniform(rng, 0.05, *shape))
            self.log_scale = nn.Parameter(torch.zeros(shape))

    def forward(self, frame: Frame) -> Tensor:
        z = (frame.columns(self.scope) - self.mean) * (-self.log_scale).exp()
        return normal_log_density(z, -self.log_scale.sum(1))

    def gaussians(self, units: Sequence[Unit]) -> Gaussians:
        return Gaussians(self.mean.new_zeros(1), self.mean, torch.diag_embed(self.log_scale[..., 0].exp()))

    def sample(self, units: Sequence[Unit], noise: Tensor, rng: np.random.Generator) -> Tensor:
        return self.mean[0] + self.log_scale[0].exp() * noise


class SumUnit(Unit):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.logits = nn.Parameter(torch.zeros(1, len(self.inputs), 1))

    def forward(self, frame: Frame) -> Tensor:
        return (torch.stack([frame.score(child) for child in self.inputs], 1) + self.logits.log_softmax(1)).logsumexp(1)

    marginal = forward

    def gaussians(self, units: Sequence[Unit]) -> Gaussians:
        return Gaussians.mixed([units[child].gaussians(units) for child in self.inputs], self.logits[0].log_softmax(0))

    def sample(self, units: Sequence[Unit], noise: Tensor, rng: np.random.Generator) -> Tensor:
        x = torch.empty_like(noise)
        for choice, rows in _choose(self.logits[0, :, 0], noise.shape[1], rng):
            x[:, rows] = units[self.inputs[choice]].sample(units, noise[:, rows], rng)
        return x


class ProductUnit(Unit):
    def forward(self, frame: Frame) -> Tensor:
        return torch.stack([frame.score(child) for child in self.inputs]).sum(0)

    marginal = forward

    def gaussians(self, units: Sequence[Unit]) -> Gaussians:
        return Gaussians.independent([units[child].gaussians(units) for child in self.inputs], self._places(units))

    def sample(self, units: Sequence[Unit], noise: Tensor, rng: np.random.Generator) -> Tensor:
        x = torch.empty_like(noise)
        for child, places in zip(self.inputs, self._places(units), strict=True):
            x[places] = units[child].sample(units, noise[places], rng)
        return x

    def _places(self, units: Sequence[Unit]) -> list[list[int]]:
        return [[self.scope.index(feature) for feature in units[child].scope] for child in self.inputs]


class LayersUnit(Unit):
    def __init__(self, blueprint: Blueprint, layout: Layout, x: Tensor, rng: np.random.Generator) -> None:
        super().__init__(blueprint)
        self.levels = Levels(layout, x, rng)
        self.onto_normal = layout.onto_normal

    def forward(self, frame: Frame) -> Tensor:
        z, log_weight = self.levels(frame.columns(self.scope))
        if self.onto_normal:
            return normal_log_density(z, log_weight[..., None]).logsumexp(1)
        below = frame.below(z.transpose(1, 2).flatten(2), self.scope).score(self.inputs[0])
        return (below.view(*log_weight.shape, -1) + log_weight[..., None]).logsumexp(1)

    def gaussians(self, units: Sequence[Unit]) -> Gaussians:
        return units[self.inputs[0]].gaussians(units).pulled_back(*self._paths())

    def sample(self, units: Sequence[Unit], noise: Tensor, rng: np.random.Generator) -> Tensor:
        log_shares, matrices, offsets = self._paths()
        x = units[self.inputs[0]].sample(units, noise, rng)
        for path, rows in _choose(log_shares, noise.shape[1], rng):
            x[:, rows] = torch.linalg.solve(matrices[path], x[:, rows] - offsets[path])
        return x

    def _paths(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each path's log-probability, and the A and b of its map."""
        maps, log_weight = (each[0] for each in self.levels.fold())
        return log_weight - maps[..., :-1].slogdet()[1], maps[..., :-1], maps[..., -1:]


class FlowUnit(Unit):
    def __init__(self, blueprint: Blueprint, flow: Flow) -> None:
        super().__init__(blueprint)
        self.flow = flow

    def forward(self, frame: Frame) -> Tensor:
        x = frame.columns(self.scope)
        if frame.purpose == "calibrate":
            frame.unsettled += self.flow.calibrate(x)
        z, log_determinant = self.flow.transform(x) if frame.purpose == "score" else self.flow.rough_transform(x)
        return frame.below(z, self.scope).score(self.inputs[0]) + log_determinant

    def gaussians(self, units: Sequence[Unit]) -> Gaussians:
        raise ValueError(
            f"the network has no exact marginal here: some of the columns {list(self.scope)} are missing, "
            f"and they pass through a transformation that is not affine"
        )

    def sample(self, units: Sequence[Unit], noise: Tensor, rng: np.random.Generator) -> Tensor:
        return self.flow.invert(units[self.inputs[0]].sample(units, noise, rng)[None])[0]


def _choose(logits: Tensor, rows: int, rng: np.random.Generator) -> list[tuple[int, list[int]]]:
    """Deal the rows among the choices at random."""
    chosen = rng.choice(len(logits), rows, p=logits.double().softmax(0).cpu().numpy())
    return [(int(choice), np.flatnonzero(chosen == choice).tolist()) for choice in np.unique(chosen)]


class Circuit(Density):
    def __init__(self, units: Sequence[Unit]) -> None:
        super().__init__()
        self.registered = nn.ModuleList(units)
        self.units = list(units)
        self.reads_values = any(unit.flow.reads_values for unit in units if isinstance(unit, FlowUnit))
        self.couples_rows = any(unit.flow.couples_rows for unit in units if isinstance(unit, FlowUnit))

    def forward(self, x: Tensor) -> Tensor:
        return self._score(Frame(self.units, x, self.units[-1].scope))

    def validate(self, x: Tensor) -> Tensor:
        return self._score(Frame(self.units, x, self.units[-1].scope, "validate"))

    def marginal(self, x: Tensor, missing: frozenset[int]) -> Tensor:
        return self._score(Frame(self.units, x, self.units[-1].scope, missing=missing))

    def calibrate(self, x: Tensor) -> list[Tensor]:
        frame = Frame(self.units, x, self.units[-1].scope, "calibrate")
        self._score(frame)
        return frame.unsettled

    def replan(self) -> bool:
        return sum(unit.flow.replan() for unit in self.units if isinstance(unit, FlowUnit)) > 0

    def sample(self, noise: Tensor, rng: np.random.Generator) -> Tensor:
        return self.units[-1].sample(self.units, noise[0], rng)[None]

    def _score(self, frame: Frame) -> Tensor:
        return frame.score(len(self.units) - 1)


@dataclass(frozen=True)
class CircuitArchitecture(Architecture):
    blueprints: tuple[Blueprint, ...]

    @property
    def calibration_rows(self) -> int:
        flows = [each.part for each in self.blueprints if isinstance(each.part, Architecture)]
        return max((flow.calibration_rows for flow in flows), default=0)

    def build(self, x: Tensor, rng: np.random.Generator) -> Circuit:
        return Circuit([_build_unit(blueprint, x[list(blueprint.scope)], rng) for blueprint in self.blueprints])

    def footprint(self, features: int) -> Footprint:
        own = [
            each.part.footprint(size) if each.part else Footprint(2 * size, 3 * size + len(each.children), size)
            for each in self.blueprints
            for size in [len(each.scope)]
        ]
        # The frames that reach each unit, by the transformation that opened them, and each frame's rows per row.
        frames: list[dict[int, int]] = [{} for _ in own]
        frames[-1][-1] = 1
        for index, each in reversed(list(enumerate(self.blueprints))):
            paths = each.part.paths if isinstance(each.part, Layout) else 1
            for child in () if isinstance(each.part, Layout) and each.part.onto_normal else each.children:
                frames[child] |= {index: paths * sum(frames[index].values())} if each.part else frames[index]
        visits = [sum(reaching.values()) for reaching in frames]
        parameters, floats, products = zip(*own, strict=True)
        per_row = (sum(n * cost for n, cost in zip(visits, costs, strict=True)) for costs in (floats, products))
        return Footprint(sum(parameters), *per_row)


def _build_unit(blueprint: Blueprint, x: Tensor, rng: np.random.Generator) -> Unit:
    if isinstance(blueprint.part, Layout):
        return LayersUnit(blueprint, blueprint.part, x, rng)
    if isinstance(blueprint.part, Architecture):
        flow = blueprint.part.build(x, rng)
        assert isinstance(flow, Flow)
        return FlowUnit(blueprint, flow)
    if blueprint.kind in ("sum", "product"):
        return SumUnit(blueprint) if blueprint.kind == "sum" else ProductUnit(blueprint)
    return LeafUnit(blueprint, x, rng)
