"""The parts of torch that make or place tensors where no mode is asked."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import DataParallel
from torch.utils import checkpoint

from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import moved
from tensorsight.worker.base.patches import Patch, replace, wrap
from tensorsight.worker.simulation.machine import Machine
from tensorsight.worker.simulation.mode import Simulation
from tensorsight.worker.simulation.tags import (
    CPU,
    device_of,
    mark,
    on_gpu,
    remark,
    tag_name,
    tag_of,
)

Original = Callable[..., Any]


def patches(mode: Simulation) -> Iterator[Patch]:
    machine = mode.machine
    yield wrap("torch:from_numpy frombuffer", _on_cpu, "tags the result as on the CPU")
    reason = "saving and loading keep a storage's device"
    yield wrap("torch.serialization:location_tag", _location, reason)
    yield wrap("torch.serialization:default_restore_location", partial(_restore, machine), reason)
    yield wrap(compat.RESTORE_LOCATION, _restoring, reason)
    yield wrap("torch:UntypedStorage.cuda", partial(_storage_to_gpu, machine), reason)
    reason = "the default device is simulated"
    yield wrap(f"{compat.DEVICE_CONTEXT}.__enter__", partial(_enter_default, machine), reason)
    yield wrap(f"{compat.DEVICE_CONTEXT}.__exit__", partial(_leave_default, machine), reason)
    yield wrap(compat.GROUP_TENSORS, _grouped, "native code sees every tensor on the CPU")
    yield wrap(compat.CHECKPOINT_CHECK, _without_device, "`checkpoint` compares devices past the simulation")
    reason = "the program's code runs here with the modes off"
    yield wrap(compat.RUN_BACKWARD, mode.run, reason)
    yield wrap("torch.autograd.graph:saved_tensors_hooks.__init__", partial(_hook_saved, mode), reason)
    yield wrap("threading:Thread.start", partial(_start_thread, mode), reason)
    reason = "the whole batch runs on the first GPU"
    yield replace("torch.nn.parallel:data_parallel", _data_parallel, reason)
    yield wrap("torch.nn:DataParallel.forward", _run_parallel, reason)


def _without_device(original: Original, tensor: torch.Tensor) -> dict[str, Any]:
    return {key: value for key, value in original(tensor).items() if key != "device"}


def _on_cpu(original: Original, /, *args: Any, **kwargs: Any) -> Any:
    tensor = original(*args, **kwargs)
    mark(tensor, CPU)
    return tensor


def _location(original: Original, storage: Any) -> Any:
    real, tag = original(storage), tag_of(compat.untyped(storage))
    return tag_name(tag) if on_gpu(tag) else real


def _restore(machine: Machine, original: Original, storage: Any, location: Any) -> Any:
    tag = machine.tag_for(location) if str(location).startswith(("cuda", "cpu")) else None
    restored = original(storage, "cpu" if on_gpu(tag) else location)
    remark(compat.untyped(restored), tag)
    return restored


def _restoring(original: Original, map_location: Any) -> Any:
    """A function given as `map_location` sees each storage on the CPU, and may leave it there."""
    restore = original(map_location)

    def restore_from_cpu(storage: Any, location: Any) -> Any:
        mark(compat.untyped(storage), CPU)
        return restore(storage, location)

    return restore_from_cpu


def _storage_to_gpu(
    machine: Machine, _original: Any, storage: Any, device: Any = None, *_: Any, **__: Any
) -> Any:
    copy = storage.clone()
    remark(copy, machine.current if device is None else machine.tag_for(device))
    return copy


def _enter_default(machine: Machine, _original: Any, context: Any) -> None:
    """torch would put this mode below the simulation, where `device="cuda"` means a real GPU."""
    context.old_device, machine.default_device = machine.default_device, context.device


def _leave_default(machine: Machine, _original: Any, context: Any, *_error: Any) -> None:
    machine.default_device = context.old_device


def _grouped(original: Original, lists: Any, with_indices: bool = False) -> Any:
    """Optimizers and clipping group their tensors by device, which native code sees as all the CPU."""
    groups = {}
    for (_, dtype), (members, indices) in original(lists, True).items():
        positions: dict[torch.device, list[int]] = {}
        for at, tensor in enumerate(members[0]):
            positions.setdefault(device_of(tensor), []).append(at)
        for device, chosen in positions.items():
            tensors = [[member[at] for at in chosen] if member else [] for member in members]
            groups[device, dtype] = tensors, [indices[at] for at in chosen] if with_indices else []
    return groups


def _hook_saved(mode: Simulation, original: Original, hooks: Any, pack_hook: Any, unpack_hook: Any) -> None:
    """A pack hook runs inside an op. Those of `checkpoint` move nothing, and are spared the cost."""
    if getattr(pack_hook, "__module__", None) != checkpoint.__name__:
        pack_hook = partial(mode.run, pack_hook)
    original(hooks, pack_hook, unpack_hook)


def _run_parallel(original: Original, wrapper: DataParallel, /, *args: Any, **kwargs: Any) -> Any:
    if not wrapper.device_ids:
        return original(wrapper, *args, **kwargs)
    return _data_parallel(wrapper.module, args, wrapper.device_ids, wrapper.output_device, 0, kwargs)


def _data_parallel(
    module: Any,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: Any = None,
) -> Any:
    first = device_ids[0] if device_ids else 0
    args = inputs if isinstance(inputs, tuple) else (inputs,)
    result = module(*moved(args, first), **moved(module_kwargs or {}, first))
    gathers = len(device_ids or ()) > 1 and output_device not in (None, first)
    return moved(result, output_device) if gathers else result


def _start_thread(mode: Simulation, original: Original, thread: threading.Thread) -> None:
    run = thread.run

    def run_simulated() -> None:
        with compat.modes_set_to([mode]):
            run()

    thread.run = run_simulated  # type: ignore[method-assign]
    original(thread)
