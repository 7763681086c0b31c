"""A folder of pieces that many processes may read, add to and merge at once, with no locks."""

import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.errors import describe
from pyqad.evaluation.records import COLUMNS, Record, precedence
from pyqad.files import ASIDE_SUFFIX, DamagedFileError, OtherFormatError
from pyqad.store.asked import with_ages
from pyqad.store.pieces import PATTERN, read_records, read_table, write_piece
from pyqad.store.reading import listed, patiently, read_files
from pyqad.store.tables import Columns, as_texts, concatenated

T = TypeVar("T")
DAMAGED_SUFFIX = ".damaged"
ALWAYS_MERGED_BYTES = 1 << 20
MERGE_BELOW_BYTES = 32 << 20
ABANDONED_SECONDS = 24 * 3600  # far beyond any write, and any disagreement of clocks
PIECES_BETWEEN_MERGES = 200
ORDER = ["dataset", "modelname", "interval", "parameters", "seed", "run_id"]


def read_results(folder: str | PathLike[str], *, verify: bool = False) -> pd.DataFrame:
    """One row per run, failed ones included. docs/results.md lists the columns.

    The runs of a model's older definitions are among them, with a `definition_age` above 0.
    With `verify`, the raw scores are read too, and runs whose file has any damage are left out.
    """
    return _joined(Path(folder), _read_all(Path(folder), partial(read_table, verify=verify)))


def read_arrays(folder: str | PathLike[str], run_ids: Iterable[str]) -> dict[str, dict[str, NDArray]]:
    """The raw scores, labels and training history of these runs, by run_id and then by name."""
    wanted = frozenset([run_ids] if isinstance(run_ids, str) else run_ids)
    records = _distinct(r for piece in _read_all(Path(folder), partial(read_records, run_ids=wanted)) for r in piece)
    arrays = {record.row["run_id"]: record.arrays for record in records}
    if missing := wanted - arrays.keys():
        raise KeyError(f"{folder} has no run {min(missing)}")
    return arrays


class Store:
    """The writing side. Leaving its `with` block merges what was added."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        if patiently(Path.is_file, self.folder):
            raise NotADirectoryError(f"{self.folder} is a file; results need a folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._unmerged = 0

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None and self._unmerged:
            self.merge()

    def intact_runs(self) -> pd.DataFrame:
        """The runs that are whole. A damaged file is named and set aside, so that its runs are done again."""
        self._take_back_healthy()
        return _joined(self.folder, _read_all(self.folder, partial(read_table, verify=True), set_aside=True))

    def add(self, records: Sequence[Record]) -> None:
        if records:
            write_piece(self.folder, records)
            self._unmerged += 1
        if self._unmerged >= PIECES_BETWEEN_MERGES:
            self.merge()

    def merge(self) -> None:
        """Join small files, which are slow to read. A file goes only once its runs are safe in another."""
        self._unmerged = 0
        try:
            self._remove_abandoned()
            sources: dict[Path, list[Record]] = {}
            size = 0
            for own_size, path in self._worth_merging():
                with suppress(FileNotFoundError, DamagedFileError):  # merged by another, or for readers to name
                    sources[path] = patiently(read_records, path)
                    size += own_size
                if size >= 3 * MERGE_BELOW_BYTES:
                    self._replace(sources)
                    sources, size = {}, 0
            self._replace(sources)
        except (OSError, MemoryError) as error:
            warnings.warn(f"the result files were not merged, and no run is lost: {describe(error)}", stacklevel=2)

    def _take_back_healthy(self) -> None:
        """A file that was still being copied into the folder looked damaged, and is whole by now."""
        for path in listed(self.folder, str(Path(PATTERN).with_suffix(DAMAGED_SUFFIX))):
            with suppress(OSError, NotImplementedError):
                read_table(path, verify=True)
                if not path.with_suffix(".h5").exists():
                    path.replace(path.with_suffix(".h5"))

    def _worth_merging(self) -> list[tuple[int, Path]]:
        """A file waits until smaller ones add up to half its size, so that a run is rewritten only a few times."""
        files = []
        for path in listed(self.folder, PATTERN):
            with suppress(FileNotFoundError):
                files.append((patiently(Path.stat, path).st_size, path))
        chosen, total = [], 0
        for size, path in sorted(files):
            if size < min(max(ALWAYS_MERGED_BYTES, 2 * total), MERGE_BELOW_BYTES):
                chosen.append((size, path))
            total += size
        return chosen

    def _remove_abandoned(self) -> None:
        """What a killed writer left half written."""
        for path in listed(self.folder, f".*.h5.*{ASIDE_SUFFIX}"):
            with suppress(FileNotFoundError):
                if time.time() - patiently(Path.stat, path).st_mtime > ABANDONED_SECONDS:
                    path.unlink()

    def _replace(self, sources: dict[Path, list[Record]]) -> None:
        if len(sources) > 1:
            merged = write_piece(self.folder, _distinct(r for records in sources.values() for r in records))
            for path in sources.keys() - {merged}:
                patiently(partial(Path.unlink, missing_ok=True), path)


def _read_all(folder: Path, read: Callable[[Path], T], *, set_aside: bool = False) -> list[T]:
    pieces, damaged = read_files(folder, PATTERN, read)
    for path, error in damaged.items():
        if isinstance(error, OtherFormatError):
            warnings.warn(f"{error}. It is ignored.", stacklevel=3)
            continue
        warnings.warn(f"{error}. Its runs count as missing, and a study does them again.", stacklevel=3)
        if set_aside:
            with suppress(FileNotFoundError):
                patiently(partial(Path.replace, target=path.with_suffix(DAMAGED_SUFFIX)), path)
    return list(pieces.values())


def _distinct(records: Iterable[Record]) -> list[Record]:
    chosen: dict[str, Record] = {}
    for record in records:
        other = chosen.setdefault(record.row["run_id"], record)
        if other is not record and precedence(record.row) >= precedence(other.row):
            chosen[record.row["run_id"]] = record
    return list(chosen.values())


def _joined(folder: Path, tables: Sequence[Columns]) -> pd.DataFrame:
    if not tables:
        return pd.DataFrame(columns=list(COLUMNS))
    columns = concatenated(tables)
    runs = pd.DataFrame({name: as_texts(each) if each.dtype.kind == "S" else each for name, each in columns.items()})
    if not runs["run_id"].is_unique:
        runs = runs.iloc[np.lexsort(precedence(runs)[::-1])].drop_duplicates("run_id", keep="last")
    runs = with_ages(folder, runs.sort_values(ORDER, ignore_index=True))
    return runs[[*COLUMNS, *sorted(set(runs) - set(COLUMNS))]]
