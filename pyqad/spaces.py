"""Search spaces, and drawing configurations from them."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from pyqad.protocol import Factory, Space

SPACE_ATTRIBUTES = {"default": "search_space", "published": "published_space"}
MAX_DEALT_VALUES = 1000


def space_of(factory: Factory, name: str) -> Space:
    """The factory's "default" or "published" space. With none declared, there is one configuration."""
    if name not in SPACE_ATTRIBUTES:
        raise ValueError(f"space must be 'default' or 'published'; got {name!r}")
    return getattr(factory, SPACE_ATTRIBUTES[name], getattr(factory, "search_space", {}))


def draw_configurations(space: Space, count: int, seed: int, *, first_as_listed: bool) -> list[dict[str, Any]]:
    """Up to `count` different configurations. A larger count extends a smaller one.

    Each hyperparameter deals all its values, in random order, before it repeats one, so that a few draws
    already cover every kernel or activation. With `first_as_listed`, the first draw takes each first value.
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


def _deal(size: int, rng: np.random.Generator, first_as_listed: bool) -> Iterator[int]:
    if first_as_listed:
        yield 0
        yield from islice((index for index in _deal(size, rng, False) if index), size - 1)
    while True:
        yield from rng.choice(size, min(size, MAX_DEALT_VALUES), replace=False).tolist()


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
