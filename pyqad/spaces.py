"""Search spaces, and choosing configurations from them.

A search space lists the values that each hyperparameter may take. A configuration has one of these values for each.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from pyqad.protocol import Factory, Space

SPACE_ATTRIBUTES = {"default": "search_space", "published": "published_space"}
MAX_DEALT_VALUES = 1000  # a longer list, such as a range of seeds, is dealt in random samples of this size


def space_of(factory: Factory, name: str) -> Space:
    """Return a model's search space.

    Parameters
    ----------
    factory : callable
        The model's class, or whatever else makes its detectors.
    name : {"default", "published"}
        Which space. A model that declares no published space has only its default one.

    Returns
    -------
    dict of lists
        The space. It is empty if the model declares none, which means that it has one configuration.
    """
    if name not in SPACE_ATTRIBUTES:
        raise ValueError(f"space must be 'default' or 'published'; got {name!r}")
    return getattr(factory, SPACE_ATTRIBUTES[name], getattr(factory, "search_space", {}))


def draw_configurations(space: Space, count: int, seed: int, *, first_as_listed: bool) -> list[dict[str, Any]]:
    """Draw different configurations at random.

    The values of each hyperparameter are dealt like cards: all of them come up, in random order, before one comes up
    again. A few draws thus already cover every kernel or activation.

    Parameters
    ----------
    space : dict of lists
        The values that each hyperparameter may take.
    count : int
        The number of configurations. With the same seed, a larger count extends the list of a smaller one.
    seed : int
        The seed of the draws.
    first_as_listed : bool
        Whether the first configuration takes the first value of every hyperparameter.

    Returns
    -------
    list of dict
        The configurations. There are fewer than `count` if the space has no more.

    Examples
    --------
    >>> draw_configurations({"k": [5, 1, 3], "distance": ["gamma", "delta"]}, 1, seed=0, first_as_listed=True)
    [{'distance': 'gamma', 'k': 5}]
    """
    for name, values in space.items():
        if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
            raise ValueError(f"the search space must give {name!r} a list of values; got {values!r}")
    names = sorted(space)
    sizes = [len(space[name]) for name in names]
    rngs = np.random.default_rng(seed).spawn(len(sizes))
    decks = [_deal(size, rng, first_as_listed) for size, rng in zip(sizes, rngs, strict=True)]
    drawn: dict[tuple[int, ...], None] = {}
    while len(drawn) < min(count, math.prod(sizes)):
        drawn[tuple(next(deck) for deck in decks)] = None
    return [{name: _plain(space[name][i]) for name, i in zip(names, picks, strict=True)} for picks in drawn]


class Axis:
    """The values of one hyperparameter as a Bayesian optimiser sees them, which is by their positions.

    Parameters
    ----------
    values : list
        The values that the hyperparameter may take.
    key : callable, default=None
        Two values are the same if this gives equal results for them. With None, the values themselves are compared.

    Attributes
    ----------
    is_ordered : bool
        Whether the values are numbers. They are then in order, so that a result also tells about its neighbours.
    values : list or range
        The values by position.
    """

    def __init__(self, values: Sequence[Any], key: Callable[[Any], Any] | None = None) -> None:
        self._key = key
        self.values: Sequence[Any]
        if isinstance(values, range):  # it may be far too long to be made a list
            self.is_ordered, self.values = True, values
        else:
            self.is_ordered = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
            self.values = sorted(values) if self.is_ordered else list(values)

    def __len__(self) -> int:
        return len(self.values)

    def value(self, position: int) -> Any:
        """Return the value at a position."""
        return _plain(self.values[position])

    def position(self, value: Any) -> int:
        """Return the position of a value."""
        if self._key is None or isinstance(self.values, range):
            return self.values.index(value)
        return list(map(self._key, self.values)).index(self._key(value))


def _deal(size: int, rng: np.random.Generator, first_as_listed: bool) -> Iterator[int]:
    if first_as_listed:
        yield 0
        yield from islice((index for index in _deal(size, rng, False) if index), size - 1)
    while True:
        yield from rng.choice(size, min(size, MAX_DEALT_VALUES), replace=False).tolist()


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
