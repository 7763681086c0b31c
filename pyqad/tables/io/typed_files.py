"""Reading the formats whose columns have types: Parquet, NumPy, MATLAB and ARFF.

Each reader yields the file as Arrow tables: at least one, which has no rows if the file has none. Its argument `step`
is a function that is given the number of columns, and returns how many rows each table should have.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from pyqad.tables.cells import check_width, positional_names, quoted_list

ChunkRows = Callable[[int], int]
Arrays = tuple[Any, NDArray | None]  # a dense or sparse matrix, and its rows' labels if it has any
# These types are rewritten for the ARFF reader. It knows no dates, and unlike Weka it cuts an integer's 1.5 to 1.
ARFF_TYPE = re.compile(r"""(?i)^(@attribute (?:"[^"]*"|'[^']*'|\S+))\s+(?:(?P<number>integer|real|numeric)|date)\b.*""")

# Weka also takes tabs or spaces between the values of a row, and the reader takes only commas.
ARFF_GAP = re.compile(r"""(?P<quoted>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\s*,\s*|\s+""")


def parquet_tables(path: Path, step: ChunkRows) -> Iterator[pa.Table]:
    """Read a Parquet file."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        yield from map(pa.table, file.iter_batches(step(len(file.schema_arrow))))
        if not file.metadata.num_rows:
            yield file.schema_arrow.empty_table()


def numpy_tables(path: Path, step: ChunkRows) -> Iterator[pa.Table]:
    """Read an .npy or .npz file. Labels, if it has any, become the column "y"."""
    return _array_tables(path, step, _numpy_arrays)


def matlab_tables(path: Path, step: ChunkRows) -> Iterator[pa.Table]:
    """Read a .mat file. Labels, if it has any, become the column "y"."""
    return _array_tables(path, step, _matlab_arrays)


def _array_tables(path: Path, step: ChunkRows, load: Callable[[Path], Arrays]) -> Iterator[pa.Table]:
    try:
        X, y = load(path)
        if X.ndim not in (1, 2) or 0 in X.shape[1:] or X.dtype.hasobject or X.dtype.kind == "c":
            raise ValueError(f"it has one of shape {X.shape} and type {X.dtype}")
        if y is not None and (len(y) != X.shape[0] or y.dtype.hasobject):
            raise ValueError(f"X has {X.shape[0]:,} rows, and y has {len(y):,} labels of type {y.dtype}")
    except ValueError as error:
        raise ValueError(f"{path} must hold an array of rows × columns, with no objects: {error}") from error
    width = len(X.dtype.names) if X.dtype.names else int(np.prod(X.shape[1:]))
    check_width(width, str(path))
    for start in range(0, max(1, X.shape[0]), step(width)):
        rows = slice(start, start + step(width))
        part = X[rows].toarray() if sparse.issparse(X) else X[rows]
        if part.dtype.names:
            columns = {name: part[name] for name in part.dtype.names}
        else:
            columns = dict(zip(positional_names(width), part.reshape(len(part), width).T, strict=True))
        columns |= {} if y is None else {"y": y[rows]}
        table = pa.table({name: column.astype(column.dtype.newbyteorder("=")) for name, column in columns.items()})
        if isinstance(X, np.memmap):
            X, y = load(path)  # mapping the file anew frees the memory of the rows that were read
        yield table


def _rows_and_labels(names: Iterable[str], read: Callable[[str], Any]) -> Arrays:
    """Choose among a file's arrays: its only one, or else `X` and perhaps the labels `y`, in either letter case."""
    names = list(names)
    rows = next((name for name in ("X", "x") if name in names), names[0] if len(names) == 1 else None)
    if rows is None:
        raise ValueError(f"it holds {quoted_list(names) or 'nothing'}, and none is named X")
    labels = next((read(name) for name in ("y", "Y") if name in names and name != rows), None)
    labels = labels.toarray() if labels is not None and sparse.issparse(labels) else labels
    return read(rows), None if labels is None else labels.ravel()


def _numpy_arrays(path: Path) -> Arrays:
    loaded = np.load(path, mmap_mode="r")
    if not isinstance(loaded, np.lib.npyio.NpzFile):
        return loaded, None
    with loaded as archive:
        if {"format", "shape", "data"} <= set(archive.files):  # as SciPy saves a sparse matrix
            return sparse.load_npz(path).tocsr(), None
        return _rows_and_labels(archive.files, archive.__getitem__)


def _matlab_arrays(path: Path) -> Arrays:
    import h5py
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        if h5py.is_hdf5(path):  # MATLAB's format 7.3 is HDF5
            with h5py.File(path, "r", locking=False) as file:
                X, y = _rows_and_labels(_variables(file), lambda name: _hdf5_array(file[name]))
        else:
            with path.open("rb") as stream:
                variables = loadmat(stream, spmatrix=False)
            X, y = _rows_and_labels(_variables(variables), variables.__getitem__)
    except (MatReadError, OSError, IndexError, TypeError) as error:
        raise ValueError(f"it is damaged, or is no MATLAB file ({error})") from error
    return X.tocsr() if sparse.issparse(X) else X, y


def _variables(file: Mapping[str, Any]) -> list[str]:
    return [name for name in file if not name.startswith(("__", "#"))]


def _hdf5_array(node: Any) -> Any:
    """Read a MATLAB variable. MATLAB stores an array column after column, so HDF5 sees it transposed."""
    if "MATLAB_sparse" in node.attrs:
        shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
        return sparse.csc_array(tuple(np.asarray(node.get(part, [])) for part in ("data", "ir", "jc")), shape)
    if not hasattr(node, "shape") or "MATLAB_object_decode" in node.attrs:
        raise ValueError(f"{node.name[1:]} is no matrix")
    return node[()].T


def arff_tables(lines: Iterable[str], source: str, step: ChunkRows) -> Iterator[pa.Table]:
    """Read the `lines` of an ARFF file, which messages call `source`. Nominal attributes become categories.

    This uses scikit-learn's reader, because SciPy's takes neither text nor sparse rows.
    """
    from pyqad.sklearn_private import arff  # scikit-learn is slow to import

    number = 0

    def plain() -> Iterator[str]:
        nonlocal number
        for line in lines:
            number += 1
            if (line := line.strip()).startswith("@"):
                if line.lower() == "@attribute":  # the reader would fail on this without saying where
                    raise arff.BadAttributeFormat
                line = re.sub(r"^(?i:@relation).*", "@relation table", re.sub(r"\s+", " ", line, count=1))
                line = ARFF_TYPE.sub(lambda found: f"{found[1]} {'real' if found['number'] else 'string'}", line)
            elif not line.startswith(("%", "{")) and ("\t" in line or "," not in line):
                line = ARFF_GAP.sub(lambda found: found["quoted"] or ",", line)
            yield line

    try:
        content = arff.load(plain(), return_type=arff.DENSE_GEN)
        attributes = content["attributes"]
        check_width(len(attributes), source)
        kinds = {"REAL": pa.float64(), "STRING": pa.string()}
        nominal = pa.dictionary(pa.int32(), pa.string())
        schema = pa.schema([(name, kinds.get(str(kind), nominal)) for name, kind in attributes])
        yielded = False
        while rows := list(islice(content["data"], step(len(schema)))):
            yield pa.table(list(map(list, zip(*rows, strict=True))), schema=schema)
            yielded = True
        if not yielded:
            yield schema.empty_table()
    except arff.ArffException as error:
        cause = re.sub(r",? (?:at|in) line %d\.?", "", error.message or "")[:200]
        raise ValueError(f"{source}, line {number} is not valid ARFF: {cause}") from error
