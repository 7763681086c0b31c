"""The options that several commands share, and the command line of julia/scripts/experiment.jl."""

import json
from argparse import ArgumentParser, ArgumentTypeError
from ast import literal_eval
from contextlib import suppress
from typing import Any

from pyqad.names import SCALINGS
from pyqad.studies.limits import DEFAULT_INTERVALS, DEFAULT_MODELS, SAMPLINGS


def assignment(text: str) -> tuple[str, Any]:
    """Read the NAME=VALUE of `--set` or `--fix`.

    The value may be written as in JSON or as in Python. Anything else, including `none`, is taken as text.

    >>> assignment("hdim=64"), assignment("bn=true"), assignment("sharing=none")
    (('hdim', 64), ('bn', True), ('sharing', 'none'))
    """
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise ArgumentTypeError(f"expected NAME=VALUE; got {text!r}")
    with suppress(ValueError):
        return name, json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError):
        # Going through JSON turns a tuple into a list, as saving and loading the model would.
        return name, json.loads(json.dumps(literal_eval(value)))
    return name, value


def add_library_arguments(parser: ArgumentParser) -> None:
    """Add `--checkout` and `--julia`."""
    _add_checkout_argument(parser)
    parser.add_argument(
        "--julia",
        metavar="EXECUTABLE",
        help="the Julia that runs GenerativeAD.jl (default: the variable PYQAD_JULIA, or julia on PATH)",
    )


def add_model_arguments(parser: ArgumentParser) -> None:
    """Add `--models` and `--intervals`."""
    parser.add_argument(
        "--models",
        default=DEFAULT_MODELS,
        metavar="NAMES",
        help="the models, separated by commas; each is a name or package.module:Class (default: %(default)s)",
    )
    parser.add_argument(
        "--intervals",
        default=DEFAULT_INTERVALS,
        metavar="L:R,...",
        help="the quantile intervals of the training loss, for the models that take one; 0:1 is maximum likelihood "
        "(default: %(default)s)",
    )


def add_run_arguments(parser: ArgumentParser) -> None:
    """Add the options that `pyqad study` shares with the experiment script."""
    add = parser.add_argument
    add(
        "--space",
        choices=["default", "published"],
        default="default",
        help="the search space that configurations are drawn from: a small one that suits a laptop, or that of the "
        "published study (default: the small one)",
    )
    add(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="the time that one run may take before it counts as failed (default: no limit)",
    )
    add(
        "--device",
        default="auto",
        help="where to train: cpu, cuda or cuda:N (default: auto, which gives a GPU the work on which it pays)",
    )
    add(
        "--scaling",
        choices=SCALINGS,
        default="train",
        help="how GenerativeAD.jl's splits are standardised: by their training rows, or by all rows as that library "
        "does, which leaks the labels (default: %(default)s)",
    )


def experiment_parser() -> ArgumentParser:
    """Return the parser for the arguments of julia/scripts/experiment.jl."""
    parser = ArgumentParser(
        prog="experiment.jl", description="Run one new configuration of a Python model on seeds 1 to max_seed."
    )
    add = parser.add_argument
    add("max_seed", nargs="?", type=int, default=1, help="the number of splits to train on (default: %(default)s)")
    add("dataset", nargs="?", default="iris", help="one of GenerativeAD.jl's data sets (default: %(default)s)")
    add(
        "sampling",
        nargs="?",
        choices=SAMPLINGS,
        default="random",
        help="whether the configuration is drawn at random or by the Bayesian optimiser (default: %(default)s)",
    )
    add(
        "contamination",
        nargs="?",
        type=float,
        default=0.0,
        help="the share of anomalies among the training rows (default: %(default)s)",
    )
    add("--model", required=True, help="the model to train: a name, or package.module:Class (required)")
    add(
        "--interval",
        metavar="L:R",
        help="the quantile interval of the training loss, for a model that takes one (default: 0:1)",
    )
    add(
        "--fix",
        metavar="NAME=VALUE",
        type=assignment,
        action="append",
        default=[],
        help="give a hyperparameter this value instead of searching it; may be repeated (default: none is fixed)",
    )
    add_run_arguments(parser)
    _add_checkout_argument(parser, "Julia's active project if that is one, or else the variable PYQAD_GENERATIVEAD")
    add("--datadir", metavar="DIR", help="where GenerativeAD.jl's result files go (default: data in the checkout)")
    add("--out", metavar="DIR", help="pyqad's own results folder (default: pyqad in the datadir)")
    return parser


def _add_checkout_argument(parser: ArgumentParser, default: str = "the variable PYQAD_GENERATIVEAD") -> None:
    parser.add_argument("--checkout", metavar="DIR", help=f"the folder of GenerativeAD.jl (default: {default})")
