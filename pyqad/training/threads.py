"""Scoring a large table on all cores.

NumPy runs most of its work on one core, and PyTorch shares small kernels badly. Both release the GIL, so whole parts of
the table run side by side, each on one core.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import torch

from pyqad.training.cpu import single_threaded_numpy
from pyqad.training.devices import default_torch_state

MAX_THREADS = 16  # each one holds a part in memory, and more would only wait for the GIL
_cores = Lock()


def usable_threads() -> int:
    """It follows PyTorch, and so `OMP_NUM_THREADS` and the limit of a study's worker."""
    return min(torch.get_num_threads(), MAX_THREADS)


def map_on_cores[Part, Result](function: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """Call `function` on each part. While one call has the cores, any other takes its parts one after another."""
    count, threads = min(len(parts), usable_threads()), torch.get_num_threads()
    if count < 2 or not _cores.acquire(blocking=False):
        return list(map(function, parts))
    try:
        # Some of PyTorch's modes belong to the process, so they must not be set and put back by each thread.
        with (
            default_torch_state(),
            single_threaded_numpy(),
            ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,)) as pool,
        ):
            return list(pool.map(function, parts))
    finally:
        torch.set_num_threads(threads)
        _cores.release()
