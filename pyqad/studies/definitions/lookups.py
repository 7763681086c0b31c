"""Finding out what a model may reach by a name that it works out while it runs.

The bytecode of `getattr(sys.modules[__name__], self.metric)` names no helper, so following the names in the code is
not enough. Which helper it picks cannot be known in advance. Everything that it could pick therefore counts.
"""

import ast
import dis
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from pyqad.digests import digest
from pyqad.studies.definitions.packages import is_users, top_level

IMPORTING_FUNCTIONS = {"import_module", "__import__", "resolve_name", "locate"}
# With these, code gets from any function, class or frame to the module that defines it.
WAYS_TO_A_MODULE = {"getmodule", "__globals__", "f_globals"}
# With these, code picks an attribute without spelling out its name.
WAYS_TO_AN_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "getmembers", "eval", "exec"}


def reads_module_table(function: FunctionType, code: CodeType) -> bool:
    """Tell whether the code, which is that of the function or is nested in it, uses `sys.modules`."""
    names = {*code.co_names, *code.co_freevars}
    has_sys = "sys" in names or any(function.__globals__.get(name) is sys for name in names)
    return has_sys and "modules" in names


def imports_by_call(function: FunctionType, steps: Sequence[dis.Instruction]) -> Iterator[str | None]:
    """Yield the module's name for each call such as `import_module("helpers")`, or None where it is computed."""
    steps = [step for step in steps if step.opname != "PUSH_NULL"]
    for index, step in enumerate(steps):
        if step.opcode not in dis.hasname or not step.opname.startswith("LOAD"):
            continue
        if step.argval in IMPORTING_FUNCTIONS or function.__globals__.get(step.argval) is import_module:
            argument, following = [*steps[index + 1 : index + 3], step][:2]
            is_constant = argument.opname == "LOAD_CONST" and isinstance(argument.argval, str)
            is_spelt_out = is_constant and "CALL" in following.opname and step.argval not in ("resolve_name", "locate")
            yield argument.argval if is_spelt_out else None


def loaded_modules_named(texts: Iterable[str]) -> list[ModuleType]:
    """Return the user's imported modules that any of the texts names, together with the rest of their packages."""
    wanted = _users_names(texts)
    modules = sorted((name, module) for name, module in list(sys.modules.items()) if top_level(name) in wanted)
    return [module for _, module in modules if isinstance(module, ModuleType)]


def source_digests(texts: Iterable[str]) -> dict[str, list[str]]:
    """Hash the files of the user's modules that any of the texts names, and of those that these files import.

    Nothing is imported, because a text may be the name of a script by mere chance.
    """
    found: dict[str, list[str]] = {}
    waiting = _users_names(texts)
    while waiting:
        name = waiting.pop()
        trees = [_parsed(path) for path in _source_files(name)]
        found[name] = [digest(ast.dump(tree)) for tree in trees]
        waiting |= _users_names(each for tree in trees for each in _imported_names(tree)) - found.keys()
    return {name: digests for name, digests in found.items() if digests}


def _users_names(texts: Iterable[str]) -> set[str]:
    """Take the first word of texts such as "kit.part" or "helpers:f", unless an installed package has that name."""
    words = {top_level(text.partition(":")[0]) for text in texts}
    return {word for word in words if word.isidentifier() and is_users(word)}


def _source_files(name: str) -> list[Path]:
    if name == "__main__":  # it is always loaded, so it is followed in memory
        return []
    spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
    if spec is None:
        return []
    if spec.submodule_search_locations is not None:
        return [path for folder in spec.submodule_search_locations for path in sorted(Path(folder).rglob("*.py"))]
    return [Path(spec.origin)] if spec.origin and spec.origin.endswith(".py") else []


def _parsed(path: Path) -> ast.AST:
    try:
        return ast.parse(path.read_bytes())
    except OSError, SyntaxError, ValueError:  # a run that needs this file will say what is wrong with it
        return ast.parse("")


def _imported_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
