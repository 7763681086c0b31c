"""Answering a query once for all the detectors that share the work behind it."""

import hashlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
REMEMBERED_QUERIES = 4  # a study scores three parts of a split, and a fit its held-out rows
MAX_REMEMBERED_ROWS = 100_000


class Memo(Generic[T]):
    def __init__(self) -> None:
        self.users = 0
        self._answers: dict[tuple[bytes, str], T] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_answers": {}}

    def answer(self, X: NDArray, compute: Callable[[NDArray], T]) -> T:
        """`compute(X)`, which the caller must not change."""
        if self.users < 2 or len(X) > MAX_REMEMBERED_ROWS:
            return compute(X)
        key = hashlib.sha256(np.ascontiguousarray(X).data).digest(), X.dtype.str
        if (answer := self._answers.get(key)) is None:
            answer = compute(X)
            self._answers = dict([*self._answers.items(), (key, answer)][-REMEMBERED_QUERIES:])
        return answer
