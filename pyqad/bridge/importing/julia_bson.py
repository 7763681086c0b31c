"""Decoding the files that BSON.jl writes. They are read as data only: a saved type is just a name, and nothing runs."""

from typing import Any, NamedTuple

import bson
import numpy as np

INTEGERS = [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)]
NUMBER_TYPES = {name: np.dtype(name.lower()) for name in ("Bool", "Float16", "Float32", "Float64", *INTEGERS)}
OPAQUE_TAGS = ("datatype", "unionall", "jl_bottom_type", "jl_anonymous", "svec", "ref")
MAX_DEPTH = 50


class Struct(NamedTuple):
    """A Julia value that has no counterpart in Python, given by the name of its type and by its fields."""

    name: str
    fields: list[Any]


class Document:
    """A `Dict` that Julia has saved. An entry is converted only when it is asked for, so an odd one spoils no other.

    Parameters
    ----------
    content : bytes
        The content of the file.
    """

    def __init__(self, content: bytes) -> None:
        self._entries = bson.decode(content)
        self._shared = dict(enumerate(self._entries.pop("_backrefs", []), 1))
        self._converted: dict[int, Any] = {}

    def keys(self) -> list[str]:
        """Return the names of the entries."""
        return list(self._entries)

    def get(self, name: str, default: Any = None) -> Any:
        """Return an entry, or `default` if it is missing or is Julia's `nothing`."""
        value = self._value(self._entries.get(name), 0)
        return default if value is None else value

    def __getitem__(self, name: str) -> Any:
        if name not in self._entries:
            raise ValueError(f"it has no entry {name!r}")
        return self.get(name)

    def _value(self, node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError("it holds a value that contains itself")
        if isinstance(node, list):
            return [self._value(item, depth + 1) for item in node]
        if not isinstance(node, dict):
            return int(node) if isinstance(node, bson.Int64) else node
        match node.get("tag"):
            case None:
                return {name: self._value(item, depth + 1) for name, item in node.items()}
            case "backref":
                if node["ref"] not in self._converted:
                    self._converted[node["ref"]] = self._value(self._target(node), depth + 1)
                return self._converted[node["ref"]]
            case "symbol":
                return node["name"]
            case "tuple":
                return self._value(node["data"], depth + 1)
            case "array":
                return self._array(node, depth)
            case "struct":
                return self._struct(node, depth)
        return Struct(self._type_name(node), [])

    def _array(self, node: dict[str, Any], depth: int) -> Any:
        element = self._type_name(node["type"])
        if element in NUMBER_TYPES:
            return np.frombuffer(node["data"], NUMBER_TYPES[element]).reshape(node["size"][::-1])
        return Struct(element, []) if isinstance(node["data"], bytes) else self._value(node["data"], depth + 1)

    def _struct(self, node: dict[str, Any], depth: int) -> Any:
        name = self._type_name(node["type"])
        if name in NUMBER_TYPES:
            number = np.frombuffer(node["data"], NUMBER_TYPES[name])[0]
            # Going through text turns the Float32 1f-6 into 1e-6, which is what its author meant.
            return float(str(number)) if number.dtype.kind == "f" else number.item()
        fields = self._value(node["data"], depth + 1)
        if name == "NamedTuple":
            return dict(zip(self._value(self._target(node["type"])["params"][0], depth + 1), fields, strict=True))
        if name == "Dict":
            return dict(zip(map(str, fields[0]), fields[1], strict=True))
        if name.startswith("#"):  # a function
            return name[1:]
        return fields[0] if name in ("Adjoint", "Transpose") else Struct(name, fields)

    def _target(self, node: dict[str, Any]) -> Any:
        return self._shared[node["ref"]] if node.get("tag") == "backref" else node

    def _type_name(self, node: dict[str, Any]) -> str:
        node = self._target(node)
        if node["tag"] not in OPAQUE_TAGS:
            raise ValueError(f"it holds the unknown tag {node['tag']!r}")
        return node["name"][-1] if node["tag"] == "datatype" else node["tag"]
