"""The files that record what studies have asked for, beside their results.

A plan lists the runs that one study set out to do, so that `pyqad status` can count those that are left. An "asked"
file says which definitions of its models, and which versions of its data, a study used. Those that were asked for
last are the newest.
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
    def of(cls, identity: Identity) -> PlannedRun:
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
    "versions",
    ("stamp", "column", "name", "version"),
    "It told which versions of models and data are the newest. Delete it, and run your latest study again.",
)


def write_plan(folder: Path, name: str, runs: Sequence[PlannedRun]) -> None:
    """Write a study's plan, in place of any earlier plan with the same name."""
    _PLAN.write(folder, name, runs)


def read_plans(folder: Path) -> dict[str, pd.DataFrame]:
    """Return the runs of each plan in the folder, by the name of its file."""
    # Older plans have no column `definition`.
    return {path.name: pd.DataFrame({"definition": ""} | table) for path, table in _PLAN.read_all(folder).items()}


def mark_newest(folder: Path, definitions: Mapping[str, str], data: Mapping[str, str]) -> None:
    """Record that these definitions of models, and these versions of data sets, are now the newest of their names."""
    wanted = {("definition", name): each for name, each in definitions.items()}
    wanted |= {("data", name): each for name, each in data.items()}
    asked = _read_asked(folder)
    newest = {(column, name): version for _, column, name, version in asked}
    if changed := [(*key, version) for key, version in wanted.items() if newest.get(key) != version]:
        # The stamp is later than all that the folder has seen, whatever this machine's clock says. The clock only
        # matters for the order of studies whose folders are joined afterwards.
        stamp = max(time.time_ns(), asked[-1][0] + 1 if asked else 0)
        _ASKED.write(folder, digest(stamp, changed), [(stamp, *each) for each in changed])


def with_ages(folder: Path, runs: pd.DataFrame) -> pd.DataFrame:
    """Add `definition_age` and `data_age`: how many other versions were asked for after the one that a run has."""
    newest_first: dict[tuple[str, str], list[str]] = {}
    for _, column, name, version in reversed(_read_asked(folder)):
        if version not in newest_first.setdefault((column, name), []):
            newest_first[column, name].append(version)
    for column, names in (("definition", "modelname"), ("data", "dataset")):
        ages = np.zeros(len(runs), int)
        for (name, version), rows in runs.groupby([names, column]).indices.items():
            order = newest_first.get((column, name), [])
            ages[rows] = order.index(version) if version in order else len(order)
        runs = runs.assign(**{f"{column}_age": ages})
    return runs


def _read_asked(folder: Path) -> list[tuple[int, str, str, str]]:
    """Return the stamp, the column, the name and the version of every request, the oldest first."""
    return sorted(row for table in _ASKED.read_all(folder).values() for row in zip(*table.values(), strict=True))
