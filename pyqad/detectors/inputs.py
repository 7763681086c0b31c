"""Checking the tables that detectors are given."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

FLOATS = (np.float64, np.float32)


def checked_training_rows(detector: BaseEstimator, X: Any, minimum: int) -> NDArray:
    """Check `X`, and note its columns on the detector."""
    return validate_data(detector, X, dtype=FLOATS, ensure_min_samples=minimum)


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
    return validate_data(detector, X, dtype=FLOATS, reset=False)


def checked_validation_rows(detector: BaseEstimator, X_val: Any) -> NDArray:
    try:
        return checked_rows(detector, X_val)
    except ValueError as error:
        raise ValueError(f"X_val is not usable: {error}") from error


def checked_incomplete_rows(detector: BaseEstimator, X: Any) -> NDArray:
    return validate_data(detector, X, dtype=FLOATS, reset=False, ensure_all_finite="allow-nan")
