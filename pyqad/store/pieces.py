"""One file of the store. It is written once and never changed."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.digests import digest
from pyqad.files import checked_hdf5, hdf5_image, write_atomically, write_vector
from pyqad.records import Record

FORMAT = "pyqad-results"
VERSION = 1
PATTERN = "runs-*.h5"


def write_piece(folder: Path, records: Sequence[Record]) -> Path:
    # Named by content, so that writers that race with the same runs agree on one file.
    path = folder / PATTERN.replace("*", digest(sorted((r.row["run_id"], r.row["status"]) for r in records)))
    table = pd.DataFrame([record.row for record in records])
    columns = {name: _encoded(table[name]) for name in table}

    def fill(file: h5py.File) -> None:
        types = [(name, column.dtype) for name, column in columns.items()]
        write_vector(file, "runs", np.rec.fromarrays(list(columns.values()), types))
        arrays = file.create_group("arrays")
        for name in sorted({name for record in records for name in record.arrays}):
            vectors = [record.arrays[name] for record in records if name in record.arrays]
            write_vector(arrays, f"{name}/values", np.concatenate(vectors))
            write_vector(arrays, f"{name}/offsets", np.cumsum([0, *(len(r.arrays.get(name, ())) for r in records)]))

    write_atomically(path, hdf5_image(FORMAT, VERSION, fill))
    return path


def read_table(path: Path, *, verify: bool = False) -> pd.DataFrame:
    """The file's runs. With `verify`, the checksums of its arrays are tested too."""
    with checked_hdf5(path, FORMAT, VERSION) as file:
        if verify:
            _read_vectors(file, [])
        return _table(file)


def read_records(path: Path, run_ids: frozenset[str] | None = None) -> list[Record]:
    with checked_hdf5(path, FORMAT, VERSION) as file:
        table = _table(file)
        if run_ids is not None:
            table = table[table["run_id"].isin(run_ids)]
        if table.empty:
            return []
        return list(map(Record, table.to_dict("records"), _read_vectors(file, table.index)))


def _encoded(column: pd.Series) -> NDArray:
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy()
    return np.array([str(text).encode(errors="replace") for text in column.fillna("")], dtype="S")


def _table(file: h5py.File) -> pd.DataFrame:
    runs = file["runs"][()]
    return pd.DataFrame({name: _decoded(runs[name]) for name in runs.dtype.names})


def _decoded(column: NDArray) -> NDArray | list[str]:
    return [text.decode() for text in column.tolist()] if column.dtype.kind == "S" else column


def _read_vectors(file: h5py.File, rows: Sequence[int]) -> list[dict[str, NDArray]]:
    vectors: list[dict[str, NDArray]] = [{} for _ in rows]
    for name in file["arrays"]:
        offsets, values = (file["arrays"][name][part][()] for part in ("offsets", "values"))
        for row, arrays in zip(rows, vectors, strict=True):
            if offsets[row] < offsets[row + 1]:
                arrays[name] = values[offsets[row] : offsets[row + 1]].copy()
    return vectors
