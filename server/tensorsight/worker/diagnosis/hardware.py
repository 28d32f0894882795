"""Tells an error that this machine's hardware caused, by what raised it and where."""

from __future__ import annotations

from collections.abc import Container
from types import TracebackType

import torch

from tensorsight.core.endings import NeedsGpu, NoDevice
from tensorsight.core.error_texts import ErrorText
from tensorsight.worker.base import compat
from tensorsight.worker.base.errors import CudaInWorker, describe, entries_of, is_raise, notes_of
from tensorsight.worker.simulation.kernels import NotOnCuda

# These build, load or launch CUDA code, or talk to the driver.
_GPU_MODULES = """torch.cuda torch.backends.cuda torch.backends.cudnn torch.utils.cpp_extension
    torch._inductor triton cuda cupy pycuda numba.cuda pynvml nvidia tensorrt apex bitsandbytes deepspeed.ops
    flash_attn xformers transformer_engine mamba_ssm causal_conv1d"""
_GPU_PREFIXES = tuple(f"{module}." for module in _GPU_MODULES.split())


def missing_hardware(error: BaseException, user_files: Container[str]) -> NeedsGpu | NoDevice | None:
    entries = entries_of(error)
    own = [at for at, entry in enumerate(entries) if entry.tb_frame.f_code.co_filename in user_files]
    below = entries[own[-1] + 1 :] if own else entries
    if not isinstance(error, Exception) or isinstance(error, CudaInWorker | NotOnCuda):
        return None
    if not below and is_raise(entries[-1]):  # the program's own `raise` or `assert`
        return None
    if device := _absent_device(error):
        return NoDevice(device)
    if not torch.cuda.is_initialized() and _wants_real_gpu(error, entries[-1], below):
        return NeedsGpu(describe(error))
    return None


def _absent_device(error: Exception) -> str | None:
    if not isinstance(error, RuntimeError | AssertionError | ImportError):
        return None
    for match in ErrorText.NO_BACKEND.findall(error):
        kind = match[match.lastindex or 0].lower()
        try:
            torch.empty(1, device=kind)
        except Exception:
            return f"{kind.upper()} device"
    return "GPU of that number" if ErrorText.NO_SUCH_GPU.found_in(error) else None


def _wants_real_gpu(error: Exception, last: TracebackType, below: list[TracebackType]) -> bool:
    """Whether native code found no GPU, or the CPU lacked what a GPU would have done."""
    notes = notes_of(error)
    modules = [_module_of(entry) for entry in below]
    modules = [module for module in modules if not module.startswith("tensorsight.")]
    if notes.backward and notes.backward.op and ErrorText.NO_KERNEL_FOR_HALF.found_in(error):
        return True
    if isinstance(error, RuntimeError | AssertionError | TypeError) and ErrorText.NO_DRIVER.found_in(error):
        return True
    if isinstance(error, AttributeError) and compat.is_cuda_binding(error.obj, error.name):
        return True
    if isinstance(error, ImportError) and f"{error.name}.".startswith(_GPU_PREFIXES):
        return True
    innermost = "".join(modules[-1:])
    if notes.attempt and compat.is_torch_op(notes.attempt.call.function):
        return False
    # torch would reject it beside a GPU too.
    is_bad_argument = isinstance(error, TypeError | ValueError) and innermost.startswith("torch.")
    if not is_bad_argument and any(module.startswith(_GPU_PREFIXES) for module in modules):
        return True
    # An extension checks where its tensors are, and sees through the simulation.
    is_native = isinstance(error, RuntimeError) and not is_raise(last)
    is_extension = innermost == f"{compat.OPS_MODULE}." or not innermost.startswith("torch.")
    return is_native and is_extension and ErrorText.EXTENSION_WANTS_CUDA.found_in(error)


def _module_of(entry: TracebackType) -> str:
    return f"{entry.tb_frame.f_globals.get('__name__')}."
