from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.names import has_word
from tensorsight.rules.queries.places import tensors_in_scope
from tensorsight.rules.queries.skipped import may_have_skipped
from tensorsight.rules.queries.syntax import members
from tensorsight.rules.rule import Fault, rule


@rule("missing-backward", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """An optimizer steps in a loop, and no gradients are ever computed.

    A step passes over parameters that have no gradient, so nothing fails and nothing is learned.

    Bad:

    ```python
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 4)).sum()
        optimizer.step()
    ```

    Good:

    ```python
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 4)).sum()
        loss.backward()
        optimizer.step()
    ```
    """
    training = context.training
    for positions in training.by_place("step"):
        step = training.events[positions[-1]]
        earlier = [
            event.kind
            for at in positions[1:8]
            for event in training.history(at, "backward", "forward", "step")
        ]
        since_last = earlier[: earlier.index("step")] if "step" in earlier else ["gap"]
        if "forward" not in since_last or "gap" in since_last or "backward" in earlier or step.nodes:
            continue
        site = context.site(step.stack[0])
        used = members(site.file.function_of(site.node) or site.file.tree)
        if "grad" in used or has_word(used, {"backward"}) or may_have_skipped(context, "backward"):
            continue
        losses = (
            name
            for name, node in tensors_in_scope(context, site)
            if node.facts.shape == () and node.facts.requires_grad is not False
        )
        if loss := next(losses, None):
            change = edits.insert_before(site, f"{loss}.backward()")
            fix = edits.fix("insert_statement", "run backward before the step", change)
            yield Fault(
                site.span,
                f"`{loss}.backward()` is never called, so this step has no gradients",
                "changes nothing",
                fixes=[fix],
            )
