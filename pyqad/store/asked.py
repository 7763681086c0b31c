"""The order in which studies have asked for the definitions of each model. The last one asked for is the newest."""

import time
import warnings
from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from pyqad.digests import digest
from pyqad.files import checked_hdf5, hdf5_image, write_atomically
from pyqad.store.reading import read_files
from pyqad.store.tables import decoded, encoded, read_columns, write_columns

FORMAT = "pyqad-asked"
VERSION = 1
PATTERN = "asked-*.h5"
COLUMNS = ("stamp", "modelname", "definition")


def ask_for(folder: Path, definitions: Mapping[str, str]) -> None:
    """Make these the newest definitions of their models, which are given by name."""
    asked = _read_asked(folder)
    newest = {model: definition for _, model, definition in asked}
    if changed := {model: each for model, each in definitions.items() if newest.get(model) != each}:
        # Later than all that the folder has seen, whatever this machine's clock says. The clock only orders
        # the studies of folders that are joined afterwards.
        stamp = max(time.time_ns(), asked[-1][0] + 1 if asked else 0)
        columns = encoded([stamp] * len(changed)), encoded(list(changed)), encoded(list(changed.values()))

        def fill(file: h5py.File) -> None:
            write_columns(file, "definitions", dict(zip(COLUMNS, columns, strict=True)))

        write_atomically(folder / PATTERN.replace("*", digest(stamp, changed)), hdf5_image(FORMAT, VERSION, fill))


def with_ages(folder: Path, runs: pd.DataFrame) -> pd.DataFrame:
    """Add `definition_age`: how many other definitions of the run's model have been asked for since its own."""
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
    """Stamps, models and definitions, the oldest first."""

    def read(path: Path) -> list[tuple[int, str, str]]:
        with checked_hdf5(path, FORMAT, VERSION) as file:
            return list(zip(*map(decoded, read_columns(file, "definitions").values()), strict=True))

    files, damaged = read_files(folder, PATTERN, read)
    for error in damaged.values():
        advice = "It told which definition of a model is the newest. Delete it, and run your latest study again"
        warnings.warn(f"{error}. {advice}.", stacklevel=4)
    return sorted(row for rows in files.values() for row in rows)
