"""Finding tallies: the variables in which a model only counts or remembers its own work, such as `CACHE = {}`.

What they hold depends on what the process has done so far, so it is not part of the model's definition.
"""

import ast
import linecache
from collections.abc import Iterator, Set

FILLING_METHODS = {"append", "add", "extend", "insert", "setdefault", "update"}
EMPTY_CONTAINERS = {"dict", "list", "set", "Counter", "OrderedDict", "deque"}
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def tallies_in(filename: str, functions: Set[str]) -> set[str]:
    """Return the module and class variables of a source file that start empty, and that only these functions fill.

    A variable in which a function stores its own argument may be a setting or a registry, so it is not a tally.
    """
    linecache.checkcache(filename)
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except SyntaxError, ValueError:  # the file is being edited
        return set()
    empty: set[str] = set()
    filled: set[str] = set()
    others: set[str] = set()
    for node, function in _nodes(tree, None):
        if function is None and isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            names = {target.id for target in _targets(node) if isinstance(target, ast.Name)}
            (empty if _is_empty(node.value) else others).update(names)
        for variable, values in _fillings(node):
            name = getattr(variable, "id", "") or getattr(variable, "attr", "")
            is_work = function and getattr(function, "name", "<lambda>") in functions and not _given(values, function)
            (filled if is_work else others).add(name)
    return (empty & filled) - others


def _nodes(node: ast.AST, function: Function | None) -> Iterator[tuple[ast.AST, Function | None]]:
    """Yield every node, with the function that it lies in."""
    for child in ast.iter_child_nodes(node):
        yield child, function
        yield from _nodes(child, child if isinstance(child, Function) else function)


def _targets(node: ast.Assign | ast.AnnAssign | ast.AugAssign) -> list[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target]


def _fillings(node: ast.AST) -> Iterator[tuple[ast.expr, list[ast.expr]]]:
    """Yield the variables that a statement or a call adds to, each with what it adds."""
    if isinstance(node, ast.Assign | ast.AugAssign):
        for target in _targets(node):
            if isinstance(target, ast.Subscript):
                yield target.value, [node.value]
            elif isinstance(node, ast.AugAssign) and not ast.unparse(target).startswith("self."):
                yield target, [node.value]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in FILLING_METHODS:
        yield node.func.value, [*node.args[-1:], *(keyword.value for keyword in node.keywords)]


def _is_empty(value: ast.expr) -> bool:
    if isinstance(value, ast.Call):
        kind = ast.unparse(value.func).rpartition(".")[2]
        return kind in EMPTY_CONTAINERS and not (value.args or value.keywords)
    return ast.unparse(value) in ("{}", "[]", "0", "0.0")


def _given(values: list[ast.expr], function: Function) -> bool:
    """Tell whether any of these values may be an argument of the function."""
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)} - {"self"}
    return function.args.kwarg is not None or any(getattr(value, "id", None) in parameters for value in values)
