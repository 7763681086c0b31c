"""Getting a CPU's full speed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

# Below these sizes PyTorch's threads gain nothing, so NumPy's single one loses nothing.
SMALL_PRODUCTS, SMALL_ELEMENTS = 1_000_000, 32_768
SMALL_BROADCAST = 4096  # NumPy's loop is the slower one where an operand is repeated
# With AVX-512, OpenBLAS has kernels for small matrices that are twice as fast as its others. A product with a
# transposed right factor, as every weight's gradient is, gets them only if its result has at most so many elements.
SMALL_KERNEL_CORES, SMALL_KERNEL_RESULT = {"SkylakeX", "Cooperlake", "SapphireRapids"}, 1200
MOST_BLOCKED_RESULT = 128 * 128
UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative}
Call = Callable[[], object]


@contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Flush denormals, into which idle Adam moments decay, and keep NumPy within PyTorch's threads."""
    was_flushing = (torch.tensor(1e-30, dtype=torch.float32) * 1e-10).item() == 0
    torch.set_flush_denormal(True)
    try:
        with single_threaded_numpy(), np.errstate(all="ignore"):
            yield
    finally:
        torch.set_flush_denormal(was_flushing)


def single_threaded_numpy() -> AbstractContextManager[object]:
    return _openblas().limit(limits=1)


def numpy_call(name: str, args: list[Any], out: Tensor) -> Call | None:
    """A call that does an operator's work through NumPy, where that is the faster way.

    PyTorch's MKL leaves the wide vector units of AMD's CPUs idle, and NumPy's OpenBLAS does not. On small arrays, a
    call of NumPy takes a third of the time. With several threads, the two libraries' pools would fight over the cores.
    """
    tensors = [each for each in (*args, out) if isinstance(each, Tensor)]
    if out.dtype not in (torch.float32, torch.float64) or any(each.dtype != out.dtype for each in tensors):
        return None
    if name in ("bmm", "baddbmm"):
        return _product(*args[::-1], out=out)
    if out.numel() > SMALL_ELEMENTS:
        return None
    target = out.numpy()
    if name == "cat" and len(args) == 2 and all(each.dtype == out.dtype and each.ndim == out.ndim for each in args[0]):
        return partial(np.concatenate, [each.numpy() for each in args[0]], args[1], target)
    if name == "sum" and len(args) > 1 and args[0].ndim == 3 and args[1] in ([1], [-2], [2]) and _is_plain(args[0]):
        x, ones = args[0].numpy(), np.ones(args[0].shape[args[1][0]], target.dtype)
        return partial(np.matmul, *((x, ones) if args[1] == [2] else (ones, x)), out.view(len(out), -1).numpy())
    if name == "relu" and out.numel() <= SMALL_BROADCAST:
        return partial(np.maximum, args[0].numpy(), np.zeros_like(target), out=target)
    if name in UFUNCS and (out.numel() <= SMALL_BROADCAST or all(each.shape == out.shape for each in tensors)):
        arrays = (each.numpy() if isinstance(each, Tensor) else np.asarray(each, target.dtype) for each in args)
        return partial(UFUNCS[name], *arrays, target)
    return None


def _product(right: Tensor, left: Tensor, bias: Tensor | None = None, *, out: Tensor) -> Call | None:
    is_alone = torch.get_num_threads() == 1 or left.numel() * right.shape[2] <= SMALL_PRODUCTS
    if not (is_alone and all(map(_is_plain, (left, right, out))) and len(_openblas())):
        return None
    multiply = partial(np.matmul, *(each.numpy() for each in _in_blocks(left, right, out)))
    if bias is None:
        return multiply
    add = numpy_call("add", [out, bias], out) or partial(out.add_, bias)
    return lambda: (multiply(), add())


def _is_plain(matrices: Tensor) -> bool:
    return min(matrices.stride()[1:]) == 1 < max(matrices.stride()[1:])


def _in_blocks(left: Tensor, right: Tensor, out: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Views that compute a product in blocks of its result, where that brings the kernels for small matrices."""
    _, rows, columns = out.shape
    width = max(size for size in range(1, 33) if columns % size == 0)
    height = max(size for size in range(1, rows + 1) if rows % size == 0 and size * width <= SMALL_KERNEL_RESULT)
    if not (
        left.stride(2) == right.stride(1) == 1
        and left.shape[2] >= 64
        and SMALL_KERNEL_RESULT < rows * columns <= MOST_BLOCKED_RESULT
        and min(width, height) >= 8
        and _openblas().info()[0]["architecture"] in SMALL_KERNEL_CORES
    ):
        return left, right, out
    return (
        left.unflatten(1, (-1, height))[:, :, None],
        right.unflatten(2, (-1, width)).transpose(1, 2)[:, None],
        out.unflatten(1, (-1, height)).unflatten(3, (-1, width)).transpose(2, 3),
    )


@cache
def _openblas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")
