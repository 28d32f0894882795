"""The shapes that layers and losses give, and those that they reject."""

from __future__ import annotations

from typing import Any

from tensorsight.core.facts import FLOAT_DTYPES, Shape, TensorFacts
from tensorsight.core.shapes import product
from tensorsight.static.domain.values import size_or_none
from tensorsight.static.library.shapes import agree, broadcast_all, same, with_size
from tensorsight.static.library.signature import Layout, Misfit, OpCall, Open, Several, closed


def _with_last(facts: TensorFacts, kept: Shape, size: int | None) -> Layout:
    return Open((*kept, size)) if closed(facts) is None else (*kept, size)


def linear(call: OpCall) -> Layout:
    shape, weight = call.first.shape or (), closed(call.facts("weight"))
    outputs, inputs = weight if weight and len(weight) == 2 else (None, None)
    agree(shape[-1] if shape else None, inputs)
    return _with_last(call.first, shape[:-1], outputs)


def embedded(call: OpCall) -> Layout:
    width = (
        call.get("num_classes") if call.name == "one_hot" else (closed(call.facts("weight")) or (None,))[-1]
    )
    return _with_last(call.first, call.first.shape or (), width if type(width) is int and width > 0 else None)


def _per_axis(value: Any, count: int) -> list[int | None]:
    values = value if type(value) is list and len(value) == count else [value] * count
    return [size_or_none(item) for item in values]


def _spatial(call: OpCall) -> tuple[Shape, Shape, bool]:
    """The sizes up to the channels, those after them, and whether more may come before."""
    count, shape = int(call.name[-2]), call.first.shape or ()
    if closed(call.first) is None:
        shape = (None,) * (count + 1 - len(shape)) + shape
    elif len(shape) not in (count + 1, count + 2):
        raise Misfit
    return shape[:-count], shape[-count:], closed(call.first) is None


def _slid(call: OpCall, sizes: Shape, kernel: list[int | None], stride: Any) -> list[int | None]:
    count, padding = len(sizes), call.get("padding", 0)
    if padding == "same":
        return list(sizes)
    settings = (
        stride,
        0 if padding == "valid" else padding,
        call.get("dilation", 1),
        call.get("output_padding", 0),
    )
    result: list[int | None] = []
    for row in zip(sizes, kernel, *(_per_axis(value, count) for value in settings), strict=True):
        if None in row or not row[2] or call.get("ceil_mode", False) is not False:
            result.append(None)
            continue
        size, width, step, pad, gap, extra = (number or 0 for number in row)
        if "transpose" in call.name:
            result.append((size - 1) * step - 2 * pad + gap * (width - 1) + extra + 1)
        elif size + 2 * pad < gap * (width - 1) + 1:
            raise Misfit
        else:
            result.append((size + 2 * pad - gap * (width - 1) - 1) // step + 1)
    return result


def convolved(call: OpCall) -> Layout:
    front, sizes, is_open = _spatial(call)
    weight = closed(call.facts("weight")) or ()
    weight = weight if len(weight) == len(sizes) + 2 else (None,) * (len(sizes) + 2)
    grouped = product([weight[1], size_or_none(call.get("groups", 1))])
    inputs, outputs = (weight[0], grouped) if "transpose" in call.name else (grouped, weight[0])
    agree(front[-1], inputs)
    shape = (*front[:-1], outputs, *_slid(call, sizes, list(weight[2:]), call.get("stride", 1)))
    return Open(shape) if is_open else shape


def pooled(call: OpCall) -> Layout | Several:
    front, sizes, is_open = _spatial(call)
    if call.name.startswith("adaptive"):
        new = _per_axis(call.get("output_size"), len(sizes))
    else:
        kernel, stride = call.get("kernel_size"), call.get("stride")
        new = _slid(call, sizes, _per_axis(kernel, len(sizes)), kernel if stride is None else stride)
    shape = Open((*front, *new)) if is_open else (*front, *new)
    return Several([shape] * 2) if call.get("return_indices") is True else shape


def resized(call: OpCall) -> Layout:
    shape = closed(call.first)
    if shape is None or len(shape) < 3:
        return None
    if (size := call.get("size")) is not None:
        return (*shape[:2], *_per_axis(size, len(shape) - 2))
    factor = size_or_none(call.get("scale_factor"))
    return (*shape[:2], *(product([side, factor]) for side in shape[2:]))


def channel_normed(call: OpCall) -> Layout:
    shape, weight = closed(call.first), closed(call.facts("weight"))
    if shape and len(shape) > 1 and weight and call.name != "instance_norm":
        return with_size(shape, 1, agree(shape[1], weight[0]))
    return same(call)


def layer_normed(call: OpCall) -> Layout:
    shape, weight = call.first.shape or (), closed(call.facts("weight")) or ()
    tail = [agree(a, b) for a, b in zip(reversed(shape), reversed(weight), strict=False)]
    if closed(call.first) is None and len(shape) <= len(weight):
        return Open(weight) if weight else None
    return Open(shape) if call.first.open_rank else (*shape[: len(shape) - len(tail)], *reversed(tail))


def attended(call: OpCall) -> Layout:
    query, value = closed(call.first), closed(call.facts("value"))
    return (*query[:-1], value[-1]) if query and value and len(query) == len(value) else None


def recurrent(call: OpCall) -> Several:
    shape, weight = call.first.shape or (), closed(call.facts("weight")) or (None, None)
    if call.first.rank not in (None, 2, 3):
        raise Misfit
    agree(shape[-1] if shape else None, weight[1])
    hidden = size_or_none(call.get("hidden_size"))
    directions = {True: 2, False: 1}.get(call.get("bidirectional"))
    depth, batch_first = product([size_or_none(call.get("num_layers")), directions]), call.get("batch_first")
    state: Layout = Open((hidden,))
    if call.first.rank == 3 and type(batch_first) is bool:
        state = expected = (depth, shape[0 if batch_first else 1], hidden)
        for given in call.operands[1:-1]:
            if (sizes := closed(given)) is not None:
                agree(len(sizes), 3)
                for pair in zip(sizes, expected, strict=True):
                    agree(*pair)
    output = _with_last(call.first, shape[:-1], product([hidden, directions]))
    return Several([output, state, state][: 3 if call.name == "lstm" else 2])


def loss(call: OpCall) -> Layout:
    logits, target = closed(call.first), closed(call.facts("target"))
    each: Layout = None
    if call.name in ("cross_entropy", "nll_loss"):
        each = logits and with_size(logits, min(1, len(logits) - 1))
        is_soft = (
            call.facts("target").dtype in FLOAT_DTYPES
            and target is not None
            and len(target) == len(logits or ())
        )
        if logits and len(logits) > 1 and call.facts("target").dtype:
            _require_equal(logits if is_soft else each, target)
    elif call.name.startswith("binary"):
        _require_equal(logits, target)
        each = logits
    else:
        each = broadcast_all([call.first, call.facts("target")])
    reduction = call.get("reduction", "mean")
    if type(reduction) is not str or call.get("reduce") is not None:
        return None
    return each if reduction == "none" else ()


def _require_equal(first: Any, second: Shape | None) -> None:
    if first is not None and second is not None:
        agree(len(first), len(second))
        for pair in zip(first, second, strict=True):
            agree(*pair)
