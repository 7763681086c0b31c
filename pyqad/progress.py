"""Progress bars for work that takes long. They show only where a command has asked for them, and on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DELAY = 1.0  # in seconds; quicker work shows nothing
_shown = ContextVar("shown", default=False)


@contextmanager
def showing_progress() -> Iterator[None]:
    token = _shown.set(True)
    try:
        yield
    finally:
        _shown.reset(token)


@contextmanager
def progress(title: str, unit: str, total: int | None = None) -> Iterator[Any]:
    """Yield a function that takes the number of units that have just been done."""
    if not _shown.get():
        yield lambda done: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=f" {unit}", unit_scale=True, delay=DELAY, leave=False, disable=None) as bar:
        yield bar.update
