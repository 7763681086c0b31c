"""The detectors that encode a row: PCA, the autoencoder and Deep SVDD."""

from abc import ABC
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.neural import ACTIVATION, PUBLISHED_TRAINING, NeuralDetector
from pyqad.detectors.scorer import Scorer
from pyqad.detectors.training_table import TrainingTable
from pyqad.intervals import LIKELIHOOD, as_interval
from pyqad.models.encoders import AutoencoderArchitecture, SubspaceArchitecture, SVDDArchitecture
from pyqad.protocol import Space
from pyqad.scaling import SAMPLE_ROWS, thin
from pyqad.sklearn_private import COUNT, COUNT_OR_ZERO, SHARE, Range, RealNotInt, StrOptions
from pyqad.training.members import Member, Recipe, Shape


@dataclass(kw_only=True, eq=False, repr=False)
class EncoderDetector(NeuralDetector, ABC):
    """A detector whose network maps each row to a code.

    Parameters
    ----------
    hdim : int
        The width of the hidden layers.
    zdim : int or None
        The length of the code. None makes it a third of the number of features.
    nlayers : int
        The linear layers of the encoder, and of the decoder if there is one.
    activation : str
        The activation of the hidden layers: "relu", "tanh", "sigmoid", "elu", "softplus", "swish" or "identity".
    """

    hdim: int = 64
    zdim: int | None = None
    nlayers: int = 3
    activation: str = "relu"

    _parameter_constraints: ClassVar[dict[str, Any]] = NeuralDetector._parameter_constraints | {
        "hdim": [COUNT],
        "zdim": [COUNT, None],
        "nlayers": [COUNT],
        "activation": [ACTIVATION],
    }


@dataclass(kw_only=True, eq=False, repr=False)
class Autoencoder(EncoderDetector):
    """Autoencoder. A row's anomaly score is the squared error with which its scaled values are reconstructed.

    References
    ----------
    I. Goodfellow, Y. Bengio and A. Courville (2016), Deep Learning, MIT Press, chapter 14.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.Autoencoder(max_iter=50, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    search_space: ClassVar[Space] = {
        "hdim": [64, 32, 128],
        "zdim": [None, 1, 2, 4, 8],
        "nlayers": [3, 2],
        "noise": [0.1, 0.0],
        "max_iter": [2000],
    }

    def _architecture(self, features: int) -> AutoencoderArchitecture:
        return self._architecture_from_fields(AutoencoderArchitecture, zdim=self.zdim or max(1, features // 3))


@dataclass(kw_only=True, eq=False, repr=False)
class PCA(NeuralDetector):
    """Principal component analysis. A row's anomaly score is its squared distance from a linear subspace.

    With the interval (0, 1) that is the principal subspace, and nothing is trained. With any other interval, training
    starts from there.

    Parameters
    ----------
    n_components : int or float
        The number of directions in the subspace, or their share of the features. At least one is always left out.

    References
    ----------
    K. Pearson (1901), On Lines and Planes of Closest Fit to Systems of Points in Space, Philosophical Magazine 2.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.PCA(n_components=1, random_state=0).fit(X)
    >>> detector.predict([[0, 0, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    n_components: int | float = 0.5
    noise: float | None = 0.0

    search_space: ClassVar[Space] = {"n_components": [0.5, 0.1, 0.25, 0.75, 0.9], "max_iter": [1000]}
    _parameter_constraints: ClassVar[dict[str, Any]] = NeuralDetector._parameter_constraints | {
        "n_components": [COUNT, Range(RealNotInt, 0, 1, closed="neither")]
    }

    def _architecture(self, features: int) -> SubspaceArchitecture:
        wanted = self.n_components if self.n_components >= 1 else max(1, round(self.n_components * features))
        return SubspaceArchitecture(min(int(wanted), features - 1))

    def _score_rows(self, X: NDArray) -> NDArray:
        """Rows that lie in the subspace all get the same score, or their rounding errors would decide the alarms."""
        rounding = X.shape[1] * (30 * float(np.finfo(np.float32).eps)) ** 2
        return np.minimum(super()._score_rows(X), -rounding)

    def _memorises(self, rows: int) -> bool:
        return rows < SAMPLE_ROWS  # however few its steps, it starts from the exact solution for up to that many rows

    def _starts_at_optimum(self) -> bool:
        return as_interval(self.interval) == LIKELIHOOD

    def _shape(self, rows: int, validation_rows: int, features: int) -> Shape:
        shape = super()._shape(rows, validation_rows, features)
        return replace(shape, max_iter=1) if self._starts_at_optimum() else shape

    def _recipe(self, rows: int, features: int) -> Recipe:
        recipe = super()._recipe(rows, features)
        return replace(recipe, lr=0.0, wreg=0.0) if self._starts_at_optimum() else recipe


SOFT_BOUNDARY_WARMUP = 100


@dataclass(kw_only=True, eq=False, repr=False)
class DeepSVDD(EncoderDetector):
    """Deep support vector data description. A row's anomaly score is the squared distance of its code from a centre.

    Parameters
    ----------
    objective : {"one-class", "soft-boundary"}
        "one-class" minimises the mean squared distance. "soft-boundary" minimises R² + mean(max(0, distance² − R²)) /
        nu after the warm-up, where the radius R leaves the share `nu` of each batch outside.
    nu : float
        The share of the rows that the boundary leaves outside.
    ae_iters : int
        The steps for which the encoder first trains as part of an autoencoder.
    lr_ae : float or None
        The learning rate of those steps. None makes it `lr`.
    zdim : int or None
        The length of the code. None makes it the number of features.

    Attributes
    ----------
    radius_ : float
        The distance that leaves the share `nu` of the training rows outside.

    References
    ----------
    L. Ruff and others (2018), Deep One-Class Classification, ICML.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> detector = pyqad.DeepSVDD(max_iter=50, random_state=0).fit(X)
    >>> detector.predict([[1, 1, 0], [9, 9, 9]])
    array([ 1, -1])
    """

    zdim: int | None = 32
    objective: str = "one-class"
    nu: float = 0.1
    ae_iters: int = 0
    lr_ae: float | None = None
    warmup: int = SOFT_BOUNDARY_WARMUP
    wreg: float = 1e-6
    max_iter: int = 2000

    search_space: ClassVar[Space] = {
        "hdim": [64, 128],
        "zdim": [32, 8],
        "objective": ["one-class", "soft-boundary"],
        "ae_iters": [0, 300],
        "max_iter": [500],
    }
    published_space: ClassVar[Space] = {
        **PUBLISHED_TRAINING,
        "hdim": [16, 32, 64, 128, 256, 512],
        "zdim": [8, 16, 32, 64, 128, 256],
        "nlayers": [3, 4],
        "activation": ["relu", "swish", "tanh"],
        "objective": ["one-class", "soft-boundary"],
        "nu": [0.01, 0.1, 0.5, 0.99],
        "lr": [1e-4, 1e-3],
        "ae_iters": [1000],
        "max_iter": [5000],
        "warmup": [SOFT_BOUNDARY_WARMUP],
        "stop_on": ["loss"],
    }
    _plain_state = (*EncoderDetector._plain_state, "radius_")
    _parameter_constraints: ClassVar[dict[str, Any]] = EncoderDetector._parameter_constraints | {
        "objective": [StrOptions({"one-class", "soft-boundary"})],
        "nu": [SHARE],
        "ae_iters": [COUNT_OR_ZERO],
        "lr_ae": [Range(Real, 0, None, closed="neither"), None],
    }

    def _architecture(self, features: int) -> SVDDArchitecture:
        return self._architecture_from_fields(SVDDArchitecture, zdim=self.zdim or features)

    def _recipe(self, rows: int, features: int) -> Recipe:
        recipe = replace(super()._recipe(rows, features), pretraining_lr=self.lr_ae)
        if self.objective == "one-class":
            return recipe
        # With R at that quantile, the loss is the mean over the farthest share nu of the kept rows.
        left, right = recipe.interval
        outside = as_interval((left, round(left + self.nu * (right - left), 12)))
        return replace(recipe, interval=outside, stop_on=outside if self.stop_on == "loss" else recipe.stop_on)

    def _score_unit(self) -> float:
        return self.radius_**2

    def _adopt(self, member: Member, scorer: Scorer, table: TrainingTable) -> None:
        super()._adopt(member, scorer, table)
        squares = -self.scorer_.score(thin(table.rows.train, SAMPLE_ROWS))
        self.radius_ = float(np.sqrt(np.quantile(squares, 1 - self.nu)))
