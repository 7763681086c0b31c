"""The names that records, hosts and commands share. This module imports nothing, so `pyqad --help` stays quick."""

BUILTIN, GENERATIVEAD = HOSTS = ("builtin", "generativead")
SCALINGS = ("train", "upstream")
NATIVE_PREFIX = "native-"  # the names of GenerativeAD.jl's own models begin with this

RETRY_HINT = (
    "Runs that failed on a limit are done again once it is higher, "
    "and all failed runs with --retry-failed (retry_failed=True)."
)
THREE_WAY, ONE_CLASS = SPLITS = ("three-way", "one-class")
ONE_CLASS_ROWS = 100_000  # the most training rows of the published one-class studies
ENSEMBLE_SUFFIX = "-ensemble"  # of the name of a model whose runs are combined
