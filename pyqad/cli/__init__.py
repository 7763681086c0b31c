"""The `pyqad` command.

Each module of this package is a subcommand, unless its name starts with an underscore. Its docstring is the command's
help, `add_arguments(parser)` declares its options, and `run(**options)` returns its exit status. A module imports
anything heavy only inside `run`, so that `pyqad --help` is quick.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

from pyqad import __version__
from pyqad.errors import FitError
from pyqad.processes import collect_garbage_rarely


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the `pyqad` command, with all of its subcommands."""
    parser = argparse.ArgumentParser(
        prog="pyqad",
        description="Find anomalies in tables with density models, and compare such models.",
        epilog="Run `pyqad COMMAND --help` to see the options of a command.",
    )
    parser.add_argument("--version", action="version", version=f"pyqad {__version__}", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, module in _commands().items():
        summary = str(module.__doc__).partition("\n\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=module.__doc__))
    return parser


def _commands() -> dict[str, ModuleType]:
    # A leading underscore marks a module that is no command. A trailing one lets a command have a keyword's name.
    names = [each.name for each in iter_modules(__path__) if not each.name.startswith("_")]
    return {name.rstrip("_"): import_module(f"{__name__}.{name}") for name in names}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Warnings, and errors that the user can mend, are printed as one line each.

    Parameters
    ----------
    arguments : sequence of str, default=None
        The words after `pyqad`. None takes them from the command line.

    Returns
    -------
    int
        The exit status: 0 for success, 1 for an error, 130 after an interrupt, and 141 if the output was closed.
    """
    options = vars(build_parser().parse_args(arguments))
    if arguments is None:
        collect_garbage_rarely()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return _commands()[options.pop("command")].run(**options)
    except BrokenPipeError:  # the program that reads our output, such as `head`, has stopped reading
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, FitError, NotImplementedError) as error:
        print(f"pyqad: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("pyqad: interrupted; finished work is kept", file=sys.stderr)
        return 130


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"pyqad: warning: {message}", file=sys.stderr)
