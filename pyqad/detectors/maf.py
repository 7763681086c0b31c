"""The MAF detector."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sklearn.utils._param_validation import StrOptions

from pyqad.detectors.affine import DEFAULT_SPACE, PUBLISHED_SPACE, AffineDetector
from pyqad.models.maf import MAFArchitecture
from pyqad.protocol import Space


@dataclass(kw_only=True, eq=False, repr=False)
class MAF(AffineDetector):
    """Masked autoregressive flow. `AffineDetector` and `NeuralDetector` list the other hyperparameters.

    Parameters
    ----------
    ordering : "natural" alternates the columns' order with its reverse; "random" draws one for each flow.

    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> MAF(interval=(0.05, 1), max_iter=100, random_state=0).fit(X).predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    ordering: str = "natural"

    search_space: ClassVar[Space] = DEFAULT_SPACE
    published_space: ClassVar[Space] = {**PUBLISHED_SPACE, "ordering": ["natural", "random"]}
    _parameter_constraints: ClassVar[dict[str, Any]] = AffineDetector._parameter_constraints | {
        "ordering": [StrOptions({"natural", "random"})]
    }

    def _architecture(self, features: int) -> MAFArchitecture:
        return self._architecture_from_fields(MAFArchitecture)
