"""A model's definition: all that decides its runs beside their settings. Also the proof that a worker runs it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property
from importlib import import_module
from operator import attrgetter
from pickle import PicklingError
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from pyqad.catalogue import REVISIONS
from pyqad.digests import digest
from pyqad.protocol import Factory, Space
from pyqad.studies.fingerprints import Fingerprint, Name, is_found_by_name
from pyqad.studies.packages import release_of

# What a study's own fits change in this process, such as a cache, is no edit. By the digest after those fits:
_BEFORE_FITS: dict[str, Fingerprint] = {}
_PICKLING = threading.Lock()  # cloudpickle's list of modules to send whole is global


class Proof(NamedTuple):
    """What a worker must find. With `names`, it imports them; with None, it looks at the model that it was sent."""

    names: Sequence[Name] | None
    packages: Sequence[str]
    digest: str

    @classmethod
    def of(cls, names: Sequence[Name] | None, packages: Sequence[str], sent: Any = None) -> "Proof":
        subject = sent if names is None else [_imported(*name) for name in names]
        return cls(names, packages, digest(Fingerprint(subject).digest, list(map(release_of, packages)), REVISIONS))

    def holds(self, sent: Any = None) -> bool:
        try:
            return self == self.of(self.names, self.packages, sent)
        except Exception:  # an edited module can fail in any way
            return False


class Definition:
    """Taken once, before any fit."""

    def __init__(self, factory: Factory, space: Space) -> None:
        self._parts = parts_of(factory, space)
        self._texts = [value for value in _listed_values(space) if isinstance(value, str)]
        prints = (Fingerprint(part, self._texts) for part in self._parts)
        self._prints = [_BEFORE_FITS.get(each.digest, each) for each in prints]
        model, *values = self._prints
        self._labels = {id(part): _label(part, each) for part, each in zip(self._parts[1:], values, strict=True)}
        code_in_space = sorted(set().union(*(each.code for each in values)))
        self.digest = digest(model.digest, code_in_space, REVISIONS["protocol"])
        self.is_sent_whole = False  # set once a worker has found other code in the files

    def named(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The configuration as plain data: each function or object has a name that is the same in every process."""
        return {name: self._labels.get(id(value), value) for name, value in config.items()}

    def note_fits(self) -> None:
        """Call after fits that may have run in this process."""
        for part, before in zip(self._parts, self._prints, strict=True):
            with suppress(RecursionError):  # the next study then says so
                _BEFORE_FITS[Fingerprint(part, self._texts).digest] = before

    def packed(self, task: Any) -> tuple[bytes, Proof]:
        """A task of this model for a worker, which imports the user's modules unless they are sent whole."""
        with _PICKLING:
            if not self.is_sent_whole:
                return cloudpickle.dumps(task), self._proof_by_name
            names = {module for module, _ in self._names} - cloudpickle.list_registry_pickle_by_value()
            modules = list(map(import_module, names))
            try:
                for module in modules:
                    cloudpickle.register_pickle_by_value(module)
                return cloudpickle.dumps(task), self._proof_of_whole
            except (PicklingError, TypeError) as error:
                raise TypeError(f"its files no longer match the code in this process, and {error}") from error
            finally:
                for module in modules:
                    cloudpickle.unregister_pickle_by_value(module)

    @cached_property
    def _names(self) -> list[Name]:
        return sorted({name for each in self._prints for name in each.names})

    @cached_property
    def _proof_by_name(self) -> Proof:
        return Proof.of(self._names, sorted({name for each in self._prints for name in each.packages}))

    @cached_property
    def _proof_of_whole(self) -> Proof:
        return Proof.of(None, (), self._parts)


def parts_of(factory: Factory, space: Space) -> list[Any]:
    """What makes the detectors, and then the functions and objects among the values of the space."""
    is_adapter = type(factory).__module__ == "pyqad.detectors.foreign"
    return [(REVISIONS["foreign"], attrgetter("kind")(factory)) if is_adapter else factory, *objects_in(space)]


def objects_in(space: Space) -> Iterator[Any]:
    return (value for value in _listed_values(space) if not _is_plain(value))


def _listed_values(space: Space) -> Iterator[Any]:
    for values in space.values():
        if isinstance(values, Sequence | np.ndarray) and not isinstance(values, range):
            yield from values


def own_copy(value: Any) -> Any:
    """A value for one run alone, since a fit may train or change an object that it is given."""
    try:
        return value if _is_network(value) else deepcopy(value)
    except (TypeError, RuntimeError):  # it holds something that cannot be copied, such as a lock
        return value


def _is_plain(value: Any) -> bool:
    """Whether `exact_json` says all that there is to say about a value."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU"
    return type(value) in (type(None), str, bool, int, float) or _is_network(value)


def _is_network(value: Any) -> bool:
    """One composed of `pyqad.nodes`. No fit changes it, and fits of the same one can share their training."""
    return type(value).__module__ == "pyqad.nodes"


def _label(value: Any, fingerprint: Fingerprint) -> str:
    if is_found_by_name(value):
        return f"{value.__module__}:{value.__qualname__}"
    text = repr(value)
    if "0x" in text or "{" in text or len(text) > 80:  # addresses, and the order of sets, differ between processes
        text = getattr(value, "__qualname__", type(value).__qualname__)
    return f"{text}#{fingerprint.digest[:12]}"


def _imported(module: str, name: str) -> Any:
    return attrgetter(name)(import_module(module)) if name else import_module(module)
