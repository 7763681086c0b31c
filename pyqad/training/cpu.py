"""Getting a CPU's full speed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

OPENBLAS_PRODUCTS = 500_000  # multiplications per matrix; below, PyTorch's batched call is as fast
RAGGED_PRODUCTS = 20_000  # the same where the columns do not fill whole vectors, which slows MKL


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Flush denormals, into which idle Adam moments decay, and keep NumPy within PyTorch's threads."""
    was_flushing = (torch.tensor(1e-30, dtype=torch.float32) * 1e-10).item() == 0
    torch.set_flush_denormal(True)
    try:
        with _openblas().limit(limits=1), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_flush_denormal(was_flushing)


def openblas_product(
    right: Tensor, left: Tensor, bias: Tensor | None = None, *, out: Tensor
) -> Callable[[], None] | None:
    """A call that sets `out` to bias + left @ right through NumPy, where that is the faster way.

    PyTorch's MKL leaves the wide vector units of AMD's CPUs idle, and NumPy's OpenBLAS does not. With several
    threads, the two libraries' pools would fight over the cores.
    """
    ragged = right.shape[2] > 8 and right.shape[2] % 8 > 0
    large = left.shape[1] * left.shape[2] * right.shape[2] >= (RAGGED_PRODUCTS if ragged else OPENBLAS_PRODUCTS)
    plain = all(min(each.stride()[1:]) == 1 < max(each.stride()[1:]) for each in (left, right, out))
    if not (out.is_cpu and large and plain and torch.get_num_threads() == 1 and len(_openblas())):
        return None
    arrays = left.numpy(), right.numpy(), out.numpy()

    def multiply() -> None:
        np.matmul(*arrays)
        if bias is not None:
            out.add_(bias)

    return multiply


@cache
def _openblas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")
