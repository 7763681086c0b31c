"""The names that records, hosts and commands share. This module imports nothing, so `pyqad --help` stays quick."""

BUILTIN, GENERATIVEAD = HOSTS = ("builtin", "generativead")
SCALINGS = ("train", "upstream")
NATIVE_PREFIX = "native-"  # the names of GenerativeAD.jl's own models begin with this

RETRY_HINT = (
    "Runs that failed on a limit are done again once it is higher, "
    "and all failed runs with --retry-failed (retry_failed=True)."
)
