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
_READS_NO_VALUES = re.compile(r"aten\.(\w+_like|new_\w+)\.")
_CLEARS = frozenset(
    f"aten.{op}.default" for op in ("zero_", "_foreach_zero_", "zeros", "zeros_like", "new_zeros")
)


def hollow_mode(made_up: MadeUpValues) -> Any:
    def dispatch(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with compat.raw_torch():
            if compat.is_composite(op):  # in inference mode, these arrive whole
                with mode:
                    return compat.run_composite(op, args, kwargs)
            return _answer(Call(op, args, kwargs), made_up)

    mode = compat.dispatch_mode(dispatch)
    return mode


def _answer(call: Call, made_up: MadeUpValues) -> Any:
    op, name = call.function, _name(call.function)
    if compat.only_makes_view(op):
        return compat.run_op(*call)
    operands = tensors_of((call.args, list(call.kwargs.values())))
    written = tensors_of(compat.written_arguments(*call))
    hollow = [] if _READS_NO_VALUES.match(name) else [item for item in operands if is_hollow(item)]
    if hollow and name == "aten.any.default" and hollow[0].is_floating_point():
        # Real gradients are all zeros only once they are cleared, which is how clearing is noticed.
        return _marked(torch.tensor(not was_cleared(hollow[0])), written)
    plan = plan_for(call) if _is_plain(call, operands) else None
    largest = max([plan.largest, *(item.numel() for item in (*hollow, *written))]) if plan else 0
    if plan and largest >= (_LARGE_IF_HOLLOW if hollow else LARGE):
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
    return result


def _marked(result: Any, written: list[torch.Tensor], cleared: bool = False) -> Any:
    for tensor in (*tensors_of(result), *written):
        mark(tensor, cleared)
    return result
