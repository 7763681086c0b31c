"""A lane is where one stack's kernels are launched, recorded and waited for. On a GPU it is a stream of its own.

Training is a generator that yields wherever it would wait for its lane, so that one thread can keep many lanes busy.
On the CPU nothing ever yields.
"""

import gc
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from numpy.typing import NDArray
from torch import Tensor

from pyqad.errors import RecordingError, describe, is_lack_of_memory
from pyqad.training.cpu import fast_arithmetic

type Waiting[T] = Generator[Callable[[], bool], None, T]  # yields a test of whether it can go on
Kernels = Callable[[], Tensor]  # launches the same kernels every time, on tensors that outlive it


class SharedClock:
    """Runs at 1/n of the real rate while n stacks train, so that each is charged its share of the time."""

    def __init__(self) -> None:
        self._stacks, self._seconds, self._read_at = 1, 0.0, time.perf_counter()

    def __call__(self) -> float:
        before, self._read_at = self._read_at, time.perf_counter()
        self._seconds += (self._read_at - before) / self._stacks
        return self._seconds

    def share_among(self, stacks: int) -> None:
        self()
        self._stacks = max(1, stacks)


class Lane:
    """Where one stack's kernels run. This one is the CPU."""

    def __init__(self, clock: SharedClock) -> None:
        self.clock = clock

    def current(self) -> AbstractContextManager[object]:
        """Send kernels to this lane."""
        return nullcontext()

    def arithmetic(self) -> AbstractContextManager[object]:
        return fast_arithmetic()

    def read(self, tensor: Tensor) -> Waiting[NDArray]:
        yield from ()
        return tensor.cpu().numpy().copy()

    def keep_pace(self) -> Waiting[None]:
        """Wait for the kernels that were launched before the previous call."""
        yield from ()

    def record(self, kernels: Kernels) -> tuple[Tensor, Callable[[], object]]:
        """Run `kernels`. Returns their result, and a faster call that computes it again in the same place."""
        from pyqad.training.tape import record

        return record(kernels)


class CudaLane(Lane):
    def __init__(self, clock: SharedClock, stream: torch.cuda.Stream) -> None:
        super().__init__(clock)
        self.stream, self._mark = stream, stream.record_event()
        self._latest: torch.cuda.CUDAGraph | None = None  # keeps the memory that all of this lane's graphs share

    @contextmanager
    def current(self) -> Iterator[None]:
        # Autograd's own thread would escape a capture's checks, and take a second workspace of cuBLAS.
        with (
            torch.cuda.device(self.stream.device),
            torch.cuda.stream(self.stream),
            torch.autograd.set_multithreading_enabled(False),
        ):
            yield

    def arithmetic(self) -> AbstractContextManager[object]:
        return nullcontext()

    def read(self, tensor: Tensor) -> Waiting[NDArray]:
        arriving = tensor.to("cpu", non_blocking=True)
        yield self.stream.record_event().query
        return arriving.numpy().copy()

    def keep_pace(self) -> Waiting[None]:
        # A launch into a full queue would block the thread, and all other lanes with it.
        previous, self._mark = self._mark, self.stream.record_event()
        yield previous.query

    def record(self, kernels: Kernels) -> tuple[Tensor, Callable[[], object]]:
        graph, pool = torch.cuda.CUDAGraph(), self._latest.pool() if self._latest else None
        # torch.cuda.graph would wait for all lanes and empty the cache.
        with _no_garbage_collection():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                result = kernels()
            finally:
                graph.capture_end()
        self._latest = graph
        graph.replay()
        return result, graph.replay


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A graph that is destroyed during the capture of another spoils that capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Recording:
    """Runs the same kernels again and again: as they are the first time, and from then on as a recording."""

    def __init__(self, lane: Lane, *, pays: bool) -> None:
        self._lane, self._pays, self._is_warm = lane, pays, False
        self._recorded: tuple[Tensor, Callable[[], object]] | None = None

    def run(self, kernels: Kernels) -> Tensor:
        """The result lasts until the lane's next run. `kernels` is not kept, or its owner would be in a cycle."""
        if not (self._pays and self._is_warm):
            self._is_warm = True
            return kernels()
        # Recording rests on PyTorch's internals, which a later release may change. Training does not need it.
        try:
            if self._recorded is None:
                self._recorded = self._lane.record(kernels)
            else:
                self._recorded[1]()
            return self._recorded[0]
        except Exception as error:
            if is_lack_of_memory(error):
                raise
            # The kernels raise again if the fault is the model's.
            result = error.result if isinstance(error, RecordingError) else kernels()
            self._pays, self._recorded = False, None
            reason = describe(error.__cause__ or error)
            warnings.warn(f"training without recorded steps, which is slower: {reason}", RuntimeWarning, stacklevel=2)
            return result
