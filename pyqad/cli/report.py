"""Write one self-contained HTML page on a results folder, with a verdict, tables and figures."""

from argparse import ArgumentParser
from typing import Any


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR", help="the results folder of a study or an import")
    add("-o", "--out", metavar="FILE", help="the file to write (default: DIR/report.html)")
    add(
        "--overwrite",
        action="store_true",
        help="replace FILE whatever it holds (by default, only an unchanged earlier report is replaced)",
    )


def run(**options: Any) -> int:
    from pyqad.analysis.report import write_report

    print(write_report(**options))
    return 0
