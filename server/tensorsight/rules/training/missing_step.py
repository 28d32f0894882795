from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Event
from tensorsight.core.findings import Related
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.names import has_word
from tensorsight.rules.queries.places import receiver, same_block
from tensorsight.rules.queries.skipped import may_have_skipped
from tensorsight.rules.queries.syntax import calls, owners, same
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import called_name


@rule("missing-step", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """Gradients are computed in a loop, and their optimizer never steps.

    The program runs and prints a loss, and the model stays as it was initialised. A scheduler's `step()`
    does not take the place of the optimizer's.

    Bad:

    ```python
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).sum().backward()
    ```

    Good:

    ```python
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).sum().backward()
        optimizer.step()
    ```
    """
    training = context.training
    steps = training.of_kind("step")
    for number, optimizer in enumerate(training.optimizers):
        own = Event("step", (), optimizer=number)
        if (
            not optimizer.complete
            or not optimizer.parameters
            or not optimizer.stack
            or any(training.related(own, step) for step in steps)
        ):
            continue
        backwards = [
            event for event in training.of_kind("backward") if training.related(own, event) and event.stack
        ]
        if len(backwards) < 2 or _is_updated_by_hand(context):
            continue
        cleared = [
            event for event in training.of_kind("zero_grad") if event.optimizer == number and event.stack
        ]
        site, built = context.site(backwards[-1].stack[0]), context.site(optimizer.stack[0])
        assigned = getattr(built.statement.node, "targets", None)
        named = (
            receiver(context.site(cleared[0].stack[0]))
            if cleared
            else built.to(assigned[0])
            if assigned
            else None
        )
        if named and (fault := _scheduled_instead(context, number, named)):
            yield fault
            continue
        # A step that the source has and this run did not reach may come every hundredth batch.
        if named is None or _is_stepped(named, named.file.tree) or may_have_skipped(context, "step"):
            continue
        # Only a trace sees every use of the gradients.
        if not context.trace and owners(site.file.tree, "grad"):
            continue
        change = edits.insert_after(_last_use(context, site), f"{named.text}.step()")
        yield Fault(
            site.span,
            f"`{named.text}.step()` is never called, so these gradients change nothing",
            "no step follows",
            [Related(built.span, "the optimizer is built here")],
            [edits.fix("insert_statement", "step after backward", change)],
        )


def _scheduled_instead(context: Context, number: int, optimizer: Site) -> Fault | None:
    """One branch of an `if` steps the optimizer, and the other, which the run took, only its scheduler."""
    events = [event for event in context.training.of_kind("schedule") if event.optimizer == number]
    if not context.trace or len(events) < 2 or not events[-1].stack:
        return None
    site = context.site(events[-1].stack[0])
    choice = site.file.parent(site.statement.node)
    if not isinstance(choice, ast.If):
        return None
    taken, other = (choice.body, choice.orelse)[:: 1 if site.statement.node in choice.body else -1]
    if _steps_in(taken, optimizer) or not _steps_in(other, optimizer):
        return None
    change = edits.insert_before(site, f"{optimizer.text}.step()")
    return Fault(
        site.span,
        f"the scheduler steps in place of `{optimizer.text}`, so the gradients change nothing",
        "sets only the learning rate",
        [Related(site.to(other[0]).span, "this branch never ran")],
        [edits.fix("insert_statement", "step the optimizer first", change)],
    )


def _steps_in(block: list[ast.stmt], optimizer: Site) -> bool:
    return any(_is_stepped(optimizer, statement) for statement in block)


def _is_stepped(optimizer: Site, tree: ast.AST) -> bool:
    stepping = (call for call in calls(tree) if has_word([called_name(call)], {"step"}))
    stepped = [*owners(tree, "step"), *(given for call in stepping for given in call.args)]
    return any(same(optimizer.node, item) for item in stepped)


def _is_updated_by_hand(context: Context) -> bool:
    """Whether the program puts the gradients to a use of its own. Clipping and clearing them is none."""
    preparing = {event.stack for event in context.training.of_kind("clip", "unscale", "zero_grad")}
    return any(user.stack not in preparing for node in context.ops(("grad",)) for user in context.users(node))


def _last_use(context: Context, backward: Site) -> Site:
    clips = (context.site(event.stack[0]) for event in context.training.of_kind("clip")[:1] if event.stack)
    return next(
        (clip for clip in clips if same_block(backward, clip) and clip.span > backward.span), backward
    )
