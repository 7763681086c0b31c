"""Training many stacks from one thread: on the CPU one after another, and on a GPU side by side.

A stack of five small models leaves most of a GPU idle, and the kernels of separate processes only take turns on it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from pyqad.errors import is_lack_of_memory
from pyqad.training.lanes import CudaLane, Lane, SharedClock, Waiting

GPU_LANES = 16
# Shares of a GPU's memory, which several workers use at once: for the stacks in training, and for PyTorch's cache.
TRAINING_SHARE, CACHE_SHARE = 1 / 12, 1 / 5


class Work(NamedTuple):
    """Fits that train as one stack."""

    fits: Sequence[Any]
    start: Callable[[Sequence[Any], Lane], Waiting[None]]
    bytes_per_fit: int  # an estimate

    @property
    def size(self) -> int:
        return len(self.fits) * self.bytes_per_fit


class Lanes:
    """All the lanes of a device. The CPU has one."""

    count, memory = 1, 0.0

    def open(self, number: int, clock: SharedClock) -> Lane:
        return Lane(clock)

    def tidy(self, *, idle: bool) -> None:
        """Give memory back, after a work has ended."""


class CudaLanes(Lanes):
    count = GPU_LANES

    def __init__(self, device: torch.device) -> None:
        self._streams = [torch.cuda.Stream(device) for _ in range(self.count)]
        self._device, self._total = device, torch.cuda.get_device_properties(device).total_memory
        self.memory = TRAINING_SHARE * self._total

    def open(self, number: int, clock: SharedClock) -> Lane:
        return CudaLane(clock, self._streams[number])

    def tidy(self, *, idle: bool) -> None:
        # Emptying the cache waits for all lanes, so it is put off until it matters.
        if idle or torch.cuda.memory_reserved(self._device) > CACHE_SHARE * self._total:
            with suppress(RuntimeError):  # the device has failed, as the works' own errors say
                torch.cuda.empty_cache()


def lanes_of(device: torch.device) -> Lanes:
    return CudaLanes(device) if device.type == "cuda" else Lanes()


class Running:
    """A work in its lane."""

    def __init__(self, index: int, work: Work, lane: Lane) -> None:
        self.index, self.size = index, work.size
        self.error: Exception | None = None
        self._lane, self._steps = lane, work.start(work.fits, lane)
        self._can_go_on: Callable[[], bool] = lambda: True

    def advance(self) -> bool:
        """Go on until the work has to wait. Returns whether it has ended."""
        try:
            if self._can_go_on():
                with self._lane.current():
                    self._can_go_on = next(self._steps)
        except StopIteration:
            return True
        except Exception as error:  # one stack's fault must not end the others
            # A traceback holds the stack's memory, which a smaller stack is about to need.
            self.error = MemoryError(str(error)) if is_lack_of_memory(error) else error
            return True
        return False

    def close(self) -> None:
        self._steps.close()


def run_all(works: Sequence[Work], device: torch.device) -> Iterator[tuple[Any, Exception]]:
    """Do the works, and yield each fit that has failed with its error.

    A work that lacks memory is tried again alone, and in halves, until it fits or a single fit does not.
    """
    had_company = len(works) > 1 and device.type != "cpu"
    for work, error in zip(works, _run_together(works, device), strict=True):
        half = len(work.fits) // 2
        if isinstance(error, MemoryError) and (half or had_company):
            for fits in filter(None, (work.fits[:half], work.fits[half:])):
                yield from run_all([work._replace(fits=fits)], device)
        elif error is not None:
            yield from ((fit, error) for fit in work.fits)


def _run_together(works: Sequence[Work], device: torch.device) -> list[Exception | None]:
    """Start the works in their order. Returns the error with which each one ended, if any."""
    errors: list[Exception | None] = [None] * len(works)
    lanes, clock, queue = lanes_of(device), SharedClock(), deque(enumerate(works))
    running: dict[int, Running] = {}  # by the number of the lane

    def has_room(work: Work) -> bool:
        return len(running) < lanes.count and work.size + sum(each.size for each in running.values()) <= lanes.memory

    try:
        while queue or running:
            if queue and (not running or has_room(queue[0][1])):
                number = min(set(range(lanes.count)) - running.keys())
                running[number] = Running(*queue.popleft(), lanes.open(number, clock))
                clock.share_among(len(running))
            for number in list(running):
                if running[number].advance():
                    errors[running[number].index] = running[number].error
                    running.pop(number).close()
                    clock.share_among(len(running))
                    lanes.tidy(idle=not (queue or running))
    finally:
        for each in running.values():
            each.close()
    return errors
