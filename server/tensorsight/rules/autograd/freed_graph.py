from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Related
from tensorsight.core.suspects import FreedGraph
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import suspects, symptom
from tensorsight.rules.queries.places import LOOPS, common_level, enclosing
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note


@rule("freed-graph", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """Backward runs through a part of the graph that an earlier backward has freed.

    It happens when a state is carried from one step to the next without `detach`, when something
    is computed once before the loop, or when two losses share a forward pass.

    Bad:

    ```python
    cell, state = nn.Linear(4, 4), torch.zeros(4)
    for _ in range(3):
        state = cell(state).tanh()
        state.sum().backward()
    ```

    Good:

    ```python
    cell, state = nn.Linear(4, 4), torch.zeros(4)
    for _ in range(3):
        state = cell(state.detach()).tanh()
        state.sum().backward()
    ```
    """
    for failure in context.evidence.failures:
        for _, stale in suspects(failure, FreedGraph):
            assert failure.call
            if stale.stack and (fault := _explain(context, failure, failure.call, stale)):
                related = [*fault.related, note(failure.stack, "backward() fails here")]
                yield replace(fault, related=related, symptom=symptom(failure))


def _explain(context: Context, failure: Failure, user: Node, stale: Node) -> Fault | None:
    name = context.name_of(stale, user.stack)
    if carried := _carrier(context, user, stale):
        statement, target = carried
        text = target.text
        detached = (
            f"{text}.detach()"
            if context.values_at(target.span)
            else f"tuple(part.detach() for part in {text})"
        )
        is_loss = stale.facts.shape == ()
        late = common_level(context, (statement.span,), failure.stack) if is_loss else None
        fix = edits.insert_after(late[1] if late else statement, f"{text} = {detached}")
        fixes = [edits.fix("detach", f"detach `{text}` between steps", fix, subject=f"`{text}`")]
        if context.values_at(target.span) and (
            used := context.expression_for(stale, (statement.span,))
            or context.expression_for(stale, user.stack)
        ):
            title = f"detach `{text}` from the last step"
            fixes.insert(0, edits.fix("detach", title, edits.append(used, ".detach()"), subject=f"`{text}`"))
        message = f"`{text}` carries the last step's graph into this one, and that graph has been freed"
        return Fault(statement.span, message, "carried between steps", fixes=fixes)
    uses = [
        site
        for depth in range(len(user.stack))
        if (site := context.expression_for(stale, user.stack[depth:]))
    ]
    detach = (
        edits.fix("detach", f"detach {name} here", edits.append(uses[-1], ".detach()"), subject=name)
        if uses
        else None
    )
    backwards = [event for event in context.training.of_kind("backward") if event.stack != failure.stack]
    level = common_level(context, stale.stack, failure.stack)
    loop = level and enclosing(level[1], *LOOPS)
    if level and loop and not loop.span.contains(level[0].span):
        first = loop.to(getattr(loop.node, "body")[0])  # noqa: B009
        change = edits.move_statement(level[0], first, after=False)
        fixes = [edits.fix("move_statement", "compute it in every step", change), detach]
        message = f"{name} is computed once, but its graph is freed by the loop's first backward"
        return Fault(
            level[0].span, message, "computed before the loop", [note(user.stack, "used here")], fixes
        )
    if not backwards or not backwards[-1].stack:
        return None
    earlier = context.site(backwards[-1].stack[0])
    change = edits.set_keyword(earlier, "retain_graph", "True")
    retain = edits.fix("set_keyword", "keep the graph in the first backward", change)
    later = context.training.events[
        len(context.training.events) - context.training.events[::-1].index(backwards[-1]) :
    ]
    stepped = any(event.kind == "step" for event in later)
    message = f"{name} is part of two backward passes, and the first frees its graph"
    span = uses[-1].span if uses and stepped else earlier.span
    related = [Related(earlier.span, "the first backward"), note(user.stack, f"{name} is used here")]
    return Fault(span, message, "", related, [detach, retain] if stepped else [retain, detach])


def _carrier(context: Context, user: Node, stale: Node) -> tuple[Site, Site] | None:
    """The outermost assignment that reads the variable it assigns, and both made and used the tensor."""
    for span in reversed(stale.stack):
        statement = context.site(span).statement
        if not any(statement.span.contains(at) for at in user.stack):
            continue
        targets = getattr(statement.node, "targets", None) or [getattr(statement.node, "target", None)]
        parts = [part for target in targets for part in getattr(target, "elts", [target]) if part]
        read = {ast.unparse(node) for node in ast.walk(getattr(statement.node, "value", None) or ast.Pass())}
        for part in reversed(parts):
            if ast.unparse(part) in read or isinstance(statement.node, ast.AugAssign):
                return statement, statement.to(part)
    return None
