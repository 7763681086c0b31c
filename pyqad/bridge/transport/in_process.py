"""The transport to a Julia inside this process, which juliacall provides.

Run as a program, this module hosts juliacall on behalf of a parent in which importing it would not be safe. It must
therefore import no native library before juliacall.
"""

import sys

from pyqad import __version__
from pyqad.bridge.locations import julia_package
from pyqad.bridge.transport import Message, version_mismatch


class InProcess:
    """The `Transport` that calls Julia directly. Arrays cross it without being copied."""

    def __init__(self) -> None:
        from juliacall import Main

        Main.seval("folder -> folder in LOAD_PATH || push!(LOAD_PATH, folder)")(str(julia_package()))
        package = Main.seval("import PyQAD; PyQAD")
        if __version__ != package.PACKAGE_VERSION:
            raise version_mismatch(package.PACKAGE_VERSION)
        self._answer = package.server_in_process(package.handle_library_request)

    def exchange(self, message: Message) -> Message:
        """Send a request and return Julia's reply."""
        return self._answer(message)

    def close(self) -> None:
        """Do nothing, because Julia cannot be unloaded from a process."""


def main() -> None:
    """Pass the parent's requests on to Julia. The last two arguments are the descriptors of the parent's pipes."""
    __import__("juliacall")  # before anything that brings its own OpenSSL or LLVM

    from pyqad.bridge.transport import wire

    requests, replies = map(int, sys.argv[-2:])
    with open(requests, "rb") as incoming, open(replies, "wb") as outgoing:
        wire.serve(InProcess().exchange, incoming, outgoing)


if __name__ == "__main__":
    main()
