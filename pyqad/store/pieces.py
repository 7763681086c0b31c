"""One file of the store. It is written once and never changed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyqad.digests import digest
from pyqad.files import new_hdf5
from pyqad.records import Record

FORMAT = "pyqad-results"
VERSION = 1
PATTERN = "runs-*.h5"
CHUNK_BYTES = 1 << 20


class DamagedFileError(OSError):
    """The file's content is not what was written."""


def write_piece(folder: Path, records: Sequence[Record]) -> Path:
    # Named by content, so that writers that race with the same runs agree on one file.
    path = folder / PATTERN.replace("*", digest(sorted((r.row["run_id"], r.row["status"]) for r in records)))
    table = pd.DataFrame([record.row for record in records])
    columns = {name: _encoded(table[name]) for name in table}
    with new_hdf5(path) as file:
        # Fixed-length text throughout: HDF5 keeps variable-length text in a heap that has no checksum.
        file.attrs.update(format=np.bytes_(FORMAT), version=VERSION)
        _write(
            file, "runs", np.rec.fromarrays(list(columns.values()), [(name, c.dtype) for name, c in columns.items()])
        )
        arrays = file.create_group("arrays")
        for name in sorted({name for record in records for name in record.arrays}):
            lengths = [len(record.arrays.get(name, ())) for record in records]
            _write(arrays, f"{name}/offsets", np.cumsum([0, *lengths]))
            _write(
                arrays,
                f"{name}/values",
                np.concatenate([r.arrays[name] for r in records if name in r.arrays]),
            )
    return path


def read_table(path: Path, *, verify: bool = False) -> pd.DataFrame:
    """The file's runs. With `verify`, the checksums of its arrays are tested too."""
    with _opened(path) as file:
        if verify:
            _read_vectors(file, [])
        return _table(file)


def read_records(path: Path, run_ids: frozenset[str] | None = None) -> list[Record]:
    with _opened(path) as file:
        table = _table(file)
        if run_ids is not None:
            table = table[table["run_id"].isin(run_ids)]
        if table.empty:
            return []
        return list(map(Record, table.to_dict("records"), _read_vectors(file, table.index)))


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            if (version := file.attrs["version"]) > VERSION:
                raise NotImplementedError(
                    f"{path} has format version {version}, and this pyqad reads up to {VERSION}; upgrade pyqad"
                )
            yield file
    except NotImplementedError:
        raise
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        if getattr(error, "errno", None):  # the system's complaint, not the file's fault
            raise
        raise DamagedFileError(f"{path} is damaged: {error}") from error


def _write(group: h5py.Group, name: str, values: NDArray) -> None:
    if len(values):
        pieces = 1 + values.nbytes // CHUNK_BYTES
        group.create_dataset(name, data=values, chunks=(-(-len(values) // pieces),), fletcher32=True)
    else:
        group.create_dataset(name, data=values)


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
