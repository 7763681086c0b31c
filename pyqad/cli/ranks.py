"""Print the rank table of a results folder."""

import sys
from argparse import ArgumentParser
from typing import TYPE_CHECKING, Any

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


def run(folder: str, **options: Any) -> int:
    from pyqad.store.folder import read_results

    return print_ranks(read_results(folder), **options)


def print_ranks(runs: "pd.DataFrame", metric: str = "tst_auc", **options: Any) -> int:
    """Print methods by rank, and why runs failed. The exit status is 1 if all of them did."""
    from pyqad.evaluation.ranks import rank_table

    table = (
        rank_table(runs, metric, **options).T.sort_values("RANK", kind="stable").rename_axis(index=None, columns=None)
    )
    failed = runs[runs["status"] != "ok"]
    print(f"Mean {metric} of the configurations chosen on validation rows ({len(runs)} runs, {len(failed)} failed)\n")
    print(table.to_string(float_format="%.3f", na_rep="-", formatters={"RANK": "{:.2f}".format}, line_width=120))
    for (model, reason), count in failed.value_counts(["modelname", "error"]).head(SHOWN_FAILURES).items():
        print(f"{count} failed {model} run(s): {reason}", file=sys.stderr)
    return int(len(failed) == len(runs))
