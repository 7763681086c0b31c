"""Reading GenerativeAD.jl's result files without Julia. `julia_bson` decodes one, and `results` makes records."""

from pyqad.bridge.importing.results import Imported, import_results

__all__ = ["Imported", "import_results"]
