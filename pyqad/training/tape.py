"""Recording the kernels of a training step, or of a pass that scores, once, and replaying them.

A small step spends most of its time around its kernels: in Python, in autograd, on views and allocations.
A tape keeps only the kernels, each bound to fixed memory. It takes milliseconds to make and needs no
compiler. It is for the CPU what a CUDA graph is for a GPU.

The recorded function must launch the same kernels every time, whatever its tensors hold.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from threading import Lock
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from pyqad.errors import RecordingError
from pyqad.training.cpu import numpy_call

# Python's own bindings are called in a third of the time that an operator overload takes.
BOUND_DIRECTLY = {
    *("add", "sub", "mul", "div", "neg", "bmm", "baddbmm", "addcmul", "cat", "sum", "exp", "exp2", "triu", "clamp")
}
METHODS = {"add_", "sub_", "mul_", "relu_", "sigmoid_", "copy_"}
READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_recording = Lock()  # PyTorch notes in a global that a dispatch mode is on, and two threads could leave that set


class Slot(NamedTuple):
    """Where a tensor's elements were when a kernel saw it."""

    storage: int
    dtype: torch.dtype
    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int


class Kernel(NamedTuple):
    operator: OpOverload
    args: list[Any]  # with slots for tensors
    kwargs: dict[str, Any]
    results: list[Slot]  # those that it allocates
    storages: set[int]


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []
        self.failure: Exception | None = None
        # A temporary is freed as usual, and only its size is kept. What the kernels did not make must be kept alive.
        self.numbers: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()
        self.sizes: list[int] = []
        self.inputs: list[torch.UntypedStorage] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first kernel would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        try:
            self._note(func, args, kwargs, result)
        except Exception as error:  # the step itself must go on, as it may be half done
            self.failure = self.failure or error
        return result

    def _note(self, func: OpOverload, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if (role := _role(func)) != "view":
            used: set[int] = set()
            slots = [self._slots(arg, used) for arg in args]
            named = {name: self._slots(value, used) for name, value in kwargs.items()}
            results = [] if role == "mutates" else result if isinstance(result, tuple | list) else [result]
            self.kernels.append(Kernel(func, slots, named, self._slots(results, used, made=True), used))

    def _slots(self, value: Any, used: set[int], *, made: bool = False) -> Any:
        if isinstance(value, Tensor):
            storage = value.untyped_storage()
            if storage not in self.numbers:
                self.numbers[storage] = len(self.sizes)
                self.sizes.append(storage.nbytes())
                self.inputs += [] if made else [storage]
            used.add(number := self.numbers[storage])
            return Slot(number, value.dtype, value.shape, value.stride(), int(value.storage_offset()))
        return [self._slots(each, used, made=made) for each in value] if isinstance(value, list | tuple) else value


def record(function: Callable[[], Tensor]) -> tuple[Tensor, Callable[[], None]]:
    """Run `function` once. Returns its result, and a faster call that computes it again in the same place."""
    with _recording, Recorder() as recorder:
        result = function()
    try:
        if recorder.failure is not None:
            raise recorder.failure
        calls = list(_bound_calls(recorder))
    except Exception as error:
        raise RecordingError(result) from error

    def replay() -> None:
        for call in calls:
            call()

    return result, replay


class Replays:
    """Scores inputs of so many rows by replaying a function's kernels, if they allow it. Any thread may call this."""

    def __init__(self, function: Callable[[Tensor], Tensor], rows: int) -> None:
        self._function, self._rows = function, rows
        self._idle: list[tuple[Tensor, Tensor, Callable[[], None]]] = []

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[2] != self._rows:
            return self._function(x)
        try:
            tape = self._idle.pop()
        except IndexError:
            try:
                # In inference mode the layers would multiply in NumPy, where the recorder cannot see it.
                with torch.inference_mode(False), torch.no_grad():
                    tape = (own := x.clone(), *record(partial(self._function, own)))
            except RecordingError:
                self._rows = 0
                return self._function(x)
        # A new recording is replayed too, so that the same input always gets the same rounding.
        given, result, replay = tape
        given.copy_(x)
        with np.errstate(all="ignore"):
            replay()
        result = result.clone()
        self._idle.append(tape)
        return result


@cache
def _role(operator: OpOverload) -> str:
    if READS_VALUES.intersection(operator.tags):
        raise RuntimeError(f"the step depends on a tensor's values, through {operator}")
    if operator.is_view or "unsafe_" in operator.name() or torch.Tag.inplace_view in operator.tags:
        return "view"
    return "mutates" if operator._schema.is_mutable else "allocates"


def _bound_calls(recorder: Recorder) -> Iterator[Callable[[], object]]:
    """Bind each kernel to memory. A result reuses the memory freed last, which is the likeliest to be cached."""
    last_use = {storage: index for index, kernel in enumerate(recorder.kernels) for storage in kernel.storages}
    memory = {number: storage for storage, number in recorder.numbers.items()}
    lasting = set(memory)
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    tensors: dict[Slot, Tensor] = {}
    for index, kernel in enumerate(recorder.kernels):
        ending = {number for number in kernel.storages - lasting if last_use[number] == index}
        for number in {slot.storage for slot in kernel.results} - memory.keys():
            if (dying := _overwritable(kernel, ending, recorder.sizes)) is not None:
                memory[number] = memory[dying]
                ending.remove(dying)
            else:
                spare = free[size := recorder.sizes[number]]
                memory[number] = spare.pop() if spare else torch.empty(size, dtype=torch.uint8).untyped_storage()
        kwargs = {name: _bound(value, memory, tensors) for name, value in kernel.kwargs.items()}
        args, results = _bound([kernel.args, kernel.results], memory, tensors)
        if not (results and ending.issuperset(slot.storage for slot in kernel.results)):  # or nothing reads them
            yield _call(kernel.operator, args, kwargs, results)
        for number in ending:
            free[recorder.sizes[number]].append(memory[number])


def _overwritable(kernel: Kernel, ending: set[int], sizes: list[int]) -> int | None:
    """A storage that an elementwise kernel is the last to read, and only where it writes. It is in the cache now."""
    if torch.Tag.pointwise not in kernel.operator.tags or len(kernel.results) != 1:
        return None
    result, slots = kernel.results[0], [each for each in kernel.args if isinstance(each, Slot)]
    same = {slot.storage for slot in slots if slot[1:] == result[1:] and sizes[slot.storage] == sizes[result.storage]}
    return min((same & ending) - {slot.storage for slot in slots if slot[1:] != result[1:]}, default=None)


def _bound(value: Any, memory: dict[int, torch.UntypedStorage], tensors: dict[Slot, Tensor]) -> Any:
    """`value` with tensors for its slots. `tensors` keeps those that have been made."""
    if not isinstance(value, Slot):
        return [_bound(each, memory, tensors) for each in value] if type(value) is list else value
    if value not in tensors:
        tensors[value] = torch.empty(0, dtype=value.dtype).set_(
            memory[value.storage], value.offset, value.size, value.stride
        )
    return tensors[value]


def _call(operator: OpOverload, args: list[Any], kwargs: dict[str, Any], results: list[Tensor]) -> Callable[[], object]:
    name = operator.overloadpacket.__name__
    if not results:
        if name == "_foreach_add_" and len(args[0]) == 1 and not isinstance(args[1], list):  # Adam counts its steps
            name, args = "add_", [args[0][0], *args[1:]]
        if name in METHODS:
            in_numpy = None if kwargs else numpy_call(name.removesuffix("_"), args, args[0])
            return in_numpy or partial(getattr(args[0], name), *args[1:], **kwargs)
        return partial(operator, *args, **kwargs)
    if name in ("_to_copy", "clone"):  # their own overloads would allocate first
        return partial(results[0].copy_, args[0])
    if name == "new_zeros":
        return results[0].zero_
    if not kwargs and (call := numpy_call(name, args, results[0])):
        return call
    if name in BOUND_DIRECTLY:
        if name in ("add", "sub", "mul", "div") and not isinstance(args[1], Tensor) and results[0].is_floating_point():
            args[1] = torch.tensor(args[1], dtype=results[0].dtype)  # or each call would convert the number
        return partial(getattr(torch, name), *args, **kwargs, out=results[0])
    if variant := _out_variant(operator):
        outputs = [argument.name for argument in variant._schema.arguments if argument.is_out]
        return partial(variant, *args, **kwargs, **dict(zip(outputs, results, strict=True)))

    def compute_and_copy() -> None:
        values = operator(*args, **kwargs)
        for result, value in zip(results, [values] if isinstance(values, Tensor) else values, strict=True):
            result.copy_(value)

    return compute_and_copy


@cache
def _out_variant(operator: OpOverload) -> OpOverload | None:
    """The overload that takes the same arguments and writes its results into given tensors."""

    def inputs(overload: OpOverload) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in overload._schema.arguments if not each.is_out]

    packet = operator.overloadpacket
    overloads = (getattr(packet, name) for name in packet.overloads())
    return next((o for o in overloads if o._schema.is_mutable and inputs(o) == inputs(operator)), None)
