from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Event, EventKind, Layer, Node
from tensorsight.core.findings import Fix, Related
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import (
    LOOPS,
    common_level,
    enclosing,
    means_the_same,
    optimizer_text,
    receiver,
    same_block,
    variable_of,
)
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.training_events import Training, parameter_ids
from tensorsight.rules.wording import note


@rule("training-order", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """The parts of a training step run in an order that undoes one of them.

    The order is: `zero_grad`, backward, unscale, clip, step, and then the scheduler. Gradients that are
    cleared before the step train nothing; clipping before backward or after the step limits
    nothing; clipping scaled gradients makes them far too small; and a scheduler that steps first skips its
    first learning rate. If the backward between an optimizer's `zero_grad` and its step reaches only
    another optimizer's model, that backward is blamed.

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
    strays = [found for at in positions if (found := _backward_since_clearing(training, at)) is not None]
    if len(strays) == len(positions):
        return _other_model(context, positions, strays)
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


def _backward_since_clearing(training: Training, at: int) -> int | None:
    """The position of a backward that comes after a step's `zero_grad`, with no other step since."""
    step = training.events[at]
    for earlier in reversed(range(max(at - _ROUNDS_READ, 0), at)):
        event = training.events[earlier]
        if event.kind == "backward":
            return earlier if event.stack else None
        if event.kind in ("step", "gap") or (event.kind == "zero_grad" and training.related(event, step)):
            break
    return None


def _is_applied(training: Training, at: int) -> bool:
    """Whether a step uses the gradients of a backward before they are cleared."""
    later = training.events[at + 1 : at + _ROUNDS_READ]
    uses = (item for item in later if item.kind in ("step", "zero_grad"))
    return next((item.kind for item in uses if training.related(training.events[at], item)), None) == "step"


def _other_model(context: Context, steps: list[int], backwards: list[int]) -> Fault | None:
    """The loss was computed with one model, and its gradients go unused, while another's optimizer steps."""
    training = context.training
    step, backward = training.events[steps[-1]], training.events[backwards[-1]]
    if not context.trace or step.optimizer is None or any(training.events[at].nodes for at in steps):
        return None
    held = training.optimizers[step.optimizer].parameters
    # A model that is cut off from the loss, and one whose optimizer never steps, have rules of their own.
    used = parameter_ids(node for root in backward.nodes for node in root.ancestry())
    has_optimizer = any(training.related(backward, item) for item in training.of_kind("step"))
    if used & parameter_ids(held) or not has_optimizer or any(_is_applied(training, at) for at in backwards):
        return None
    stepping = context.site(step.stack[0])
    level = common_level(context, backward.stack, step.stack)
    message = (
        f"this loss does not depend on the parameters of `{optimizer_text(stepping) or 'the optimizer'}`, "
        "so its step has no gradients"
    )
    return Fault(
        level[0].span if level else backward.stack[0],
        message,
        "reaches another model",
        [Related(stepping.span, "the step finds no gradients")],
        [_own_model_called(context, backward, held)],
    )


def _own_model_called(context: Context, backward: Event, held: tuple[Node, ...]) -> Fix | None:
    """Where the loss calls one model, and the optimizer holds another of the same class."""
    reached = {node for root in backward.nodes for node in root.gradient_path()}
    forwards = (event for event in context.training.of_kind("forward") if reached & set(event.nodes))
    calls = {
        event.stack: event.layer
        for event in forwards
        if event.layer and not event.layer.kind.endswith("Loss")
    }
    if len(calls) != 1 or not all(calls):
        return None
    ((stack, other),) = calls.items()
    # The weights of a model that has never run are not linked to it, but were made inside its constructor.
    alike = (layer for layer in context.evidence.layers if layer.kind == other.kind and layer.stack)
    model = next((layer for layer in alike if all(_is_made_in(layer, weight) for weight in held)), None)
    if model is None:
        return None
    site, name = context.site(stack[0]), variable_of(context, model)
    if name is None or not isinstance(site.node, ast.Call) or not means_the_same(name, site):
        return None
    return edits.fix("rewrite", f"call `{name.text}`", edits.replace(site.to(site.node.func), name.text))


def _is_made_in(layer: Layer, weight: Node) -> bool:
    return any(map(layer.stack[0].contains, weight.stack))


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
