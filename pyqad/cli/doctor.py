"""Print what the Julia bridge finds on this machine, and what to do about what it does not."""

from argparse import ArgumentParser

from pyqad.bridge.options import add_library_arguments

INDENT = " " * 21


def add_arguments(parser: ArgumentParser) -> None:
    add_library_arguments(parser)
    parser.add_argument("--load", action="store_true", help="also load GenerativeAD.jl, which may take minutes")


def run(checkout: str | None, julia: str | None, load: bool) -> int:
    from pyqad.bridge.doctor import examine

    status = 0
    for subject, text, ok in examine(checkout, julia, load=load):
        print(f"{'ok' if ok else 'PROBLEM':8}{subject:13}" + text.replace("\n", f"\n{INDENT}"), flush=True)
        status |= not ok
    return status
