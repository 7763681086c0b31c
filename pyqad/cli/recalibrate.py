"""Renew the thresholds of a saved model from recent rows, without training it again."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from pyqad.cli._table_options import FORMATS, add_file_arguments, opened


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `pyqad recalibrate`."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.h5", help="the model file, from `pyqad fit` or a detector's save method")
    add("table", type=Path, metavar="FILE", help=f"the recent, mostly normal rows: {FORMATS}")
    add("-o", "--out", type=Path, metavar="NEW.h5", help="the model file to write (default: replace MODEL.h5)")
    add(
        "--overwrite",
        action="store_true",
        help="replace the file named by --out whatever it holds (default: replace only an unchanged earlier model)",
    )
    add_file_arguments(parser)


def run(model: Path, table: Path, out: Path | None, overwrite: bool, **options: Any) -> int:
    """Calibrate and save the model, and return the exit status."""
    from pyqad.detectors.model_files import to_bytes
    from pyqad.outputs import HDF5, Output

    # The model itself has just been read as one, and only its thresholds change.
    output = Output(out or model, "model", HDF5, overwrite or out is None, [table])
    output.check()
    scoring, chunks = opened(model, table, options)
    rows = scoring.with_options(**options).recalibrate(chunks)
    output.write(to_bytes(scoring.detector))
    print(f"Saved {out or model}: its thresholds now come from {rows:,} rows of {table}", file=sys.stderr)
    return 0
