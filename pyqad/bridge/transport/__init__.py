"""Carrying messages between Python and Julia.

`wire` defines the messages and their bytes. `pipe` reaches a Julia in a child process, `in_process` reaches one that
juliacall has loaded, and `routes` chooses between them. `crashes` says why a child has died.
"""

from typing import Any, Protocol

from pyqad import __version__

Message = dict[str, Any]


class JuliaError(ChildProcessError):
    """An exception in Julia, with its backtrace, or the death of the process that hosts Julia."""


class Transport(Protocol):
    """A connection to one Julia."""

    def exchange(self, message: Message) -> Message:
        """Send a request and return Julia's reply."""

    def close(self) -> None:
        """End Julia, if that is possible. The next request starts it again."""


def version_mismatch(theirs: str) -> JuliaError:
    """Return the error for a PyQAD.jl whose version differs from pyqad's."""
    return JuliaError(
        f"PyQAD.jl is version {theirs}, but pyqad is {__version__}. Update the PyQAD of that "
        f"Julia project, or remove it: pyqad then uses its own copy."
    )
