"""Read GenerativeAD.jl's BSON results into a results folder. Needs no Julia."""

from argparse import ArgumentParser


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="GENERATIVEAD_DATA_DIR", help="searched at any depth")
    add("--out", required=True, metavar="DIR", help="the results folder")
    add("--no-progress", dest="progress", action="store_false", help="show no progress bar")


def run(source: str, out: str, progress: bool) -> int:
    from pyqad.bridge.importing import import_results

    counts = import_results(source, out, progress=progress)
    print(f"{counts.added} runs imported into {out}, {counts.known} there already, {counts.damaged} files skipped")
    return int(counts.added + counts.known == 0)
