"""The transport to a Julia inside this process, which juliacall provides."""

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
