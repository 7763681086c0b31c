"""Python's end of the pipe's framing. julia/test/wire.jl holds the same laws for Julia's."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pyqad.bridge.transport import wire

ARRAYS = arrays.arrays(st.sampled_from(wire.ELEMENT_TYPES), arrays.array_shapes(min_side=0, max_side=3))
LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text(max_size=5) | ARRAYS
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def framed(value):
    stream = io.BytesIO()
    wire.send(stream, wire.plain({"value": value}))
    return stream.getvalue()


def received(frame):
    return wire.receive(io.BytesIO(frame).read)["value"]


@seeded
@given(VALUES)
def test_a_message_arrives_whole_or_not_at_all(value):
    frame = framed(value)
    assert repr(received(frame)) == repr(value)
    assert framed(received(frame)) == frame
    for count in range(len(frame)):
        with pytest.raises(EOFError):
            received(frame[:count])


@seeded
@given(VALUES, st.binary(min_size=1, max_size=4).filter(any))
def test_a_garbled_message_is_refused_without_waiting_for_more(value, noise):
    frame = framed(value)
    for start in range(len(frame) - len(noise) + 1):
        garbled = bytearray(frame)
        for index, bits in enumerate(noise, start):
            garbled[index] ^= bits
        with pytest.raises(ConnectionError, match="garbled"):
            received(garbled)
