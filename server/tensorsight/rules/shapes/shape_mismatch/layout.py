"""Explains a failing op by the rank of an operand, or the order of its axes."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node, Stack
from tensorsight.core.facts import Shape
from tensorsight.core.findings import Fix, Related
from tensorsight.core.ops import (
    ARITHMETIC,
    CLASS_LOSSES,
    CONVOLUTIONS,
    FACTORIES,
    LOSSES,
    NEW_FACTORIES,
    NORMS,
    PERMUTES,
    RESHAPES,
)
from tensorsight.core.suspects import WrongAxes, WrongRank
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.layouts import reorder_call, reshape_call
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.provenance import is_weight, last_placed, layout_path, size_path
from tensorsight.rules.queries.witnesses import checked_dim
from tensorsight.rules.rule import Fault
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.wording import note, op_title, shape_text


def by_axes(
    context: Context, failure: Failure, call: Node, suspect: WrongAxes, operand: Node
) -> Explanation | None:
    order, shape = suspect.order, operand.facts.shape or ()
    if operand.parameter_id is not None and operand.layer and operand.layer.from_torch:
        return None
    if call.op in ("expand_as", "view_as", "reshape_as") and suspect.role != "0":
        return None  # it only says what is wanted
    origin, used = _last_reordered(operand, order), context.expression_for(operand, failure.stack)
    name = context.name_of(operand, failure.stack, "the input")
    wanted = tuple(shape[at] for at in order)
    message = f"{name} is {shape_text(shape)}, but {op_title(call)} needs {shape_text(wanted)}"
    fixes: list[Fix | None] = []
    span = used.span if used else next(iter(failure.stack or origin.stack), None)
    written = numbers.size_arguments(context.site(origin.stack[0]))[: len(shape)] if origin.stack else []
    is_own = origin.stack and origin.layer is (
        call.layer and call.layer.parent if _is_layer_or_loss(call) else call.layer
    )
    if origin.op in FACTORIES | NEW_FACTORIES and len(written) == len(shape) and suspect.role != "0":
        span = origin.stack[0]
        moved = [
            edits.replace(written[at], written[source].text)
            for at, source in enumerate(order)
            if at != source
        ]
        fixes.append(edits.fix("reorder_axes", "put the sizes in that order", *moved, subject="sizes"))
    elif origin.op in PERMUTES and origin.stack and is_own:
        span = origin.stack[0]
        if origin.inputs[0].facts.shape == wanted:
            fixes.append(_dropped(context, origin))
    for site in filter(None, [used, *_entries(context, operand, failure)]):
        change = edits.append(site, reorder_call(order))
        fixes.append(edits.fix("reorder_axes", f"reorder the axes of {site.quoted()}", change))
    if used and call.op in NORMS and failure.stack and suspect.role == "0":
        back = reorder_call(tuple(order.index(at) for at in range(len(order))))
        parts = edits.append(used, reorder_call(order)), edits.append(context.site(failure.stack[0]), back)
        fixes.insert(0, edits.fix("reorder_axes", "reorder the axes for this layer, and back", *parts))
    if span is None:
        return None
    reason = Reason.AXES_INTO_LAYER_OR_LOSS if _is_layer_or_loss(call) else Reason.AXES_INTO_OTHER_OP
    if order[0] != 0 and suspect.role == "0":
        reason = Reason.BATCH_AXIS_NOT_FIRST
    elif _has_channels_in_place(call, operand):
        reason = Reason.WORKS_ELSEWHERE
    if (
        used
        and not _is_layer_or_loss(call)
        and context.trace
        and call.stack[:1] in context.once(_places, call.op)
    ):
        reason, fixes = Reason.WORKS_ELSEWHERE, []
    # Channels last to channels first keeps the other axes in their order.
    rest = [at for at in order if at != order[1]] if len(order) > 1 else []
    fault = Fault(span, message, "the axes are in another order", [_made(origin, name)], fixes)
    return Explanation(reason, fault, weaker=rest != sorted(rest))


def _places(context: Context, op: str) -> set[Stack]:
    """Where this op has passed."""
    return {node.stack[:1] for node in context.ops((op,))}


def _last_reordered(operand: Node, order: tuple[int, ...]) -> Node:
    """What gave a tensor its order of axes. A layer since then that needed that order has cleared it."""
    path = layout_path(operand)
    moved = {at for at, source in enumerate(order) if at != source}
    needing = (node for node in path if node.stack and checked_dim(node) in moved)
    return next(needing, None) or last_placed(path)


def _has_channels_in_place(call: Node, operand: Node) -> bool:
    """From one 2-D convolution to the next, a height that equals the wanted channels is an accident."""
    if operand.facts.rank != 4 or checked_dim(call) != 1 or operand is not call.inputs[0]:
        return False
    return any(node.op in CONVOLUTIONS and at == 1 for node, at in size_path(operand, 1))


def _is_layer_or_loss(call: Node) -> bool:
    return call.op in LOSSES or bool(call.layer and call.layer.from_torch) or any(map(is_weight, call.inputs))


def _entries(context: Context, operand: Node, failure: Failure) -> Iterator[Site | None]:
    """Where the tensor was handed to the model, if a library layer is what passes it on."""
    for depth in range(1, min(len(failure.stack), 3)):
        yield context.expression_for(operand, failure.stack[depth:])


def _made(origin: Node, name: str) -> Related | None:
    return note(origin.stack, f"{name} gets its layout {shape_text(origin.facts.shape)} here")


def by_rank(
    context: Context, failure: Failure, call: Node, suspect: WrongRank, operand: Node
) -> Explanation | None:
    shape, wanted = operand.facts.shape or (), suspect.shape
    origin, used = last_placed(layout_path(operand)), context.expression_for(operand, failure.stack)
    method, name = reshape_call(shape, wanted), context.name_of(operand, failure.stack, "the input")
    if is_weight(operand) or not (failure.stack or origin.stack):
        return None
    if call.op == "getitem" and shape == () and failure.stack:
        return _indexed_scalar(context.site(failure.stack[0]), origin)
    if method and not _keeps_meaning(call, operand, method, wanted):
        method = None
    span = used.span if used else (failure.stack or origin.stack)[0]
    fixes = [_reshaped(used, method, f"to {name}") if used and method else None]
    merges_batch = method == ".flatten(0, -2)"
    reason = (
        Reason.UNMERGED_BATCH
        if merges_batch
        else Reason.RANK
        if method
        else Reason.RANK_THAT_NO_RESHAPE_GIVES
    )
    if method and origin.stack and origin.op in RESHAPES | FACTORIES | NEW_FACTORIES:
        site = context.site(origin.stack[0])
        reason = (
            Reason.UNMERGED_BATCH_FROM_RESHAPE_OR_FACTORY
            if merges_batch
            else Reason.RANK_FROM_RESHAPE_OR_FACTORY
        )
        if origin.inputs and origin.op in RESHAPES and _undoes(method, origin):
            fixes.insert(0, _dropped(context, origin))
            span = site.span
        elif context.values_at(site.span) and suspect.role != "0":
            fixes.insert(0, _reshaped(site, method, "where it is made"))
            span = site.span
    if call.op in ARITHMETIC and len(shape) == 1 and wanted[:1] == shape and set(wanted[1:]) == {1}:
        if any(other.facts.rank == len(wanted) for other in call.inputs):
            reason = Reason.ONE_VALUE_PER_SAMPLE
    message = f"{name} is {shape_text(shape)}, but {op_title(call)} needs rank {len(wanted)}"
    message += f", as in {shape_text(wanted)}" if method else ""
    fault = Fault(span, message, "", [_made(origin, name)], fixes)
    return Explanation(reason, fault, weaker=suspect.role == "0")


def _indexed_scalar(site: Site, origin: Node) -> Explanation:
    """`loss.data[0]`, from before tensors could have no dimensions."""
    fix = None
    match site.node:
        case ast.Subscript(
            value=ast.Attribute(value=tensor, attr="data") | tensor, slice=ast.Constant(value=0)
        ):
            change = edits.replace(site, f"{edits.atom(site.to(tensor))}.item()")
            fix = edits.fix("index", "take the number with `.item()`", change, subject=".item()")
    message = f"{site.quoted('this')} indexes a tensor that has no dimensions"
    made = note(origin.stack, "it becomes a single number here")
    return Explanation(Reason.INDEXED_SCALAR, Fault(site.span, message, "", [made], [fix]))


def _keeps_meaning(call: Node, operand: Node, method: str, wanted: Shape) -> bool:
    """Whether a reshape that makes the op pass is likely to be what was meant."""
    if call.op in ("getitem", "size") and operand is call.inputs[0]:
        return False  # it would index an axis that was made for the purpose
    merged = [size for size in (operand.facts.shape or ())[1:] if size != 1]
    if method != ".flatten(1)" or len(merged) < 2:
        return True
    # Many ops pass with any width. Axes are merged only for an operand that has just that size.
    return any(wanted[1] in (other.facts.shape or ()) for other in call.inputs if other is not operand)


def _undoes(method: str, origin: Node) -> bool:
    return method == reshape_call(origin.facts.shape or (), origin.inputs[0].facts.shape or ())


def _reshaped(site: Site, method: str, where: str) -> Fix | None:
    return edits.fix("reshape", f"add `{method}` {where}", edits.append(site, method), subject=method)


def _dropped(context: Context, op: Node) -> Fix | None:
    site, source = context.site(op.stack[0]), context.expression_for(op.inputs[0], op.stack)
    return source and edits.fix("remove", f"drop the `{op.op}`", edits.replace(site, edits.atom(source)))


def one_hot_target(context: Context, failure: Failure, call: Node) -> Explanation | None:
    if call.op not in CLASS_LOSSES or len(call.inputs) < 2:
        return None
    logits, target = call.inputs[:2]
    flattened = target.op in RESHAPES and bool(target.inputs)
    rows = target.inputs[0] if flattened else target
    if rows.facts.shape != logits.facts.shape or logits.facts.rank != 2:
        return None
    used = context.expression_for(rows, target.stack if flattened else failure.stack)
    site = context.site(target.stack[0]) if flattened and target.stack else used
    if not site or not used:
        return None
    message = (
        f"{used.quoted('the target')} has a column for each class, but {op_title(call)} takes class numbers"
    )
    change = edits.replace(site, f"{edits.atom(used)}.argmax(dim=1)")
    fix = edits.fix("add_op", "take each row's class", change)
    return Explanation(Reason.ONE_HOT_TARGET, Fault(site.span, message, "one-hot", fixes=[fix]))
