"""A broad density to measure a model against, so that its score becomes a likelihood ratio."""

import numpy as np
from numpy.typing import NDArray

DEGREES_OF_FREEDOM = 5  # heavy tails, so that the ratio still falls far from the data


def whitening(scaled: NDArray, ridge: float) -> NDArray:
    """W such that `rows @ W` is white, for the second moments of `scaled` shrunk towards a sphere by `ridge`."""
    variances, axes = np.linalg.eigh(np.matmul(scaled.T, scaled, dtype=np.float64) / len(scaled))
    variances = np.maximum(variances, 0) / (variances.mean() or 1)
    return axes * np.sqrt((1 + ridge) / (variances + ridge))


def student_log_density(white: NDArray) -> NDArray:
    """Of a spherical Student's t, up to a constant."""
    squares = np.einsum("ij,ij->i", white, white)
    return -(white.shape[1] + DEGREES_OF_FREEDOM) / 2 * np.log1p(squares / DEGREES_OF_FREEDOM)
