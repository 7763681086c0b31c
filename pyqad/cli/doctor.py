"""Check what the Julia bridge needs on this machine, and say how to mend whatever is missing."""

from argparse import ArgumentParser

from pyqad.cli._options import add_library_arguments

INDENT = " " * 21


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_library_arguments(parser)
    parser.add_argument(
        "--load",
        action="store_true",
        help="also install what a current Julia needs, and try GenerativeAD.jl, which may take minutes "
        "(default: only look)",
    )


def run(checkout: str | None, julia: str | None, load: bool) -> int:
    """Print each finding, and return the exit status, which is 1 if there is a problem."""
    from pyqad.bridge.doctor import examine

    status = 0
    for subject, text, verdict in examine(checkout, julia, load=load):
        print(f"{verdict:8}{subject:13}" + text.replace("\n", f"\n{INDENT}"), flush=True)
        status |= verdict == "PROBLEM"
    return status
