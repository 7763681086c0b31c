"""The bridge's command-line options, apart from it so that `--help` imports nothing heavy."""

from argparse import ArgumentParser

from pyqad.assignments import assignment
from pyqad.names import SCALINGS


def add_checkout_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--checkout", metavar="DIR", help="of GenerativeAD.jl (default: PYQAD_GENERATIVEAD)")


def add_library_arguments(parser: ArgumentParser) -> None:
    add_checkout_argument(parser)
    parser.add_argument("--julia", metavar="EXECUTABLE", help="default: PYQAD_JULIA, or julia on PATH")


def add_scaling_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--scaling",
        choices=SCALINGS,
        default="train",
        help="train: on the training rows (default); upstream: GenerativeAD.jl's, which leaks the labels",
    )


def experiment_parser() -> ArgumentParser:
    """The arguments of julia/scripts/experiment.jl."""
    parser = ArgumentParser(
        prog="experiment.jl", description="Run one new configuration of a Python model on seeds 1 to max_seed."
    )
    add = parser.add_argument
    add("max_seed", nargs="?", type=int, default=1)
    add("dataset", nargs="?", default="iris")
    add("sampling", nargs="?", choices=["random", "bayes"], default="random")
    add("contamination", nargs="?", type=float, default=0.0)
    add("--model", required=True, help="a name, or package.module:Class")
    add("--interval", metavar="L:R", help="for the models that take one (default: 0:1)")
    add("--space", choices=["default", "published"], default="default", help="the search space")
    add("--fix", metavar="NAME=VALUE", type=assignment, action="append", default=[], help="fix a hyperparameter")
    add_scaling_argument(parser)
    add("--time-limit", type=float, metavar="SECONDS", help="of training per run; a slower run fails")
    add("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")
    add_checkout_argument(parser)
    add("--datadir", metavar="DIR", help="the root of upstream's results (default: data in the checkout)")
    add("--out", metavar="DIR", help="the HDF5 store (default: pyqad in the datadir)")
    return parser
