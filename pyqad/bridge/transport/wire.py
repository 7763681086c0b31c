"""The values that cross the bridge, and their bytes. julia/src/wire.jl is the other end.

A child first writes the line `GREETING`. After that, every message consists of two blocks, and each block is followed
by the 4 bytes of its CRC-32C. The first block holds the length of the second, and the second holds one value. Because
the length has a checksum of its own, a garbled one is caught before anyone waits for that many bytes.

A value begins with a one-letter tag. Every number and count in it has 8 bytes.

- `n`, `t` and `f` are None, true and false, and nothing follows them.
- `i` and `d` are followed by an integer or a double.
- `s`, `l`, `u` and `m` are a string, a list, a tuple and a map. A count follows, and then the content.
- `a` is an array. Its element type, its number of dimensions, its shape and its elements follow.

Julia reverses the shape of an array, so its features × rows matrix and our rows × features array are the same bytes.
"""

import math
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from pyqad import __version__
from pyqad.bridge.transport import Message

GREETING = f"pyqad-bridge {__version__}\n".encode()
ELEMENT_TYPES = tuple(map(np.dtype, ("float64", "float32", "int64", "uint8")))
INTEGER, DOUBLE, CHECKSUM = map(struct.Struct, "qdI")
CONSTANTS = {b"n": None, b"t": True, b"f": False}
CONTAINER_TAGS: dict[type, bytes] = {dict: b"m", list: b"l", tuple: b"u"}


def plain(value: Any) -> Any:
    """Convert a value to the few types that both sides know. A contiguous array of `ELEMENT_TYPES` is not copied."""
    if value is None:
        return None
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        widened = np.float64 if value.dtype.kind == "f" else np.int64
        return np.asarray(value, value.dtype if value.dtype in ELEMENT_TYPES else widened, order="C")
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(plain, value))
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise TypeError(f"{value} is too large to be passed to Julia")
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"a {type(value).__name__} cannot be passed to Julia")


def send(stream: BinaryIO, message: Message) -> None:
    """Write a message that is already `plain`."""
    content = b"".join(_encoded(message))
    for block in (INTEGER.pack(len(content)), content):
        stream.writelines([block, _checksum(block)])
    stream.flush()


def receive(read: Callable[[int], bytes]) -> Message:
    """Return the next message, or raise EOFError. `read` may give too few bytes only at the end of the stream."""

    def exactly(count: int) -> bytes:
        if len(data := read(count)) < count:
            raise EOFError
        return data

    def block(count: int) -> bytes:
        data = exactly(count)
        if exactly(CHECKSUM.size) != _checksum(data):
            raise ConnectionError("a message from Julia is garbled: something else has written into the pipe")
        return data

    rest = memoryview(block(INTEGER.unpack(block(INTEGER.size))[0]))

    def take(count: int) -> memoryview:
        nonlocal rest
        taken, rest = rest[:count], rest[count:]
        return taken

    return _decoded(take)


def _checksum(block: bytes) -> bytes:
    return CHECKSUM.pack(google_crc32c.value(block))


def _encoded(value: Any) -> Iterator[bytes | memoryview]:
    if value is None or isinstance(value, bool):
        yield next(tag for tag, constant in CONSTANTS.items() if constant is value)
    elif isinstance(value, int):
        yield b"i" + INTEGER.pack(value)
    elif isinstance(value, float):
        yield b"d" + DOUBLE.pack(value)
    elif isinstance(value, str):
        text = value.encode(errors="surrogateescape")
        yield b"s" + INTEGER.pack(len(text)) + text
    elif isinstance(value, np.ndarray):
        yield b"a" + b"".join(map(INTEGER.pack, (ELEMENT_TYPES.index(value.dtype), value.ndim, *value.shape)))
        yield value.reshape(-1).view(np.uint8).data
    else:
        yield CONTAINER_TAGS[type(value)] + INTEGER.pack(len(value))
        for item in (each for pair in value.items() for each in pair) if isinstance(value, dict) else value:
            yield from _encoded(item)


def _decoded(take: Callable[[int], memoryview]) -> Any:
    def integer() -> int:
        return INTEGER.unpack(take(INTEGER.size))[0]

    match tag := bytes(take(1)):
        case b"i":
            return integer()
        case b"d":
            return DOUBLE.unpack(take(DOUBLE.size))[0]
        case b"s":
            return str(take(integer()), errors="surrogateescape")
        case b"l":
            return [_decoded(take) for _ in range(integer())]
        case b"u":
            return tuple(_decoded(take) for _ in range(integer()))
        case b"m":
            return {_decoded(take): _decoded(take) for _ in range(integer())}
        case b"a":
            dtype, shape = ELEMENT_TYPES[integer()], [integer() for _ in range(integer())]
            # Unlike the view of the message, a copy is aligned and writable.
            return np.frombuffer(take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()
    return CONSTANTS[tag]


def serve(answer: Callable[[Message], Message], requests: BinaryIO, replies: BinaryIO) -> None:
    """Greet the parent, and answer its requests until it hangs up."""
    replies.write(GREETING)
    replies.flush()
    while True:
        try:
            message = receive(requests.read)
        except EOFError:
            return
        send(replies, answer(message))
