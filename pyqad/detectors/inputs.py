"""Checking the tables that detectors are given."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

FLOATS = (np.float64, np.float32)
MAX_SPARSE_CELLS = 2_000_000_000


def checked_training_rows(detector: BaseEstimator, X: Any, minimum: int) -> NDArray:
    """Check `X`, and note its columns on the detector."""
    return dense(validate_data(detector, X, accept_sparse="csr", dtype=FLOATS, ensure_min_samples=minimum))


def checked_rows(detector: BaseEstimator, X: Any) -> NDArray:
    """Check `X` against the columns that the detector was fitted on."""
    # The general check takes longer than scoring a few rows does.
    if (
        type(X) is np.ndarray
        and X.dtype in FLOATS
        and X.shape[1:] == (detector.n_features_in_,)
        and 0 < X.size <= 100_000
        and not hasattr(detector, "feature_names_in_")
        and np.isfinite(X).all()
    ):
        return X
    return dense(validate_data(detector, X, accept_sparse="csr", dtype=FLOATS, reset=False))


def checked_validation_rows(detector: BaseEstimator, X_val: Any) -> NDArray:
    try:
        return checked_rows(detector, X_val)
    except ValueError as error:
        raise ValueError(f"X_val is not usable: {error}") from error


def checked_incomplete_rows(detector: BaseEstimator, X: Any) -> NDArray:
    return validate_data(detector, X, dtype=FLOATS, reset=False, ensure_all_finite="allow-nan")


def dense(X: Any) -> Any:
    """No model can skip a sparse matrix's zeros, so they are filled in. Anything else is left as it is."""
    if not issparse(X):
        return X
    if (cells := math.prod(X.shape)) > MAX_SPARSE_CELLS:
        raise ValueError(f"the sparse table has {cells:,} cells with its zeros; the limit is {MAX_SPARSE_CELLS:,}")
    return X.toarray()
