"""The methods that move a tensor, say where it is, or need it in one place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tensorsight.worker.base.calls import Call
from tensorsight.worker.base.storage import notes_on
from tensorsight.worker.simulation import legacy_types
from tensorsight.worker.simulation.machine import BeyondSimulation, Machine
from tensorsight.worker.simulation.tags import (
    CPU,
    UNKNOWN_DEVICE,
    Tag,
    device_of,
    gradient_on,
    mark,
    on_gpu,
    remark,
    tag_name,
    tag_of,
)

Handler = Callable[[Machine, Call], Any]
_PINNED = "_tensorsight_pinned"
_HOST = torch.device("cpu")


def is_simulated(machine: Machine, device: Any) -> bool:
    return device is UNKNOWN_DEVICE or machine.tag_for(device) is not None


def arrived(machine: Machine, result: torch.Tensor, source: Any, tag: Tag) -> torch.Tensor:
    """A result on its device. What the CPU left in place is copied, if it is meant to have moved."""
    if on_gpu(tag):
        machine.start(tag)
    if isinstance(source, torch.Tensor) and notes_on(result) is notes_on(source):
        if tag_of(source) == tag:
            return result
        result = result.to(copy=True)
    remark(result, tag)
    return result


def _to(machine: Machine, call: Call) -> Any:
    source = call.args[0]
    role = "device" if "device" in call.kwargs else "tensor" if "tensor" in call.kwargs else "1"
    target = call.kwargs.get(role, call.args[1] if len(call.args) > 1 else None)
    if isinstance(target, torch.Tensor):
        return arrived(machine, call.run(), source, tag_of(target))
    if type(target) not in (str, int, torch.device) or not is_simulated(machine, target):
        return arrived(machine, call.run(), source, tag_of(source))
    return arrived(machine, call.changed({role: _HOST}).run(), source, machine.tag_for(target))


def _cuda(machine: Machine, call: Call) -> Any:
    source, *rest = call.args
    device = call.kwargs.get("device", rest[0] if rest else None)
    tag = machine.current if device is None else machine.tag_for(device)
    if tag == CPU:
        raise RuntimeError("Invalid device, must be cuda device")
    layout = call.kwargs.get("memory_format", torch.preserve_format)
    return arrived(machine, source.to(_HOST, memory_format=layout), source, tag)


def _type_as(machine: Machine, call: Call) -> Any:
    other = call.args[1] if len(call.args) > 1 else next(iter(call.kwargs.values()))
    return arrived(machine, call.run(), call.args[0], tag_of(other))


def _type(machine: Machine, call: Call) -> Any:
    source, role = call.args[0], "dtype" if "dtype" in call.kwargs else "1"
    given = call.kwargs.get(role, call.args[1] if len(call.args) > 1 else None)
    tag = tag_of(source)
    if given is None:
        return call.run().replace("torch.", "torch.cuda.", 1) if on_gpu(tag) else call.run()
    if kind := legacy_types.named(given):
        tag = CPU if not kind.is_cuda else tag if on_gpu(tag) else machine.current
        call = call.changed({role: kind.dtype})
    return arrived(machine, call.run(), source, tag)


def _parse_to(machine: Machine, call: Call) -> Any:
    """`Module.to` reads its arguments with this, and then moves each parameter by itself."""
    role = "device" if "device" in call.kwargs else "0"
    target = call.kwargs.get(role, call.args[0] if call.args else None)
    if type(target) is int:
        call = call.changed({role: torch.device("cuda", target)})
    device, *rest = call.run()
    if isinstance(target, torch.Tensor):
        device = device_of(target)
    return (target if target is UNKNOWN_DEVICE else device, *rest)


def _device(_: Machine, call: Call) -> Any:
    """Both the attribute, and the constructor."""
    first = call.args[0] if call.args else None
    if isinstance(first, torch.Tensor):
        return device_of(first)
    if first is UNKNOWN_DEVICE:
        return first
    return torch.device("cuda", first) if type(first) is int else call.run()


def _numpy(_: Machine, call: Call) -> Any:
    if not on_gpu(tag := tag_of(call.args[0])):
        return call.run()
    if call.kwargs.get("force"):
        return call.run().copy()
    raise TypeError(
        f"can't convert {tag_name(tag)} device type tensor to numpy. "
        "Use Tensor.cpu() to copy the tensor to host memory first."
    )


def _pin(_: Machine, call: Call) -> Any:
    source = call.args[0]
    if on_gpu(tag_of(source)):
        kind = source.type().replace("torch.", "torch.cuda.", 1)
        raise RuntimeError(f"cannot pin '{kind}' only dense CPU tensors can be pinned")
    return source if notes_on(source).get(_PINNED) else pinned(source.clone())


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    mark(tensor, CPU)
    notes_on(tensor)[_PINNED] = True
    return tensor


def _set_gradient(_: Machine, call: Call) -> Any:
    own, given = (None if tensor is None else tag_of(tensor) for tensor in call.args)
    if None not in (own, given) and own != given:
        raise RuntimeError(
            f"attempting to assign a gradient on {tag_name(given)} to a tensor on {tag_name(own)}"
        )
    return call.run()


def _register_hook(_: Machine, call: Call) -> Any:
    role = "hook" if "hook" in call.kwargs else "1"
    tag, hook = tag_of(call.args[0]), call.kwargs.get(role) or call.args[1]
    return call.changed({role: lambda gradient: hook(gradient_on(gradient, tag))}).run()


def _pack(machine: Machine, call: Call) -> Any:
    lengths = call.args[1]
    if on_gpu(tag := tag_of(lengths)):
        raise RuntimeError(
            f"'lengths' argument should be a 1D CPU int64 tensor, "
            f"but got {lengths.dim()}D {tag_name(tag)} tensor"
        )
    return _with_cpu_sizes(machine, call)


def _with_cpu_sizes(_: Machine, call: Call) -> Any:
    data, sizes = call.run()
    mark(data, tag_of(call.args[0]))
    mark(sizes, CPU)
    return data, sizes


def _export(_: Machine, call: Call) -> Any:
    if on_gpu(tag_of(call.args[0])):
        raise BeyondSimulation("a CUDA tensor's memory is handed to another library")
    return call.run()


HANDLERS: dict[str, Handler] = {
    "to": _to,
    "cuda": _cuda,
    "cpu": lambda machine, call: arrived(machine, call.run(), call.args[0], CPU),
    "type_as": _type_as,
    "type": _type,
    "parse_to": _parse_to,
    "device": _device,
    "is_cuda": lambda _, call: call.args[0].is_cpu and on_gpu(tag_of(call.args[0])),
    "is_cpu": lambda _, call: call.run() and not on_gpu(tag_of(call.args[0])),
    "get_device": lambda _, call: tag if on_gpu(tag := tag_of(call.args[0])) else -1,
    "numpy": _numpy,
    "pin_memory": _pin,
    "is_pinned": lambda _, call: _PINNED in notes_on(call.args[0]),
    "set_grad": _set_gradient,
    "register_hook": _register_hook,
    "pack_padded_sequence": _pack,
    "pad_packed_sequence": _with_cpu_sizes,
    "dlpack": _export,
    "dlpack_device": _export,
}
