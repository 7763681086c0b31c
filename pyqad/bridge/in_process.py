"""The transport to a Julia within this process, through juliacall."""

from pyqad import __version__
from pyqad.bridge import wire
from pyqad.bridge.child import JuliaError, version_mismatch
from pyqad.bridge.locations import julia_package


class InProcess:
    def __init__(self) -> None:
        from juliacall import Main

        Main.seval("folder -> folder in LOAD_PATH || push!(LOAD_PATH, folder)")(str(julia_package()))
        package = Main.seval("import PyQAD; PyQAD")
        if __version__ != package.PACKAGE_VERSION:
            raise JuliaError(version_mismatch(package.PACKAGE_VERSION))
        self._answer = package.server_in_process(package.handle_library_request)

    def exchange(self, message: wire.Message) -> wire.Message:
        return self._answer(message)

    def close(self) -> None:
        """Julia stays for as long as the process does."""
