"""The runs that a study set out to do, recorded beside its results."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd

from pyqad.files import checked_hdf5, hdf5_image, write_atomically
from pyqad.store.reading import read_files
from pyqad.store.tables import decoded, encoded, read_columns, write_columns

FORMAT = "pyqad-plan"
VERSION = 1
PATTERN = "plan-*.h5"


class PlannedRun(NamedTuple):
    dataset: str
    modelname: str
    interval: str
    run_id: str  # a stand-in that no run has, while a search has yet to choose the configuration
    definition: str


def write_plan(folder: Path, name: str, runs: Sequence[PlannedRun], request: str = "") -> None:
    """`request` is a digest by which `requested_runs` finds these runs again."""

    def fill(file: h5py.File) -> None:
        file.attrs["request"] = np.bytes_(request)
        columns = map(encoded, zip(*runs, strict=True))
        write_columns(file, "runs", dict(zip(PlannedRun._fields, columns, strict=True)))

    write_atomically(folder / PATTERN.replace("*", name), hdf5_image(FORMAT, VERSION, fill))


def read_plans(folder: Path) -> dict[str, pd.DataFrame]:
    """Each plan's runs, by the name of its file."""

    def read(path: Path) -> pd.DataFrame:
        with checked_hdf5(path, FORMAT, VERSION) as file:
            columns = {name: decoded(column) for name, column in read_columns(file, "runs").items()}
            return pd.DataFrame({"definition": ""} | columns)  # optional in a file

    plans, damaged = read_files(folder, PATTERN, read)
    for error in damaged.values():
        warnings.warn(f"{error}. Its study writes it again.", stacklevel=2)
    return {path.name: runs for path, runs in plans.items()}


def requested_runs(folder: Path, request: str) -> set[str] | None:
    def read(path: Path) -> set[str]:
        with checked_hdf5(path, FORMAT, VERSION) as file:
            is_wanted = file.attrs["request"] == request.encode()
            return set(decoded(read_columns(file, "runs")["run_id"])) if is_wanted else set()

    if not (request and folder.exists()):
        return None
    return next(filter(None, read_files(folder, PATTERN, read)[0].values()), None)
