"""Where a stack runs, in which of PyTorch's modes, and how much of it fits there."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor

from pyqad.errors import FitError
from pyqad.models.base import Footprint
from pyqad.protocol import GPU_PAYS_SECONDS

# Each parameter is held as the member's own copy, the weight, its best value, two moments, a mask, a
# gradient and autograd's copy of it.
COPIES_PER_PARAMETER = 8
# On the CPU a stack pays while it stays near the caches. Fixed figures also keep a study's plan repeatable.
CPU_STACK_FLOATS = 6_000_000
CPU_CHUNK_FLOATS = 4_000_000
CPU_MAX_FLOATS = 128_000_000
GPU_FLOATS = 1_000_000_000
MAX_MEMBERS = {"cpu": 60, "cuda": 500}
PRECISION_SWITCHES: list[Any] = [torch.backends.mkldnn.matmul, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
SECONDS_PER_PRODUCT = 1e-10  # on one core, for each multiplication of a forward pass in training
EFFICIENT_ROWS = 2048  # matrix products lose speed on fewer


def resolve_device(device: str | torch.device, cpu_seconds: float = math.inf) -> torch.device:
    """The device for a job whose arithmetic would take one core about `cpu_seconds`."""
    if str(device) == "auto":
        device = "cuda" if cpu_seconds > GPU_PAYS_SECONDS and torch.cuda.is_available() else "cpu"
    try:
        resolved = torch.device(device)
    except RuntimeError:
        resolved = None
    if resolved is None or resolved.type not in MAX_MEMBERS:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}")
    if resolved.type == "cuda" and (resolved.index or 0) >= (found := torch.cuda.device_count()):
        raise ValueError(
            f"device {str(device)!r} is not available: PyTorch {torch.__version__} finds {found} CUDA "
            f"device(s). Use device='cpu' or 'auto'."
        )
    return resolved


def device_or_auto(device: str | torch.device) -> str | torch.device:
    """For a model that was fitted elsewhere: its device if this machine has it too."""
    try:
        resolve_device(device, cpu_seconds=0)
    except ValueError:
        return "auto"
    return device


def upload(array: NDArray, device: torch.device) -> Tensor:
    """Copy an array to the device without waiting for the kernels that are queued there."""
    return torch.from_numpy(array).to(device, non_blocking=True)  # CUDA has read unpinned memory when this returns


def floats_per_member(footprint: Footprint, batchsize: int) -> int:
    return COPIES_PER_PARAMETER * footprint.parameters + batchsize * footprint.floats_per_row


def members_per_stack(footprint: Footprint, batchsize: int, device: torch.device) -> int:
    budget = CPU_STACK_FLOATS if device.type == "cpu" else GPU_FLOATS
    return max(1, min(budget // floats_per_member(footprint, batchsize), MAX_MEMBERS[device.type]))


def rows_per_chunk(footprint: Footprint, members: int, device: torch.device) -> int:
    """How many rows a model should take at once, so that memory does not grow with the rows."""
    floats = members * footprint.floats_per_row
    if device.type != "cpu":
        return max(1, GPU_FLOATS // floats)
    return max(1, CPU_CHUNK_FLOATS // floats, min(EFFICIENT_ROWS, CPU_MAX_FLOATS // floats))


def require_memory(footprint: Footprint, batchsize: int, dtype: torch.dtype, device: torch.device) -> None:
    """Refuse a member that would not fit, before anything is allocated for it."""
    rows = min(batchsize, rows_per_chunk(footprint, 1, device))
    needed = dtype.itemsize * floats_per_member(footprint, rows)
    if device.type == "cpu":
        available = psutil.virtual_memory().available // 2  # other workers may be about to allocate too
    else:
        available = torch.cuda.get_device_properties(device).total_memory
    if needed > available:
        raise FitError(
            f"not enough memory: a model with {footprint.parameters:,} parameters needs about "
            f"{needed / 1e9:,.1f} GB to train, and {available / 1e9:,.1f} GB can be used on {device}"
        )


def scoring_state() -> AbstractContextManager[object]:
    """`default_torch_state` in inference mode. Scoring a single row is quick enough for the usual case to matter."""
    is_usual = not (
        torch.is_autocast_enabled("cpu")
        or torch.is_autocast_enabled("cuda")
        or torch.overrides.has_torch_function_unary(None)  # any mode, such as that of a default device
        or torch.get_default_dtype() != torch.float32
        or _has_rough_products()
    )
    return torch.inference_mode() if is_usual else _default_inference_state()


@contextmanager
def _default_inference_state() -> Iterator[None]:
    with default_torch_state(), torch.inference_mode():
        yield


def _has_rough_products() -> bool:
    return any(switch.fp32_precision not in ("none", "ieee") for switch in PRECISION_SWITCHES)


@contextmanager
def default_torch_state() -> Iterator[None]:
    """Set aside the caller's modes that would change what a model computes, and put them back afterwards."""
    with ExitStack() as modes:
        if torch.is_inference_mode_enabled():
            modes.enter_context(torch.inference_mode(False))
        for kind in MAX_MEMBERS:
            if torch.is_autocast_enabled(kind):
                modes.enter_context(torch.autocast(kind, enabled=False))
        if torch.empty(0).device.type != "cpu":
            modes.enter_context(torch.device("cpu"))
        if torch.is_anomaly_enabled():  # it would raise for a whole stack when one member diverges
            modes.enter_context(torch.autograd.set_detect_anomaly(False))
        if (dtype := torch.get_default_dtype()) != torch.float32:
            modes.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        if _has_rough_products():
            for switch in PRECISION_SWITCHES:
                modes.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            with suppress(RuntimeError):  # an older switch must agree with these, unless the caller has mixed them
                modes.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
                torch.set_float32_matmul_precision("highest")
            for switch in PRECISION_SWITCHES:
                switch.fp32_precision = "ieee"
        yield
