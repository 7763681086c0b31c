"""The bridge to Julia and GenerativeAD.jl. See docs/bridge.md.

Nothing is imported here: a process that hosts Julia must import juliacall before any other native library.
"""

from typing import Any

__all__ = ["GenerativeAD", "JuliaError", "connect"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'pyqad.bridge' has no attribute {name!r}")
    from pyqad.bridge import library

    return getattr(library, name)
