from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Event
from tensorsight.core.findings import Related
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.names import has_word
from tensorsight.rules.queries.places import common_level, optimizer_text, same_block
from tensorsight.rules.queries.syntax import calls, discarded, members, owners
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.training_events import Training
from tensorsight.static.syntax.tree import called_name


@rule("missing-zero-grad", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """An optimizer steps twice with no `zero_grad` in between.

    `backward` adds to the gradients that are there, so each step also applies all earlier ones
    again. Accumulating over several backward passes before one step is left alone.

    Bad:

    ```python
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        model(torch.randn(8, 4)).sum().backward()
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
    training = context.training
    for positions in training.by_place("step"):
        step = training.events[positions[0]]
        backward = next(filter(None, (_stale_backward(training, at) for at in positions[1:8])), None)
        stepping = context.site(step.stack[0])
        tree = stepping.file.tree
        # `optimizer.zero_grad` without its brackets has a rule of its own.
        if backward is None or any(getattr(item, "attr", None) == "zero_grad" for item in discarded(tree)):
            continue
        # Only a trace sees that gradients are cleared by hand, or under another name.
        is_aliased = len(owners(tree, "zero_grad")) > len(calls(tree, "zero_grad"))
        by_hand = "grad" in members(*owners(tree, "zero_", "fill_"))
        if not context.trace and (is_aliased or by_hand or any(map(_may_clear, calls(tree)))):
            continue
        level, name = common_level(context, backward.stack, step.stack), optimizer_text(stepping)
        adjacent = level is not None and level[1].node is stepping.node and same_block(*level)
        line = f"{name}.zero_grad()"
        fix = (
            edits.insert_before(level[0], line) if level and adjacent else edits.insert_after(stepping, line)
        )
        yield Fault(
            level[0].span if level else stepping.span,
            f"`{name or 'the optimizer'}` never has its gradients cleared between steps, so they add up",
            "adds to the last step's gradients",
            [Related(stepping.span, "the step is taken here")],
            [edits.fix("insert_statement", "clear the gradients in each step", fix) if name else None],
        )


def _may_clear(call: ast.Call) -> bool:
    """By its name, as with a library's `zero_grads` or `clear_gradients`."""
    name = called_name(call)
    clears = name != "zero_grad" and has_word([name], {"zero", "clear", "reset"})
    return clears and has_word([name], {"grad", "gradient"})


def _stale_backward(training: Training, at: int) -> Event | None:
    """The first backward since the same step last ran, if nothing cleared the gradients."""
    step, backward = training.events[at], None
    for event in training.history(at, "step", "backward", "zero_grad"):
        if event.kind == "backward":
            backward = event
        elif event.kind != "step":
            return None
        elif (event.stack, event.optimizer) == (step.stack, step.optimizer):
            return backward
    return None
