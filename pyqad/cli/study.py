"""Compare models on data sets, doing only the runs that the results folder lacks, and print their ranks."""

from argparse import ArgumentParser
from typing import Any

from pyqad.cli._options import add_library_arguments, add_model_arguments, add_run_arguments
from pyqad.cli.ranks import print_ranks
from pyqad.names import BUILTIN, HOSTS, ONE_CLASS_ROWS, SPLITS, THREE_WAY
from pyqad.studies.limits import DEFAULT_SAMPLES, DEFAULT_SEEDS, SAMPLINGS


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the options, which are the parameters of `pyqad.study`."""
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="the results folder, which is created if need be (required)")
    add(
        "--datasets",
        metavar="NAMES",
        help="names of data sets or paths of table files, separated by commas; 'all' is every set in --data, or every "
        "Loda set; oddbench, ovrbench and adbench are those collections "
        "(default: every set in --data, or the bundled sets)",
    )
    add(
        "--label",
        metavar="COLUMN",
        help="the column of the table files that marks their anomalies (default: they get artificial anomalies)",
    )
    add(
        "--data",
        metavar="DIR",
        help="a folder of data sets, in Loda's layout or as .npz files (default: public sets are downloaded)",
    )
    add_model_arguments(parser)
    add(
        "--samples",
        type=int,
        default=DEFAULT_SAMPLES,
        metavar="N",
        help="the number of configurations to try for each model on each data set (default: %(default)s)",
    )
    add(
        "--seeds",
        type=int,
        default=DEFAULT_SEEDS,
        metavar="N",
        help="the number of random splits of the data on which every configuration is run (default: %(default)s)",
    )
    add(
        "--contamination",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="the share of anomalies among the training rows (default: %(default)s)",
    )
    add(
        "--split",
        choices=SPLITS,
        default=THREE_WAY,
        help="three-way chooses each model's configuration on validation anomalies; one-class is the split of the "
        "OddBench and ADBench papers, which has none, so each model runs with its defaults (default: %(default)s)",
    )
    add(
        "--max-rows",
        type=int,
        metavar="N",
        help="the most training rows of a one-class split; its test has at most N/3 normal rows and N/6 anomalies "
        f"(default: {ONE_CLASS_ROWS})",
    )
    add(
        "--sampling",
        choices=SAMPLINGS,
        default="random",
        help="whether configurations are drawn at random or proposed by Optuna (default: %(default)s)",
    )
    add_run_arguments(parser)
    add(
        "--retry-failed",
        action="store_true",
        help="do all failed runs again (default: only those that failed on a limit that is now higher)",
    )
    add("--workers", type=int, metavar="N", help="the number of processes (default: one per core)")
    add(
        "--scheduler",
        metavar="ADDRESS",
        help="do the runs on the Dask cluster that has this scheduler (default: on this machine)",
    )
    add("--no-progress", dest="progress", action="store_false", help="hide the progress bar (default: show it)")
    add(
        "--host",
        choices=HOSTS,
        default=BUILTIN,
        help="whether pyqad or GenerativeAD.jl loads and splits the data; the latter also offers its own models "
        "(default: %(default)s)",
    )
    add_library_arguments(parser)


def run(**options: Any) -> int:
    """Run the study, and return the exit status."""
    from pyqad.study_api import study

    return print_ranks(study(**options))
