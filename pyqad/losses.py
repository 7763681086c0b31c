"""Losses. A loss sees only per-row scores, (members, rows), higher for more normal rows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyqad.intervals import Interval, kept_ranks


class QuantileLoss:
    """The mean negative score of the rows whose rank in the batch lies in each member's interval.

    Parameters
    ----------
    intervals : sequence of tuples of two floats
        The interval of each member of the stack.
    rows : int
        The rows of a batch.
    like : Tensor
        Any tensor with the dtype and the device of the scores.

    Examples
    --------
    >>> loss = QuantileLoss([(0.25, 0.5)], rows=4, like=torch.zeros(1))
    >>> loss(torch.tensor([[-1.0, -8.0, -2.0, -4.0]]))
    tensor([6.])
    """

    def __init__(self, intervals: Sequence[Interval], rows: int, like: Tensor) -> None:
        spans = [kept_ranks(interval, rows) for interval in intervals]
        bounds = torch.tensor([[[span.start], [len(span)]] for span in spans])
        first, count = bounds.to(like.device, non_blocking=True).unbind(1)
        position = torch.arange(max(map(len, spans)), device=like.device)
        # Members that keep fewer rows than the others repeat their last one, with no weight.
        self._ranks = first + position.minimum(count - 1)
        self._depth = max(span.stop for span in spans)
        # The loss is the sum of the kept rows' scores times these. If all rows are kept, none need be ranked.
        self.weights = -(position < count).to(like.dtype) / count
        self.keeps_all = all(len(span) == rows for span in spans)

    def kept_rows(self, scores: Tensor) -> Tensor:
        """The indices, (members, kept), of the rows that `weights` applies to. Their choice carries no gradient."""
        return scores.detach().topk(self._depth, largest=False).indices.gather(1, self._ranks)

    def __call__(self, scores: Tensor) -> Tensor:
        return (scores.gather(1, self.kept_rows(scores)) * self.weights).sum(1)
