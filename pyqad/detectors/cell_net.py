"""The detector for rows of numbers, categories and gaps. Its network is in `pyqad.models.cells`."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from pyqad.detectors.cell_scaling import CellScaler
from pyqad.detectors.explanations import ExplainerOnDemand
from pyqad.detectors.neural import NeuralDetector
from pyqad.detectors.scorer import Scorer
from pyqad.detectors.training_table import Preparation, TrainingTable
from pyqad.models.cells import ConditionalsArchitecture
from pyqad.protocol import Space
from pyqad.sklearn_private import COUNT, Range
from pyqad.training.members import Member

RARITY_DISCOUNT = 0.4  # so that a rare category counts for less than one which is as unlikely only in its row
DOUBT = 0.2  # the more categories a column has, the more the network overrates its predictions of them
NUMBERS_FIRST = 1.25  # where an amount and a category do not fit each other, the amount is more often the wrong one
SUSPECTS = 3
CLEAR_SURPRISE, NO_SURPRISE = 4.0, -10.0
VISITS = 6  # to each training row, from which on the network knows it


def soft_maximum(surprises: NDArray) -> NDArray:
    top = surprises.max(1)
    return top + np.log(np.exp(surprises - top[:, None]).sum(1))


def soft_minimum(surprises: NDArray, limit: float) -> NDArray:
    """Beyond the limit, they grow only as a logarithm does."""
    return np.minimum(surprises, limit) + 1.5 * np.log1p(np.maximum(surprises - limit, 0) / 1.5)


@dataclass(kw_only=True, eq=False, repr=False)
class CellNet(NeuralDetector):
    """A network that predicts each cell of a row from the others. Cells may be numbers, categories or missing.

    A number gets a mixture of logistic distributions, on a logarithmic scale if it is a skewed amount, and a category
    gets a softmax. A cell's surprise is −log of the chance of a value that is at most as likely, and a row's anomaly
    score is a soft maximum of its cells' surprises. A missing cell is NaN, and is marginalised.

    Parameters
    ----------
    levels : sequence of int or None
        Each column's number of categories, whose cells are then 0, 1, 2 and so on, or 0 for a column of numbers. Any
        other value in such a column is an unseen category. None makes all columns numbers.
    hdim : int
        The length of each cell's embedding.

    References
    ----------
    D. Heckerman and others (2000), Dependency Networks for Inference, Collaborative Filtering, and Data
    Visualization, JMLR 1.

    Examples
    --------
    >>> import numpy as np
    >>> import pyqad
    >>> kind = np.arange(400) % 2
    >>> X = np.column_stack([kind, np.random.default_rng(0).lognormal(1 + 4 * kind, 0.2)])
    >>> detector = pyqad.CellNet(levels=(2, 0), max_iter=200, random_state=0).fit(X)
    >>> detector.predict([[1, 150], [0, 150], [np.nan, 150]])
    array([ 1, -1,  1])
    """

    levels: Sequence[int] | None = None
    hdim: int = 32
    lr: float = 1e-2
    schedule: str = "linear"
    noise: float | None = 0.0
    max_iter: int = 600
    patience: int | None = None

    search_space: ClassVar[Space] = {"max_iter": [600, 200], "hdim": [32, 16]}
    _plain_state: ClassVar[tuple[str, ...]] = (*NeuralDetector._plain_state, "most_surprise_")
    _parameter_constraints: ClassVar[dict[str, Any]] = NeuralDetector._parameter_constraints | {
        "levels": ["array-like", None],
        "hdim": [COUNT],
        "noise": [Range(Real, 0, 1, closed="both"), None],
    }

    def _architecture(self, features: int) -> ConditionalsArchitecture:
        return ConditionalsArchitecture(tuple(sorted(self._levels(features))), self.hdim)

    def _levels(self, features: int) -> tuple[int, ...]:
        levels = np.zeros(features, int) if self.levels is None else np.asarray(self.levels)
        if levels.shape != (features,) or levels.dtype.kind not in "iu" or (levels < 0).any():
            raise ValueError(f"levels needs a count of categories, or 0, for each of the {features} columns")
        return tuple(levels.tolist())

    def _columns(self) -> int:
        """A study's planner asks before there is a table."""
        return getattr(self, "n_features_in_", 0) if self.levels is None else len(self.levels)

    def _preparation(self) -> Preparation:
        return Preparation(self.dtype, levels=self._levels(self._columns()))

    def cell_log_probabilities(self, X: Any) -> NDArray:
        """Give each cell's log-probability, given the other cells of its row.

        To see a cell's whole distribution, pass copies of its row with other values in that cell.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The rows. A missing cell is NaN.

        Returns
        -------
        ndarray of shape (rows, features)
            For a number it is the log-density in the units of `X`, and for a missing cell it is 0. The categories
            beyond the 127 most frequent ones, and those seen once or never, all get the probability of their union.
        """
        X = self._checked(X)
        logs, slopes = self.scorer_.per_cell("log_probabilities", X), self._scaler.log_slopes(X)
        logs[:, : slopes.shape[1]] += slopes
        return logs[:, self._scaler.order.argsort()]

    @property
    def _scaler(self) -> CellScaler:
        assert isinstance(self.scorer_.scaler, CellScaler)
        return self.scorer_.scaler

    def _adopt(self, member: Member, scorer: Scorer, table: TrainingTable) -> None:
        self.most_surprise_ = float(np.log(len(table.train)))
        super()._adopt(member, scorer, table)
        self.explainer_ = ExplainerOnDemand(None)  # the surprises explain a score

    def _memorises(self, rows: int) -> bool:
        """A rare category has weights of its own, but they move little in a few visits."""
        return self.n_iter_ * self.batchsize / rows >= VISITS

    def _surprises(self, X: NDArray) -> NDArray:
        """A table of n rows cannot show that a category is much rarer than 1 in n. A number can lie farther out."""
        scaler, surprises = self._scaler, self.scorer_.per_cell("surprises", X)
        categories = surprises[:, scaler.curves.shape[1] :]
        doubt = 1 + DOUBT * np.log(np.maximum(np.sort(scaler.levels[scaler.levels > 0]) / 4, 1))
        rarities = scaler.rarities[entries := scaler.entries(X)]
        discounted = soft_minimum((categories - RARITY_DISCOUNT * rarities).clip(0) / doubt, self.most_surprise_)
        # A new category is more than rare, if the training rows never brought one.
        categories[:] = np.maximum(discounted, scaler.unseen[entries] * (2 * rarities - self.most_surprise_))
        return np.where(np.isnan(X), NO_SURPRISE, surprises[:, scaler.order.argsort()])

    def _score_rows(self, X: NDArray) -> NDArray:
        return -soft_maximum(self._surprises(X))

    def _model_gains(self, X: NDArray) -> NDArray:
        """Of twins, the first is judged without the others, and those are judged by whether they follow it."""
        surprises, order = self._surprises(X).clip(0), self._scaler.order
        surprises[:, self._measured()] *= NUMBERS_FIRST
        blame, leaders = surprises.copy(), order[self.scorer_.model.get_buffer("leaders")[0].long().numpy()]
        for twin, leader in zip(order[order != leaders], leaders[order != leaders], strict=True):
            follows = surprises[:, twin] < CLEAR_SURPRISE
            blame[:, leader] += np.where(~follows & (surprises[:, leader] > CLEAR_SURPRISE), surprises[:, twin], 0)
            if not self._scaler.levels[twin]:
                shared = follows & ~np.isnan(X[:, twin])
                blame[shared, twin] = np.maximum(surprises[shared, twin], (1 - 1e-9) * surprises[shared, leader])
        together = np.where(self._measured()[order], leaders, order)[order.argsort()]
        return self._corroborated(X, blame, together)

    def _corroborated(self, X: NDArray, blame: NDArray, together: NDArray) -> NDArray:
        """Of cells that contradict each other, blame less the one without which the row would still be surprising.

        Columns with the same number in `together` are hidden together.
        """
        suspects = np.argsort(-blame, 1, "stable")[:, :SUSPECTS]
        clear = np.take_along_axis(blame, suspects, 1) > CLEAR_SURPRISE
        rows, ranks = np.nonzero(clear & (clear.sum(1, keepdims=True) > 1))
        if len(rows):
            hidden, left = together == together[suspects[rows, ranks], None], np.full(suspects.shape, np.inf)
            left[rows, ranks] = soft_maximum(self._surprises(np.where(hidden, np.nan, X[rows])))
            excess = np.zeros(X.shape)
            np.maximum.at(excess, rows, hidden * (left[rows, ranks] - left[rows].min(1))[:, None])
            blame = np.maximum(blame - excess, blame / 2)
        return blame

    def _likeliest(self, X: NDArray) -> NDArray:
        return self._scaler.invert(self.scorer_.per_cell("likeliest", X))

    def _measured(self) -> NDArray:
        return self._scaler.levels == 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
