"""Learn what the rows of a table normally look like, and save the model."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from pyqad.assignments import assignment
from pyqad.cli._table_options import add_file_arguments, add_names_argument, split_names, table_file


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, metavar="FILE", help="mostly normal rows: CSV, Excel, Parquet, NumPy, MATLAB, ARFF or -")
    add("-o", "--out", type=Path, required=True, metavar="MODEL.h5")
    add("--overwrite", action="store_true", help="replace that file even if it is not an unchanged earlier model")
    add("--model", default="auto", help="auto, maf, sptn, knn, ... (default: %(default)s)")
    add("--interval", metavar="L:R", help="the quantile interval of the loss, such as 0.05:1")
    add(
        "--set",
        dest="settings",
        type=assignment,
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="hyperparameters",
    )
    add("--seed", type=int, default=0, metavar="N", help="default: %(default)s")
    add("--label", metavar="COLUMN[=VALUE]", help="marks known anomalies, which are kept out of training")
    add_names_argument(parser, "--id", "identifiers", "columns to pass through to the scores, not to learn from")
    add_names_argument(parser, "--ignore", "ignore", "columns to leave out")
    add_names_argument(parser, "--categorical", "categorical", "columns of categories, even if they are numbers")
    add_names_argument(parser, "--numeric", "numeric", "columns of measurements, even if they look like identifiers")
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
    from pyqad.detectors.model_files import to_bytes
    from pyqad.outputs import HDF5, Output
    from pyqad.tables.detector import TableDetector

    output = Output(out, "model", HDF5, overwrite, [table])
    output.check()
    cells = table_file(table, rest).read()
    for role in ("identifiers", "ignore", "categorical", "numeric"):
        rest[role] = split_names(rest[role], cells.names)
    inner = _detector(model, settings + ([("interval", interval)] if interval else []))
    detector = TableDetector(inner, alpha=getattr(inner, "alpha", TableDetector.alpha), random_state=seed, **rest)
    output.write(to_bytes(detector.fit(cells)))
    print(f"Saved {out}: {type(inner).__name__} on {len(cells):,} rows of {cells.source}", file=sys.stderr)
    print(detector.schema_.describe(), file=sys.stderr)
    return 0


def _detector(model: str, settings: list[tuple[str, Any]]) -> Any:
    from inspect import signature

    from pyqad.catalogue import MODELS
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
