"""Explains an assignment or a loop that unpacks more or fewer values than it is given."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Fix, Related
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import origins, sightings
from tensorsight.rules.queries.functions import parts_of, returns_of
from tensorsight.rules.queries.provenance import last_placed, layout_path
from tensorsight.rules.queries.syntax import is_name
from tensorsight.rules.rule import Fault
from tensorsight.rules.wording import headline, shape_text


def unpacked(context: Context, failure: Failure) -> Iterator[Fault]:
    if not ErrorText.WRONG_COUNT_TO_UNPACK.found_in(failure.message):
        return
    statement = context.site(failure.stack[0]).statement
    match statement.node:
        case (
            ast.Assign(targets=[ast.Tuple() as names], value=value)
            | ast.For(target=ast.Tuple() as names, iter=value)
        ):
            target, given = statement.to(names), statement.to(value)
        case _:
            return
    if any(not clue.span and not clue.distance for clue in failure.clues):  # a library's own line failed
        return
    count, outcome = len(names.elts), f"{failure.error}: {headline(failure)}"
    shaped = next((clue.node for clue in failure.clues if clue.aspect == "shape"), None)
    if shaped and (fault := _of_rank(context, failure, shaped, count)):
        yield fault
    returned = _returned(context, failure, given)
    if returned and (function := returned.file.function_of(returned.node)):
        if any(len(parts_of(other)) == count for other in returns_of(function)):
            message = (
                f"`{function.name}` returns {count} values elsewhere, and not here, which leads to {outcome}"
            )
            yield Fault(returned.span, message, "", failure=failure)
    related = [returned and Related(returned.span, "this is what it is given")]
    fixes = list(_retargeted(context, failure, target, names, given))
    yield Fault(target.span, outcome, f"{count} names", related, fixes, failure.stack[0])


def _of_rank(context: Context, failure: Failure, tensor: Node, count: int) -> Fault | None:
    maker = last_placed(layout_path(tensor))
    if not maker.stack or maker.stack[0][:2] == failure.stack[0][:2]:
        return None
    name = context.name_of(tensor, (), "this tensor")
    message = f"{name} is {shape_text(tensor.facts.shape)}, but its shape is unpacked as {count} sizes"
    return Fault(maker.stack[0], message, f"{tensor.facts.rank} dimensions from here", failure=failure)


def _returned(context: Context, failure: Failure, given: Site) -> Site | None:
    if tensors := [value.node for value in context.values_at(given.span)]:
        sites = (context.site(value.span) for value in context.evidence.values if value.node is tensors[-1])
        return next((site for site in sites if isinstance(site.file.parent(site.node), ast.Return)), None)
    value = sightings.latest_value(context, given)
    hops = origins.chain(context, given, failure.stack[1:], value=value) if value else []
    return next(
        (hop.site for hop in hops if isinstance(hop.site.file.parent(hop.site.node), ast.Return)), None
    )


def _retargeted(
    context: Context, failure: Failure, target: Site, names: ast.Tuple, given: Site
) -> Iterator[Fix | None]:
    first, *others = names.elts
    if context.values_at(given.span) and all(is_name(other, "_") for other in others):
        yield edits.fix("rewrite", "take the tensor whole", edits.replace(target, target.to(first).text))
    elif "too many" in failure.message and not context.values_at(given.span) and not _is_shape(failure):
        yield edits.fix(
            "rewrite", "leave out the rest", edits.wrap(target.to(names.elts[-1]), "", ", *_")[1:]
        )


def _is_shape(failure: Failure) -> bool:
    return any(clue.aspect == "shape" for clue in failure.clues)
