"""A results folder as a whole. Many processes may read it, add to it and merge its files at once, without locks."""

import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.errors import describe
from pyqad.evaluation.records import COLUMNS, Record, precedence
from pyqad.evaluation.versions import newest_runs
from pyqad.files import ASIDE_SUFFIX, DamagedFileError, OtherFormatError
from pyqad.store.pieces import PATTERN, Columns, as_texts, concatenated, read_records, read_table, write_piece
from pyqad.store.plans import PlannedRun, read_plans, with_ages
from pyqad.store.reading import listed, patiently, read_files

DAMAGED_SUFFIX = ".damaged"
ALWAYS_MERGED_BYTES = 1 << 20  # a smaller file takes part in every merge
MERGE_BELOW_BYTES = 32 << 20  # a larger file is never merged
ABANDONED_SECONDS = 24 * 3600  # this is far longer than any write, and than any disagreement between clocks
PIECES_BETWEEN_MERGES = 200
ORDER = ["dataset", "modelname", "interval", "parameters", "seed", "run_id"]
METHOD = ["modelname", "interval"]


def read_results(folder: str | PathLike[str], *, verify: bool = False) -> pd.DataFrame:
    """Read the table of all runs in a results folder.

    This imports neither torch nor Julia, and it is safe while studies are writing to the folder. A damaged file gives
    a warning, and its runs are left out.

    Parameters
    ----------
    folder : str or path
        The results folder, as given to `study`.
    verify : bool, default=False
        Whether to read the raw scores too, so that damage anywhere in a file is found. This is slower.

    Returns
    -------
    DataFrame
        One row for each run, failed ones included. The main columns are `modelname`, `interval`, `dataset`, `seed`,
        `parameters`, `status`, `error`, `run_id`, and metrics such as `val_auc` and `tst_auc`. docs/results.md lists
        them all. Runs of a model's older definitions are included, and have a `definition_age` above 0.

    Examples
    --------
    >>> import pyqad
    >>> _ = pyqad.study("wine", datasets="sklearn-wine", models="knn", samples=1, seeds=2, workers=1, progress=False)
    >>> pyqad.read_results("wine")[["modelname", "dataset", "seed", "status"]]
      modelname       dataset  seed status
    0       KNN  sklearn-wine     1     ok
    1       KNN  sklearn-wine     2     ok
    """
    return _joined(Path(folder), _read_all(Path(folder), partial(read_table, verify=verify)))


def read_arrays(folder: str | PathLike[str], run_ids: Iterable[str]) -> dict[str, dict[str, NDArray]]:
    """Read the raw scores, the labels and the training histories of some runs.

    Parameters
    ----------
    folder : str or path
        The results folder, as given to `study`.
    run_ids : str or list of str
        The runs, by their values in the column `run_id` of `read_results`.

    Returns
    -------
    dict of dict of ndarray
        The vectors by run id and then by name. `tr_scores`, `val_scores` and `tst_scores` hold the anomaly scores of
        the training, validation and test rows, and `tr_labels`, `val_labels` and `tst_labels` are 1 for anomalies.
        The names of training curves begin with `history.`. A run that failed before it gave scores has no vectors.

    Raises
    ------
    KeyError
        If the folder lacks one of the runs.

    Examples
    --------
    >>> import pyqad
    >>> runs = pyqad.study("iris", datasets="sklearn-iris", models="knn", seeds=1, workers=1, progress=False)
    >>> arrays = pyqad.read_arrays("iris", runs["run_id"])
    >>> arrays[runs["run_id"][0]]["tst_scores"].shape
    (45,)
    """
    wanted = frozenset([run_ids] if isinstance(run_ids, str) else run_ids)
    records = _distinct(r for piece in _read_all(Path(folder), partial(read_records, run_ids=wanted)) for r in piece)
    arrays = {record.row["run_id"]: record.arrays for record in records}
    if missing := wanted - arrays.keys():
        raise KeyError(f"{folder} has no run {min(missing)}")
    return arrays


class Status(NamedTuple):
    """How far the studies of a folder have come.

    Attributes
    ----------
    counts : DataFrame
        The numbers of runs that are `done`, `failed` and `left`, by data set, model and interval.
    failures : Series
        The number of failed runs by model and reason, the most frequent first.
    left_by_plan : dict
        The number of runs that each study has left, by the name of its plan's file.
    notes : list of str
        Sentences about the runs of older definitions, which are not counted.
    """

    counts: pd.DataFrame
    failures: pd.Series
    left_by_plan: dict[str, int]
    notes: list[str]


def read_status(folder: str | PathLike[str]) -> Status:
    """Compare the runs that a folder has with those that its studies have planned."""
    stored, plans = read_results(folder, verify=True), read_plans(Path(folder))
    left = [runs[~runs["run_id"].isin(stored["run_id"])].assign(plan=name) for name, runs in plans.items()]
    known = stored.filter([*PlannedRun._fields, "status", "error", "data", "source"]).assign(plan="")
    runs, notes = newest_runs(with_ages(Path(folder), pd.concat([known, *left], ignore_index=True)))
    states = runs.assign(done=runs["status"] == "ok", failed=runs["status"] == "failed", left=runs["status"].isna())
    left_by_plan = runs["plan"].value_counts()
    return Status(
        states.drop_duplicates("run_id").groupby(["dataset", *METHOD])[["done", "failed", "left"]].sum(),
        runs[states["failed"]].value_counts(["modelname", "error"]),
        {name: int(left_by_plan.get(name, 0)) for name in plans},
        notes,
    )


class Store:
    """Adds runs to a results folder. Leaving its `with` block merges the files that were added.

    Parameters
    ----------
    folder : str or path
        The results folder, which is created if need be.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        if patiently(Path.is_file, self.folder):
            raise NotADirectoryError(f"{self.folder} is a file; results need a folder")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._unmerged = 0

    def __enter__(self) -> Store:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None and self._unmerged:
            self.merge()

    def intact_runs(self) -> pd.DataFrame:
        """Return the runs of all undamaged files. A damaged file is set aside, so that its runs are done again."""
        self._take_back_healthy()
        return _joined(self.folder, _read_all(self.folder, partial(read_table, verify=True), set_aside=True))

    def add(self, records: Sequence[Record]) -> None:
        """Write the records into one new file, so that either all of them are stored or none."""
        if records:
            write_piece(self.folder, records)
            self._unmerged += 1
        if self._unmerged >= PIECES_BETWEEN_MERGES:
            self.merge()

    def merge(self) -> None:
        """Join small files, which are slow to read. A file is deleted only once its runs are safe in another."""
        self._unmerged = 0
        try:
            self._remove_abandoned()
            sources: dict[Path, list[Record]] = {}
            size = 0
            for own_size, path in self._worth_merging():
                # Another process may have merged the file already. If it is damaged, readers will report that.
                with suppress(FileNotFoundError, DamagedFileError):
                    sources[path] = patiently(read_records, path)
                    size += own_size
                if size >= 3 * MERGE_BELOW_BYTES:
                    self._replace(sources)
                    sources, size = {}, 0
            self._replace(sources)
        except (OSError, MemoryError) as error:
            warnings.warn(f"the result files were not merged, and no run is lost: {describe(error)}", stacklevel=2)

    def _take_back_healthy(self) -> None:
        """Restore the files that only looked damaged because they were still being copied into the folder."""
        for path in listed(self.folder, str(Path(PATTERN).with_suffix(DAMAGED_SUFFIX))):
            with suppress(OSError, NotImplementedError):
                read_table(path, verify=True)
                if not path.with_suffix(".h5").exists():
                    path.replace(path.with_suffix(".h5"))

    def _worth_merging(self) -> list[tuple[int, Path]]:
        """Return the sizes and paths of the files to merge.

        A file waits until the smaller ones add up to half its size, so that each run is rewritten only a few times.
        """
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
        """Delete the files that a killed writer has left half written."""
        for path in listed(self.folder, f".*.h5.*{ASIDE_SUFFIX}"):
            with suppress(FileNotFoundError):
                if time.time() - patiently(Path.stat, path).st_mtime > ABANDONED_SECONDS:
                    path.unlink()

    def _replace(self, sources: dict[Path, list[Record]]) -> None:
        if len(sources) > 1:
            merged = write_piece(self.folder, _distinct(r for records in sources.values() for r in records))
            for path in sources.keys() - {merged}:
                patiently(partial(Path.unlink, missing_ok=True), path)


def _read_all[T](folder: Path, read: Callable[[Path], T], *, set_aside: bool = False) -> list[T]:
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
    """Keep the one record of each run that counts."""
    chosen: dict[str, Record] = {}
    for record in records:
        other = chosen.setdefault(record.row["run_id"], record)
        if other is not record and precedence(record.row) >= precedence(other.row):
            chosen[record.row["run_id"]] = record
    return list(chosen.values())


def _joined(folder: Path, tables: Sequence[Columns]) -> pd.DataFrame:
    """Join the tables of all files into one, which has each run once."""
    if not tables:
        return pd.DataFrame(columns=list(COLUMNS))
    columns = concatenated(tables)
    runs = pd.DataFrame({name: as_texts(each) if each.dtype.kind == "S" else each for name, each in columns.items()})
    if not runs["run_id"].is_unique:
        runs = runs.iloc[np.lexsort(precedence(runs)[::-1])].drop_duplicates("run_id", keep="last")
    runs = with_ages(folder, runs.sort_values(ORDER, ignore_index=True))
    return runs[[*COLUMNS, *sorted(set(runs) - set(COLUMNS))]]
