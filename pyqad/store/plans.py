"""The files that record what studies have asked for, beside their results.

A plan lists the runs that one study set out to do, so that `pyqad status` can count those that are left. An "asked"
file says which definitions of its models a study used. The definition that was asked for last is the newest.
"""

import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pandas as pd

from pyqad.digests import digest
from pyqad.evaluation.records import Identity
from pyqad.files import checked_hdf5, hdf5_image, write_atomically
from pyqad.store.pieces import decoded, encoded, read_columns, write_columns
from pyqad.store.reading import read_files


class PlannedRun(NamedTuple):
    """One row of a plan.

    Attributes
    ----------
    dataset, modelname, interval, definition : str
        As in the run's `Identity`.
    run_id : str
        The run's id. While a search has yet to choose the configuration, it is a placeholder that no run has.
    """

    dataset: str
    modelname: str
    interval: str
    run_id: str
    definition: str

    @classmethod
    def of(cls, identity: Identity) -> "PlannedRun":
        """Return the row for the run with this identity."""
        return cls(*(getattr(identity, name) for name in cls._fields))


class _FileKind(NamedTuple):
    """A kind of file that holds one table."""

    format: str
    version: int
    pattern: str
    table: str
    columns: Sequence[str]
    advice: str  # what to tell the user about a damaged file

    def write(self, folder: Path, name: str, rows: Iterable[Sequence[Any]]) -> None:
        columns = dict(zip(self.columns, map(encoded, zip(*rows, strict=True)), strict=True))

        def fill(file: h5py.File) -> None:
            write_columns(file, self.table, columns)

        write_atomically(folder / self.pattern.replace("*", name), hdf5_image(self.format, self.version, fill))

    def read_all(self, folder: Path) -> dict[Path, dict[str, list[Any]]]:
        def read(path: Path) -> dict[str, list[Any]]:
            with checked_hdf5(path, self.format, self.version) as file:
                return {name: decoded(column) for name, column in read_columns(file, self.table).items()}

        tables, damaged = read_files(folder, self.pattern, read)
        for error in damaged.values():
            warnings.warn(f"{error}. {self.advice}", stacklevel=5)
        return tables


_PLAN = _FileKind("pyqad-plan", 1, "plan-*.h5", "runs", PlannedRun._fields, "Its study writes it again.")
_ASKED = _FileKind(
    "pyqad-asked",
    1,
    "asked-*.h5",
    "definitions",
    ("stamp", "modelname", "definition"),
    "It told which definition of a model is the newest. Delete it, and run your latest study again.",
)


def write_plan(folder: Path, name: str, runs: Sequence[PlannedRun]) -> None:
    """Write a study's plan, in place of any earlier plan with the same name."""
    _PLAN.write(folder, name, runs)


def read_plans(folder: Path) -> dict[str, pd.DataFrame]:
    """Return the runs of each plan in the folder, by the name of its file."""
    # Older plans have no column `definition`.
    return {path.name: pd.DataFrame({"definition": ""} | table) for path, table in _PLAN.read_all(folder).items()}


def mark_newest(folder: Path, definitions: Mapping[str, str]) -> None:
    """Record that these definitions, which are given by the names of their models, are now the newest."""
    asked = _read_asked(folder)
    newest = {model: definition for _, model, definition in asked}
    if changed := {model: each for model, each in definitions.items() if newest.get(model) != each}:
        # The stamp is later than all that the folder has seen, whatever this machine's clock says. The clock only
        # matters for the order of studies whose folders are joined afterwards.
        stamp = max(time.time_ns(), asked[-1][0] + 1 if asked else 0)
        _ASKED.write(folder, digest(stamp, changed), [(stamp, *each) for each in changed.items()])


def with_ages(folder: Path, runs: pd.DataFrame) -> pd.DataFrame:
    """Add the column `definition_age`: how many other definitions of a run's model were asked for after its own."""
    newest_first: dict[str, list[str]] = {}
    for _, model, definition in reversed(_read_asked(folder)):
        if definition not in newest_first.setdefault(model, []):
            newest_first[model].append(definition)
    ages = np.zeros(len(runs), int)
    for (model, definition), rows in runs.groupby(["modelname", "definition"]).indices.items():
        order = newest_first.get(model, [])
        ages[rows] = order.index(definition) if definition in order else len(order)
    return runs.assign(definition_age=ages)


def _read_asked(folder: Path) -> list[tuple[int, str, str]]:
    """Return the stamp, the model and the definition of every request, the oldest first."""
    return sorted(row for table in _ASKED.read_all(folder).values() for row in zip(*table.values(), strict=True))
