"""Telling why a Julia has died, from its exit status and its last output."""

import re
import signal

SHOWN_LINES = 20
SHOWN_WIDTH = 300

# An exception's backtrace has two lines for each frame: its number and function, and then its place.
JULIA_FRAMES = re.compile(r"^ *Stacktrace:\n(?: +(?:\[\d+\]|@|\.\.\.) .*(?:\n|$)|--- .*\n)*", re.MULTILINE)
# A fatal error or signal is followed by one line for each frame of C or Julia, and by a count of allocations.
FATAL_FRAME = re.compile(
    r"(\S+|macro expansion|top-level scope) at .+(:\d+( \[inlined\])?| \(unknown line\))"
    r"|unknown function \(ip: .*|Allocations: \d.*"
)


def without_frames(output: str) -> str:
    """Return what Julia has printed, without its stack frames and blank lines."""
    lines = JULIA_FRAMES.sub("", output).splitlines()
    return "\n".join(line for line in lines if line.strip() and not FATAL_FRAME.fullmatch(line))


def describe_death(status: int, output: str) -> str:
    """Return the message for a Julia that has ended with this exit status, which is negative after a signal."""
    ending = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
    report = f"Julia died ({ending})."
    if status == -signal.SIGKILL:
        report += " The usual cause is that the system ran out of memory."
    report += " The next call starts a new one."
    lines = [line[:SHOWN_WIDTH] for line in without_frames(output).splitlines()]
    # An error may go on for many lines, as the resolver's do, and its first ones name the cause.
    errors = [number for number, line in enumerate(lines) if line.startswith(("ERROR: ", "fatal: "))]
    lines = lines[errors[-1] if errors and status > 0 else -SHOWN_LINES :]
    if len(lines) > SHOWN_LINES:
        lines[SHOWN_LINES // 2 : -SHOWN_LINES // 2] = ["..."]
    return "\n".join([f"{report} Its last output:", *lines]) if lines else report
