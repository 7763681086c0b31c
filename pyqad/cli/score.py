"""Score each row of a table with a saved model, giving its p-value, an alarm and the features behind it."""

import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pyqad.cli._table_options import FORMATS, add_file_arguments, add_names_argument, split_names, table_file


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
        help="the .csv, .tsv, .parquet or .xlsx file to write (default: CSV on the standard output)",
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


def run(model: Path, table: Path, out: Path | None, overwrite: bool, device: str, **options: Any) -> int:
    """Write the scores as the table is read, print how many alarms there were, and return the exit status."""
    from pyqad.loading import load
    from pyqad.tables.io.writing import scores_output, write_file, write_text
    from pyqad.tables.scoring import Scoring

    output = None if out is None or str(out) == "-" else scores_output(out, overwrite, [model, table])
    file, detector = table_file(table, options), load(model, device=device)
    scoring = detector.scoring() if hasattr(detector, "scoring") else Scoring.of_plain(detector)
    expected = [column.name for column in scoring.schema.columns]
    categories = {key for column in scoring.schema.columns for key in column.categories}
    chunks = partial(file.chunks, expected, categories)
    if options["keep"]:
        options["keep"] = split_names(options["keep"], next(chunks()).names)
    results = scoring.with_options(**options).results(chunks)
    totals: Counter[str] = Counter()

    def counted() -> Iterator[Any]:
        for result in results:
            totals["rows"] += len(result)
            if "alarm" in result.column_names:
                totals["alarms"] += int(result["alarm"].to_numpy().sum())
            yield result

    write_file(output, counted()) if output else write_text(sys.stdout.buffer, counted())
    print("Scored", ", ".join(f"{count:,} {what}" for what, count in totals.items()), file=sys.stderr)
    return 0
