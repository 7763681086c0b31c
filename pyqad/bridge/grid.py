"""A search space as GenerativeAD.jl's Bayesian optimiser sees it: a position among each hyperparameter's values."""

import secrets
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from pyqad.digests import digest
from pyqad.protocol import Space
from pyqad.spaces import draw_configurations

PREFIX = "position_"  # upstream gives a meaning to some beginnings of names
NOT_OPTIMISED = ("init_seed", "random_state")


class Grid:
    def __init__(self, space: Space) -> None:
        self._space = space
        self.draw()  # checks the space
        self._axes = {
            name: sorted(values) if _are_numbers(values) else list(values)
            for name, values in space.items()
            if name not in NOT_OPTIMISED and len(values) > 1
        }

    @property
    def digest(self) -> str:
        """Positions mean something only in the same space."""
        return digest({name: self._axes.get(name, values) for name, values in self._space.items()})

    def dimensions(self) -> dict[str, tuple[int, bool]]:
        """Each axis's length, and whether its order means something."""
        return {PREFIX + name: (len(values), _are_numbers(values)) for name, values in self._axes.items()}

    def draw(self, point: Mapping[str, int] | None = None) -> dict[str, Any]:
        """The configuration at `point`. What that leaves open is new in every call, as in upstream's scripts."""
        fixed = {} if point is None else {name: [axis[point[PREFIX + name]]] for name, axis in self._axes.items()}
        return draw_configurations({**self._space, **fixed}, 1, secrets.randbits(64), first_as_listed=False)[0]

    def point(self, config: Mapping[str, Any]) -> dict[str, int]:
        return {PREFIX + name: values.index(config[name]) for name, values in self._axes.items()}


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
