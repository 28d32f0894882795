"""The devices of gradients, and what backward refuses on CUDA."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import torch

from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import tensors_in
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.simulation.tags import Tag, gradient_on, on_gpu, tag_name, tag_of

_TAGS = "_tensorsight_tags"
Original = Callable[..., Any]


def patches() -> Iterator[Patch]:
    reason = "a gradient is on the device of its tensor"
    yield wrap(compat.RUN_BACKWARD, _run_backward, reason)
    yield wrap("torch.autograd:Function.apply", _apply_function, reason)
    yield wrap(compat.FUNCTION_BACKWARD, _run_function_backward, reason)
    for layer in ("RNN", "LSTM", "GRU"):
        yield wrap(
            f"torch.nn:{layer}.forward", _run_recurrent, "in eval mode, cuDNN keeps nothing for backward"
        )


def _check_gradients(gradients: Iterable[Any], tags: Iterable[Tag]) -> None:
    """Autograd moves only a 0-dim gradient by itself."""
    with compat.raw_torch():
        for at, (gradient, wanted) in enumerate(zip(gradients, tags, strict=False)):
            tag = tag_of(gradient) if type(gradient) is torch.Tensor and gradient.dim() else None
            if None not in (tag, wanted) and tag != wanted:
                raise RuntimeError(
                    f"invalid gradient at index {at} - "
                    f"expected device {tag_name(wanted)} but got {tag_name(tag)}"
                )


def _tags(values: Iterable[Any]) -> list[Tag]:
    with compat.raw_torch():
        return [tag_of(item) if torch.is_tensor(item) and item.requires_grad else None for item in values]


def _run_backward(original: Original, outputs: Any, /, *args: Any, **kwargs: Any) -> Any:
    _check_gradients(args[0] if args else (), _tags(outputs))
    return original(outputs, *args, **kwargs)


def _apply_function(original: Original, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    result = original(kind, *args, **kwargs)
    outputs = result if isinstance(result, tuple) else (result,)
    with compat.raw_torch():
        contexts = (tensor.grad_fn for tensor in tensors_in(outputs, 1))
        context = next((item for item in contexts if isinstance(item, compat.FunctionContext)), None)
    if context is not None:
        of_outputs = [tag_of(item) if torch.is_tensor(item) else None for item in outputs]
        setattr(context, _TAGS, (_tags(args), of_outputs))
    return result


def _run_function_backward(original: Original, context: Any, /, *gradients: Any) -> Any:
    of_inputs, tags = getattr(context, _TAGS, ((), ()))
    result = original(
        context, *(map(gradient_on, gradients, tags) if len(tags) == len(gradients) else gradients)
    )
    _check_gradients(result if isinstance(result, tuple) else (result,), of_inputs)
    return result


def _run_recurrent(original: Original, layer: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    result = original(layer, *args, **kwargs)
    if not layer.training and torch.backends.cudnn.enabled:
        with compat.raw_torch():
            data = next(tensors_in((args, kwargs)))
            # Whether cuDNN takes bfloat16 depends on its release.
            if on_gpu(tag_of(data)) and data.dtype != torch.bfloat16 and data.numel():
                for tensor in tensors_in(result):
                    if tensor.grad_fn is not None:
                        tensor.grad_fn.register_hook(_refuse_backward)
    return result


def _refuse_backward(*_gradients: Any) -> NoReturn:
    raise RuntimeError("cudnn RNN backward can only be called in training mode")
