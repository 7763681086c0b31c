"""The models of a study: what builds each one, and over which space."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyqad.digests import digest
from pyqad.protocol import Detector, Factory, Space
from pyqad.registry import as_factory, find_factory, takes
from pyqad.spaces import space_of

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
        return self.factory(**(taken | dict(config)))

    @cached_property
    def definition(self) -> str:
        """Changes with the factory's defaults and, for a user's own model, with its source."""
        defaults = {name: p.default for name, p in inspect.signature(self.factory).parameters.items()}
        source = ""
        if not getattr(self.factory, "__module__", "").startswith("pyqad."):
            # Method by method, because Python cannot find the source of a class defined in a notebook.
            parts = vars(self.factory).values() if isinstance(self.factory, type) else [self.factory]
            for function in filter(inspect.isfunction, parts):
                with suppress(OSError):
                    source += inspect.getsource(function)
        return digest(defaults, source)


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
