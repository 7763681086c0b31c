"""Short, stable hashes that identify data and runs."""

import hashlib
import json
from typing import Any

import numpy as np


def exact_json(value: Any) -> str:
    """Canonical JSON. Floats keep every digit; what JSON cannot hold is named."""
    return json.dumps(value, sort_keys=True, default=_plain, ensure_ascii=False)


def digest(*parts: Any) -> str:
    """A hash of arrays and of values that `exact_json` takes."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(str(part.shape).encode())
            hashed.update(np.ascontiguousarray(part, dtype="<f8").data)
        else:
            hashed.update(exact_json(part).encode() + b"\0")
    return hashed.hexdigest()[:24]


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if hasattr(value, "describe"):  # a composed network
        return value.describe()
    # The repr of a function holds its address, which differs in every process.
    return f"{value.__module__}:{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)
