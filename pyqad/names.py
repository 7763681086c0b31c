"""The words that records, hosts and commands share. Nothing is imported, so that `pyqad --help` stays quick."""

BUILTIN, GENERATIVEAD = HOSTS = ("builtin", "generativead")
SCALINGS = ("train", "upstream")
NATIVE_PREFIX = "native-"  # of the names of GenerativeAD.jl's own models

RETRY_HINT = (
    "Runs that failed on a limit are done again once it is higher, "
    "and all failed runs with --retry-failed (retry_failed=True)."
)
