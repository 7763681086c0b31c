"""A second device, "sim", in the CPU's memory. It refuses mixed devices as CUDA does, and counts what waits for it.

Importing this changes PyTorch for good, so it is only for a process of its own.
"""

from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from pyqad.training import devices, lanes, loop, schedule

_setup_privateuseone_for_python_backend("sim")
aten, SIM, CPU = torch.ops.aten, torch.device("sim", 0), torch.device("cpu")
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
READING = {"_local_scalar_dense", "nonzero", "equal", "_linalg_check_errors", "masked_select"}
alias = torch._C._construct_storage_from_data_pointer
counts = Counter()


def on_host(value):
    if not (isinstance(value, torch.Tensor) and value.device.type == "sim"):
        return CPU if isinstance(value, torch.device) else value
    size = value.untyped_storage().nbytes()
    storage = alias(value.untyped_storage().data_ptr(), CPU, size) if size else torch.UntypedStorage(0)
    return torch.empty(0, dtype=value.dtype).set_(storage, value.storage_offset(), value.shape, value.stride())


def on_device(value, tensor=None):
    if not isinstance(value, torch.Tensor):
        return value
    storage = alias(value.untyped_storage().data_ptr(), SIM, value.untyped_storage().nbytes())
    storage.owner = value.untyped_storage()
    tensor = torch._C._acc.create_empty_tensor((0,), value.dtype) if tensor is None else tensor
    place = value.storage_offset(), value.shape, value.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(CPU_KEYS, tensor, storage, *place)


def kernel(operator, *args, **kwargs):
    name = operator.overloadpacket.__name__
    if operator.is_view or name in ("set_", "_reshape_alias"):
        return operator.redispatch(CPU_KEYS, *args, **kwargs)
    if name.startswith("bitwise_"):  # a number arrives unwrapped, and these do not wrap it again
        args = [torch.tensor(each) if isinstance(each, int) else each for each in args]
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    host = [each for each in tensors if each.is_cpu]
    if name == "_copy_from":
        counts["read" if args[1].is_cpu else "upload" if host else "kernel"] += 1
        on_host(args[1]).copy_(on_host(args[0]))
        return args[1]
    if name in INDEXING and not args[0].is_cpu and not any(each.is_floating_point() and each.ndim for each in host):
        counts["upload"] += len(host)
    elif host and (any(each.ndim for each in host) or name in ("cat", "bmm", "baddbmm")):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operator}")
    counts["read" if name in READING else "kernel"] += not name.startswith(("empty", "resize"))
    # An empty tensor may be an output, which the kernel will resize.
    twins = {id(t): (t, on_host(t) if t.is_cpu or t.numel() else torch.empty(t.shape, dtype=t.dtype)) for t in tensors}
    args, kwargs = tree_map(lambda each: twins[id(each)][1] if id(each) in twins else on_host(each), (args, kwargs))
    result = operator(*args, **kwargs)
    back = {id(twin): own if own.shape == twin.shape else on_device(twin, own) for own, twin in twins.values()}
    return tree_map(lambda each: back[id(each)] if id(each) in back else on_device(each), result)


def clone_storage(storage, plain=torch.UntypedStorage.clone):
    if storage.device.type != "sim":
        return plain(storage)
    whole = torch.empty(0, dtype=torch.uint8, device=SIM).set_(storage, 0, [storage.nbytes()], [1])
    return whole.clone().untyped_storage()


class SimulatedLane(lanes.Lane):
    """Yields where a GPU's lane would, and records only what a CUDA graph could."""

    def arithmetic(self):
        return nullcontext()

    def read(self, tensor):
        counts["yield"] += 1
        yield lambda: True
        return (yield from super().read(tensor))

    def record(self, kernels):
        counts["recording"] += 1
        transfers = counts["read"], counts["upload"]
        result = kernels()
        assert transfers == (counts["read"], counts["upload"]), "a CUDA graph cannot wait for the host"
        return result, lambda: result.copy_(kernels())


class SimulatedLanes(schedule.Lanes):
    count, memory = schedule.GPU_LANES, 1e9

    def open(self, number, clock):
        counts["lanes"] = max(counts["lanes"], number + 1)
        return SimulatedLane(clock)


libraries = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
libraries[0].fallback(kernel, "PrivateUse1")
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
for full_name in torch._C._dispatch_get_all_op_names():
    if full_name.startswith("aten::") and has_kernel(full_name, "CPU"):
        packet, _, overload = full_name.removeprefix("aten::").partition(".")
        if not has_kernel(full_name, "CompositeImplicitAutograd"):
            found = getattr(getattr(aten, packet), overload or "default")
            libraries[1].impl(found, lambda *a, _found=found, **k: kernel(_found, *a, **k), "PrivateUse1")
torch.UntypedStorage.clone = clone_storage
torch.cuda.get_device_properties = lambda device: SimpleNamespace(total_memory=80e9)
for by_device in (devices.MAX_MEMBERS, loop.MAX_RECORDED_WEIGHTS, loop.IDLE_SHARE):
    by_device["sim"] = by_device["cuda"]
schedule.lanes_of = lambda device: SimulatedLanes() if device.type == "sim" else schedule.Lanes()
