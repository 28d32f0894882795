from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Event, EventKind
from tensorsight.core.findings import Related
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import (
    LOOPS,
    common_level,
    enclosing,
    optimizer_text,
    receiver,
    same_block,
)
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.training_events import Training
from tensorsight.rules.wording import note


@rule("training-order", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """The parts of a training step run in an order that undoes one of them.

    The order is: `zero_grad`, backward, unscale, clip, step, and then the scheduler. Gradients that are
    cleared before the step train nothing; clipping before backward or after the step limits
    nothing; clipping scaled gradients makes them far too small; and a scheduler that steps first skips its
    first learning rate.

    Bad:

    ```python
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        model(torch.randn(8, 4)).sum().backward()
        optimizer.zero_grad()
        optimizer.step()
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
    for kind, find in (
        ("step", _empty_step),
        ("clip", _idle_clip),
        ("clip", _scaled_clip),
        ("schedule", _early_schedule),
    ):
        for positions in context.training.by_place(kind):  # type: ignore[arg-type]
            yield from filter(None, [find(context, positions[:_ROUNDS_READ])])


_ROUNDS_READ = 50


def _latest(training: Training, at: int, *kinds: EventKind) -> Event | None:
    return next(training.history(at, *kinds), None)


def _neighbour(context: Context, at: int, kind: EventKind) -> tuple[Site, Site] | None:
    """The event at a position and the nearest of another kind, as two statements of one function."""
    training = context.training
    event, near = training.events[at], training.events[max(at - 20, 0) : at + 20]
    others = [
        other for other in near if other.kind == kind and training.related(event, other) and other.stack
    ]
    pairs = [
        pair
        for other in dict.fromkeys(other.stack for other in others)
        if (pair := common_level(context, event.stack, other))
    ]
    pairs = [pair for pair in pairs if pair[0].statement.node is not pair[1].statement.node]
    return min(pairs, key=lambda pair: abs(pair[0].span.line - pair[1].span.line), default=None)


def _empty_step(context: Context, positions: list[int]) -> Fault | None:
    training = context.training
    step = training.events[positions[-1]]
    clears = [_latest(training, at, "backward", "zero_grad") for at in positions]
    if not all(
        clear and clear.kind == "zero_grad" and clear.stack and clear.branch == step.branch
        for clear in clears
    ):
        return None
    clear, pair = clears[-1], _neighbour(context, positions[-1], "backward")
    # Clearing one model's gradients may leave this optimizer's alone.
    if (
        clear is None
        or pair is None
        or step.nodes
        or (clear.optimizer is None and len(training.optimizers) != 1)
    ):
        return None
    stepping, backward = pair
    if stepping.span < backward.span:
        change = edits.move_statement(stepping, backward, after=True)
        fix = edits.fix("move_statement", "step after backward", change, subject="step")
        message = "this step comes before backward, when the gradients have just been cleared"
        return Fault(
            stepping.span, message, "changes nothing", [Related(backward.span, "backward runs here")], [fix]
        )
    clearing = context.site(clear.stack[0])
    change = edits.move_statement(clearing, backward, after=False) if same_block(clearing, backward) else None
    fix = edits.fix("move_statement", "clear before backward", change, subject="zero_grad")
    message = "this clears the gradients between backward and the step, so nothing is learned"
    return Fault(
        clearing.span, message, "too late", [Related(stepping.span, "the step finds no gradients")], [fix]
    )


def _idle_clip(context: Context, positions: list[int]) -> Fault | None:
    training = context.training
    before = [_latest(training, at, "backward", "zero_grad", "step") for at in positions]
    clip, pair = training.events[positions[-1]], _neighbour(context, positions[-1], "backward")
    if pair is None or any(event and event.kind in ("backward", "gap") for event in before) or not before[-1]:
        return None
    if before[-1].branch != clip.branch or (
        training.parameters(clip) is None and len(training.optimizers) != 1
    ):
        return None
    clipping, backward = pair
    moment = (
        "before backward computes them" if clipping.span < backward.span else "after the step has used them"
    )
    change = edits.move_statement(clipping, backward, after=True)
    fix = edits.fix("move_statement", "clip between backward and the step", change, subject="clip")
    related = [Related(backward.span, "backward runs here")]
    return Fault(
        clipping.span,
        f"the gradients are clipped {moment}, so nothing is limited",
        "no effect",
        related,
        [fix],
    )


def _scaled_clip(context: Context, positions: list[int]) -> Fault | None:
    training = context.training
    scale = _latest(training, positions[0], "scale", "unscale", "step")
    if scale is None or scale.kind != "scale" or not scale.stack:
        return None
    site, scaler = (
        context.site(training.events[positions[0]].stack[0]),
        receiver(context.site(scale.stack[0])),
    )
    step = _neighbour(context, positions[0], "step")
    name = optimizer_text(step[1]) if step else None
    fix = edits.insert_before(site, f"{scaler.text}.unscale_({name})") if scaler and name else None
    message = "the gradients are still multiplied by the loss scale here, so clipping crushes them"
    related = [note(scale.stack, "the loss is scaled here")]
    return Fault(
        site.span,
        message,
        "clips scaled gradients",
        related,
        [edits.fix("insert_statement", "unscale first", fix)],
    )


def _early_schedule(context: Context, positions: list[int]) -> Fault | None:
    training = context.training
    first = training.events[positions[0]]
    if (
        first.optimizer is None
        or _latest(training, positions[0], "step")
        or len(positions) < 2
        or first.branch != training.events[positions[1]].branch
    ):
        return None
    between = reversed(training.events[positions[0] : positions[1]])
    step = next((event for event in between if event.kind == "step" and training.related(first, event)), None)
    pair = common_level(context, first.stack, step.stack) if step else None
    if (
        pair is None
        or pair[0].span > pair[1].span
        or enclosing(pair[0], ast.If, *LOOPS) != enclosing(pair[0], *LOOPS)
    ):
        return None
    scheduling, stepping = pair
    block = scheduling.file.block_of(scheduling.file.statement_of(scheduling.node))
    anchor = next((item for item in map(scheduling.to, block) if item.span.contains(stepping.span)), None)
    title = "step the scheduler after the optimizer"
    fix = anchor and edits.fix(
        "move_statement", title, edits.move_statement(scheduling, anchor, after=True), subject="scheduler"
    )
    message = "the scheduler steps before the optimizer, so its first learning rate is skipped"
    return Fault(
        scheduling.span, message, "too early", [Related(stepping.span, "the optimizer steps here")], [fix]
    )
