"""The transport to a child process that hosts Julia."""

import codecs
import math
import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from pyqad.bridge.transport import JuliaError, Message, version_mismatch, wire
from pyqad.bridge.transport.crashes import describe_death
from pyqad.processes import SupervisedProcess

POLL_SECONDS = 0.5  # how often to look whether the child still lives while waiting for its reply
KEPT_OUTPUT = 200_000  # characters; the cause of a crash is printed before its many stack frames


class JuliaProcess:
    """The `Transport` to a child process. The child starts with the first request, and again after it has ended.

    What the child prints goes through `sys.stderr`, where a notebook shows it.

    Parameters
    ----------
    command : list of str
        The program and its arguments. It gets the descriptors of two pipes as further arguments, one for requests and
        one for replies, so that what it prints cannot mix with its replies.
    environment : dict
        The variables to set for it, in addition to those of this process.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._command, self._environment = command, environment
        self._process: SupervisedProcess | None = None
        self._resources = ExitStack()

    def exchange(self, message: Message, timeout: float = math.inf) -> Message:
        """Send a request and return Julia's reply. After `timeout` seconds, end Julia and raise TimeoutError."""
        self._deadline = time.monotonic() + timeout
        try:
            if self._process is None or self._process.poll() is not None:
                self._start()
            wire.send(self._requests, message)
            reply = wire.receive(self._read)
            self._show_output()
            return reply
        except EOFError, BrokenPipeError:
            raise JuliaError(self._report_death()) from None
        except BaseException:  # after Ctrl-C, the reply that is still to come would be taken for the next one
            self.close()
            raise

    def close(self) -> None:
        """End the child and all that it has started."""
        self._process = None
        with suppress(BrokenPipeError):
            self._resources.close()

    def kill(self) -> None:
        """Kill the child and all that it has started. Unlike `close`, this may be called during an exchange."""
        if process := self._process:
            process.kill_all()

    def _start(self) -> None:
        self.close()
        keep = self._resources.enter_context
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        self._requests = keep(os.fdopen(requests, "wb"))
        self._replies = keep(os.fdopen(replies, "rb", buffering=0))
        try:
            self._process = process = SupervisedProcess(
                [*self._command, str(their_requests), str(their_replies)],
                self._environment,
                watchdog=True,  # a busy Julia would not notice that its pipe has closed
                pass_fds=(their_requests, their_replies),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        finally:
            os.close(their_requests)
            os.close(their_replies)
        self._resources.callback(process.close)
        assert process.stdout is not None
        self._outputs = [process.stdout.fileno()]
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._last_output = ""
        self._check_greeting()

    def _check_greeting(self) -> None:
        line = b""
        while not line.endswith(b"\n"):
            line += self._read(1)
        if line != wire.GREETING:
            raise version_mismatch(line.decode(errors="replace").rpartition(" ")[2].strip())

    def _read(self, count: int) -> bytes:
        assert self._process is not None
        pieces = []
        while count:
            ready = select.select([self._replies.fileno(), *self._outputs], [], [], POLL_SECONDS)[0]
            if self._replies.fileno() in ready:
                pieces.append(self._replies.read(min(count, 1 << 20)))
                if not pieces[-1]:
                    raise EOFError
                count -= len(pieces[-1])
            elif self._process.poll() is not None:  # a process that it started may hold the pipe open
                raise EOFError
            elif time.monotonic() > self._deadline:
                raise TimeoutError("Julia has not answered in time")
            else:
                self._show_output()
        return b"".join(pieces)

    def _show_output(self) -> None:
        if select.select(self._outputs, [], [], 0)[0]:
            if not (data := os.read(self._outputs[0], 1 << 16)):
                self._outputs = []
            text = self._decoder.decode(data)
            self._last_output = (self._last_output + text)[-KEPT_OUTPUT:]
            print(text, end="", file=sys.stderr, flush=True)

    def _report_death(self) -> str:
        process = self._process
        assert process is not None
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            self._show_output()
        finally:
            self.close()
        return describe_death(process.returncode, self._last_output)
