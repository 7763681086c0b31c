"""The program that PyQAD.jl starts. It speaks on the standard streams, and leaves them to nobody else."""

import os
import sys


def main() -> None:
    requests, replies = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)  # whatever a model prints, from Python or from C, goes to the standard error
    sys.stdout = sys.stderr

    def let_go() -> None:
        """A forked process that held the pipe open would hide this one's death from Julia."""
        for descriptor in (requests, replies):
            os.dup2(nothing, descriptor, inheritable=False)

    os.register_at_fork(after_in_child=let_go)
    os.write(replies, b"\n")  # ends any line that a launcher has begun

    from pyqad.bridge import endpoint, wire

    with open(requests, "rb") as incoming, open(replies, "wb") as outgoing:
        wire.serve(endpoint.answer, incoming, outgoing)


if __name__ == "__main__":
    main()
