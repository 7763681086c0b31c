"""Errors that are pyqad's own."""


class FitError(RuntimeError):
    """A fit with valid input could not be completed: it diverged, or it would not fit in memory."""


def describe(error: BaseException) -> str:
    """The reason that a failed run's record gives."""
    return f"{type(error).__name__}: {error}"
