"""Score each row of a table with a saved model, giving its p-value, an alarm and the reason for it."""

import sys
from argparse import ArgumentParser
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pyqad.cli._table_options import FORMATS, add_file_arguments, add_names_argument, opened, split_names


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `pyqad score`."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.h5", help="the model file, from `pyqad fit` or a detector's save method")
    add("table", type=Path, metavar="FILE", help=f"the table to score: {FORMATS}")
    add(
        "-o",
        "--out",
        type=Path,
        metavar="FILE",
        help="the .csv, .tsv, .parquet or .xlsx file to write, or an .html page on which to review the alarms "
        "(default: CSV on the standard output)",
    )
    add(
        "--overwrite",
        action="store_true",
        help="replace the output file whatever it holds (default: replace only unchanged earlier scores)",
    )
    rate = parser.add_mutually_exclusive_group().add_argument
    rate(
        "--fpr",
        "--alpha",
        type=float,
        metavar="RATE",
        help="the share of normal rows that may raise an alarm (default: the model's alpha, usually 0.05)",
    )
    rate("--fdr", type=float, metavar="RATE", help="the share of the alarms that may be false (default: use --fpr)")
    add("--by", metavar="COLUMN", help="keep the rate within each group of this column (default: as at the fit)")
    add(
        "--explain",
        choices=["alarms", "all", "none"],
        default="alarms",
        help="the rows for which the most unusual features are named (default: %(default)s)",
    )
    add("--top", type=int, default=3, metavar="N", help="the most features to name for a row (default: %(default)s)")
    add_names_argument(
        parser,
        "--keep",
        "keep",
        "further columns to copy to the scores, or the word all (default: only identifiers, dates and labels)",
    )
    add_file_arguments(parser)


def run(model: Path, table: Path, out: Path | None, overwrite: bool, **options: Any) -> int:
    """Write the scores as the table is read, print what the batch as a whole shows, and return the exit status."""
    from pyqad.outputs import HTML, Output
    from pyqad.progress import showing_progress
    from pyqad.tables.io.writing import scores_output, write_file, write_text
    from pyqad.tables.review import review_page

    output = None
    if out is not None and out.suffix.lower() in (".html", ".htm"):
        (output := Output(out, "page of alarms", HTML, overwrite, [model, table])).check()
    elif out is not None and str(out) != "-":
        output = scores_output(out, overwrite, [model, table])
    scoring, chunks = opened(model, table, options)
    if options["keep"]:
        options["keep"] = split_names(options["keep"], next(iter(chunks())).names)
    scoring = scoring.with_options(**options)
    batches = scoring.batches(chunks, tally := scoring.tally())
    results = (batch.table for batch in batches)
    with nullcontext() if output is None and sys.stdout.isatty() else showing_progress():  # a bar would break the rows
        if output is None:
            write_text(sys.stdout.buffer, results)
        elif output.ending == HTML:
            output.write(review_page(scoring, batches, tally).encode())
        else:
            write_file(output, results)
    print(*tally.summary(), sep="\n", file=sys.stderr)
    return 0
