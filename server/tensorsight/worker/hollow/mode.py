"""Answers large ops with hollow tensors, runs small ones, and follows which values are made up."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import torch

from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call
from tensorsight.worker.base.errors import notes_of
from tensorsight.worker.hollow.made_up_values import MadeUpValues
from tensorsight.worker.hollow.plans import Operand, Plan, mapped, plan_for, tensors_of
from tensorsight.worker.hollow.storage import Layout, allocate, is_hollow, mark, was_cleared

# In elements. Exact values are worth more memory than those that are made up already.
LARGE, _LARGE_IF_HOLLOW = 2**18, 2**14
# Indices and masks decide what the program does next, and are worth more still.
_LARGE_IF_WHOLE_NUMBERS = 2**24
_PRODUCTS = re.compile(r"aten\.(\w*mm|convolution|mkldnn_rnn_layer|_scaled_dot_product\w+)\.")
_READS_NO_VALUES = re.compile(r"aten\.(\w+_like|new_\w+)\.")
_CLEARS = frozenset(
    f"aten.{op}.default" for op in ("zero_", "_foreach_zero_", "zeros", "zeros_like", "new_zeros")
)


def hollow_mode(made_up: MadeUpValues, spares_memory: bool) -> Any:
    """Unless it `spares_memory`, data keeps its values until it meets the model."""

    def dispatch(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with compat.raw_torch():
            if compat.is_composite(op):  # in inference mode, these arrive whole
                with mode:
                    return compat.run_composite(op, args, kwargs)
            return _answer(Call(op, args, kwargs), made_up, spares_memory)

    mode = compat.dispatch_mode(dispatch)
    return mode


def _answer(call: Call, made_up: MadeUpValues, spares_memory: bool) -> Any:
    op, name = call.function, _name(call.function)
    if compat.only_makes_view(op):
        return compat.run_op(*call)
    operands = tensors_of((call.args, list(call.kwargs.values())))
    written = tensors_of(compat.written_arguments(*call))
    hollow = [] if _READS_NO_VALUES.match(name) else [item for item in operands if is_hollow(item)]
    if hollow and name == "aten.any.default" and hollow[0].is_floating_point():
        # Real gradients are all zeros only once they are cleared, which is how clearing is noticed.
        return _marked(torch.tensor(not was_cleared(hollow[0])), written)
    may_be_hollow = hollow or spares_memory or _is_models_work(name, operands)
    plan = plan_for(call) if may_be_hollow and _is_plain(call, operands) else None
    largest = max([plan.largest, *(item.numel() for item in (*hollow, *written))]) if plan else 0
    if plan and largest >= (_LARGE_IF_HOLLOW if hollow else _large_for(plan)):
        result = _marked(_made_up(plan, operands), written, name in _CLEARS)
    elif hollow:
        result = _marked(_run_on_hollow(call, hollow, plan, made_up), written, name in _CLEARS)
    else:
        result = compat.run_op(*call)
    if compat.is_foreach(op):  # under a dispatch mode, torch leaves their versions as they were
        for tensor in written:
            if not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)
    return result


@cache
def _name(op: Any) -> str:
    return str(op)


def _is_models_work(name: str, operands: list[torch.Tensor]) -> bool:
    return any(item.requires_grad or isinstance(item, torch.nn.Parameter) for item in operands) or bool(
        _PRODUCTS.match(name)
    )


def _large_for(plan: Plan) -> int:
    is_whole = isinstance(plan.result, Layout) and plan.result.dtype in (torch.int64, torch.int32, torch.bool)
    return _LARGE_IF_WHOLE_NUMBERS if is_whole else LARGE


def _is_plain(call: Call, operands: list[torch.Tensor]) -> bool:
    """Whether this is one of torch's own ops, from dense tensors in memory to more of them."""
    device = call.kwargs.get("device")
    return (
        _name(call.function).startswith("aten.")
        and (device is None or device.type == "cpu")
        and all(
            item.is_cpu
            and item.layout == torch.strided
            and not (item.is_nested or item.is_quantized or compat.dispatches_in_python(item))
            for item in operands
        )
    )


def _made_up(plan: Plan, operands: list[torch.Tensor]) -> Any:
    def build(part: Any) -> Any:
        if isinstance(part, Operand):
            return operands[part.position]
        return allocate(part) if isinstance(part, Layout) else part

    return mapped(plan.result, build)


def _run_on_hollow(call: Call, hollow: list[torch.Tensor], plan: Plan | None, made_up: MadeUpValues) -> Any:
    try:
        result = compat.run_op(*call)
    except Exception as error:
        if plan:  # the shapes and the dtypes are right, which leaves the values
            notes_of(error).from_hollow_values = True
        raise
    made_up.note_op(call, hollow, result)
    # Zeros make NaN where real values would not, and many programs stop at a loss that is not finite.
    if type(result) is torch.Tensor and plan and isinstance(plan.result, Layout) and _is_float(result):
        result.nan_to_num_(0, 0, 0)
    return result


def _is_float(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() > 1)


def _marked(result: Any, written: list[torch.Tensor], cleared: bool = False) -> Any:
    for tensor in (*tensors_of(result), *written):
        mark(tensor, cleared)
    return result
