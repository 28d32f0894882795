from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import failures_of
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.queries.provenance import producer
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note


@rule("non-scalar-backward", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """`backward()` is called on a tensor with more than one element.

    Autograd needs one number to start from. The usual cause is a loss with `reduction="none"`
    that is never reduced.

    Bad:

    ```python
    errors = F.mse_loss(nn.Linear(4, 1)(torch.randn(8, 4)), torch.zeros(8, 1), reduction="none")
    errors.backward()
    ```

    Good:

    ```python
    errors = F.mse_loss(nn.Linear(4, 1)(torch.randn(8, 4)), torch.zeros(8, 1), reduction="none")
    errors.mean().backward()
    ```
    """
    for failure, call in failures_of(context, "other"):
        if call.op != "backward" or len(call.inputs) != 1 or failure.in_backward or not failure.stack:
            continue
        (loss,) = call.inputs
        if (
            loss.facts.requires_grad is False
            or all(size == 1 for size in loss.facts.shape or (None,))
            or loss.facts.shape == ()
        ):
            continue
        used, made = context.expression_for(loss, failure.stack), producer(loss)
        unreduced = definition_of(context, made) if made.option("reduction") == "none" else None
        name = context.name_of(loss, failure.stack, "the loss")
        yield Fault(
            (unreduced or used or context.site(failure.stack[0])).span,
            f"{name} is {loss.facts.brief()}, but backward needs one number",
            "one value for each element",
            [note(made.stack, "the loss is computed here")],
            [used and edits.fix("add_op", "take the mean before backward", edits.append(used, ".mean()"))],
            failure=failure,
        )
