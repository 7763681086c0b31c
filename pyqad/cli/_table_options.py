"""The options that `pyqad fit`, `pyqad score` and `pyqad recalibrate` share."""

import codecs
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyqad.tables.cells import Chunks
    from pyqad.tables.io.reading import TableFile
    from pyqad.tables.scoring import Scoring

FORMATS = "a CSV, TSV, Excel, Parquet, NumPy, MATLAB or ARFF file, or - for the standard input"


def add_file_arguments(parser: ArgumentParser) -> None:
    """Add the options for the device and for reading the table."""
    parser.add_argument(
        "--device",
        default="auto",
        metavar="DEVICE",
        help="where the model runs: auto, cpu, cuda or cuda:N (default: %(default)s)",
    )
    add = parser.add_argument_group("reading the table (seldom needed)").add_argument
    add(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help="a further word or number that stands for a missing cell; can be repeated "
        "(default: only empty cells and the usual words, such as NA and ?)",
    )
    add(
        "--allow-empty",
        action="store_true",
        help="take a feature with no values at all, or formulas with no stored value, as missing cells "
        "(default: they are an error, unless the model was fitted with this option)",
    )
    add(
        "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or , (default: found from the cells)"
    )
    add(
        "--separator",
        type=_separator,
        metavar="CHAR",
        help="the character between cells, or the word tab (default: found from the first rows)",
    )
    add(
        "--header",
        type=int,
        metavar="ROW",
        help="the row that names the columns, counted from 1, or 0 if none does (default: found from the first rows)",
    )
    add("--sheet", metavar="NAME", help="the workbook's sheet to read (default: the only one that holds a table)")
    add(
        "--encoding",
        type=_encoding,
        default="utf-8",
        metavar="NAME",
        help="the encoding of a text file, such as cp1252 or utf-16 (default: %(default)s)",
    )


def add_names_argument(parser: ArgumentParser, flag: str, name: str, meaning: str) -> None:
    """Add an option that takes column names. It can be repeated, and commas separate the names in each value."""
    parser.add_argument(flag, dest=name, action="append", default=[], metavar="COLUMN,...", help=meaning)


def split_names(lists: Iterable[str], columns: Collection[str]) -> list[str]:
    """Split the values of such an option at their commas, except a value that is the name of one of the `columns`."""
    return [name for text in lists for name in ([text] if text in columns else text.split(",")) if name]


def table_file(path: Path, options: dict[str, Any]) -> TableFile:
    """Make the reader of a table's file, and remove from `options` those that it takes."""
    from pyqad.tables.io.reading import TableFile

    return TableFile(path, **{name: options.pop(name) for name in ("sheet", "header", "separator", "encoding")})


def opened(model: Path, table: Path, options: dict[str, Any]) -> tuple[Scoring, Chunks]:
    """Load a model and prepare to read a table for it. The options that this takes are removed from `options`."""
    from pyqad.loading import load
    from pyqad.tables.scoring import Scoring

    file, detector = table_file(table, options), load(model, device=options.pop("device"))
    scoring = detector.scoring() if hasattr(detector, "scoring") else Scoring.of_plain(detector)
    expected = [column.name for column in scoring.schema.columns]
    categories = {key for column in scoring.schema.columns for key in column.categories}
    return scoring, partial(file.chunks, expected, categories)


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
