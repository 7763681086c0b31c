"""Starting and stopping child processes: the workers of a study, and the processes of the Julia bridge."""

import atexit
import gc
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

import psutil

# This shell waits until its input ends, which happens when the parent ends in any way. It then kills the process
# group whose number it was given.
WATCHDOG = 'read _; kill -s KILL -- "-$0" 2>/dev/null'


def collect_garbage_rarely() -> None:
    """For a process of our own. Full collections took a quarter of its start, walking through PyTorch's modules."""
    gc.set_threshold(10_000, 10, 1000)
    atexit.register(gc.freeze)


class SupervisedProcess(subprocess.Popen[bytes]):
    """A child process that can be stopped together with everything that it has started.

    It runs in a session of its own, so Ctrl-C reaches only the parent, which then decides what to do.

    Parameters
    ----------
    command : list of str
        The program and its arguments.
    environment : dict
        The variables to set in addition to those of this process.
    watchdog : bool, default=False
        Whether to start a small shell that kills the child if this process is killed. A child that can notice the end
        of its input while it is busy does not need one. It requires a POSIX system.
    **streams
        `stdin`, `stdout`, `stderr` and `pass_fds`, as for `subprocess.Popen`.
    """

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], *, watchdog: bool = False, **streams: Any
    ) -> None:
        super().__init__(command, env=os.environ | dict(environment), start_new_session=True, **streams)
        self._watchdog = None
        if watchdog:
            try:
                self._watchdog = SupervisedProcess(["sh", "-c", WATCHDOG, str(self.pid)], {}, stdin=subprocess.PIPE)
            except BaseException:
                self.close()
                raise

    def kill_all(self) -> None:
        """Kill the child and all that it has started. Any thread may call this."""
        if self.returncode is None:  # otherwise its number may now belong to another process
            with suppress(psutil.Error):
                for descendant in psutil.Process(self.pid).children(recursive=True):
                    descendant.kill()
        if os.name == "posix":  # the group also holds the descendants whose own parent has already ended
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self.kill()

    def close(self) -> None:
        """Kill the child and all that it has started, close its pipes, and wait until it has ended."""
        self.kill_all()
        if self._watchdog is not None:
            self._watchdog.close()
        with suppress(BrokenPipeError):  # closing its input tries to send whatever is still buffered
            self.__exit__(None, None, None)


def claim_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """In a child, reserve the standard input and output for talking to the parent.

    Afterwards, whatever a model prints, from Python or from C, goes to the standard error, and a model that reads the
    standard input finds it empty. Neither can corrupt the messages.

    Returns
    -------
    requests, replies : binary file
        The streams from the parent and to the parent.
    """
    requests, replies = os.dup(0), os.dup(1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def release() -> None:
        for descriptor in (requests, replies):
            os.dup2(nothing, descriptor, inheritable=False)

    if os.name == "posix":  # a forked process that kept the pipes open would hide this one's death from the parent
        os.register_at_fork(after_in_child=release)
    return os.fdopen(requests, "rb"), os.fdopen(replies, "wb")
