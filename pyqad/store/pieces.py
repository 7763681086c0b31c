"""One file of runs. It is written once and never changed."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from pyqad.digests import digest
from pyqad.evaluation.records import LIMIT_COLUMNS, VERSION_COLUMNS, Record
from pyqad.files import checked_hdf5, hdf5_image, write_atomically, write_vector
from pyqad.store.tables import Columns, decoded, encoded, read_columns, write_columns

FORMAT = "pyqad-results"
VERSION = 1
PATTERN = "runs-*.h5"
# The columns that a file may lack, with what its runs then have.
OPTIONAL = {
    "retries": 0,
    **dict.fromkeys(LIMIT_COLUMNS, np.nan),
    **dict.fromkeys(("definition", *VERSION_COLUMNS), b""),
}


def write_piece(folder: Path, records: Sequence[Record]) -> Path:
    rows = [record.row for record in records]
    # Named by content, so that writers that race with the same runs agree on one file.
    path = folder / PATTERN.replace("*", digest(sorted((r["run_id"], r["status"], r["retries"]) for r in rows)))
    names = dict.fromkeys(name for row in rows for name in row)

    def fill(file: h5py.File) -> None:
        write_columns(file, "runs", {name: encoded([row.get(name) for row in rows]) for name in names})
        arrays = file.create_group("arrays")
        for name in sorted({name for record in records for name in record.arrays}):
            vectors = [record.arrays[name] for record in records if name in record.arrays]
            write_vector(arrays, f"{name}/values", np.concatenate(vectors))
            write_vector(arrays, f"{name}/offsets", np.cumsum([0, *(len(r.arrays.get(name, ())) for r in records)]))

    write_atomically(path, hdf5_image(FORMAT, VERSION, fill))
    return path


def read_table(path: Path, *, verify: bool = False) -> Columns:
    """The file's runs. With `verify`, the checksums of its arrays are tested too."""
    with checked_hdf5(path, FORMAT, VERSION) as file:
        if verify:
            _read_vectors(file, [])
        return _table(file)


def read_records(path: Path, run_ids: frozenset[str] | None = None) -> list[Record]:
    with checked_hdf5(path, FORMAT, VERSION) as file:
        table = _table(file)
        wanted = [i for i, run_id in enumerate(decoded(table["run_id"])) if run_ids is None or run_id in run_ids]
        if not wanted:
            return []
        rows = zip(*(decoded(column[wanted]) for column in table.values()), strict=True)
        return list(map(Record, (dict(zip(table, row, strict=True)) for row in rows), _read_vectors(file, wanted)))


def _table(file: h5py.File) -> Columns:
    table = read_columns(file, "runs")
    return table | {name: np.full(len(table["run_id"]), blank) for name, blank in OPTIONAL.items() if name not in table}


def _read_vectors(file: h5py.File, rows: Sequence[int]) -> list[dict[str, NDArray]]:
    vectors: list[dict[str, NDArray]] = [{} for _ in rows]
    for name in file["arrays"]:
        offsets, values = (file[f"arrays/{name}/{part}"][()] for part in ("offsets", "values"))
        for row, arrays in zip(rows, vectors, strict=True):
            if offsets[row] < offsets[row + 1]:
                arrays[name] = values[offsets[row] : offsets[row + 1]].copy()
    return vectors
