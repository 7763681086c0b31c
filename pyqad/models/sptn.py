"""The affine levels of a sum-product-transform network (Pevný et al., 2020), evaluated all paths at once.

States are (members, paths, features, columns). A level turns each path into `ncomp` paths. Its parameters
are (members, parents, ncomp, …), where `parents` is 1 if the level's paths share them.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from pyqad.models.base import Footprint
from pyqad.models.layers import some_rows, uniform

# Up to this many features a rotation is fully general. Beyond, it turns this many directions, so that
# parameters and work grow with the features and not with their square and cube.
MAX_REFLECTIONS = 32
SEED_ROWS = 256


def _product(matrices: Tensor, x: Tensor) -> Tensor:
    """Broadcast (m, p, k, i, j) @ (m, p, k, j, c) without the copies that `matmul` would make."""
    return torch.einsum("mpkij,mpkjc->mpkic", matrices, x)


def _rows_far_apart(x: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    """Random rows would leave some clusters with no component, and training seldom moves one across."""
    if x.shape[1] == 1:  # there is no choice, as when a model is built only to load its weights
        return x.T.expand(count, -1)
    from sklearn.cluster import kmeans_plusplus  # slow to import

    rows = some_rows(x, max(count, SEED_ROWS), rng).numpy()
    return torch.from_numpy(kmeans_plusplus(rows, count, random_state=int(rng.integers(2**31)))[0])


class Rotation(nn.Module):
    """A product of Householder reflections, in the compact form Q = I − Yᵀ T⁻¹ Y."""

    def __init__(self, normals: Tensor) -> None:
        super().__init__()
        self.normals = nn.Parameter(normals)

    def forward(self, x: Tensor) -> Tensor:
        y = self.normals
        gram = y @ y.mT
        triangle = gram.triu() + gram.triu(1)  # 2T
        solved = torch.linalg.solve_triangular(triangle, y, upper=True)
        return torch.add(x, _product(y.mT, _product(solved, x)), alpha=-2)


class Level(nn.Module):
    """Sum nodes whose children are the affine nodes x ↦ U D Vᵀ (x − centre)."""

    def __init__(self, centres: Tensor, sums: int, rng: np.random.Generator, *, last: bool) -> None:
        super().__init__()
        parents, ncomp, features = centres.shape
        self.logits = nn.Parameter(torch.zeros(1, sums, ncomp))
        self.centres = nn.Parameter(centres[None, ..., None])
        normals = uniform(rng, 1.0, 1, parents, ncomp, min(features, MAX_REFLECTIONS), features)
        self.right = Rotation(normals)
        self.log_scales = nn.Parameter(torch.zeros(1, parents, ncomp, features, 1))
        # U starts as V, so that the node starts as a shift. A standard normal leaf cannot tell one U from another.
        self.left = None if last else Rotation(normals.flip(3))

    def forward(self, x: Tensor, is_point: Tensor | None, log_weight: Tensor) -> tuple[Tensor, Tensor]:
        """Extend every path. Columns where `is_point` is 0 are directions, which no centre moves."""
        x = x[:, :, None] - (self.centres if is_point is None else self.centres * is_point)
        x = self.right(x) * self.log_scales.exp()
        if self.left is not None:
            x = self.left(x)
        log_weight = log_weight[..., None] + self.log_choices(log_weight.shape[1]) + self.log_scales.sum((3, 4))
        return x.flatten(1, 2), log_weight.flatten(1)

    def log_choices(self, paths: int) -> Tensor:
        """Each path's log-probabilities of its children. A shared sum serves the paths that end in it."""
        choices = self.logits.log_softmax(2)
        sums = choices.shape[1]
        return choices if sums in (1, paths) else choices.repeat(1, paths // sums, 1)


class Levels(nn.Module):
    def __init__(self, layout: Layout, x: Tensor, rng: np.random.Generator) -> None:
        super().__init__()
        features = len(x)
        levels = [Level(torch.zeros(1, 1, features), 1, rng, last=False)] if layout.firstdense else []
        for depth in range(layout.nlayers):
            parents = layout.parents(depth)
            centres = uniform(rng, 0.5, parents, layout.ncomp, features)
            if depth == 0 and layout.ncomp > 1:  # each first branch starts on a row
                centres = centres / 10 + _rows_far_apart(x, layout.ncomp, rng)
            sums = layout.ncomp if layout.sharing == "dense" and depth else parents
            levels.append(Level(centres, sums, rng, last=layout.onto_normal and depth == layout.nlayers - 1))
        self.levels = nn.ModuleList(levels)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The image of `x` along each path, (members, paths, features, rows), and log(weight · |det|)."""
        members, features, rows = x.shape
        if rows <= features + 1:
            return self._descend(x, None)
        # Every path is one affine map, so it is cheaper to fold the levels once than to send each row down.
        maps, log_weight = self.fold()
        z = torch.bmm(maps.flatten(1, 2), torch.cat([x, x.new_ones(members, 1, rows)], 1))
        return z.view(members, -1, features, rows), log_weight

    def fold(self) -> tuple[Tensor, Tensor]:
        """Each path's map [A | b], (members, paths, features, features + 1), and log(weight · |det A|)."""
        centres = self.get_parameter("levels.0.centres")
        members, features = len(centres), centres.shape[3]
        basis = torch.eye(features + 1, dtype=centres.dtype, device=centres.device)
        return self._descend(basis[:-1].expand(members, -1, -1), basis[-1])

    def _descend(self, x: Tensor, is_point: Tensor | None) -> tuple[Tensor, Tensor]:
        x, log_weight = x[:, None], x.new_zeros(len(x), 1)
        for level in self.levels:
            x, log_weight = level(x, is_point, log_weight)
        return x, log_weight


@dataclass(frozen=True)
class Layout:
    ncomp: int
    nlayers: int
    sharing: str
    firstdense: bool
    onto_normal: bool  # the paths end in a standard normal leaf

    @property
    def paths(self) -> int:
        return self.ncomp**self.nlayers

    def parents(self, depth: int) -> int:
        return self.ncomp**depth if self.sharing == "none" else 1

    def footprint(self, features: int) -> Footprint:
        nodes = self.firstdense + sum(self.parents(depth) * self.ncomp for depth in range(self.nlayers))
        rotations = 2 * nodes - self.onto_normal * self.parents(self.nlayers - 1) * self.ncomp
        parameters = (rotations * min(features, MAX_REFLECTIONS) + 2 * nodes) * features
        return Footprint(parameters, self.paths * (4 * features + 4), self.paths * features * (features + 1))
