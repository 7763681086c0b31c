"""Writes the reference pages of the site from the code, so that a new model or option needs no edit here."""

import argparse
import inspect
import re
import shutil
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pyqad.catalogue import ENTRIES
from pyqad.cli import build_parser

MODULES = ("pyqad", "pyqad.analysis", "pyqad.nodes", "pyqad.bridge")


def write_reference(folder: Path) -> None:
    """Fill `folder` with a page on the commands, a page per module, and a page per public class or function."""
    pages = {"commands.md": _commands_page()}
    for module in map(import_module, MODULES):
        members = _public_members(module)
        pages[f"{module.__name__}.rst"] = _module_page(module, members)
        for name, member in members.items():
            pages[f"{module.__name__}.{name}.rst"] = _member_page(module, name, member)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, text in pages.items():
        (folder / name).write_text(text, "utf-8")


def command_parsers() -> dict[str, argparse.ArgumentParser]:
    """Give the parser of each command of `pyqad`."""
    (commands,) = (each.choices for each in build_parser()._actions if isinstance(each.choices, dict))
    return commands


def documented_arguments(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """List a command's arguments and options, apart from `--help` and hidden ones."""
    return [each for each in parser._actions if each.dest != "help" and each.help != argparse.SUPPRESS]


def _commands_page() -> str:
    parsers = command_parsers()
    parts = ["# Commands", "`pyqad COMMAND --help` prints the same text, and `pyqad --version` prints the version."]
    rows = (f"| [`{name}`](#pyqad-{name}) | {_summary(parser)} |" for name, parser in parsers.items())
    parts.append("\n".join(["| Command | What it does |", "|---|---|", *rows]))
    for name, parser in parsers.items():
        formatter = argparse.HelpFormatter(parser.prog, width=80)
        formatter.add_usage(None, parser._actions, parser._mutually_exclusive_groups, prefix="")
        parts += [f"## pyqad {name}", _prose(parser.description or ""), f"```text\n{formatter.format_help()}```"]
        for action in documented_arguments(parser):
            meaning = formatter._expand_help(action) if action.help else ""
            parts.append(f"**`{formatter._format_action_invocation(action)}`**\n: {_prose(meaning)}")
        parts.append(_prose(parser.epilog or ""))
    return "\n\n".join(parts)


def _summary(parser: argparse.ArgumentParser) -> str:
    return _prose((parser.description or "").split("\n\n")[0])


def _prose(text: str) -> str:
    """Turn help text into one line of Markdown. Options and text in backticks become code, and the rest is escaped."""

    def markdown(match: re.Match[str]) -> str:
        return f"`{match['code'].strip('`')}`" if match["code"] else "\\" + match[0]

    return re.sub(r"(?P<code>`[^`]+`|--\w[\w-]*)|[\\*_<\[|]", markdown, " ".join(text.split()))


def _public_members(module: ModuleType) -> dict[str, object]:
    """Find the classes and functions in a module's `__all__`, or those that it defines if it has no such list."""
    own = (name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__)
    names = getattr(module, "__all__", None) or [name for name in own if not name.startswith("_")]
    return {name: member for name in names if callable(member := getattr(module, name))}


def _module_page(module: ModuleType, members: dict[str, object]) -> str:
    models = {entry.name for entry in ENTRIES} if module.__name__ == "pyqad" else set()
    groups: dict[str, list[str]] = {"Models": [], "Classes": [], "Functions": []}
    for name, member in members.items():
        groups["Models" if name in models else "Classes" if inspect.isclass(member) else "Functions"].append(name)
    parts = [_heading(module.__name__, "="), f".. automodule:: {module.__name__}"]
    for title, names in groups.items():
        if names:
            listing = "\n".join(f"   {name}" for name in names)
            parts += [_heading(title, "-"), f".. autosummary::\n   :toctree:\n   :nosignatures:\n\n{listing}"]
    return "\n\n".join(parts) + "\n"


def _member_page(module: ModuleType, name: str, member: object) -> str:
    if inspect.isclass(member):
        directive = f".. autoclass:: {name}\n   :members:\n   :inherited-members:"
    else:
        directive = f".. autofunction:: {name}"
    return f"{_heading(name, '=')}\n\n.. currentmodule:: {module.__name__}\n\n{directive}\n"


def _heading(title: str, rule: str) -> str:
    return f"{title}\n{rule * len(title)}"
