"""The program that hosts juliacall for a process in which importing it is not safe."""

import sys
from importlib import import_module


def main() -> None:
    import_module("juliacall")  # before anything that brings its own OpenSSL or LLVM

    from pyqad.bridge import wire
    from pyqad.bridge.in_process import InProcess

    requests, replies = map(int, sys.argv[-2:])
    with open(requests, "rb") as incoming, open(replies, "wb") as outgoing:
        wire.serve(InProcess().exchange, incoming, outgoing)


if __name__ == "__main__":
    main()
