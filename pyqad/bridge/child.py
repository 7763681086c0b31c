"""The transport to a child process that hosts Julia."""

import codecs
import os
import select
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress

from pyqad import __version__
from pyqad.bridge import wire

# Its input ends when this process does, however that happens. It then ends the child and all that it started.
WATCHDOG = 'read _; kill -s KILL -- "-$0" 2>/dev/null'
POLL_SECONDS = 0.5
KEPT_OUTPUT = 2000


class JuliaError(ChildProcessError):
    """An exception in Julia, with its backtrace, or the death of the process that hosts Julia."""


class Child:
    """Starts with its first request, and again with the first one after its end.

    The command gets the descriptors of two pipes as its last arguments, so that its output cannot mix with its
    replies. That output goes through `sys.stderr`, where a notebook shows it.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._command, self._environment = command, environment
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = ExitStack()

    def exchange(self, message: wire.Message) -> wire.Message:
        try:
            if self._process is None or self._process.poll() is not None:
                self._start()
            wire.send(self._requests, message)
            reply = wire.receive(self._read)
            self._show_output()
            return reply
        except (EOFError, BrokenPipeError):
            raise JuliaError(self._post_mortem()) from None
        except BaseException:  # after Ctrl-C, the reply that is still to come would pass for the next one
            self.close()
            raise

    def close(self) -> None:
        self._process = None
        with suppress(BrokenPipeError):
            self._resources.close()

    def _start(self) -> None:
        self.close()
        keep = self._resources.enter_context
        (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
        self._requests = keep(os.fdopen(requests, "wb"))
        self._replies = keep(os.fdopen(replies, "rb", buffering=0))
        try:
            process = subprocess.Popen(
                [*self._command, str(their_requests), str(their_replies)],
                env=os.environ | dict(self._environment),
                pass_fds=(their_requests, their_replies),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C is for this process to act on
            )
        finally:
            os.close(their_requests)
            os.close(their_replies)
        self._process = keep(process)
        self._resources.callback(_kill_group, process.pid)
        watch = ["sh", "-c", WATCHDOG, str(process.pid)]
        self._resources.callback(keep(subprocess.Popen(watch, stdin=subprocess.PIPE, start_new_session=True)).kill)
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
            raise JuliaError(version_mismatch(line.decode(errors="replace").rpartition(" ")[2].strip()))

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

    def _post_mortem(self) -> str:
        process = self._process
        assert process is not None
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            self._show_output()
        finally:
            self.close()
        cause = f"signal {-process.returncode}" if process.returncode < 0 else f"exit status {process.returncode}"
        return f"Julia died ({cause}). The next call starts a new one. Its last output:\n{self._last_output}"


def version_mismatch(theirs: str) -> str:
    return (
        f"PyQAD.jl is version {theirs}, but pyqad is {__version__}. Update the PyQAD of that "
        f"Julia project, or remove it: pyqad then uses its own copy."
    )


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
