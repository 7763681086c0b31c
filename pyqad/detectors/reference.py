"""A broad density to measure a model against, so that its score becomes a likelihood ratio."""

import numpy as np
from numpy.typing import NDArray

DEGREES_OF_FREEDOM = 5  # heavy tails, so that the ratio still falls far from the data


def whitening(scaled: NDArray, power: float = 1.0, ridge: float = 0.01) -> NDArray:
    """W such that `rows @ W` is white under the second moments of `scaled`, plus `ridge`, raised to `power`.

    Power 1 stresses the narrow directions of the data, 0 none, and −1 the wide ones. Lengths keep their mean square.
    """
    variances, axes = np.linalg.eigh(np.matmul(scaled.T, scaled, dtype=np.float64) / len(scaled))
    variances = np.maximum(variances, 0) / (variances.mean() or 1) + ridge
    return axes / np.sqrt(variances**power * np.mean(variances ** (1 - power)))


def student_log_density(white: NDArray) -> NDArray:
    """Of a spherical Student's t, up to a constant."""
    squares = np.einsum("ij,ij->i", white, white)
    return -(white.shape[1] + DEGREES_OF_FREEDOM) / 2 * np.log1p(squares / DEGREES_OF_FREEDOM)
