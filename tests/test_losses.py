from decimal import ROUND_CEILING, Decimal

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyqad.intervals import as_interval, interval_text, kept_ranks
from pyqad.losses import QuantileLoss

THOUSANDTHS = st.lists(st.integers(0, 1000), min_size=2, max_size=2, unique=True).map(sorted)


@pytest.mark.parametrize(
    ("interval", "rows", "first", "last"),
    [
        ((0, 1), 128, 1, 128),
        ((0.05, 1), 128, 7, 128),
        ((0.025, 0.075), 128, 4, 10),
        ((0.05, 0.1), 128, 7, 13),
        ((0, 0.05), 128, 1, 7),
        ((0.07, 0.14), 100, 7, 14),
        (np.float32([0.05, 0.1]), 100, 5, 10),
        ((0.05, 0.1), 1, 1, 1),
    ],
)
def test_kept_ranks(interval, rows, first, last):
    assert kept_ranks(as_interval(interval), rows) == range(first - 1, last)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(ends=st.lists(THOUSANDTHS, min_size=1, max_size=4), rows=st.integers(1, 300))
def test_value_and_gradient_follow_the_definition(ends, rows):
    scores = torch.from_numpy(np.random.default_rng(rows).normal(size=(len(ends), rows))).requires_grad_()
    values = QuantileLoss([(left / 1000, right / 1000) for left, right in ends], rows, scores)(scores)
    values.sum().backward()
    for own_ends, own, value, gradient in zip(ends, scores.detach().numpy(), values, scores.grad, strict=True):
        first, last = (max(1, int((Decimal(end) / 1000 * rows).to_integral(ROUND_CEILING))) for end in own_ends)
        kept = np.argsort(own)[first - 1 : last]
        assert value.item() == pytest.approx(-own[kept].mean())
        np.testing.assert_allclose(gradient, np.isin(np.arange(rows), kept) / -len(kept))


@pytest.mark.parametrize(
    "bad", [(0.1, 0.05), (0.1, 0.1), (-0.1, 1), (0, 5), (0, np.nan), 0.05, (0, 0.5, 1), "a:b", "01"]
)
def test_invalid_intervals_are_named(bad):
    with pytest.raises(ValueError, match="interval must be"):
        as_interval(bad)


def test_text_form_round_trips():
    for text in ("0:1", "0.025:0.075", "0.000001:0.1"):
        assert interval_text(as_interval(text)) == text
