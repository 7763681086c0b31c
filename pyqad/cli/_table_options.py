"""The command-line options that `fit` and `score` share. Nothing heavy is imported."""

import codecs
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyqad.tables.io.reading import TableFile


def add_file_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N")
    add = parser.add_argument_group("reading the file (seldom needed)").add_argument
    add("--missing", action="append", default=[], metavar="TEXT", help="also means a missing cell; can be repeated")
    add("--allow-empty", action="store_true", help="take an empty column, or formulas with no value, as missing cells")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--separator", type=_separator, metavar="CHAR", help="between cells; tab for a tab")
    add("--header", type=int, metavar="ROW", help="the row with the columns' names; 0 for none")
    add("--sheet", metavar="NAME", help="of an Excel workbook")
    add("--encoding", type=_encoding, default="utf-8", help="of a text file (default: %(default)s)")


def add_names_argument(parser: ArgumentParser, flag: str, name: str, meaning: str) -> None:
    parser.add_argument(flag, dest=name, action="append", default=[], metavar="a,b", help=meaning)


def split_names(lists: Iterable[str], columns: Collection[str]) -> list[str]:
    """A comma separates names, unless it is part of one."""
    return [name for text in lists for name in ([text] if text in columns else text.split(",")) if name]


def table_file(path: Path, options: dict[str, Any]) -> "TableFile":
    """Takes the options that it uses out of `options`."""
    from pyqad.tables.io.reading import TableFile

    return TableFile(path, **{name: options.pop(name) for name in ("sheet", "header", "separator", "encoding")})


def _separator(text: str) -> str:
    separator = "\t" if text in ("tab", r"\t") else text
    if len(separator) != 1:
        raise ArgumentTypeError(f"it must be one character; got {text!r}")
    return separator


def _encoding(text: str) -> str:
    try:
        name = codecs.lookup(text).name
    except LookupError as error:
        raise ArgumentTypeError(str(error)) from error
    return "utf-8-sig" if name == "utf-8" else name
