"""Write one self-contained HTML page on a results folder: the verdict, then tables and figures."""

from argparse import ArgumentParser
from typing import Any


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR")
    add("-o", "--out", metavar="FILE", help="default: DIR/report.html")
    add("--overwrite", action="store_true", help="replace FILE even if it is not an unchanged earlier report")


def run(**options: Any) -> int:
    from pyqad.analysis.report.page import write_report

    print(write_report(**options))
    return 0
