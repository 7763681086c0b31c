"""A model's definition: a hash of all that decides its runs, apart from their configuration and their data.

This module also lets a worker check that it really has the code that the definition describes.
"""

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
from pyqad.studies.definitions.fingerprints import Fingerprint, Name, is_found_by_name
from pyqad.studies.definitions.packages import release_of

# A study's own fits may change a model in this process, for instance by filling a cache, and that is not an edit.
# This maps the digest after such fits to the fingerprint from before them.
_BEFORE_FITS: dict[str, Fingerprint] = {}
_PICKLING = threading.Lock()  # cloudpickle has one global list of the modules whose code it sends along


class CodeCheck(NamedTuple):
    """What a worker must find if it has the same code for a model as the study.

    Attributes
    ----------
    names : list of tuple, or None
        The user's functions, classes and variables that the worker imports and hashes. With None, the code has been
        sent along, and the worker hashes the model that it has received.
    packages : list of str
        The installed packages whose versions must agree.
    digest : str
        The hash that the study's own process has found.
    """

    names: Sequence[Name] | None
    packages: Sequence[str]
    digest: str

    @classmethod
    def of(cls, names: Sequence[Name] | None, packages: Sequence[str], sent: Any = None) -> CodeCheck:
        """Take the hash in this process. `sent` holds the parts of the model, for the case that `names` is None."""
        subject = sent if names is None else [_imported(*name) for name in names]
        return cls(names, packages, digest(Fingerprint(subject).digest, list(map(release_of, packages)), REVISIONS))

    def passes(self, sent: Any = None) -> bool:
        """Tell whether this process finds the same hash."""
        try:
            return self == self.of(self.names, self.packages, sent)
        except Exception:  # an edited module can fail in any way
            return False


class Definition:
    """The description of a model's code. It is taken once, before the study fits anything.

    Parameters
    ----------
    factory : callable
        Makes the model's detectors.
    space : dict of lists
        The search space. The code of the functions and objects among its values is part of the definition.

    Attributes
    ----------
    digest : str
        The hash that the results show in their column `definition`.
    sends_code : bool
        Whether tasks carry the code of the user's modules with them. It is set once a worker has found that the
        files no longer hold the code that this process has imported.
    """

    def __init__(self, factory: Factory, space: Space) -> None:
        self._parts = parts_of(factory, space)
        self._texts = [value for value in _listed_values(space) if isinstance(value, str)]  # may name modules
        prints = (Fingerprint(part, self._texts) for part in self._parts)
        self._prints = [_BEFORE_FITS.get(each.digest, each) for each in prints]
        model, *values = self._prints
        self._labels = {id(part): _label(part, each) for part, each in zip(self._parts[1:], values, strict=True)}
        code_in_space = sorted(set().union(*(each.code for each in values)))
        self.digest = digest(model.digest, code_in_space, REVISIONS["protocol"])
        self.sends_code = False

    def named(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return the configuration as plain data, with each function or object named as it is in every process."""
        return {name: self._labels.get(id(value), value) for name, value in config.items()}

    def note_fits(self) -> None:
        """Remember that whatever fits in this process have changed in the model so far is not an edit."""
        for part, before in zip(self._parts, self._prints, strict=True):
            with suppress(RecursionError):  # the next study will report it
                _BEFORE_FITS[Fingerprint(part, self._texts).digest] = before

    def packed(self, task: Any) -> tuple[bytes, CodeCheck]:
        """Pickle a task of this model for a worker, and return it with the check that the worker has to pass."""
        with _PICKLING:
            if not self.sends_code:
                return cloudpickle.dumps(task), self._check_by_name
            names = {module for module, _ in self._names} - cloudpickle.list_registry_pickle_by_value()
            modules = list(map(import_module, names))
            try:
                for module in modules:
                    cloudpickle.register_pickle_by_value(module)
                return cloudpickle.dumps(task), self._check_of_sent_code
            except (PicklingError, TypeError) as error:
                raise TypeError(f"its files no longer match the code in this process, and {error}") from error
            finally:
                for module in modules:
                    cloudpickle.unregister_pickle_by_value(module)

    @cached_property
    def _names(self) -> list[Name]:
        return sorted({name for each in self._prints for name in each.names})

    @cached_property
    def _check_by_name(self) -> CodeCheck:
        return CodeCheck.of(self._names, sorted({name for each in self._prints for name in each.packages}))

    @cached_property
    def _check_of_sent_code(self) -> CodeCheck:
        return CodeCheck.of(None, (), self._parts)


def parts_of(factory: Factory, space: Space) -> list[Any]:
    """Return the factory of a model, followed by the functions and objects among the values of its space."""
    is_adapter = type(factory).__module__ == "pyqad.detectors.foreign"
    maker = (REVISIONS["foreign"], attrgetter("kind")(factory)) if is_adapter else factory
    return [maker, *(value for value in _listed_values(space) if not _is_plain(value))]


def _listed_values(space: Space) -> Iterator[Any]:
    for values in space.values():
        if isinstance(values, Sequence | np.ndarray) and not isinstance(values, range):
            yield from values


def own_copy(value: Any) -> Any:
    """Copy a value of a search space for one run, since a fit may train or change an object that it is given."""
    try:
        return value if _is_network(value) else deepcopy(value)
    except TypeError, RuntimeError:  # it holds something that cannot be copied, such as a lock
        return value


def _is_plain(value: Any) -> bool:
    """Tell whether `exact_json` describes a value completely."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    if type(value) is dict:
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufU"
    return type(value) in (type(None), str, bool, int, float) or _is_network(value)


def _is_network(value: Any) -> bool:
    """Tell whether this is composed of `pyqad.nodes`. No fit changes such a network, so runs can share one."""
    return type(value).__module__ == "pyqad.nodes"


def _label(value: Any, fingerprint: Fingerprint) -> str:
    """Name a function or an object for the column `config`, in the same way in every process."""
    if is_found_by_name(value):
        return f"{value.__module__}:{value.__qualname__}"
    text = repr(value)
    if "0x" in text or "{" in text or len(text) > 80:  # addresses, and the order of sets, differ between processes
        text = getattr(value, "__qualname__", type(value).__qualname__)
    return f"{text}#{fingerprint.digest[:12]}"


def _imported(module: str, name: str) -> Any:
    return attrgetter(name)(import_module(module)) if name else import_module(module)
