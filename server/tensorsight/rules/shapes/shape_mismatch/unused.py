"""Explains a wrong size by a variable that was passed where another, which is never read, would fit."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.facts import TensorFacts
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.provenance import size_path
from tensorsight.rules.queries.sightings import span_of
from tensorsight.rules.rule import Fault
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.wording import note, op_title, shape_text
from tensorsight.static.syntax.tree import Function, ParsedFile


def by_unused_tensor(
    context: Context, failure: Failure, call: Node, suspect: WrongSize, operand: Node
) -> Iterator[Explanation]:
    path = size_path(operand, suspect.dim) if context.trace else []
    for (node, dim), user in zip(path, (call, *(node for node, _ in path)), strict=False):
        shape = node.facts.shape or ()
        fitting = (*shape[:dim], suspect.size, *shape[dim + 1 :])
        stacks = (user.stack[depth:] for depth in range(len(user.stack)))
        for used in filter(None, (context.expression_for(node, stack) for stack in stacks)):
            function = used.file.function_of(used.node)
            if function is None or not isinstance(used.node, ast.Name):
                continue
            for name, site, facts in context.once(_never_read, used.file, function):
                if (facts.shape, facts.dtype) == (
                    fitting,
                    node.facts.dtype,
                ) and site.span < used.statement.span:
                    message = (
                        f"`{used.text}` is {shape_text(shape)}, but {op_title(call)} needs "
                        f"size {suspect.size}; `{name}` has that, and is never used"
                    )
                    fix = edits.fix("rewrite", f"pass `{name}`", edits.replace(used, name))
                    related = [note((span_of(site),), f"`{name}` is {shape_text(fitting)}")]
                    yield Explanation(Reason.PART_LEFT_OUT, Fault(used.span, message, "", related, [fix]))


def _never_read(
    context: Context, file: ParsedFile, function: Function
) -> list[tuple[str, Site, TensorFacts]]:
    """A function's parameters and variables that held a tensor. A leading underscore says that is meant."""
    nodes = list(ast.walk(function))
    read = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    named = (
        (getattr(node, "id", None) or getattr(node, "arg", ""), node)
        for node in nodes
        if isinstance(node, ast.Name | ast.arg)
    )
    return [
        (name, Site(file, node), value.facts)
        for name, node in named
        if name not in read and name[0] != "_"
        for value in context.values_at(span_of(Site(file, node)))
    ]
