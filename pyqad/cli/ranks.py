"""Print the rank table of a results folder."""

import sys
from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

from pyqad.names import RETRY_HINT

if TYPE_CHECKING:
    import pandas as pd

SHOWN_FAILURES = 5


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR")
    add("--metric", default="tst_auc", help="default: %(default)s")
    add("--criterion", help="the validation metric that chooses configurations (default: the metric's twin)")
    add("--selection", choices=["mean_max", "max_mean"], default="mean_max")
    add(
        "--ranks",
        choices=["average", "upstream"],
        default="average",
        help="upstream: rounded, as GenerativeAD.jl",
    )
    add("--format", choices=["text", "csv", "markdown", "latex"], default="text")


def run(folder: str, **options: Any) -> int:
    from pyqad.store.folder import read_results

    return print_ranks(read_results(folder), **options)


def print_ranks(
    runs: "pd.DataFrame", metric: str = "tst_auc", *, format: str = "text", ranks: str = "average", **options: Any
) -> int:
    """Print methods by rank, and why runs failed. The exit status is 1 if all of them did."""
    from pyqad.analysis.results import Results
    from pyqad.analysis.standings import format_ranks

    results = Results(runs, metric, **options)
    table = format_ranks(results, format, ranks=ranks)
    failed, runs = results.failures["runs"].sum(), results.runs
    if format == "text":
        print(f"Mean {metric} of the configurations chosen on validation rows ({len(runs)} runs, {failed} failed)\n")
    print(table)
    for model, reason, count in results.failures.head(SHOWN_FAILURES).itertuples(index=False):
        print(f"{count} failed {model} run(s): {reason}", file=sys.stderr)
    if failed:
        print(f"The same study keeps these failures. {RETRY_HINT}", file=sys.stderr)
    return int(failed == len(runs))
