"""Loading the data sets that a study is asked for, whether they are given by name, as table files or as arrays."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from pyqad.data.benchmarks import COLLECTIONS
from pyqad.data.bundled import BUNDLED
from pyqad.data.datasets import Dataset, load_collection, load_named

TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".gz", ".arff"),
    *(".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"),
    *(".parquet", ".pq", ".npy", ".npz", ".mat"),
)


def load_dataset(
    name: str | PathLike[str], data: str | PathLike[str] | None = None, label: str | None = None
) -> Dataset:
    """Load a benchmark data set by its name, or make a data set from a table file.

    A name is looked up first in the folder `data`, and then among the bundled sets: "sklearn-cancer",
    "sklearn-digits", "sklearn-iris", "sklearn-wine" and "flower". Without a folder, the name may also be one of the 32
    Loda sets, or a set of OddBench, OvRBench or ADBench, which is then downloaded once into your cache folder.

    Parameters
    ----------
    name : str or path
        The name of a data set in any letter case, or the path of a table file such as "sales.csv".
    data : str or path, default=None
        A folder of data sets in Loda's layout. Each has a subfolder with `normal.txt`, and with `easy.txt` or
        `medium.txt` for its anomalies. It may also hold the .npz files of one of the other collections. A table file
        that is not found where its path says is looked for here too.
    label : str, default=None
        The column of a table file that marks its anomalies. Without one, all rows count as normal, and the anomalies
        are drawn by `uniform_anomalies`. "none" confirms that no column is a label.

    Returns
    -------
    Dataset
        The normal and the anomalous rows, in their own units.

    Examples
    --------
    >>> import pyqad
    >>> iris = pyqad.load_dataset("sklearn-iris")
    >>> iris.normal.shape, iris.anomalous.shape
    ((100, 4), (50, 4))
    """
    if not _is_table_file(name):
        return load_named(str(name), data)
    from pyqad.studies.table_sets import read_study_set  # the readers of tables are slow to import

    path = Path(str(name).strip())
    normal, anomalous = read_study_set(path if data is None or path.exists() else Path(data) / path, label)
    return Dataset.unlabelled(path.stem, normal) if anomalous is None else Dataset(path.stem, normal, anomalous)


def load_datasets(
    wanted: Iterable[str | Dataset] | None, data: str | PathLike[str] | None, label: str | None = None
) -> list[Dataset]:
    """Load all the data sets of a study.

    Parameters
    ----------
    wanted : list of str, path or Dataset, or None
        Anything that `load_dataset` takes, and `Dataset` objects. "all" means every set in `data`, or every Loda set
        if there is no folder. None means every set in `data`, or the bundled sets if there is no folder. The name
        of a collection, such as "oddbench", means all of its sets.
    data : str or path or None
        A folder of data sets.
    label : str, default=None
        The column of the table files that marks their anomalies.

    Returns
    -------
    list of Dataset
        The data sets in the given order. One that is named twice appears once.
    """
    if wanted is None:
        wanted = list(BUNDLED) if data is None else ["all"]
    wanted = list(wanted)
    if label is not None and not any(map(_is_table_file, wanted)):
        raise ValueError("a label column is only for data sets that are files, such as --datasets my.csv")
    datasets: dict[str, Dataset] = {}
    for entry in wanted:
        name = entry.strip().lower() if isinstance(entry, str) else ""
        for each in load_collection(name, data) if name in ("all", *COLLECTIONS) else [entry]:
            dataset = each if isinstance(each, Dataset) else load_dataset(each, data, label)
            if datasets.setdefault(dataset.name, dataset).digest != dataset.digest:
                raise ValueError(f"two different data sets are named {dataset.name!r}")
    return list(datasets.values())


def _is_table_file(name: object) -> bool:
    return isinstance(name, PathLike) or (isinstance(name, str) and Path(name.strip()).suffix.lower() in TABLE_SUFFIXES)
