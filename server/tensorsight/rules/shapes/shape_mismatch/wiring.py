"""Explains a failing layer by the call that pairs it with its input, where each of the two is right."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice

from tensorsight.core.evidence import Failure, Layer, Node
from tensorsight.core.facts import Shape
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.provenance import size_path
from tensorsight.rules.queries.sizes import size_origin
from tensorsight.rules.queries.syntax import is_name
from tensorsight.rules.queries.witnesses import Witnesses, first_difference
from tensorsight.rules.rule import Fault
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.wording import note, op_title, shape_text
from tensorsight.static.syntax.scopes import start_of
from tensorsight.static.syntax.tree import ParsedFile

_STATEMENTS_BACK = 6
_OPS_BACK = 64


def by_wiring(
    context: Context, failure: Failure, call: Node, suspect: WrongSize, operand: Node
) -> Iterator[Explanation]:
    if not (call.layer and call.layer.from_torch and failure.stack) or operand is not call.inputs[0]:
        return
    site, name = context.site(failure.stack[0]), context.name_of(operand, failure.stack, "its input")
    shape = operand.facts.shape or ()
    misfit = f"{op_title(call)} takes size {suspect.size}, but {name} is {shape_text(shape)}"
    fitting = (*shape[: suspect.dim], suspect.size)
    if used := context.expression_for(operand, failure.stack):
        for result in _dropped_results(context, site, operand, fitting):
            fix = edits.fix("rewrite", f"pass `{result.text}`", edits.replace(used, result.text))
            message = f"{misfit}; `{result.text}` fits, and is never used"
            dropped = note((result.span,), f"`{result.text}` is computed here")
            yield Explanation(Reason.PART_LEFT_OUT, Fault(used.span, message, "", [dropped], [fix]))
        yield from _by_idle_layer(
            context, site, used, call.layer, shape[suspect.dim] or 0, suspect.size, misfit
        )
    if (passed := context.once(Witnesses).of_layer(call)) and (
        fault := _where_they_part(context, failure, operand, suspect.dim, passed, misfit)
    ):
        yield Explanation(Reason.WRONG_PAIR, fault)


def _where_they_part(
    context: Context, failure: Failure, operand: Node, dim: int, passed: Node, misfit: str
) -> Fault | None:
    """The ops that also led to the call that passed are cleared, and so is a size that some layer took."""
    odd, usual = first_difference(operand, passed.inputs[0])
    shape, expected = odd.facts.shape or (), usual.facts.shape or ()
    direct_dim = next((at for node, at in size_path(operand, dim) if node is odd), None)
    differing = (at for at in range(1, min(len(shape), len(expected))) if shape[at] != expected[at])
    if (at := next(differing, None) if direct_dim is None else direct_dim) is None:
        return None
    worked = note(passed.stack, f"the layer takes {shape_text(passed.inputs[0].facts.shape)} here")
    if taken := context.once(Witnesses).of_size(odd, at):
        own = next((span for span in failure.stack if span not in passed.stack), failure.stack[0])
        message = f"{misfit}; each works elsewhere, so this call pairs the wrong two"
        return Fault(own, message, "", [worked, note(taken.stack, f"{op_title(taken)} takes this size here")])
    # A size that reaches the layer as it is has an explanation of its own, with fixes.
    if direct_dim is not None or (span := size_origin(context, odd, at).span) is None:
        return None
    message = f"this gives {shape_text(shape)} where a call that works has {shape_text(expected)}: {misfit}"
    return Fault(span, message, "", [worked, note(usual.stack, "the input that works is made here")])


def _dropped_results(context: Context, site: Site, operand: Node, fitting: Shape) -> Iterator[Site]:
    """The variables just before a call that were computed from its input, fit, and are never read."""
    statement = site.file.statement_of(site.node)
    block = site.file.block_of(statement)
    at = bisect_left(block, start_of(statement), key=start_of)
    for earlier in reversed(block[max(at - _STATEMENTS_BACK, 0) : at]):
        match earlier:
            case ast.Assign(targets=[ast.Name() as target] | [ast.Tuple(elts=[ast.Name() as target, *_])]):
                for _, facts, node, _ in context.values_at(site.to(target).span)[-1:]:
                    fits = facts.rank == operand.facts.rank and (facts.shape or ())[: len(fitting)] == fitting
                    if node and fits and operand in islice(node.ancestry(), _OPS_BACK):
                        if not _is_read(context, site.to(target), statement):
                            yield site.to(target)


def _is_read(context: Context, target: Site, failing: ast.stmt) -> bool:
    """Whether the value that a variable is given is read, before the failing statement gives it another."""
    reads = context.once(_reads, target.file, target.text)
    at = bisect_left(reads, target.statement.span.end, key=lambda read: read.span)
    scope = target.file.function_of(target.node)
    if at == len(reads) or (scope and not target.file.span(scope).contains(reads[at].span)):
        return False
    targets = (part for item in getattr(failing, "targets", ()) for part in getattr(item, "elts", [item]))
    is_replaced = any(is_name(part, target.text) for part in targets)
    return not is_replaced or reads[at].span < target.file.span(failing).end


def _reads(_: Context, file: ParsedFile, name: str) -> list[Site]:
    return sorted((Site(file, node) for node in file.scopes.reads.get(name, ())), key=lambda read: read.span)


def _by_idle_layer(
    context: Context, site: Site, used: Site, failing: Layer, size: int, wanted: int, misfit: str
) -> Iterator[Explanation]:
    """A layer that is built and never mentioned again belongs before the failing one, or in its place."""
    match site.node, site.file.class_of(site.node):
        case ast.Call(
            func=ast.Attribute(value=ast.Name(id="self"), attr=name) as called
        ), ast.ClassDef() as owner:
            mentions = context.once(_mentions, owner)
        case _:
            return
    layer = next((item for item in failing.lineage() if item.name == name), None)
    for idle in context.once(_children).get(layer.parent, ()) if layer and layer.parent else ():
        if mentions[idle.name] != 1 or idle is layer or not (parts := _sized_parts(context, idle)):
            continue
        if not numbers.holds(context, parts[0][1][0], size) or context.once(Witnesses).has_run(parts[0][0]):
            continue
        text = f"self.{idle.name}"
        if any(numbers.holds(context, item, wanted) for item in parts[-1][1][:2]) and mentions[name] == 2:
            fix = edits.fix("add_op", f"call `{text}` first", edits.wrap(used, f"{text}(", ")"))
        elif layer and idle.kind == layer.kind and mentions[name] > 2:
            fix = edits.fix("replace_call", f"call `{text}`", edits.replace(site.to(called), text))
        else:
            continue
        message = f"{misfit}; `{text}` takes that, and is never called"
        built = note(idle.stack, f"`{text}` is built here")
        yield Explanation(Reason.PART_LEFT_OUT, Fault(site.span, message, "", [built], [fix]))


def _mentions(_: Context, owner: ast.ClassDef) -> Counter[str]:
    return Counter(node.attr for node in ast.walk(owner) if isinstance(node, ast.Attribute))


def _children(context: Context) -> dict[Layer | None, list[Layer]]:
    found = defaultdict(list)
    for layer in context.evidence.layers:
        found[layer.parent].append(layer)
    return found


def _sized_parts(context: Context, layer: Layer) -> list[tuple[Layer, list[Site]]]:
    """The innermost layers in a layer that are built with a size, in order, each with its arguments."""
    if children := context.once(_children).get(layer):
        return [part for child in children for part in _sized_parts(context, child)]
    given = numbers.size_arguments(context.site(layer.stack[0])) if layer.stack else []
    is_sized = given and (numbers.constant_value(given[0].node) or context.numbers_at(given[0].span))
    return [(layer, given)] if is_sized and "Pool" not in layer.kind else []
