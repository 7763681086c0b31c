"""The models of a study: what builds each one, and over which space."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyqad.protocol import Detector, Factory, Space
from pyqad.registry import as_factory, find_factory, takes
from pyqad.spaces import space_of
from pyqad.studies.definitions import Definition, own_copy

# Given to the factories that name them, and no part of a configuration.
HOST_KEYWORDS = ("interval", "random_state", "device", "max_train_time")


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    factory: Factory
    space: Space
    first_as_listed: bool

    @cached_property
    def host_keywords(self) -> frozenset[str]:
        return frozenset(keyword for keyword in HOST_KEYWORDS if takes(self.factory, keyword))

    def build(self, config: Mapping[str, Any], **offered: Any) -> Detector:
        taken = {name: value for name, value in offered.items() if name in self.host_keywords and value is not None}
        return self.factory(**(taken | {name: own_copy(value) for name, value in config.items()}))

    @cached_property
    def definition(self) -> Definition:
        try:
            return Definition(self.factory, self.space)
        except RecursionError:
            raise ValueError(f"{self.name} holds an object that is nested too deeply to tell when it changes") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker needs no definition, for the runs of its task have their identities."""
        return Model, (self.name, self.factory, self.space, self.first_as_listed)


def resolve_models(
    wanted: Iterable[str | Factory] | Mapping[str, str | Factory],
    space: str | Mapping[str, Space],
    find: Callable[[str], Factory] = find_factory,
) -> list[Model]:
    """`space` names a space for all models, or gives some models their own and leaves the rest the default."""
    own_spaces = {} if isinstance(space, str) else {name.lower(): values for name, values in space.items()}
    space_name = space if isinstance(space, str) else "default"
    models: dict[str, Model] = {}
    for label, entry in wanted.items() if isinstance(wanted, Mapping) else ((None, each) for each in wanted):
        factory = find(entry) if isinstance(entry, str) else as_factory(entry) if isinstance(entry, type) else entry
        name = label or getattr(factory, "__name__", None)
        if not callable(factory) or name is None:
            raise ValueError(f"{entry!r} is no model: give a name, a class, or a dict of names and callables")
        values = own_spaces.get(name.lower(), space_of(factory, space_name))
        try:
            inspect.signature(factory).bind_partial(**values)
        except TypeError as error:
            raise ValueError(f"the search space does not suit {name}: {error}") from error
        if "interval" in values:
            raise ValueError(f"the search space of {name} has 'interval'; give intervals to the study instead")
        model = models.setdefault(name, Model(name, factory, values, first_as_listed=space_name != "published"))
        if model.factory is not factory:
            raise ValueError(f"two models are named {name}; give them as a dict of names and callables")
    if unknown := own_spaces.keys() - {name.lower() for name in models}:
        raise ValueError(f"space names {min(unknown)!r}, which is not among the models: {', '.join(models)}")
    return list(models.values())
