from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Fix, Related
from tensorsight.core.suspects import FreedGraph
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.lists import clear_after
from tensorsight.rules.queries.failures import suspects, symptom
from tensorsight.rules.queries.places import (
    LOOPS,
    appended_within,
    common_level,
    enclosing,
    means_the_same,
    receiver,
)
from tensorsight.rules.queries.provenance import producer
from tensorsight.rules.queries.syntax import same
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.training_events import parameter_ids
from tensorsight.rules.wording import note


@rule("freed-graph", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """Backward runs through a part of the graph that an earlier backward has freed.

    It happens when a state is carried from one step to the next without `detach`, when something
    is computed once before the loop, when a list of log-probabilities is never cleared, or when two
    losses share a forward pass. If the weights change between those two, the second use is blamed.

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
    has_repeated = sum(event.stack == failure.stack for event in context.training.of_kind("backward")) > 1
    if has_repeated and (kept := appended_within(context, stale)):
        return _never_cleared(context, failure, kept)
    if not backwards or not backwards[-1].stack:
        return None
    earlier = context.site(backwards[-1].stack[0])
    change = edits.set_keyword(earlier, "retain_graph", "True")
    retain = edits.fix("set_keyword", "keep the graph in the first backward", change)
    later = context.training.events[
        len(context.training.events) - context.training.events[::-1].index(backwards[-1]) :
    ]
    stepped = any(event.kind == "step" for event in later) or _is_updated_by_hand(context, stale)
    message = f"{name} is part of two backward passes, and the first frees its graph"
    span = uses[-1].span if uses and stepped else earlier.span
    related = [Related(earlier.span, "the first backward"), note(user.stack, f"{name} is used here")]
    if not stepped:
        return Fault(span, message, "", related, [retain, detach])
    again = _computed_again(context, uses[-1], stale) if uses else None
    fixes = [detach, retain, again] if _reaches_weights_without(context, stale) else [again, retain]
    return Fault(span, message, "", related, fixes)


def _reaches_weights_without(context: Context, stale: Node) -> bool:
    """Whether the failing backward would still have something to train if the tensor were detached."""
    roots = context.training.of_kind("backward")[-1].nodes
    around = (node for root in roots for node in root.ancestry(lambda at: at is not stale))
    return any(node.parameter_id is not None and node.facts.requires_grad for node in around)


def _is_updated_by_hand(context: Context, stale: Node) -> bool:
    """Whether a weight that a tensor was computed with has been written since."""
    weights = parameter_ids(stale.gradient_path())
    since = takewhile(lambda node: node is not stale, reversed(context.evidence.nodes))
    written = (node.inputs[0] for node in since if node.inputs and (node.in_place or node.op == "set_data"))
    return any(producer(node, frozenset({"data", "detach"})).parameter_id in weights for node in written)


def _computed_again(context: Context, use: Site, stale: Node) -> Fix | None:
    if (named := context.assignment_of(stale)) is None:
        return None
    match (made := context.site(named).statement).node:
        case ast.Assign(targets=[target], value=ast.Call() as value) if same(target, use.node):
            reads_itself = any(same(target, node) for node in ast.walk(value) if isinstance(node, ast.expr))
            if not reads_itself and means_the_same(made.to(value), use):
                change = edits.replace(use, made.to(value).text)
                return edits.fix("rewrite", f"compute {use.quoted('it')} again with the new weights", change)
    return None


def _never_cleared(context: Context, failure: Failure, append: Site) -> Fault:
    kept = receiver(append) or append
    message = f"{kept.quoted('this list')} is never cleared, so it holds tensors whose graph has been freed"
    fixes = [clear_after(context.site(span), kept) for span in failure.stack[:2]]
    return Fault(append.span, message, "kept from one backward to the next", fixes=fixes)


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
