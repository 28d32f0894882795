from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from tensorsight.core.evidence import Failure, Layer, Node, Stack
from tensorsight.core.findings import Fix, Related
from tensorsight.core.ops import FACTORIES, LOSSES, MOVES, Marker
from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.devices.device_expression import (
    device_argument,
    device_expression,
    device_of,
    holders,
    is_conditional,
    is_hard_coded,
    is_literal,
    placement,
)
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.buffers import as_buffer
from tensorsight.rules.queries.failures import failures_of, stray_operand
from tensorsight.rules.queries.numbers import own_statements
from tensorsight.rules.queries.origins import chain
from tensorsight.rules.queries.places import (
    attribute_holding,
    container_holding,
    means_the_same,
    optimizer_text,
    receiver,
)
from tensorsight.rules.queries.provenance import device_path, is_weight, last_placed
from tensorsight.rules.queries.syntax import calls, owners
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.training_events import parameter_ids
from tensorsight.rules.wording import note, op_title
from tensorsight.static.syntax.tree import called_name

_MADE_IN_PLACE = FACTORIES | {"tensor", "as_tensor"}


@rule("device-mismatch", "error", "both", generality=1)
def check(context: Context) -> Iterator[Fault]:
    """Tensors on different devices meet in one op.

    The finding is placed where the stray tensor was made or should have been moved: a factory call
    with no `device=`, an attribute that is not a buffer, a list or a dict in a module, a model or a loss
    that was never moved, or a batch, or one item of it, that is used as it came. The fix uses the code's
    own device expression. If one side follows an option such as `--gpu` and the other always moves, the
    finding is placed on the move that ignores it.

    Bad:

    ```python
    scores = torch.randn(4, 4, device="cuda")
    scores = scores + torch.eye(4)
    ```

    Good:

    ```python
    scores = torch.randn(4, 4, device="cuda")
    scores = scores + torch.eye(4, device=scores.device)
    ```
    """
    for failure, call in failures_of(context, "device"):
        if found := stray_operand(failure):
            stray, home = found
            fault = _stale_state(context, failure) or _ignored_choice(context, call, stray, home)
            if fault:
                yield replace(fault, failure=failure)
            elif fault := _explain(context, failure, call, stray, home):
                placed = last_placed(device_path(home))
                other = note(placed.stack, f"the other side is on {home.facts.device} from here")
                yield replace(fault, related=[*fault.related, other], failure=failure)


def _stale_state(context: Context, failure: Failure) -> Fault | None:
    """An optimizer's state is made, or loaded, on the device that its parameters have at the time."""
    name = optimizer_text(context.site(failure.stack[0])) if failure.stack else None
    optimizers = context.training.optimizers
    held = parameter_ids(optimizers[-1].parameters) if name and optimizers else set()
    weights = (node for node in context.ops(("parameter",)) if node.parameter_id in held)
    move = next((node.inputs[0] for node in weights if node.facts.device != "cpu" and node.inputs), None)
    if move is None or not move.stack or optimizers[-1].parameters[0].facts.device != "cpu":
        return None
    site = context.site(move.stack[0])
    change = edits.insert_after(site, f"{name}.load_state_dict({name}.state_dict())")
    fix = edits.fix("insert_statement", "let the state follow", change)
    message = f"the model moves here, but the state that `{name}` already has stays on the CPU"
    return Fault(
        site.span, message, "too late", [note(optimizers[-1].stack, "the optimizer is built here")], [fix]
    )


def _ignored_choice(context: Context, call: Node, stray: Node, home: Node) -> Fault | None:
    """The program chose to leave one side on the CPU, and moves the other whatever was chosen."""
    forced = placement(context, home)
    if forced is None or stray.facts.device != "cpu" or not is_hard_coded(forced):
        return None
    for holder in holders(context, stray):
        if move := next(_optional_moves(holder), None):
            given = device_argument(move)
            expression = None
            if given and not is_literal(given) and not is_conditional(move) and means_the_same(given, forced):
                expression = given.text
            elif means_the_same(holder, forced):
                expression = device_of(holder, is_weight(stray))
            change = _redirected(forced, expression)
            return Fault(
                forced.span,
                f"this always goes to the GPU, but {holder.quoted('the other side')} only does so "
                f"when the program chooses to, and they meet in {op_title(call)}",
                "ignores the choice of device",
                [Related(move.span, "the other side follows the choice here, and stays on the CPU")],
                [edits.fix("move_to_device", f"put it on `{expression}`", change)],
            )
    return None


def _optional_moves(holder: Site) -> Iterator[Site]:
    """The moves of a variable, in its own scope, that depend on a condition or on a device variable."""
    assignment = holder.statement
    for statement in own_statements(holder.file.function_of(holder.node) or holder.file.tree):
        values = (child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr))
        for move in (holder.to(node) for value in values for node in ast.walk(value)):
            moved = receiver(move) if called_name(move.node) in ("cuda", "to") else None
            if moved and (statement is assignment.node or moved.text == holder.text):
                if _is_optional(move):
                    yield move


def _is_optional(move: Site) -> bool:
    given = device_argument(move)
    if given is None or is_literal(given):
        return is_conditional(move) and (given is not None or called_name(move.node) == "cuda")
    # `to` also takes a dtype.
    return not move.file.qualified(given.node) and getattr(given.node, "attr", None) != "dtype"


def _explain(context: Context, failure: Failure, call: Node, stray: Node, home: Node) -> Fault | None:
    path, name = _path_past_copies(context, stray), context.name_of(stray, failure.stack)
    origin, used = last_placed(path), context.expression_for(stray, failure.stack)
    if origin not in device_path(stray):
        name = context.name_of(origin)
    where = "the CPU" if stray.facts.device == "cpu" else stray.facts.device
    meets = f"meets a tensor on {home.facts.device or 'cuda'} in {op_title(call)}"
    at_use = used and _moved(context, used, home)
    if (owner := _unmoved_module(call, path)) and owner.stack:
        built = context.site(owner.stack[0])
        message = f"this `{owner.kind}` stays on {where}, and {meets}"
        return Fault(built.span, message, "never moved", fixes=[_moved(context, built, home)])
    if left_out := _default_device(context, origin):
        keyword, caller = left_out
        expression = device_expression(context, caller, home)
        change = edits.set_keyword(caller, keyword, expression) if expression else None
        fix = edits.fix("move_to_device", f"pass `{keyword}={expression}`", change, subject="device=")
        message = f"`{keyword}` is not passed, so {name} is made on {where}, and {meets}"
        return Fault(
            caller.span, message, "no device", [note(origin.stack, "it is made here")], [fix, at_use]
        )
    if held := container_holding(context, path):
        message = (
            f"a module does not move what {held.quoted('this')} holds, so that stays on {where} and {meets}"
        )
        beside = context.expression_for(home, failure.stack)
        is_named = beside and isinstance(beside.node, ast.Name | ast.Attribute)
        like = _moved_to(used, f"{beside.text}.device") if used and beside and is_named else None
        return Fault(held.statement.span, message, "not a buffer", fixes=[like, at_use])
    if stored := attribute_holding(context, path):
        name = stored.to(cast(ast.Assign, stored.node).targets[0]).quoted("this")
        message = f"{name} is a plain attribute, so it stays on {where} when the module moves, and {meets}"
        return Fault(stored.span, message, "not a buffer", fixes=[as_buffer(stored), at_use])
    site = context.site(origin.stack[0]) if origin.stack else None
    if site and origin.op in MOVES:
        change = _redirected(site, device_expression(context, site, home))
        fix = edits.fix("move_to_device", "move it to the other side's device", change)
        return Fault(
            site.span,
            f"{name} is moved to {where}, and {meets}",
            f"on {where} from here",
            fixes=[fix, at_use],
        )
    entry = _entry(context, path, failure.stack)
    if entry and (found := _batch_around(context, entry, failure.stack)):
        batch, item = found
        device = device_expression(context, batch, home)
        change = edits.insert_before(batch, f"{item} = {item}.to({device})") if device else None
        fix = edits.fix("move_to_device", f"move `{item}` to `{device}`", change, subject=batch.quoted(""))
        message = f"`{item}` is still on {where}, and {meets}"
        return Fault(batch.span, message, "not moved", [note(origin.stack, "it is made here")], [fix, at_use])
    if site and not any(node.op == Marker.BATCH for node in path) and _is_made_for_use(origin, call, failure):
        expression = device_expression(context, site, home)
        direct = origin.op in _MADE_IN_PLACE and called_name(site.node) in _MADE_IN_PLACE
        fixes = [_created_on(site, expression) if direct else _moved(context, site, home), at_use]
        return Fault(site.span, f"{name} is made on {where}, and {meets}", f"on {where}", fixes=fixes)
    blamed = entry or (context.site(failure.stack[0]) if failure.stack else site)
    if blamed is None:
        return None
    message = f"{blamed.quoted(name) if entry else name} is still on {where}, and {meets}"
    made = note(origin.stack, "it is made here")
    return Fault(blamed.span, message, "not moved", [made], [entry and _moved(context, entry, home), at_use])


def _path_past_copies(context: Context, tensor: Node) -> list[Node]:
    """What is made with `device=lengths.device` is only where `lengths` is."""
    path = device_path(tensor)
    while (made := last_placed(path)).stack and (given := device_argument(context.site(made.stack[0]))):
        written = chain(context, given, made.stack[1:])[-1].site
        spans = (written.to(owner).span for owner in owners(written.node, "device"))
        seen = (value.node for span in spans for value in context.values_at(span))
        model = next((node for node in seen if node and node.facts.device == tensor.facts.device), None)
        if model is None or model in path:
            break
        path = [*path, *device_path(model)]
    return path


def _default_device(context: Context, made: Node) -> tuple[str, Site] | None:
    """The parameter that names the device where a tensor is made, and the call that left it out."""
    statement = context.site(made.stack[0]).statement if made.stack else None
    given = (device_argument(statement.to(call)) for call in calls(statement.node)) if statement else ()
    ends = (chain(context, item, made.stack[1:])[-1] for item in given if item)
    return next(
        ((hop.default_of, context.site(hop.callers[0])) for hop in ends if hop.default_of and hop.callers),
        None,
    )


def _unmoved_module(call: Node, path: list[Node]) -> Layer | None:
    weight = next((node for node in path if node.parameter_id is not None and node.layer), None)
    if weight and weight.layer:
        lineage = weight.layer.lineage()
        # A layer that was put into a model after the move is what stayed behind.
        return next(
            (layer for layer in lineage if layer.built_in is None and _added_later(layer)), lineage[-1]
        )
    is_loss_weight = call.op in LOSSES and path[0] not in (call.operand("0"), call.operand("1"))
    return call.layer if is_loss_weight and call.layer and call.layer.from_torch else None


def _added_later(layer: Layer) -> bool:
    parent = layer.parent
    return bool(parent and parent.stack and layer.stack and layer.stack[-1][:3] > parent.stack[-1].end[:3])


def _is_made_for_use(origin: Node, call: Node, failure: Failure) -> bool:
    """A mask or a state is made for the op. Data is made elsewhere, and moved batch by batch."""
    is_data = call.op in LOSSES or (
        any(map(is_weight, call.inputs[1:])) and origin in call.inputs[0].ancestry()
    )
    return origin.layer is not None or not is_data or len(origin.stack) > len(failure.stack)


def _entry(context: Context, path: list[Node], stack: Stack) -> Site | None:
    """The outermost expression that hands the tensor on towards the op."""
    found = (
        context.expression_for(node, stack[depth:])
        for depth in reversed(range(len(stack)))
        for node in path[:8]
    )
    return next(filter(None, found), None)


def _batch_around(context: Context, item: Site, stack: Stack) -> tuple[Site, str] | None:
    """For `data["video"]` in a `forward`: the variable that the model's caller passes, and its item."""
    match item.node:
        case (
            ast.Subscript(value=ast.Name() as whole, slice=ast.Constant())
            | ast.Attribute(value=ast.Name() as whole)
        ):
            depth = next((at for at, span in enumerate(stack) if span.contains(item.span)), len(stack))
            hops = chain(context, item.to(whole), stack[depth + 1 :])
        case _:
            return None
    for hop in hops:
        if getattr(hop.site.file.function_of(hop.site.node), "name", None) != "forward":
            is_variable = hop is not hops[0] and isinstance(hop.site.node, ast.Name)
            return (hop.site, hop.site.text + item.text.removeprefix(whole.id)) if is_variable else None
        if not hop.relayed:
            break
    return None


def _moved(context: Context, site: Site, home: Node) -> Fix | None:
    return _moved_to(site, device_expression(context, site, home))


def _moved_to(site: Site, expression: str | None) -> Fix | None:
    title = f"move {site.quoted('it')} to `{expression}`"
    change = edits.append(site, f".to({expression})") if expression else None
    return edits.fix("move_to_device", title, change, subject=site.quoted(""))


def _redirected(site: Site, expression: str | None) -> list[Edit] | None:
    """Another device for a move or a factory call."""
    if expression is None:
        return None
    if given := device_argument(site):
        return edits.replace(given, expression)
    moved = receiver(site)
    return moved and [Edit(Span(*moved.span.end[:3], *site.span[3:]), f".to({expression})")]


def _created_on(site: Site, expression: str | None) -> Fix | None:
    """The same calls in the same statement, such as the other half of an LSTM's state, go with it."""
    if expression is None:
        return None
    calls = [site.to(node) for node in ast.walk(site.statement.node) if isinstance(node, ast.Call)]
    twins = [edits.set_keyword(call, "device", expression) for call in calls if call.text == site.text]
    return edits.fix("move_to_device", f"create it on `{expression}`", *twins, subject="device=")
