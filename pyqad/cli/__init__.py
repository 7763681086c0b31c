"""The `pyqad` command. Each module of this package is a subcommand, and imports what it needs only when it runs."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from pyqad import __version__
from pyqad.errors import FitError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="pyqad", description="Density-based anomaly detection on tables.")
    parser.add_argument("--version", action="version", version=f"pyqad {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    # A leading underscore marks a module that is no command. A trailing one lets a command have a keyword's name.
    names = [each.name for each in iter_modules(__path__) if not each.name.startswith("_")]
    modules = {name.rstrip("_"): import_module(f"{__name__}.{name}") for name in names}
    for name, module in modules.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = vars(parser.parse_args(arguments))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return modules[options.pop("command")].run(**options)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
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
