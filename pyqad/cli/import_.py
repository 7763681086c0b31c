"""Read GenerativeAD.jl's BSON result files into a results folder. This does not need Julia."""

from argparse import ArgumentParser


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add(
        "source",
        metavar="GENERATIVEAD_DATA_DIR",
        help="a result file, or a folder that is searched for them at any depth",
    )
    add("--out", required=True, metavar="DIR", help="the results folder to add the runs to (required)")
    add("--no-progress", dest="progress", action="store_false", help="hide the progress bar (default: show it)")


def run(source: str, out: str, progress: bool) -> int:
    """Import the runs, and return the exit status, which is 1 if no file could be read."""
    from pyqad.bridge.importing import import_results

    counts = import_results(source, out, progress=progress)
    print(f"{counts.added} runs imported into {out}, {counts.known} there already, {counts.damaged} files skipped")
    return int(counts.added + counts.known == 0)
