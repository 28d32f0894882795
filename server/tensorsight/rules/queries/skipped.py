"""What the iterations that a trace skipped, or the branches that hollow values missed, may have done."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from tensorsight.core.evidence import Event, Node, Optimizer
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.places import LOOPS
from tensorsight.rules.queries.syntax import calls
from tensorsight.static.syntax.tree import Function, called_name


def may_have_skipped(context: Context, *names: str) -> bool:
    """Whether a cut loop holds a call of one of these names that never ran, as `if step == 500:` does."""
    return any(called_name(site.node) in names for site in _unreached(context))


def may_have_skipped_optimizer(context: Context) -> bool:
    """Whether more parameters may have been given to an optimizer, as in training by stages."""
    return may_have_skipped(context, "add_param_group") or any(
        (site.file.qualified(call.func) or "").rpartition(".")[0] == "torch.optim"
        for site in _unreached(context)
        if isinstance(call := site.node, ast.Call)
    )


def _unreached(context: Context) -> Iterator[Site]:
    """The calls in loops, and in the functions that loops call, that left no record."""
    trace, evidence = context.trace, context.evidence
    if trace is None or not (trace.has_cuts or trace.approximate):
        return
    pending: list[Site] = []
    functions: dict[str | None, list[Site]] = defaultdict(list)
    for file in map(context.workspace.file, trace.files_that_ran):
        for node in ast.walk(file.tree):
            if isinstance(node, Function):
                functions[node.name].append(Site(file, node))
            elif isinstance(node, LOOPS):
                pending.append(Site(file, node))
    records: list[Event | Optimizer | Node] = [*evidence.events, *evidence.optimizers, *evidence.nodes]
    ran = {span for record in records for span in record.stack} | {value.span for value in evidence.values}
    for scope in pending:
        for site in map(scope.to, calls(scope.node)):
            pending += functions.pop(called_name(site.node), ())
            if site.span not in ran:
                yield site
