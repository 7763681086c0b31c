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
    add("folder", metavar="DIR", help="the results folder of a study or an import")
    add("--metric", default="tst_auc", help="the metric to rank by, such as tst_tpr_5 (default: %(default)s)")
    add(
        "--criterion",
        metavar="METRIC",
        help="the validation metric that chooses each method's configuration "
        "(default: the same metric on the validation rows, such as val_auc)",
    )
    add(
        "--selection",
        choices=["mean_max", "max_mean"],
        default="mean_max",
        help="mean_max takes the configuration with the best mean over seeds, and max_mean takes the best "
        "configuration for each seed (default: %(default)s)",
    )
    add(
        "--ranks",
        choices=["average", "upstream"],
        default="average",
        help="average gives tied methods the mean of their ranks; upstream ranks as GenerativeAD.jl does, rounding to "
        "two decimals and giving tied methods the best of their ranks (default: %(default)s)",
    )
    add(
        "--against",
        metavar="METHOD",
        help="print one line per method, with its mean, its average precision and its gain over this method "
        "(default: a column for each data set, unless text would have more than 40 of them)",
    )
    add(
        "--format",
        choices=["text", "csv", "markdown", "latex"],
        default="text",
        help="the format of the table (default: %(default)s)",
    )


def run(folder: str, **options: Any) -> int:
    from pyqad.store.folder import read_results

    return print_ranks(read_results(folder), **options)


def print_ranks(
    runs: pd.DataFrame,
    metric: str = "tst_auc",
    *,
    format: str = "text",
    ranks: str = "average",
    against: str | None = None,
    **options: Any,
) -> int:
    """Print the methods in the order of their ranks, and the commonest reasons why runs failed.

    The arguments are those of `Results`, `format_ranks` and `summary_table`. It returns the exit status, which is 1 if
    all runs failed.
    """
    from pyqad.analysis.formatting import format_ranks, format_table
    from pyqad.analysis.results import Results
    from pyqad.analysis.summary import MANY_DATASETS, summary_note, summary_table

    results = Results(runs, metric, **options)
    if against is not None and ranks != "average":
        raise ValueError("--against gives average ranks, so it does not go with --ranks upstream")
    if against is not None or (format == "text" and ranks == "average" and len(results.ranks) > MANY_DATASETS):
        summary = summary_table(results, against)
        table = format_table(summary, format)
        if format == "text":
            table += f"\n\n{summary_note(summary)}\n`pyqad ranks DIR --format csv` gives the figure of each data set."
    else:
        table = format_ranks(results, format, ranks=ranks)
    failed, runs = results.failures["runs"].sum(), results.runs
    if format == "text":
        chosen = " of the configurations chosen on validation rows" * bool(runs[results.criterion].notna().any())
        print(f"Mean {metric}{chosen} ({len(runs)} runs, {failed} failed)\n")
    print(table)
    for model, reason, count in results.failures.head(SHOWN_FAILURES).itertuples(index=False):
        print(f"{count} failed {model} run(s): {reason}", file=sys.stderr)
    if failed:
        print(f"The same study keeps these failures. {RETRY_HINT}", file=sys.stderr)
    return int(failed == len(runs))
