"""A hash of all the code and values that an object can reach, which is the same in every process.

It is taken from the objects in memory rather than from their files, so it describes what would really run. The user's
own functions and classes are followed through everything that they name. An installed package is represented by its
version, and pyqad by the revisions in its table of models.
"""

import copyreg
import dis
import hashlib
import inspect
import io
import logging
import os
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Set
from enum import Enum
from functools import cached_property
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import resolve_name
from itertools import takewhile
from pathlib import Path, PurePath
from types import CellType, CodeType, FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from pyqad.catalogue import REVISIONS
from pyqad.digests import digest
from pyqad.registry import registered_name
from pyqad.spaces import SPACE_ATTRIBUTES
from pyqad.studies.definitions import lookups
from pyqad.studies.definitions.packages import is_pyqad, is_users, release_of, top_level
from pyqad.studies.definitions.tallies import tallies_in

Name = tuple[str, str]  # the name of a module, and the name of something in it

SCALARS = (type(None), bool, int, float, complex, bytes, range, type(...))
# These belong to the running process, and say nothing about a model.
OPAQUE = (io.IOBase, logging.Logger, weakref.ref, weakref.WeakKeyDictionary, weakref.WeakValueDictionary)
# What Python itself notes about a module, a class or a function: its place, its documentation and its caches.
BOOKKEEPING = {
    *("__module__", "__file__", "__cached__", "__path__", "__package__", "__spec__", "__loader__", "__builtins__"),
    *("__name__", "__doc__", "__firstlineno__", "__static_attributes__", "__warningregistry__", "__slotnames__"),
    *("__dict__", "__weakref__", "_abc_impl", "__dataclass_fields__", "__orig_bases__", "__parameters__"),
    *("__match_args__", "__annotations__", "__annotate__", "__annotate_func__", "__annotations_cache__"),
    # attrs and pydantic derive these from a class's fields, and put the process's hashes and addresses into them.
    *("__hash__", "__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
    "__pydantic_parent_namespace__",
}
LAYOUT_OPERATIONS = ("NOP", "EXTENDED_ARG")  # these instructions come and go with line breaks
COMPILED_TYPE = 1 << 8  # CPython sets this flag on a class that is immutable, and so was not written in Python
UNSEEDED_ENTROPY = 2**96  # NumPy draws 128 bits for a generator that is given no seed


class Fingerprint:
    """The hash of everything that one object reaches.

    Parameters
    ----------
    root : object
        The object to start from, such as a model's class.
    texts : list of str, default=()
        Further texts that the object's code will be given, and that it may use as the names of modules.

    Attributes
    ----------
    digest : str
        The hash.
    code : set of str
        The hashes of the functions, classes, modules and packages that were reached. Unlike `digest`, they leave out
        the state of `root` itself.
    names : list of tuple
        The user's functions, classes and variables that were reached and that another process could import.
    packages : dict
        The versions of the installed packages that were reached, by name.
    """

    def __init__(self, root: Any, texts: Iterable[str] = ()) -> None:
        # A search space only chooses among runs, so it is left out, and a larger space keeps the stored runs. The
        # first walk shows whether the model reads its own space after all, and which variables are mere caches.
        spaces = set(SPACE_ATTRIBUTES.values())
        walk = _Walk(root, texts, ignored=spaces)
        if (tallies := walk.tallies()) or spaces & walk.words:
            walk = _Walk(root, texts, tallies, spaces - walk.words)
        self.digest = digest(walk.description, walk.units, walk.packages)
        self.code = {*map(digest, walk.units), *map(digest, walk.packages.items())}
        self.names = sorted(name for name in walk.names if _has_file(name[0]))
        self.packages = walk.packages


def is_found_by_name(value: Any) -> bool:
    """Tell whether the module and the qualified name of a function or class lead back to it."""
    return _found(getattr(value, "__module__", None) or "", str(getattr(value, "__qualname__", ""))) is value


def _found(module: str, name: str) -> Any:
    found = sys.modules.get(module)
    for part in name.split("."):
        found = None if found is None else getattr(found, part, None)
    return found


class _Walk:
    """Visits everything that `root` reaches, and describes it as nested lists.

    Each of the user's functions, classes and modules is a "unit". A unit is described once, in `units`, and is
    referred to by its number everywhere else, so that units may refer to each other. The variables in `tallies` and
    the attributes in `ignored` are left out. Without `deep`, units get their numbers but are not looked into.
    """

    def __init__(
        self,
        root: Any,
        texts: Iterable[str] = (),
        tallies: Set[Name] = frozenset(),
        ignored: Set[str] = frozenset(),
        deep: bool = True,
    ) -> None:
        self.units: list[Any] = []
        self.names: set[Name] = set()
        self.packages: dict[str, str | None] = {}
        self.words: set[str] = set()  # the names that the code uses
        self._texts = set(texts)  # any of them may be the name of a module
        self._reads_module_table = self._computes_imports = False
        self._skipped_submodules: dict[str, ModuleType] = {}
        self._tallies, self._ignored = tallies, ignored
        self._numbers: dict[int, tuple[int, Any]] = {}  # the object is kept, so that its id stays its own
        self._waiting: deque[Any] = deque()
        self._inside: list[int] = []
        self._functions: dict[tuple[str, str], set[str]] = defaultdict(set)  # by module and source file
        self._folder = ""
        self.description = self.describe(root)
        while deep and self._waiting:
            self.units.append(self._unit(self._waiting.popleft()))
            if not self._waiting and (picked := [each for each in self._pickable() if id(each) not in self._numbers]):
                self.units.append(list(map(self.describe, picked)))
        if deep and self._computes_imports:
            self.units.append(lookups.source_digests(self._possible_module_names()))

    def _pickable(self) -> Iterator[Any]:
        """Yield the user's modules and classes that the code seen so far could pick by a computed name."""
        picks_attributes = bool(self.words & lookups.WAYS_TO_AN_ATTRIBUTE)
        for name, submodule in sorted(self._skipped_submodules.items()):
            if picks_attributes or name.rpartition(".")[2] in self.words:
                yield submodule
        if self._reads_module_table or self._computes_imports or self.words & lookups.WAYS_TO_A_MODULE:
            yield from lookups.loaded_modules_named(self._possible_module_names())
        if "__subclasses__" in self.words:
            for base in [value for _, value in self._numbers.values() if isinstance(value, type)]:
                yield from sorted(type.__subclasses__(base), key=lambda each: (each.__module__, each.__qualname__))

    def _possible_module_names(self) -> set[str]:
        if self.words & {"__module__", *lookups.WAYS_TO_A_MODULE}:
            return self._texts | {_module_of(value) for _, value in self._numbers.values()}
        return self._texts

    def tallies(self) -> set[Name]:
        """Return the variables that the visited functions only use as caches or counters."""
        files = self._functions.items()
        return {(module, name) for (module, file), functions in files for name in tallies_in(file, functions)}

    def describe(self, value: Any) -> Any:
        """Return plain data that describes the value, and queue the units that it refers to."""
        if type(value) in SCALARS:
            return repr(value)
        if type(value) is str or isinstance(value, PurePath):  # paths are taken relative, since a project may move
            self._texts.add(str(value))
            return [str(value).removeprefix(self._folder)]
        if value is sys.modules:
            self._reads_module_table = True
            return "sys.modules"
        if isinstance(value, type | FunctionType | ModuleType):
            return self._reference(value)
        if is_pyqad(_module_of(type(value))) and hasattr(value, "defined_by"):
            return self.describe(value.defined_by())
        if id(value) in self._inside:
            return ["itself", self._inside.index(id(value))]
        self._inside.append(id(value))
        try:
            return [self._reference(type(value)), self._contents(value)]
        finally:
            self._inside.pop()

    def _contents(self, value: Any) -> Any:
        kind, describe = type(value), self.describe
        if kind in (list, tuple):
            return list(map(describe, value))
        if kind in (dict, MappingProxyType):
            return [(describe(key), describe(item)) for key, item in list(value.items())]
        if isinstance(value, set | frozenset):  # their order changes with the process
            return list(map(describe, sorted(value, key=lambda item: repr(_Walk(item, deep=False).description))))
        if isinstance(value, Enum):
            return describe((value.name, value.value))
        if isinstance(value, np.ndarray | np.generic):
            content = describe(value.tolist()) if value.dtype.hasobject else _hashed(value.tobytes())
            return str(value.dtype), value.shape, content
        if isinstance(value, np.random.Generator):  # it is described by its seed, since every draw changes its state
            seeds: Any = value.bit_generator.seed_seq
            entropy = getattr(seeds, "entropy", None)
            unseeded = isinstance(entropy, int) and entropy >= UNSEEDED_ENTROPY
            return describe((type(value.bit_generator), unseeded or entropy, getattr(seeds, "spawn_key", None)))
        return None if isinstance(value, OPAQUE) else describe(_parts(value))

    def _reference(self, value: Any) -> Any:
        """Refer to an installed function, class or module by its name, and to one of the user's by its number."""
        module = _module_of(value)
        name = getattr(value, "__qualname__", "")
        if is_users(module) or _is_made_at_run_time(value):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self._numbers), value
                self._waiting.append(value)
                if _found(module, name) is not None:  # this finds the value, or what a decorator has made of it
                    self.names.add((module, name))
            return name, self._numbers[id(value)][0]
        if is_pyqad(module):
            return self._own(value, name)
        for base in getattr(value, "__mro__", [value]):
            self._use_package(_module_of(base))
        if isinstance(value, FunctionType) and ("<locals>" in value.__code__.co_qualname or value.__closure__):
            # What a library's decorator returns holds the decorated function and the decorator's arguments.
            return module, value.__code__.co_qualname, self.describe(value.__closure__)
        return module, name

    def _own(self, value: Any, name: str) -> Any:
        """Describe one of pyqad's models by its own revision, and any other part of pyqad by all the revisions."""
        if (model := registered_name(value)) is None:
            return name, REVISIONS
        defaults = {key: each.default for key, each in inspect.signature(value).parameters.items()}
        return name, REVISIONS[model], self.describe(defaults)

    def _use_package(self, module: str) -> None:
        if (release := release_of(module)) != "python":
            self.packages[top_level(module)] = release

    def _unit(self, value: Any) -> Any:
        module = _module_of(value)
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        self._folder, is_compiled = os.path.dirname(file), file.endswith(tuple(EXTENSION_SUFFIXES))
        if isinstance(value, ModuleType):
            if is_compiled:  # such code cannot be followed
                return _hashed(Path(file).read_bytes())
            # Which submodules a package holds depends on what has been imported, so `_pickable` decides later.
            unused = {key for key, each in vars(value).items() if isinstance(each, ModuleType)} - self.words
            skipped = {key for key in unused if f"{module}.{key}" in sys.modules}
            self._skipped_submodules |= {f"{module}.{key}": vars(value)[key] for key in skipped}
            own = {key: each for key, each in vars(value).items() if key not in skipped}
            self.names.add((module, ""))
            return self._members(module, own)
        if isinstance(value, type):
            compiled = sys.modules[module] if is_compiled else None
            return self.describe((type(value), value.__bases__, compiled)), self._members(module, vars(value))
        return self._function(module, value)

    def _members(self, module: str, members: Mapping[str, Any]) -> Any:
        wanted = members.keys() - BOOKKEEPING - self._ignored
        wanted -= {name for name in wanted if isinstance(members[name], MemberDescriptorType)}  # `__slots__` lists them
        return [(name, self._variable(module, name, members[name])) for name in sorted(wanted)]

    def _variable(self, module: str, name: str, value: Any) -> Any:
        return "tally" if (module, name) in self._tallies else self.describe(value)

    def _function(self, module: str, function: FunctionType) -> Any:
        reached = []
        for code in _with_nested(function.__code__):
            self._functions[module, code.co_filename].add(code.co_name)
            self.words.update(code.co_names)
            self._reads_module_table |= lookups.reads_module_table(function, code)
            steps = [step for step in dis.get_instructions(code) if step.opname not in LAYOUT_OPERATIONS]
            reached += [self._steps(code, steps), list(self._globals(function, steps)), self._imports(function, steps)]
            if {"globals", "eval", "exec"} & set(code.co_names):  # it may reach anything in its module
                reached.append(self.describe(sys.modules.get(module)))
        held = function.__defaults__, function.__kwdefaults__, function.__closure__
        return reached, self.describe(held), self._members(module, vars(function))

    def _steps(self, code: CodeType, steps: list[dis.Instruction]) -> Any:
        """Describe what the code does, without its line numbers, docstrings and offsets."""
        offsets = [step.offset for step in steps]

        def position(offset: int) -> int:
            return int(np.searchsorted(offsets, offset))

        def argument(step: dis.Instruction, following: dis.Instruction) -> Any:
            if step.opcode in dis.hasjrel:
                return position(step.argval)
            if following.opname == "STORE_NAME" and following.argval in BOOKKEEPING:
                return None
            if step.opcode in dis.hasconst and step.arg is not None:
                constant = code.co_consts[step.arg]
                return constant.co_name if isinstance(constant, CodeType) else self.describe(constant)
            return step.argrepr or step.arg

        handlers = [map(position, entry[:3]) for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]
        return (
            [(step.opname, argument(step, after)) for step, after in zip(steps, [*steps[1:], steps[0]], strict=True)],
            list(map(list, handlers)),
            (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_varnames),
            code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
        )

    def _globals(self, function: FunctionType, steps: list[dis.Instruction]) -> Iterator[Any]:
        """Describe the global variables that the code reads. For `module.name`, only that one name counts."""
        for index, step in enumerate(steps):
            module, name = _module_of(function), step.argval
            if step.opname not in ("LOAD_GLOBAL", "LOAD_NAME"):
                continue
            if name in ("__name__", "__package__", "__spec__"):
                self._texts.add(module)
            if name in function.__globals__.keys() - BOOKKEEPING:
                value = function.__globals__[name]
                for access in takewhile(lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[index + 1 :]):
                    if access.argval == "__dict__" or not (_is_followed(value) and hasattr(value, access.argval)):
                        break
                    module, name, value = value.__name__, access.argval, getattr(value, access.argval)
                    if is_users(module):
                        self.names.add((module, name))
                yield self._variable(module, name, value)

    def _imports(self, function: FunctionType, steps: list[dis.Instruction]) -> Any:
        """Describe what the code imports when it runs. The user's own modules are imported now, to be followed."""
        wanted: list[tuple[str, tuple[str, ...]]] = []
        for index, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, names = steps[index - 2].argval, steps[index - 1].argval
                wanted.append(("." * level + step.argval, names or ()))
        for called in lookups.imports_by_call(function, steps):
            if called is None:
                self._computes_imports = True
            else:
                wanted.append((called, ()))
        return [self._imported(name, names, function.__globals__.get("__package__")) for name, names in wanted]

    def _imported(self, name: str, names: tuple[str, ...], package: str | None) -> Any:
        try:
            name = resolve_name(name, package)
            if not (is_users(name) or is_pyqad(name)):
                self._use_package(name)
                return None
            module = __import__(name, fromlist=names)
            values = {each: getattr(module, each) for each in names}
        except Exception:  # a user's module can fail in any way, and the run that needs it will say how
            return "fails"
        if not names:
            return self.describe((module, import_module(name)))
        self.names.update((name, each) for each in names if is_users(name))
        return [self._variable(name, each, value) for each, value in values.items()]


def _parts(value: Any) -> Any:
    """Return what an object is made of. For most objects, that is what pickling would keep."""
    kind = type(value)
    if kind is CellType:
        try:
            return value.cell_contents
        except ValueError:  # not assigned yet
            return None
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if isinstance(value, property):
        return value.fget, value.fset, value.fdel
    if isinstance(value, cached_property):
        return value.func
    state = getattr(value, "__dict__", {})
    is_marker = hasattr(value, "__dict__") and not state  # such an object is fully described by its type
    if not (is_users(_module_of(kind)) or is_marker):
        if "__wrapped__" in state:  # a function behind a cache, or behind a compiler such as Numba's
            return state["__wrapped__"]
        # A library's own object, such as `os.environ` or NumPy's global generator, holds the state of the process.
        for name, each in list(getattr(sys.modules.get(_module_of(kind)), "__dict__", {}).items()):
            if each is value:
                return name
    try:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):  # its pickle holds an address
            content = value.detach().cpu().to_dense().reshape(-1).contiguous().view(torch.uint8).numpy()
            return str(value.dtype), tuple(value.shape), content
        reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    except Exception:  # locks, connections and the like refuse to be pickled in many ways
        return dict(state)
    if isinstance(reduced, str):  # it is pickled by name, as compiled functions are
        return reduced, sys.modules.get(_module_of(value))
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):  # `functools.wraps` gives a wrapper the `__module__` of what it wraps
        return value.__globals__.get("__name__") or ""
    module = getattr(value, "__module__", None)
    if (
        isinstance(value, type)
        and value.__flags__ & COMPILED_TYPE
        and not (isinstance(module, str) and _has_file(module))
    ):
        return "builtins"  # such as the type of Cython's functions, which names no real module
    return module if isinstance(module, str) else ""


def _has_file(module: str) -> bool:
    """Tell whether another process could import the module."""
    return module != "__main__" and getattr(getattr(sys.modules.get(module), "__spec__", None), "has_location", False)


def _is_made_at_run_time(value: Any) -> bool:
    """Recognise a class from `exec`, `make_dataclass` or a metaclass, which claims to be in the standard library."""
    made_there = isinstance(value, type) and value.__module__ in ("builtins", "types", "abc")
    return made_there and not value.__flags__ & COMPILED_TYPE and not is_found_by_name(value)


def _is_followed(value: Any) -> bool:
    return isinstance(value, ModuleType) and (is_users(value.__name__) or is_pyqad(value.__name__))


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _hashed(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
