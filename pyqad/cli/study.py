"""Run a benchmark study, or what is missing of it, and print its rank table."""

from argparse import ArgumentParser
from typing import Any

from pyqad.bridge.options import add_library_arguments, add_scaling_argument
from pyqad.cli.ranks import print_ranks
from pyqad.names import BUILTIN, HOSTS
from pyqad.studies import defaults
from pyqad.studies.limits import SAMPLINGS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="the results folder")
    add("--datasets", metavar="a,b|all", help="names or table files (default: all in --data, or the bundled sets)")
    add("--label", metavar="COLUMN", help="the column of the table files that marks anomalies")
    add(
        "--data",
        metavar="DIR",
        help="a folder of sets in Loda's layout; without it, Loda sets are downloaded",
    )
    add("--models", default=defaults.MODELS, help="names or package.module:Class (default: %(default)s)")
    add("--intervals", default=defaults.INTERVALS, help="quantile intervals (default: %(default)s)")
    add(
        "--samples",
        type=int,
        default=defaults.SAMPLES,
        metavar="N",
        help="configurations (default: %(default)s)",
    )
    add("--seeds", type=int, default=defaults.SEEDS, metavar="N", help="splits (default: %(default)s)")
    add(
        "--contamination",
        type=float,
        default=0.0,
        metavar="X",
        help="share of anomalies in the training rows",
    )
    add("--space", choices=["default", "published"], default="default", help="search spaces")
    add("--sampling", choices=SAMPLINGS, default="random", help="of configurations (default: %(default)s)")
    add("--time-limit", type=float, metavar="SECONDS", help="per run; a slower run fails")
    add("--retry-failed", action="store_true", help="do failed runs again")
    add("--workers", type=int, metavar="N", help="processes (default: one per core)")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
    add("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")
    add("--no-progress", dest="progress", action="store_false", help="show no progress bar")
    add("--host", choices=HOSTS, default=BUILTIN, help="who makes the splits (default: %(default)s)")
    add_library_arguments(parser)
    add_scaling_argument(parser)


def run(**options: Any) -> int:
    from pyqad.studies.run import study

    return print_ranks(study(**options))
