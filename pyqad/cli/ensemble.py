"""Add ensembles of each method's best runs to a results folder, from their stored scores, and print the ranks."""

from argparse import ArgumentParser


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's argument."""
    parser.add_argument("folder", metavar="DIR", help="the results folder of a study or an import")


def run(folder: str) -> int:
    """Make the ensembles, and return the exit status."""
    from pyqad.cli.ranks import print_ranks
    from pyqad.store.ensembles import make_ensembles
    from pyqad.store.folder import read_results

    make_ensembles(folder)
    return print_ranks(read_results(folder))
