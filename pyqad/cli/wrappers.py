"""Write the scripts through which GenerativeAD.jl's run_parallel.sh runs pyqad's models."""

from argparse import ArgumentParser
from pathlib import Path

from pyqad.cli._options import add_library_arguments, add_model_arguments, experiment_parser


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add_model_arguments(parser)
    add(
        "--out", metavar="DIR", help="the folder for the scripts (default: scripts/experiments_tabular in the checkout)"
    )
    add(
        "--overwrite",
        action="store_true",
        help="replace a script even if it has been edited (default: stop with an error)",
    )
    add_library_arguments(parser)
    add(
        "options",
        nargs="*",
        metavar="-- OPTION",
        help="options that the scripts pass on to experiment.jl, such as -- --space published (default: none)",
    )


def run(
    models: str,
    intervals: str,
    out: str | None,
    checkout: str | None,
    julia: str | None,
    overwrite: bool,
    options: list[str],
) -> int:
    """Write the scripts, print their paths, and return the exit status."""
    from pyqad.bridge.locations import chosen_julia, find_checkout, julia_on_path
    from pyqad.bridge.wrappers import write_wrappers

    library = find_checkout(checkout)
    if (found := chosen_julia(julia) or julia_on_path()) is None:
        raise FileNotFoundError("Julia is not on PATH; give a Julia 1.6 as --julia or PYQAD_JULIA")
    folder = Path(out) if out else library / "scripts" / "experiments_tabular"
    names = [name.strip() for name in models.split(",")]
    scaling = experiment_parser().parse_args(["--model=", *options]).scaling  # this also refuses a wrong option now
    print(*write_wrappers(folder, library, found, names, intervals.split(","), options, overwrite, scaling), sep="\n")
    return 0
