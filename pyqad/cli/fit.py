"""Learn what the rows of a table normally look like, and save the model."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from pyqad.catalogue import MODELS
from pyqad.cli._options import assignment
from pyqad.cli._table_options import FORMATS, add_file_arguments, add_names_argument, split_names, table_file


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `pyqad fit`."""
    add = parser.add_argument
    add("table", type=Path, metavar="FILE", help=f"the table of mostly normal rows: {FORMATS}")
    add("-o", "--out", type=Path, required=True, metavar="MODEL.h5", help="the model file to write (required)")
    add(
        "--overwrite",
        action="store_true",
        help="replace the model file whatever it holds (default: replace only an unchanged earlier model)",
    )
    models = ", ".join(MODELS).replace("autodetector", "auto")
    add("--model", default="auto", metavar="NAME", help=f"the model to fit: {models} (default: %(default)s)")
    add(
        "--interval",
        metavar="L:R",
        help="for a model that takes an interval, train on the rows between these two quantiles of each batch; "
        "0.05:1 leaves out the 5%% that look least normal (default: the model's own interval)",
    )
    add(
        "--set",
        dest="settings",
        type=assignment,
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="set hyperparameters of the model, such as max_iter=500 (default: the model's own values)",
    )
    add("--seed", type=int, default=0, metavar="N", help="the random seed of the fit (default: %(default)s)")
    add(
        "--label",
        metavar="COLUMN[=VALUE]",
        help="the column that marks known anomalies, and if that is unclear the value that marks them; "
        "these rows are kept out of the training (default: no label)",
    )
    for flag, name, meaning in (
        ("--id", "identifiers", "columns to copy to the scores, and not to learn from (default: guessed)"),
        ("--ignore", "ignore", "columns to leave out altogether (default: none)"),
        ("--categorical", "categorical", "columns that hold categories, even if those are numbers (default: guessed)"),
        ("--numeric", "numeric", "columns that hold measurements, even if they look like codes (default: guessed)"),
    ):
        add_names_argument(parser, flag, name, meaning)
    for flag, meaning in (
        ("--time", "the column that puts the rows in order of time, or the word none (default: a date column)"),
        ("--group", "a column such as a machine or a customer, if later rows come from other ones (default: none)"),
        ("--by", "a column within each of whose groups the rate of false alarms is kept (default: none)"),
    ):
        add(flag, metavar="COLUMN", help=meaning)
    add_file_arguments(parser)


def run(
    table: Path,
    out: Path,
    overwrite: bool,
    model: str,
    interval: str | None,
    settings: list[tuple[str, Any]],
    seed: int,
    **rest: Any,
) -> int:
    """Fit and save the model, print each column's role, and return the exit status."""
    import numpy as np

    from pyqad.detectors.model_files import to_bytes
    from pyqad.outputs import HDF5, Output
    from pyqad.progress import showing_progress
    from pyqad.tables.cells import quoted_list
    from pyqad.tables.detector import TableDetector

    output = Output(out, "model", HDF5, overwrite, [table])
    output.check()
    cells = table_file(table, rest).read()
    for role in ("identifiers", "ignore", "categorical", "numeric"):
        rest[role] = split_names(rest[role], cells.names)
    inner = _detector(model, settings + ([("interval", interval)] if interval else []))
    detector = TableDetector(inner, alpha=getattr(inner, "alpha", TableDetector.alpha), random_state=seed, **rest)
    with showing_progress():
        output.write(to_bytes(detector.fit(cells)))
    print(f"Saved {out}: {type(inner).__name__} on {len(cells):,} rows of {cells.source}", file=sys.stderr)
    print(detector.schema_.describe(), file=sys.stderr)
    if detector.time_:
        moving = np.linalg.norm(detector.wander_, axis=0) > 0
        names = quoted_list([detector.scoring().wording.title(j) for j in np.flatnonzero(moving).tolist()])
        note = f"; these wander, and count for less: {names}" if names else ""
        print(f"  in order of time: {detector.time_!r}{note}", file=sys.stderr)
    return 0


def _detector(model: str, settings: list[tuple[str, Any]]) -> Any:
    """Make the named model with these hyperparameters. It must be one that a model file can hold."""
    from inspect import signature

    from pyqad.intervals import as_interval
    from pyqad.registry import find_factory

    factory = find_factory(model)
    if factory.__name__.lower() not in MODELS or not hasattr(factory, "save"):
        raise ValueError(f"a model file cannot hold {model!r}; choose from {', '.join(MODELS)}")
    known, parameters = signature(factory).parameters, {}
    for key, value in settings:
        if key not in known:
            raise ValueError(f"{model} has no setting {key!r}; give KEY=VALUE with one of {', '.join(known)}")
        parameters[key] = as_interval(value) if key == "interval" else value
    return factory(**parameters)
