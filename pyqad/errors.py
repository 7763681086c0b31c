"""Errors that are pyqad's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# PyTorch's CPU allocator, CUDA and its libraries all raise a RuntimeError, and only the text tells the cause.
LACK_OF_MEMORY = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc", "alloc_failed")


class FitError(RuntimeError):
    """A fit with valid input could not be completed, because it diverged or ran out of memory.

    The message gives the reason, and any later use of that detector raises it again.
    """


class RecordingError(Exception):
    """Kernels have run and given `result`, but could not be recorded for replaying."""

    def __init__(self, result: Any) -> None:
        self.result = result


def describe(error: BaseException) -> str:
    """The reason that a failed run's record gives."""
    return f"{type(error).__name__}: {error}"


def is_lack_of_memory(error: BaseException) -> bool:
    said = isinstance(error, RuntimeError) and any(text in str(error).lower() for text in LACK_OF_MEMORY)
    return said or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"


@contextmanager
def lack_of_memory_as_fit_error() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, FitError) or not is_lack_of_memory(error):
            raise
        raise FitError(f"not enough memory: {error}") from None
