"""Explains a failing op by one size of an operand, and the line that set it."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from itertools import islice

from tensorsight.core.evidence import Failure, Node, Stack
from tensorsight.core.findings import Fix, Related
from tensorsight.core.ops import BROADCASTING, CONVERSIONS, CONVOLUTIONS, RECURRENT, Marker, family
from tensorsight.core.suspects import WrongOption, WrongSize
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.fixes.size_names import Partner
from tensorsight.rules.fixes.sizes import resize_fixes
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.failures import suspects
from tensorsight.rules.queries.origins import chain, chosen_at
from tensorsight.rules.queries.provenance import MOST_PARTS, SELECTING, joined_parts, size_path
from tensorsight.rules.queries.sizes import SizeOrigin, layer_size, merged_sizes, size_origin
from tensorsight.rules.queries.witnesses import Witnesses, checked_dim
from tensorsight.rules.rule import Fault
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.wording import note, op_title, shape_text

_UPSAMPLING = family("interpolate upsample conv_transpose1d conv_transpose2d conv_transpose3d pixel_shuffle")
# By whether an argument holds the size, and whether it is set in the model.
_SIZE_REASONS = {
    (True, True): (Reason.ARGUMENT_IN_MODEL, Reason.LONE_ARGUMENT_IN_MODEL),
    (True, False): (Reason.ARGUMENT_OUTSIDE_MODEL, Reason.LONE_ARGUMENT_OUTSIDE_MODEL),
    (False, True): (Reason.OP_IN_MODEL, Reason.LONE_OP_IN_MODEL),
    (False, False): (Reason.OP_OUTSIDE_MODEL, Reason.LONE_OP_OUTSIDE_MODEL),
}


def by_size(
    context: Context, failure: Failure, call: Node, suspect: WrongSize, operand: Node
) -> Iterator[Explanation]:
    dim, wanted = suspect.dim, suspect.size
    origin = size_origin(context, operand, dim)
    if unpadded := _unpadded(context, call, origin, suspect):
        yield unpadded
    elif rounded := _rounding(context, failure, call, suspect, operand):
        yield rounded
    layer = call.layer if call.layer and call.layer.has_torch_sizes else None
    if layer and operand.parameter_id is None and call.op != layer.kind and origin.node.stack == layer.stack:
        origin = layer_size(context, operand, layer, origin.size, is_output=False)  # a buffer
    opposite = [
        pair
        for pair in suspects(failure, WrongSize)
        if pair[0].size == origin.size and pair[1] is not operand
    ]
    other = size_origin(context, opposite[0][1], opposite[0][0].dim) if opposite else None
    partner = Partner(other, opposite[0][1], opposite[0][0].dim) if other else None
    name = context.name_of(operand, failure.stack, "its input")
    if layer and origin.layer is layer and call.op in CONVOLUTIONS and dim > 1:
        yield _long_kernel(context, failure, call, origin)
        return
    if layer and origin.layer is layer:
        yield from _by_layer_size(context, call, origin, wanted, partner)
        return
    is_grouped = call.op == "group_norm" and dim == 1 and not other
    if layer and (call.op == layer.kind or is_grouped) and suspect.role == "0":
        # No other weight passes: the module rejected its input before using any, or its groups do not fit.
        expected = layer_size(context, operand, layer, wanted, is_output=False)
        if expected.hops and origin.size:
            yield from _by_layer_size(context, call, expected, origin.size, Partner(origin, operand, dim))
    if layer and partner is None:
        partner = Partner(layer_size(context, operand, layer, wanted, is_output=False))
    witnesses = context.once(Witnesses)
    origin = witnesses.odd_use(origin, rivals=_parts_of(context, partner))
    if origin.span is None:
        return
    along = f"dimension {dim} of {name}, {shape_text(operand.facts.shape)}"
    message = f"this makes {along}, {origin.size} long, but {op_title(call)} needs {wanted}{origin.remark}"
    related = [note(origin.stack, f"the size {origin.size} is used here"), _set_here(other, wanted)]
    from_another_axis = list(_axis_fixes(context, origin, wanted))
    # A table that is sliced may be longer than it has to be.
    is_limit = wanted > (origin.size or 0) and any(
        node.op == "getitem" for node, _ in size_path(operand, dim)
    )
    fixes = [*from_another_axis, *_resized(context, origin, wanted, partner, is_limit)]
    in_model = origin.layer is not None or origin.node.layer is not None or _feeds_buffer(origin)
    paired, lone = _SIZE_REASONS[bool(origin.hops), in_model]
    reason = paired if other else lone
    passed = witnesses.of_layer(call) if operand is call.inputs[0] else None
    related.append(_works_here(passed))
    if passed:
        reason = paired
    if from_another_axis:
        reason = Reason.SIZE_READ_OFF_WRONG_AXIS
    elif witnesses.of_size(operand, dim) and not _is_accepted(witnesses, partner):
        reason = Reason.WORKS_ELSEWHERE
    elif _counts_samples(origin, operand, dim):
        reason, fixes = Reason.NUMBER_OF_SAMPLES, []
    elif other and dim and call.op in BROADCASTING and not opposite[0][0].dim:
        # An axis of features must not follow the batch.
        fixes = [] if _counts_samples(other, opposite[0][1], 0) else fixes
    fault = Fault(origin.span, message, f"{origin.size} from here", related, fixes)
    yield Explanation(reason, fault, weaker=passed is not None and dim != checked_dim(passed))


def _resized(
    context: Context, origin: SizeOrigin, wanted: int, partner: Partner | None, is_limit: bool = False
) -> Iterator[Fix | None]:
    factors = merged_sizes(partner.tensor, partner.dim) if partner and partner.tensor else ()
    return resize_fixes(context, origin, wanted, factors, partner=partner, is_limit=is_limit)


def _is_accepted(witnesses: Witnesses, side: Partner | None) -> bool:
    return bool(side and side.tensor and witnesses.of_size(side.tensor, side.dim))


def _works_here(passed: Node | None) -> Related | None:
    if passed is None:
        return None
    return note(passed.stack, f"the layer takes {shape_text(passed.inputs[0].facts.shape)} here")


def _counts_samples(origin: SizeOrigin, operand: Node, dim: int) -> bool:
    """The number of samples is the user's to choose, and changing it only hides a fault."""
    node, at = size_path(operand, dim)[-1]
    is_data = (
        node.op in (Marker.BATCH, "rand", "randn", "randint")
        or node.op in CONVERSIONS
        or node.op in SELECTING
    )
    return is_data and at == 0 and node.layer is None and not _feeds_buffer(origin)


def _unpadded(context: Context, call: Node, origin: SizeOrigin, suspect: WrongSize) -> Explanation | None:
    """A convolution that was given just the size that is needed, and lost the margin of its kernel."""
    made, lost = origin.node, suspect.size - (origin.size or 0)
    if made.op not in CONVOLUTIONS or "transpose" in made.op or suspect.dim < 2 or not origin.stack:
        return None
    given, kernel = ((node.facts.shape or ())[suspect.dim : suspect.dim + 1] for node in made.inputs[:2])
    if (given, kernel) != ((suspect.size,), (lost + 1,)) or lost % 2 or call.op not in ("cat", "add"):
        return None
    site = context.site(origin.stack[0])
    message = (
        f"{op_title(made)} has no padding, so {suspect.size} becomes {origin.size} before {op_title(call)}"
    )
    fix = edits.fix("add_op", "pad its input", edits.set_keyword(site, "padding", str(lost // 2)))
    return Explanation(Reason.UPSAMPLING_ROUNDS_SIZE, Fault(site.span, message, "not padded", fixes=[fix]))


def _rounding(
    context: Context, failure: Failure, call: Node, suspect: WrongSize, operand: Node
) -> Explanation | None:
    """Feature maps that differ a little in extent, as after halving an odd size and doubling it again."""
    shape, dim = operand.facts.shape or (), suspect.dim
    other = next(
        (node for node in call.inputs if (node.facts.shape or ())[dim : dim + 1] == (suspect.size,)), None
    )
    resampled = any(node.op in _UPSAMPLING for node in islice(operand.ancestry(), 8))
    if (
        not other
        or dim < 2
        or not resampled
        or call.op not in ("cat", "add")
        or abs(suspect.size - (shape[dim] or 0)) * 2 > suspect.size
    ):
        return None
    used, model = (context.expression_for(node, failure.stack) for node in (operand, other))
    if not used or not model:
        return None
    interpolate, imports = spell(used, "torch.nn.functional.interpolate")
    resized = edits.wrap(used, f"{interpolate}(", f", size={edits.atom(model)}.shape[2:])")
    message = (
        f"{used.quoted()} is {shape_text(shape)} "
        f"but {model.quoted('the other')} is {shape_text(other.facts.shape)}: "
        "upsampling does not give back the size from before"
    )
    title = f"resize it to match {model.quoted('the other')}"
    fix = edits.fix("add_op", title, resized, imports, subject="interpolate")
    fault = Fault(failure.stack[0], message, "", [note(operand.stack, "upsampled here")], [fix])
    return Explanation(Reason.UPSAMPLING_ROUNDS_SIZE, fault)


def _long_kernel(context: Context, failure: Failure, call: Node, origin: SizeOrigin) -> Explanation:
    data, site = call.inputs[0], context.site(origin.stack[0])
    name = context.name_of(data, failure.stack, "its input")
    message = (
        f"{op_title(call)} has a kernel of {origin.size}, longer than {name}, {shape_text(data.facts.shape)}"
    )
    change = edits.set_keyword(site, "padding", str((origin.size or 2) // 2))
    used = context.expression_for(data, failure.stack) if call.op == "conv1d" else None
    fixes = [used and _padded_when_short(used), edits.fix("set_keyword", "pad its input", change)]
    fault = Fault(origin.span or site.span, message, "", [note(data.stack, f"{name} is made here")], fixes)
    return Explanation(Reason.KERNEL_LONGER_THAN_INPUT, fault)


def _padded_when_short(sequence: Site) -> Fix | None:
    """Unlike `padding=`, this leaves the results for longer sequences as they were."""
    layer = getattr(sequence.file.parent(sequence.node), "func", None)
    if not isinstance(layer, ast.Name | ast.Attribute) or not isinstance(sequence.node, ast.Name):
        return None
    pad, imports = spell(sequence, "torch.nn.functional.pad")
    missing = f"max(0, {sequence.to(layer).text}.kernel_size[0] - {sequence.text}.size(-1))"
    change = edits.wrap(sequence, f"{pad}(", f", (0, {missing}))")
    return edits.fix("add_op", "pad a sequence that is shorter than the kernel", change, imports)


def _by_layer_size(
    context: Context, call: Node, origin: SizeOrigin, wanted: int, partner: Partner | None
) -> Iterator[Explanation]:
    other, data = (partner.origin, partner.tensor) if partner else (None, None)
    witnesses = context.once(Witnesses)
    passed = witnesses.of_layer(call)
    # A layer that has only been fed with its own number, as by a generator, says nothing against real data.
    if passed and other and not other.hops and witnesses.only_echoes(passed, origin):
        passed = None
    else:
        feeding = set(_feeding(data, partner.dim)) if data and partner else ()
        origin = witnesses.odd_use(origin, feeding, _parts_of(context, partner))
    if other and _sets_both(context, origin, other):
        origin = origin._replace(hops=[origin.hops[0]._replace(relayed=False)])
    if origin.span is None:
        return
    given = (
        f"{context.name_of(data, call.stack, 'its input')} is {shape_text(data.facts.shape)}" if data else ""
    )
    message = (
        f"{op_title(call)} is built for size {origin.size}, but gets {wanted}"
        + (f": {given}" if given else "")
        + origin.remark
    )
    related = [note(origin.stack, "the layer is built here"), _set_here(other, wanted)]
    fixes = [] if passed else list(_resized(context, origin, wanted, partner))
    reason = Reason.WORKS_ELSEWHERE if passed else Reason.LAYER_SIZE if other else Reason.LONE_LAYER_SIZE
    yield Explanation(reason, Fault(origin.span, message, f"expects {origin.size}", related, fixes))


def _parts_of(context: Context, side: Partner | None) -> list[SizeOrigin]:
    """The origin of a size, and those of what a join adds up to it."""
    if side is None or side.tensor is None:
        return []
    last, at = size_path(side.tensor, side.dim)[-1]
    return [side.origin, *(size_origin(context, part, at) for part in joined_parts(last))]


def _feeding(tensor: Node, dim: int) -> Iterator[Stack]:
    """Where the layers are built whose outputs make up a size, also through a join."""
    for node, at in size_path(tensor, dim):
        if node.layer and node.layer.from_torch and (node.parameter_id is not None or node.op in RECURRENT):
            yield node.layer.stack
        elif node.op == "cat" and all(part.facts.rank == node.facts.rank for part in node.inputs):
            if (node.inputs[0].facts.shape or ())[at] != (node.facts.shape or ())[at]:
                yield from (stack for part in node.inputs[:MOST_PARTS] for stack in _feeding(part, at))


def _sets_both(context: Context, origin: SizeOrigin, other: SizeOrigin) -> bool:
    """Whether the other size is computed from the same parameter, so that no value of that would fit."""
    if not origin.hops or not origin.hops[0].relayed or not other.hops:
        return False
    computed = chosen_at(other.hops)
    names = (computed.site.to(node) for node in ast.walk(computed.site.node) if isinstance(node, ast.expr))
    chains = (chain(context, name, computed.callers) for name in names)
    return any(chosen_at(hops).site.span == origin.span for hops in chains)


def by_option(context: Context, failure: Failure, call: Node, suspect: WrongOption) -> Explanation | None:
    role, _, position = suspect.role.partition(".")
    value = call.options[role][int(position)] if position else call.options[role]
    layer = call.layer if call.layer and call.layer.from_torch else None
    stack = layer.stack if layer else call.stack
    holding = numbers.arguments_holding(context, stack, value) if stack and value > 0 else []
    if not holding or not call.inputs:
        return None
    hops = chain(context, holding[0], stack[1:], call.layer)
    origin, operand = SizeOrigin(call, stack, value, hops), call.inputs[0]
    name = context.name_of(operand, failure.stack, "its input")
    message = (
        f"{op_title(call)} is given {value}, which does not fit {name}, {shape_text(operand.facts.shape)}"
    )
    fixes = list(resize_fixes(context, origin, suspect.value, _trailing(operand, suspect.value)))
    is_literal = numbers.constant_value(hops[-1].site.node) is not None
    # Of the sizes that make a reshape pass, the one that keeps the batch is the one meant.
    keeps_batch = bool(_trailing(operand, suspect.value))
    made = note(operand.stack, f"{name} is made here")
    fault = Fault(origin.span or stack[0], message, f"{suspect.value} would fit", [made], fixes)
    reason = Reason.LITERAL_OPTION if is_literal else Reason.COMPUTED_OPTION
    return Explanation(reason, fault, weaker=not keeps_batch)


def _axis_fixes(context: Context, origin: SizeOrigin, wanted: int) -> Iterator[Fix | None]:
    """Where the size was read off a tensor, read it off the axis that has the right one."""
    for hop in origin.hops:
        match hop.site.node:
            case ast.Subscript(value=ast.Attribute(value=tensor, attr="shape"), slice=axis):
                pass
            case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[axis]):
                pass
            case _:
                continue
        for value in context.values_at(hop.site.to(tensor).span)[-1:]:
            for at, size in enumerate(value.facts.shape or ()):
                if size == wanted:
                    change = edits.replace(hop.site.to(axis), str(at))
                    yield edits.fix("resize", f"take the size of dimension {at}", change, subject="size()")


def _set_here(origin: SizeOrigin | None, size: int) -> Related | None:
    return Related(origin.span, f"the size {size} comes from here") if origin and origin.span else None


def _trailing(tensor: Node, product: int | None) -> tuple[int, ...]:
    tail = tuple(size or 0 for size in (tensor.facts.shape or ())[1:])
    return tail if math.prod(tail) == product else ()


def _feeds_buffer(origin: SizeOrigin) -> bool:
    """Whether the size was set in a constructor."""
    function = origin.hops[0].site.file.function_of(origin.hops[0].site.node) if origin.hops else None
    return function is not None and function.name == "__init__"
