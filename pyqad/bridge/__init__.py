"""The bridge between pyqad and Julia, which lets either language drive GenerativeAD.jl's experiments.

`connect` opens a session with that library, and docs/bridge.md is the guide. In this package, "upstream" means
GenerativeAD.jl.

- `transport` carries messages between the two languages.
- `generativead` uses the library: its splits, its models, and its tree of result files.
- `importing` reads the library's result files without Julia.
- `endpoint` answers the requests of a Julia that drives Python.
- `installation`, `locations`, `doctor` and `wrappers` make an installation, find it, check it, and write its jobs.
"""

from typing import TYPE_CHECKING, Any

__all__ = ["GenerativeAD", "JuliaError", "connect"]

# The names are imported on first use, because a process that hosts Julia must import juliacall before any other
# native library.
if TYPE_CHECKING:
    from pyqad.bridge.generativead.library import GenerativeAD, connect
    from pyqad.bridge.transport import JuliaError
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'pyqad.bridge' has no attribute {name!r}")
        from pyqad.bridge.generativead import library

        return getattr(library, name)
