"""Write the scripts through which GenerativeAD.jl's run_parallel.sh runs our models."""

from argparse import ArgumentParser
from pathlib import Path

from pyqad.bridge.options import add_library_arguments
from pyqad.studies import defaults


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--models", default=defaults.MODELS, help="names or package.module:Class (default: %(default)s)")
    add("--intervals", default=defaults.INTERVALS, help="quantile intervals (default: %(default)s)")
    add("--out", metavar="DIR", help="default: scripts/experiments_tabular in the checkout")
    add("--overwrite", action="store_true", help="replace scripts even if somebody has changed them")
    add_library_arguments(parser)
    add("options", nargs="*", metavar="-- OPTION", help="passed on to experiment.jl, such as -- --space published")


def run(
    models: str,
    intervals: str,
    out: str | None,
    checkout: str | None,
    julia: str | None,
    overwrite: bool,
    options: list[str],
) -> int:
    from pyqad.bridge.locations import chosen_julia, find_checkout, julia_on_path
    from pyqad.bridge.wrappers import write_wrappers

    library = find_checkout(checkout)
    if (found := chosen_julia(julia) or julia_on_path()) is None:
        raise FileNotFoundError("Julia is not on PATH; give a Julia 1.6 as --julia or PYQAD_JULIA")
    folder = Path(out) if out else library / "scripts" / "experiments_tabular"
    names = [name.strip() for name in models.split(",")]
    print(*write_wrappers(folder, library, found, names, intervals.split(","), options, overwrite), sep="\n")
    return 0
