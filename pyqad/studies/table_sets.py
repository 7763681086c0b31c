"""Reading a user's file as a data set for a study."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pyqad.tables.cells import Cells, quoted_list
from pyqad.tables.io.reading import TableFile
from pyqad.tables.preprocessing import DONORS, CategoryEncoder, GapFiller
from pyqad.tables.schema import roles
from pyqad.tables.schema.columns import Schema
from pyqad.tables.schema.labels import read_labels

NO_LABEL = "none"


def read_study_set(path: Path, label: str | None) -> tuple[NDArray, NDArray | None]:
    """Read a table as complete rows of numbers, split into the normal and the anomalous ones.

    Parameters
    ----------
    path : Path
        The file, in any format that `pyqad fit` reads.
    label : str or None
        The column that marks anomalies, or "column=value". "none" says that no column does. With None, a column that
        looks like a label is an error, so that it never becomes a feature by mistake.

    Returns
    -------
    normal : ndarray of shape (rows, features)
        The normal rows. If the table has categories or gaps, some are used up to encode and fill those.
    anomalous : ndarray of shape (rows, features) or None
        The anomalies, or None if there is no label.

    Examples
    --------
    >>> _ = Path("parts.csv").write_text("width,faulty\\n1.5,no\\n1.6,no\\n9.0,yes\\n")
    >>> read_study_set(Path("parts.csv"), "faulty")[1]
    array([[9.]])
    """
    cells = TableFile(path).read()
    if label is None or (label.lower() == NO_LABEL and not cells.find(label)):
        schema, labels = _unlabelled_schema(cells, sure=label is not None), None
    else:
        name, labels = read_labels(cells, label)
        if np.isnan(labels).any():
            place = cells.place(int(np.isnan(labels).argmax()), name)
            raise ValueError(f"{place} has no label; if such rows are normal, give --label {name}=VALUE")
        if not 0 < labels.sum() < len(labels):
            raise ValueError(f"{path}: {name!r} must mark both normal rows and anomalies")
        schema = Schema.infer(cells, {roles.LABEL: [name]})
    if unused := [c.name for c in schema.columns if c.role not in (*roles.FEATURES, roles.LABEL)]:
        warnings.warn(
            f"{path}: {quoted_list(unused)} are not used as features: they are identifiers, dates, labels or empty",
            stacklevel=2,
        )
    schema = replace(schema, derived=())
    X, levels = schema.matrix(cells)[:, schema.order], schema.levels[schema.order]
    anomalous = np.zeros(len(X), bool) if labels is None else labels == 1
    if levels.any() or np.isnan(X).any():
        X, remaining = _encoded(X, levels, np.flatnonzero(~anomalous), path)
        anomalous = anomalous[remaining]
    return X[~anomalous], None if labels is None else X[anomalous]


def _unlabelled_schema(cells: Cells, sure: bool) -> Schema:
    """Infer the schema of a table with no label. `sure` says that the user has confirmed that it has none."""
    schema = Schema.infer(cells, {})
    suspects = schema.names([roles.LIKELY_LABEL])
    if sure:
        return Schema.infer(cells, {roles.CATEGORY: suspects}) if suspects else schema
    if suspects:
        raise ValueError(
            f"{cells.source}: {suspects[0]!r} looks like a label; give --label {suspects[0]}, "
            f"or --label {NO_LABEL} if it is a feature"
        )
    columns = zip(schema.names(roles.FEATURES), schema.matrix(cells).T, strict=False)
    if binary := [name for name, column in columns if len(np.unique(column[~np.isnan(column)])) == 2]:
        warnings.warn(
            f"{cells.source}: the two-valued {quoted_list(binary)} will be learnt from, and the anomalies are "
            f"artificial; if one is the label, give it with --label, and otherwise --label {NO_LABEL}",
            stacklevel=2,
        )
    return schema


def _encoded(X: NDArray, levels: NDArray, normal: NDArray, path: Path) -> tuple[NDArray, NDArray]:
    """Encode the categories and fill the gaps. Return the rows that remain for the study, and their indices.

    Every row of a study is a test row in some split, and must not shape the others. So the codes and the fills are
    learnt from normal rows that are set aside, and that belong to no split.
    """
    aside = np.random.default_rng(0).permutation(normal)[: min(len(normal) // 5, 2 * DONORS)]
    if len(aside) < 2:
        raise ValueError(f"{path} has {len(normal)} normal rows; with categories or missing cells a study needs 10")
    warnings.warn(
        f"{path}: {len(aside)} normal rows serve to encode categories and fill missing cells, and are in no split",
        stacklevel=2,
    )
    encoder, remaining = CategoryEncoder.fit(X[aside], levels), np.setdiff1d(np.arange(len(X)), aside)
    codes, surprise = encoder.encode(X)
    filled = GapFiller.fit(codes[aside]).fill(codes[remaining])
    return np.hstack([filled, surprise[remaining][:, levels > 0]]), remaining
